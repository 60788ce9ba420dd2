"""No speech is let go, whatever Whisper skips, and the language is found by listening."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import tones, toy
from helpers.tones import RATE, saved

from laf_hf.speech import Captioner, Whisper, audio, listener
from laf_hf.speech import recogniser as registry
from laf_hf.speech.cuts import cut_at_missed_speech
from laf_hf.speech.guesses import Guess
from laf_hf.speech.voice import frames_in
from laf_hf.text.punctuation import as_recognised
from laf_hf.text.words import join_words

NUMBERS = [1, 2, 3, 4, 5, 6, 7, 8, 9]


@pytest.fixture
def recogniser(monkeypatch):
    result = tones.install(monkeypatch)
    monkeypatch.setattr(Whisper, "from_pretrained", lambda *_, **__: result)
    return result


def captions(captioner, numbers, step=0.25):
    pieces = audio.in_steps([tones.spoken(numbers)], step)
    return [*(item for piece in pieces for item in captioner.push(piece)), *captioner.flush()]


def texts(found, lang):
    return [item.text for item in found if item.lang == lang]


@pytest.mark.parametrize("step", [0.25, 60])
@pytest.mark.parametrize(
    ("numbers", "kept"),
    [
        ([1, 2, 3] * 6 + [7, 8, 9], lambda guesses, said: guesses),
        (NUMBERS * 3 + [1, 2], lambda guesses, said: guesses[: max(len(said), 5)]),
        (NUMBERS, lambda guesses, said: guesses if said else guesses[-5:]),
    ],
    ids=["a repeat", "a limit on tokens", "a skipped start"],
)
def test_what_whisper_leaves_out_beside_other_speech_is_transcribed_alone(recogniser, monkeypatch, numbers, kept, step):
    whole = recogniser.transcribe
    monkeypatch.setattr(recogniser, "transcribe", lambda *arguments: kept(whole(*arguments), arguments[-1]))
    captioner = Captioner(recogniser, source_lang="de", repair=False)
    found = captions(captioner, numbers, step)
    assert texts(found, "de") == [toy.GERMAN[number] for number in numbers]
    assert [item.start for item in found] == pytest.approx([at / 2 for at in range(len(numbers))], abs=0.05)
    assert captioner.take_notices() == {"de": []}


@pytest.mark.parametrize("numbers", [NUMBERS, [*[None] * 9, 1]], ids=["long", "one word"])
def test_with_no_translator_there_are_captions_in_the_language_heard(recogniser, numbers):
    captioner = Captioner(recogniser, glossary=["Ott"])
    assert captioner.languages == [] and captioner.push(np.zeros(RATE)) == []
    found = captions(captioner, numbers)
    assert [as_recognised(item.text) for item in found] == [toy.GERMAN[number] for number in numbers if number]
    assert captioner.languages == ["de"] and found[-1].start == pytest.approx(len(numbers) / 2 + 0.5, abs=0.05)
    assert len(numbers) > 9 or recogniser.terms == ["Ott"]


def test_the_command_detects_the_language_and_then_chooses_the_model(laf, recogniser, learned, tmp_path, monkeypatch):
    path, asked = saved(tmp_path / "talk.wav", tones.spoken(NUMBERS)), []
    monkeypatch.setattr("laf_hf.speech.captioner.load_translators", lambda *pair, **_: asked.append(pair) or [learned])
    assert laf("caption", path, "--no-repair") == f"de  {' '.join(toy.GERMAN[1:])}\n" and not asked
    assert laf("caption", path, "--target-lang", "de", "en").splitlines()[1] == f"en  {' '.join(toy.ENGLISH[1:])}"
    assert asked == [(None, "de", ["en"])]
    assert "eins" in laf("caption", path, "--subtitles=srt").lower()


@pytest.mark.parametrize(("heard", "notices"), [("de", []), ("fr", ["French"])])
def test_another_language_than_the_named_one_is_noticed(recogniser, learned, heard, notices):
    recogniser.language = heard
    captioner = Captioner(recogniser, learned)
    assert texts(captions(captioner, NUMBERS), "en") == toy.ENGLISH[1:]
    assert [notice.text for notice in captioner.take_notices()["de"]] == notices


@pytest.mark.parametrize(("seconds", "size"), [(0.5, "small"), (2, "base")])
def test_a_machine_that_cannot_keep_up_steps_down_and_says_so(monkeypatch, caplog, seconds, size):
    heard = []

    def detect(audio):
        """Like Whisper, it has no work with the audio that it had last."""
        is_new = not heard or heard[-1] is not audio
        heard.append(audio)
        return seconds * is_new

    monkeypatch.setattr(registry, "load_recogniser", lambda name, _: SimpleNamespace(name=name, detect=detect))
    monkeypatch.setattr(registry, "repeat", lambda run, repeat, number: [run() for _ in range(repeat)])
    assert registry.load_live_default().name == f"openai/whisper-{size}"
    assert (f"whisper-{size} is used" in caplog.text) == (size != "small")


@pytest.mark.parametrize("half", ["", " drei"], ids=["neither part has it", "both have it"])
def test_a_word_that_a_split_falls_in_is_given_once(recogniser, monkeypatch, half):
    whole = recogniser.transcribe

    def transcribe(*arguments):
        guesses = (guess._replace(text=guess.text.replace(" hm", half)) for guess in whole(*arguments))
        return [guess for guess in guesses if guess.text]

    monkeypatch.setattr(recogniser, "transcribe", transcribe)
    within_the_third = [frames_in(1.18)]
    monkeypatch.setattr(listener, "cut_at_missed_speech", lambda *_: within_the_third and within_the_third.pop())
    found = Captioner(recogniser, source_lang="de", repair=False).push(tones.spoken(NUMBERS), final=True)
    assert texts(found, "de") == toy.GERMAN[1:] and not within_the_third


def test_words_that_are_skipped_only_after_a_split_are_kept(recogniser, monkeypatch):
    whole = recogniser.transcribe

    def transcribe(audio, *arguments):
        """Of the whole it hears the first four words, and of those alone only two."""
        guesses = whole(audio, *arguments)
        return guesses if guesses[0].text != " eins" else guesses[: 4 if len(guesses) > 4 else 2]

    monkeypatch.setattr(recogniser, "transcribe", transcribe)
    after_the_fourth = [frames_in(1.93)]
    monkeypatch.setattr(listener, "cut_at_missed_speech", lambda *_: after_the_fourth and after_the_fourth.pop())
    found = Captioner(recogniser, source_lang="de", repair=False).push(tones.spoken(NUMBERS), final=True)
    assert texts(found, "de") == toy.GERMAN[1:]


def test_speech_that_the_first_words_are_stretched_over_is_split_off_whole():
    voice = np.ones(frames_in(6))
    voice[frames_in(1.9)], voice[frames_in(3.6)] = 0.4, 0.1
    times = [0, 2.6, 4.1, 4.8, 5.4, 6]
    guesses = [Guess(" word", start, end, 1.0) for start, end in pairwise(times)]
    assert cut_at_missed_speech(voice, guesses, 0, 6) == frames_in(3.6)


def test_a_full_stop_at_a_short_pause_waits_for_the_next_word(recogniser, monkeypatch):
    whole = recogniser.transcribe

    def transcribe(*arguments):
        guesses = [guess._replace(probability=1.0) for guess in whole(*arguments)]
        return [*guesses[:-1], guesses[-1]._replace(text=f"{guesses[-1].text}.")]

    monkeypatch.setattr(recogniser, "transcribe", transcribe)
    found = captions(Captioner(recogniser, source_lang="de", repair=False), [1, 2, None, 3, 4, *[None] * 3, 5])
    assert join_words(found) == "eins zwei drei vier. fünf."


@pytest.mark.parametrize("error", [-0.6, 0.6])
def test_a_cut_that_is_a_word_off_neither_repeats_nor_loses_one(recogniser, monkeypatch, error):
    whole = recogniser.transcribe

    def transcribe(audio, language, terms, context, said):
        """It finds its place by the last word that it is forced to write. Only its outermost times are right."""
        heard = whole(audio, language, terms, context, [])
        first, last = heard[0].start, heard[-1].end
        bounds = pairwise([first, *np.clip([guess.start + error for guess in heard[1:]], first, last - 0.1), last])
        heard = [guess._replace(start=start, end=end) for guess, (start, end) in zip(heard, bounds, strict=True)]
        places = [at + 1 for at, guess in enumerate(heard) if [guess.text] == said[-1:]]
        place = min(places, key=lambda at: abs(at - len(said)), default=0)
        forced = [heard[max(0, place - len(said) + at)]._replace(text=text) for at, text in enumerate(said)]
        return forced + heard[place:]

    monkeypatch.setattr(recogniser, "transcribe", transcribe)
    numbers = [step * at % 10 for step in (1, 3, 7, 9) for at in range(10)]  # with no pause, and no loop
    found = captions(Captioner(recogniser, source_lang="de", repair=False), numbers)
    assert texts(found, "de") == [toy.GERMAN[number] for number in numbers] and max(recogniser.lengths) < 20


def test_a_word_that_is_lengthened_after_it_went_out_is_still_one_word(recogniser, monkeypatch):
    whole = recogniser.transcribe

    def transcribe(audio, language, terms, context, said):
        guesses = whole(audio, language, terms, context, [text for text in said if text != "'s"])
        return [guesses[0], Guess("'s", 0.3, 0.4, 1.0), *guesses[1:]] if said else guesses[: 2 + (len(guesses) > 2)]

    monkeypatch.setattr(recogniser, "transcribe", transcribe)
    captioner = Captioner(recogniser, source_lang="de", repair=False)
    found = captioner.push(tones.spoken([1, 2, None])) + captioner.push(tones.spoken([3, 4]), final=True)
    assert join_words(found) == "eins's zwei drei vier"


def test_a_short_phrase_under_one_stretched_word_is_heard(recogniser, monkeypatch):
    whole = recogniser.transcribe

    def transcribe(audio, *arguments):
        guesses = whole(audio, *arguments)
        return [guesses[0], guesses[1]._replace(end=guesses[-1].end)] if len(guesses) > 4 else guesses

    monkeypatch.setattr(recogniser, "transcribe", transcribe)
    numbers = [1, 2, 3, 4, 5]
    found = captions(Captioner(recogniser, source_lang="de", repair=False), numbers, step=60)
    assert texts(found, "de") == [toy.GERMAN[number] for number in numbers]


@pytest.mark.parametrize("step", [0.25, 60])
def test_music_gives_a_notice_and_no_words_and_the_speech_after_it_is_whole(recogniser, monkeypatch, step):
    def is_music(audio, language):  # zeros are sung
        return np.abs(np.fft.rfft(audio[:RATE])).argmax() / len(audio[:RATE]) == pytest.approx(400 / RATE, rel=0.1)

    monkeypatch.setattr(recogniser, "is_music", is_music)
    captioner = Captioner(recogniser, source_lang="de", repair=False)
    found = captions(captioner, [*[0] * 14, *[None] * 3, *NUMBERS], step)
    assert texts(found, "de") == toy.GERMAN[1:] and found[0].start == pytest.approx(8.5, abs=0.05)
    assert [notice.kind for notice in captioner.take_notices()["de"]] == ["music"]
