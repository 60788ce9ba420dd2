"""Speech to captions. Tones stand in for words, except where Whisper itself is tested."""

import io
import json
import random
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
import webvtt
from helpers import tones, toy
from helpers.serving import ask, receive, served
from helpers.tones import RATE, pcm, saved
from websockets import ConnectionClosed

from laf_hf import Translator
from laf_hf.cli.main import main
from laf_hf.evaluation.speech import read_times, word_error_rate
from laf_hf.speech import Captioner, Heard, TimedWord, Whisper, audio
from laf_hf.speech.guesses import Guess
from laf_hf.speech.recogniser import DEFAULT_ASR

PAUSE = [None] * 7
TALK = [1, 2, 3, 4, 5, *PAUSE, 6, 7, 8, 9, *PAUSE]
MODEL = ["--model", toy.FORMAT_1, "--wait-k=2"]


@pytest.fixture
def recogniser(monkeypatch):
    result = tones.install(monkeypatch)
    monkeypatch.setattr(Whisper, "from_pretrained", lambda *_, **__: result)
    return result


def heard(listener, samples, sizes):
    words, done = [], 0
    while done < len(samples):
        size = sizes()
        words += listener.push(samples[done : done + size], final=done + size >= len(samples)).words
        done += size
    return words


@pytest.mark.parametrize(("seed", "largest"), [(0, 0.3), (1, 2), (2, 10), (3, 100)])
def test_any_step_size_gives_each_word_once_from_a_bounded_buffer(recogniser, seed, largest):
    chance, numbers = random.Random(seed), []
    for size in (5, 90, 1, 30):  # 90 words with no pause are more than Whisper's window
        numbers += [number for _ in range(0, size, 10) for number in chance.sample(range(10), min(size, 10))]
        numbers += [None] * chance.randint(1, 9)
    words = heard(recogniser.listen("de"), tones.spoken(numbers), lambda: chance.randint(1, round(largest * RATE)))
    expected = [(toy.GERMAN[number], at / 2) for at, number in enumerate(numbers) if number is not None]
    assert [word.text.strip() for word in words] == [text for text, _ in expected]
    assert [word.start for word in words] == pytest.approx([start for _, start in expected], abs=0.05)
    assert max(recogniser.lengths) <= 28
    assert len(recogniser.lengths) <= (len(numbers) / 2 + 9 if largest < 10 else 25)


def test_silence_and_a_click_never_reach_the_model(recogniser):
    samples = np.zeros(90 * RATE, np.float32)
    samples[RATE : RATE + 800] = 0.5
    listener = recogniser.listen("de")
    assert heard(listener, samples, lambda: 4000) == [] and not recogniser.lengths
    assert listener.save().start > 89 * RATE


def test_a_loop_is_cut_and_a_voice_with_no_words_fills_no_buffer(recogniser, monkeypatch):
    samples = np.tile(tones.spoken([1]), 140)
    for guesses, most in (([], 0), ([Guess(" Danke", 0, 0, 1.0)] * 50, 40)):
        monkeypatch.setattr(recogniser, "transcribe", lambda *_, guesses=guesses: guesses)
        listener = recogniser.listen("de")
        assert len(heard(listener, samples, lambda: RATE)) <= most and listener.save().start > 40 * RATE


def test_no_caption_depends_on_later_audio(recogniser, learned):
    def captions(rest):
        captioner = Captioner(recogniser, learned, wait_k=2)
        pieces = audio.in_steps([tones.spoken([1, 2, 3, 4, 5, 6, 7, 8, *rest])], 0.25)
        return [caption for piece in pieces for caption in captioner.push(piece) if caption.time <= 4]

    first = captions(PAUSE)
    assert first == captions([9, 0, 1]) and {caption.lang for caption in first} == {"de", "en"}
    assert all(caption.start < caption.end <= caption.time for caption in first)


def test_words_that_come_together_are_all_read_before_any_is_translated(learned):
    class Mine:
        def listen(self, language, terms):
            return self

        def push(self, audio, final):
            return Heard([TimedWord(word, at, at + 1) for at, word in enumerate(toy.GERMAN[1:7])])

    captions = Captioner(Mine(), learned, wait_k=2, repair=False).push(np.zeros(1))
    assert [(item.text, item.end) for item in captions if item.lang == "en"] == [(word, 6) for word in toy.ENGLISH[1:6]]


def test_ones_own_recogniser_feeds_several_targets_that_share_their_weights(pretrained, monkeypatch):
    text = "One two three. Four five."

    class Mine:
        def listen(self, language, terms):
            assert (language, terms) == ("en", ["Ott", "nine", "zero"])
            return self

        def push(self, audio, final):
            return Heard([TimedWord(word, at, at + 1) for at, word in enumerate(text.split())])

    monkeypatch.setattr(Whisper, "from_pretrained", lambda *_, **__: Mine())
    for name, loading in (("flan", {"quantize": "int8"}), ("nllb", {})):
        terms = {"glossary": {"Ott": None, "nine": "neun"}, "glossaries": {"fra": {"zero": "zéro"}}}
        captioner = Captioner.from_pretrained(
            DEFAULT_ASR,
            pretrained(name),
            source_lang="en",
            target_langs=["de", "fr"],
            loading=loading,
            policy="full",
            **terms,
        )
        captions, texts = captioner.flush(), []
        assert captioner.languages == ["en", "de", "fr"]
        for code in ("de", "fr"):
            alone = Translator.from_pretrained(pretrained(name), source_lang="en", target_lang=code, **loading)
            expected = [(word.text, word.sentence) for word in alone.stream(policy="full").push(text, final=True)]
            assert [(item.text, item.sentence) for item in captions if item.lang == code] == expected
            texts.append(expected)
        assert name == "nllb" or texts[0] != texts[1]
        assert [item.sentence for item in captions if item.lang == "en"] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.wav", "pcm_s24le", 44100, "stereo"),
        ("a.MP3", "mp3", 22050, "mono"),
        ("a.flac", "flac", 8000, "mono"),
        ("a.mp4", "aac", 48000, "5.1"),
        ("a.webm", "libopus", 48000, "stereo"),
    ],
)
def test_any_format_gives_the_same_captions(laf, recogniser, tmp_path, name, codec, rate, layout):
    printed = laf("caption", saved(tmp_path / name, tones.spoken(TALK), codec, rate, layout), *MODEL)
    assert printed.splitlines() == [
        "de  eins zwei drei vier fünf",
        "en  one two three four five",
        "de  sechs sieben acht neun",
        "en  six seven eight nine",
    ]


def test_json_standard_input_and_subtitles(laf, recogniser, tmp_path, monkeypatch):
    path = saved(tmp_path / "talk.wav", tones.spoken(TALK))
    words = list(map(json.loads, laf("caption", path, *MODEL, "--json").splitlines()))
    assert [word["text"] for word in words if word["lang"] == "en"] == toy.ENGLISH[1:]
    assert all(one["time"] <= other["time"] for one, other in pairwise(words)) and words[0]["time"] < 3
    for data, rate in ((pcm(tones.spoken(TALK, 44100)) + b"x", 44100), (path.read_bytes(), 8000)):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        assert laf("caption", "-", *MODEL, "--sample-rate", rate) == laf("caption", path, *MODEL)
    laf("caption", path, *MODEL, "--subtitles=vtt", "--output-dir", tmp_path)
    for code, text in (("de", "sechs sieben acht neun"), ("en", "six seven eight nine")):
        cue = webvtt.read(tmp_path / f"talk.{code}.vtt")[1]
        assert (cue.text, cue.start_in_seconds) == (text, pytest.approx(6, abs=1))
    assert laf("caption", path, *MODEL, "--subtitles=srt", "--timing=live").count("-->") > 2


def test_a_slow_reader_gets_larger_pieces_and_all_the_audio():
    def pieces():
        yield from np.arange(5000, dtype=np.float32).reshape(-1, 10)
        raise OSError("unplugged")

    found = []
    with pytest.raises(OSError, match="unplugged"):
        for piece in audio.as_it_arrives(pieces()):
            found.append(piece)
    assert np.concatenate(found).tolist() == list(range(5000)) and len(found) < 500


def test_mistakes_get_one_line(refused, recogniser, learned, tmp_path, monkeypatch):
    (tmp_path / "junk.mp3").write_bytes(random.Random(0).randbytes(300))
    (tmp_path / "talk.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHallo\n")
    path = saved(tmp_path / "a.wav", tones.spoken([1]))
    (tmp_path / "list.ffconcat").write_text(f"ffconcat version 1.0\nfile {path.name}\n")
    monkeypatch.chdir(tmp_path)
    for arguments, cause in (
        (["junk.mp3"], "cannot be decoded"),
        (["list.ffconcat"], "cannot be decoded"),
        (["talk.srt"], "no sound track"),
        (["none.wav"], "No such file"),
        (["--microphone", "no such device"], "microphone"),
        ([], "either AUDIO"),
        ([path, "--target-lang", "en", "xx"], "'xx' is unknown"),
        ([path, "--target-lang", "en", "eng"], "given twice"),
        ([path, "--target-lang", "en", "fr", "--subtitles=vtt"], "--output-dir"),
    ):
        assert cause in refused("caption", *arguments, *MODEL)
    for samples, rate, cause in (
        (np.full(5, 9000.0), RATE, "floats from -1 to 1"),
        (np.full(5, np.nan), RATE, "finite floats"),
        (np.zeros(5, np.int32), RATE, "must be int16"),
        (np.zeros((2, 4000)), RATE, "frames, channels"),
        (np.zeros(5), 48, "sample rate"),
    ):
        with pytest.raises(ValueError, match=cause):
            Captioner(recogniser, learned).push(samples, sample_rate=rate)


@pytest.mark.parametrize(("rate", "channels", "kind"), [(48000, 2, "i2"), (8000, 1, "f8"), (44100, 6, "f4")])
def test_any_rate_type_and_channels_give_the_same_captions(recogniser, learned, rate, channels, kind):
    samples = np.tile(tones.spoken(TALK, rate)[:, None] * (32767 if kind == "i2" else 1), channels).astype(kind)
    captioner = Captioner(recogniser, learned)
    pieces = np.array_split(samples.squeeze(), 77)
    captions = [*(item for piece in pieces for item in captioner.push(piece, sample_rate=rate)), *captioner.flush()]
    assert [item.text for item in captions if item.lang == "en"] == toy.ENGLISH[1:]
    starts = [at / 2 for at, number in enumerate(TALK) if number]
    assert [item.start for item in captions if item.lang == "de"] == pytest.approx(starts, abs=0.05)


def test_no_run_costs_an_earlier_result_and_the_words_so_far_are_on_disk(laf, recogniser, tmp_path, monkeypatch):
    def caption(numbers, status=0):
        path = saved(tmp_path / "talk.wav", tones.spoken(numbers))
        arguments = "caption", path, *MODEL, "--subtitles=vtt", "--timing=live", "--output-dir", tmp_path / "out"
        assert main(list(map(str, arguments))) == status
        return on_disk()

    def on_disk():
        return {path.name: webvtt.read(path)[-1].lines[-1] for path in (tmp_path / "out").glob("*.de.vtt")}

    assert caption([1, 2]) == caption([1, 2]) == {"talk.de.vtt": "eins zwei"}
    assert (before := caption([3, 4])) == {"talk.de.vtt": "drei vier", "talk.earlier-1.de.vtt": "eins zwei"}
    push, seen = Captioner.push, []

    def stopped(captioner, *arguments, **options):
        if captioner.sentence and not seen:
            seen.append(on_disk())
            signal.raise_signal(signal.SIGTERM)
        return push(captioner, *arguments, **options)

    monkeypatch.setattr(Captioner, "push", stopped)
    monkeypatch.setattr("laf_hf.cli.caption_outputs._SHARE_FOR_WRITING", 1)
    expected = before | {"talk.unfinished-1.de.vtt": "fünf sechs"}
    assert [caption([5, 6, *PAUSE, *PAUSE, 7], status=130)] == seen == [expected]
    whole = {"talk.de.vtt": "sieben", "talk.earlier-1.de.vtt": "eins zwei", "talk.earlier-2.de.vtt": "drei vier"}
    assert caption([5, 6, *PAUSE, *PAUSE, 7]) == whole


def test_a_room_takes_audio_and_resumes_within_it(recogniser, learned):
    data = pcm(tones.spoken([1, 2, 3, 4, 5, 6, 7, 8, 9]))

    def send(speaker, start, stop):
        for at in range(start, stop, 6400):
            speaker.send(data[at : min(stop, at + 6400)])
        return [receive(speaker) for _ in range(start, stop, 6400)]

    with served(learned, recogniser=recogniser, max_audio_seconds=10) as server:
        with server.speaker(room := server.room()) as speaker:
            ask(speaker, glossary=["Ott"])
            for second in range(4):
                send(speaker, 2 * second * RATE, 2 * (second + 1) * RATE)
            speaker.send(b"x")
            assert "16-bit" in receive(speaker)["message"]
        assert 0 < len(server.transcript(room, "de").split()) < 8 and recogniser.terms == ["Ott"]
        with server.speaker(room) as speaker:
            ask(speaker, audio_from=(start := speaker.greeting["audio_from"]))
            send(speaker, 2 * start, len(data))
            ask(speaker, final=True)
            assert server.transcript(room, "en").split() == toy.ENGLISH[1:]
            with suppress(ConnectionClosed):  # the refusal may come before the last piece has gone
                for _ in range(30):
                    speaker.send(bytes(2 * RATE))
            while "error" not in (reply := receive(speaker)):
                pass
            assert reply["error"] in ("audio_rate", "backlog") and reply["closed"]


def test_a_rooms_subtitles_are_timed_to_the_speech_however_late_it_comes(laf, recogniser, learned, tmp_path):
    samples = tones.spoken([*PAUSE, *TALK])
    expected = laf("caption", saved(tmp_path / "talk.wav", samples), *MODEL, "--subtitles=vtt")
    with served(learned, recogniser=recogniser) as server, server.speaker(room := server.room()) as speaker:
        for piece in audio.in_steps([samples], 1):
            speaker.send(pcm(piece))
            receive(speaker)
        assert server.transcript(room, "en", "vtt") == expected
        starts = [cue.start_time.in_milliseconds() for cue in webvtt.from_string(expected)]
        assert starts == pytest.approx([3500, 9500], abs=50)
        with server.viewer(room, "de") as viewer:
            first = next(viewer)
        assert (first["start"], first["end"]) == pytest.approx((3.5, 3.5 + tones.TONE), abs=0.05)
        ask(speaker, text="null", final=True)
        typed = webvtt.from_string(server.transcript(room, "en", "vtt"))[-1]
        assert (typed.text, typed.start_in_seconds) == ("zero", 15)


def test_typed_text_moves_no_speech_and_can_be_read(recogniser, learned):
    with served(learned, recogniser=recogniser) as server, server.speaker(room := server.room()) as speaker:
        for text in ("neun acht sieben sechs fünf vier drei", "null eins null zwei null drei null vier") * 2:
            ask(speaker, text=text, final=True)
        for piece in audio.in_steps([tones.spoken([None, 1, 2, *PAUSE])], 1):
            speaker.send(pcm(piece))
            receive(speaker)
        cues = webvtt.from_string(server.transcript(room, "de", "vtt"))
    times = [(cue.text, cue.start_time.in_milliseconds(), cue.end_time.in_milliseconds()) for cue in cues]
    assert [start for text, start, _ in times if text == "eins zwei"] == pytest.approx([500], abs=50)
    assert sum(len(text.split()) for text, _, _ in times) == 2 * (7 + 8) + 2
    assert all(end - start >= 1000 * len(text) / 17 - 2 for text, start, end in times)


@pytest.mark.parametrize(
    ("sent", "goes_on_at", "lost"),
    [([1, 2], 1, "0.0 s to 1.0 s"), ([1, 2, *PAUSE, None], 9, "4.7 s to 9.0 s"), ([None] * 8, 4, None)],
)
def test_a_room_knows_how_much_audio_it_has_had_and_what_was_skipped(recogniser, learned, sent, goes_on_at, lost):
    with served(learned, recogniser=recogniser) as server:
        with server.speaker(room := server.room()) as speaker:
            for piece in audio.in_steps([tones.spoken(sent)], 1):
                speaker.send(pcm(piece))
                receive(speaker)
        with server.speaker(room) as speaker:
            assert speaker.greeting["audio_heard"] == len(sent) * RATE / 2
            notices = ask(speaker, audio_from=goes_on_at * RATE).get("notices", [])
    assert [notice["text"] for notice in notices] == [lost] * bool(lost)


def test_a_room_tells_of_audio_that_was_not_sent_again(recogniser, learned):
    with served(learned, recogniser=recogniser) as server:
        with server.speaker(room := server.room()) as speaker:
            for piece in audio.in_steps([tones.spoken([1, 2, 3, 4, 5, 6, 7, 8])], 1):
                speaker.send(pcm(piece))
                receive(speaker)
        with server.speaker(room) as speaker:
            [notice] = ask(speaker, audio_from=4 * RATE)["notices"]
        last = server.transcript(room, "de").split()[-1]
        start, end = map(float, notice["text"].removesuffix(" s").split(" s to "))
        assert (notice["kind"], notice["lang"], end) == ("unheard", "de", 4)
        assert start == pytest.approx((toy.GERMAN.index(last) - 1) / 2 + tones.TONE, abs=0.1)


def test_evaluate_agrees_with_omnisteval(laf, recogniser, tmp_path):
    if shutil.which("omnisteval", path=f"{sys.prefix}/bin") is None:
        pytest.skip("needs omnisteval")
    saved(tmp_path / "talk.wav", tones.spoken([*TALK, 2, 4, 6]))
    (tmp_path / "times").write_text("start\tend\n0\t2.5\n6\t8\n11.5\t13\n")
    (tmp_path / "ref").write_text("one two three four five\nsix seven eight nine ten\ntwo four six\n")
    (tmp_path / "src").write_text("Eins zwei drei vier fünf.\nsechs sieben acht neun\nzwei acht sechs\n", "utf-8")
    files = [f"--{flag}={tmp_path / name}" for flag, name in (("source", "talk.wav"), ("times", "times"))]
    files += [f"--reference={tmp_path / 'ref'}", f"--transcript={tmp_path / 'src'}"]
    laf("evaluate", *MODEL, *files, "--output-dir", tmp_path)
    [row] = json.loads((tmp_path / "scores.json").read_text())
    assert (row["WER"], row["document_BLEU_kept"]) == (pytest.approx(1 / 12), 1) and row["LAAL_CA"] > row["LAAL"] > 1
    command = [f"{sys.prefix}/bin/omnisteval", "longform", "--word_level", "--ref_sentences_file=../ref"]
    command += ["--speech_segmentation=segmentation.json", "--hypothesis_file=hypothesis.jsonl", "--output_folder=."]
    subprocess.run(command, cwd=tmp_path / "wait-2", check=True, capture_output=True)
    theirs = dict(line.split("\t") for line in (tmp_path / "wait-2" / "scores.tsv").read_text().splitlines())
    assert row["BLEU"] == pytest.approx(float(theirs["BLEU"]), abs=1e-3)
    for name in ("AL", "LAAL", "DAL", "YAAL"):
        for ours, kind in ((name, "CU"), (f"{name}_CA", "CA")):
            assert 1000 * row[ours] == pytest.approx(float(theirs[f"Long{name} ({kind})"]), abs=0.01), ours


@pytest.mark.parametrize(
    "text",
    [
        "0\t1.5\n2\t3",
        "My talk\r\n\r\nEnd;Talk;Start\r\n1,5;a;0\r\n;;\r\n3;a;2\r\n",
        'start, end\n"0",1.5\n2,3',
        "0 1.5\n2  3",
        '0,1.5\n\xa0\n\f\n"",""\n\r\r\n2,3',
    ],
)
def test_times_as_people_save_them(tmp_path, text):
    (tmp_path / "times").write_text(text, newline="")
    assert read_times(tmp_path / "times", 2, seconds=9) == [(0, 1.5), (2, 3)]
    for count, seconds, cause in ((3, 9, "2 times, but there are 3"), (2, 1.9, "within the audio")):
        with pytest.raises(ValueError, match=cause):
            read_times(tmp_path / "times", count, seconds)


@pytest.mark.parametrize(
    ("found", "errors"), [("a b c d", 0), ("A, x c d.", 1), ("a x y b c d z", 3), ("b d", 2), ("", 4)]
)
def test_word_errors(found, errors):
    assert word_error_rate(found, "a b c d") == errors / 4


def test_importing_the_package_loads_nothing_for_speech_or_rooms():
    loaded = toy.python("import sys, laf_hf, laf_hf.speech; print(*sys.modules)").split()
    assert not {"av", "ctranslate2", "onnxruntime", "redis", "segno", "silero_vad", "sounddevice"} & set(loaded)
