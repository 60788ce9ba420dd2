"""The cues that are made for a recording, held to the style guide."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest

from laf_hf.streaming.captions import Caption
from laf_hf.subtitles.cues import Cue
from laf_hf.subtitles.recording import SpokenSentence, new_cues, shared_cues, spoken_sentences
from laf_hf.subtitles.style import breaches
from laf_hf.subtitles.timing import Speech, cue_times

TALK = [
    ("Good morning.", "Guten Morgen."),
    (
        "The harbour of the old town was closed for a month, because the storm had torn the roof off "
        "the customs house.",
        "Der Hafen der alten Stadt war einen Monat lang geschlossen, weil der Sturm das Dach des "
        "Zollhauses abgerissen hatte.",
    ),
    ("Why?", "Warum?"),
    (
        "Nobody in the council had read the report that the engineers sent in the spring of the year before.",
        "Niemand in dem Rat hatte den Bericht gelesen, den die Ingenieure im Frühjahr des Jahres "
        "davor geschickt hatten.",
    ),
]


def spoken(sentences, columns_a_second=13, pause=0.6, speakers=None):
    """The captions of pairs of English and German sentences. `|` stands for a pause of two seconds."""
    captions, now, place = [], 1.0, 0
    for number, (source, target) in enumerate(sentences):
        first, speaker = place, speakers and speakers[number]
        for word in source.split():
            start, now = now, now + (2 if word == "|" else (len(word) + 1) / columns_a_second)
            if word != "|":
                place += 1
                captions.append(
                    Caption("en", word, now, number, False, start, now, speaker, source_span=(first, place))
                )
        captions += [
            Caption("de", word, now, number, False, now, now, speaker, source_span=(first, place))
            for word in target.split()
        ]
        now += pause
    return captions


def cues_in(captions, lang):
    return list(new_cues(spoken_sentences(captions, "en", lang)))


def text_of(cues):
    return " ".join(line for cue in cues for line in cue.lines)


@pytest.mark.parametrize(
    ("cue", "rule"),
    [
        (Cue(0, 2000, ["a b", "c", "d"]), "too many lines"),
        (Cue(0, 4000, ["x" * 43]), "too wide"),
        (Cue(0, 4000, ["字" * 22]), "too wide"),
        (Cue(0, 800, ["No."]), "too short"),
        (Cue(0, 7001, ["No."]), "too long"),
        (Cue(3000, 8950, ["No."]), "no gap"),
        (Cue(0, 1000, ["x" * 21]), "too fast"),
        (Cue(0, 2000, ["We saw the", "ship."]), "break after an article"),
        (Cue(0, 2000, ["We saw a"]), "break after an article"),
    ],
)
def test_the_check_names_each_rule_that_is_broken(cue, rule):
    assert breaches([cue, Cue(9000, 10_000, ["x" * 20])], "en") == [[rule], []]


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(("lang", "side"), [("en", 0), ("de", 1)])
def test_at_an_easy_pace_no_rule_is_broken_and_sentences_start_with_the_speech(is_shared, lang, side):
    captions = spoken(TALK)
    cues = shared_cues(captions, ["en", "de"])[lang] if is_shared else cues_in(captions, lang)
    assert text_of(cues) == " ".join(pair[side] for pair in TALK)
    assert not any(breaches(cues, lang))
    for number, pair in enumerate(TALK):
        first = next(word for word in captions if word.sentence == number)
        cue = next(cue for cue in cues if cue.lines[0].startswith(pair[side][:11]))
        assert 0 <= round(cue.start / 1000 - first.start, 2) <= 0.2
    assert any(cue.lines[-1].endswith(("month,", "geschlossen,")) for cue in cues)


def test_all_languages_of_a_folder_have_the_same_times():
    found = shared_cues(spoken(TALK), ["en", "de"])
    assert [cue[:2] for cue in found["en"]] == [cue[:2] for cue in found["de"]]


def test_a_pause_gives_time_to_a_long_translation_two_cues_before_it():
    needs = [2200, 2000, 2000]  # and each is said in 2,000 ms, of which the gap takes 84
    cues = [Speech(2000 * at, 2000 * (at + 1), 0, not at, [1500, need]) for at, need in enumerate(needs)]
    times = cue_times([*cues, Speech(9000, 10_000, 9000, True, [900, 900])])
    assert all(end - start >= need for (start, end), need in zip(times, needs, strict=False))
    assert (times[0][0], times[3][0]) == (0, 9000) and times[2][0] <= 4500


def test_a_sentence_is_not_put_off_for_a_translation_that_cannot_be_read_anyway():
    times = cue_times([Speech(0, 2000, 0, True, [1500, 4000]), Speech(2000, 4000, 2000, True, [1500, 1500])])
    assert times[0][0] == 0 and 2000 <= times[1][0] <= 2200


def test_a_cue_does_not_come_early_into_a_silence():
    cues = [
        Speech(0, 1000, 0, True, [900]),
        Speech(3000, 5000, 0, False, [2500], True),
        Speech(5000, 6000, 5000, True, [900]),
    ]
    assert cue_times(cues)[1][0] >= 2850


def test_a_breath_that_is_counted_to_the_first_word_does_not_bring_its_cue_forward():
    first, *rest = spoken([("Use only one model for it.", "")])
    [cue] = cues_in([replace(first, start=first.start - 0.9), *rest], "en")
    assert abs(cue.start / 1000 - first.start) < 0.35


def test_no_cue_stays_over_a_pause():
    captions = spoken([("We counted all of them | and then we went home.", "")], pause=5)
    first, second = cues_in(captions, "en")
    assert first.end / 1000 == pytest.approx(captions[4].end, abs=0.01)
    assert second.start / 1000 == pytest.approx(captions[5].start, abs=0.01)


def test_two_speakers_never_share_a_line():
    captions = spoken([("Ready?", "Fertig?"), ("No.", "Nein."), *TALK[1:]], pause=0.05, speakers="ABABA")
    found = shared_cues(captions, ["en", "de"])
    assert [found[lang][0].lines for lang in found] == [["- Ready?", "- No."], ["- Fertig?", "- Nein."]]
    assert not any("Why?" in line and len(line) > 6 for cue in found["en"] for line in cue.lines)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("seconds_a_word", [0, 0.15, 0.45])
def test_at_any_pace_cues_hold_every_word_once_in_two_lines_and_stay_with_the_speech(seed, seconds_a_word):
    draws, now, sentences, count = random.Random(seed), 0.0, [], 0
    for number in range(8):
        times = [now + at * seconds_a_word for at in range(draws.randint(2, 40))]
        source = [Caption("de", "Worte", 0, number, False, *pair) for pair in pairwise(times)]
        size = max(1, len(source) + draws.randint(-3, 1))
        sentences.append(
            SpokenSentence(source, [Caption("en", f"w{count + n:04}", 0, number, False, 0, 0) for n in range(size)])
        )
        now, count = times[-1] + draws.choice([0, 0.3, 4]), count + size
    cues = list(new_cues(sentences))
    assert text_of(cues).split() == [word.text for sentence in sentences for word in sentence.target]
    assert {rule for rules in breaches(cues, "en") for rule in rules} <= (
        {"too fast", "too short"} if seconds_a_word < 0.4 else set()
    )
    for cue in cues:
        own = next(item for item in sentences if cue.lines[0].split()[0] in (word.text for word in item.target))
        assert cue.start < cue.end and own.source[0].start - 0.001 <= cue.start / 1000
        assert not seconds_a_word or cue.start / 1000 <= own.source[-1].end + 0.5
