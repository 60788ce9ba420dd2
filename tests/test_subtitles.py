"""`laf translate` on talks: timed words to subtitles, and text with no line breaks."""

import json

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from laf_hf.cli.main import main
from laf_hf.stream import Word
from laf_hf.subtitles.cues import Cue, cues, subtitles

TIMED = [("eins", 0.0, 0.4), ("zwei", 0.5, 0.9), ("drei", 1.0, 1.25), ("vier", 3600, 3600.5)]
FLAGS = ("translate", "--model", toy.FORMAT_1, "--wait-k=2")
VTT = """WEBVTT

00:00:00.900 --> 00:00:01.250
one

00:00:01.250 --> 00:00:02.250
one two

00:00:02.250 --> 00:00:06.250
one two three

01:00:00.500 --> 01:00:04.500
four

"""


def timed_file(folder, rows=TIMED, keys=("word", "start", "end"), between="\n", encoding="utf-8"):
    path = folder / "words.jsonl"
    path.write_bytes(between.join(json.dumps(dict(zip(keys, row, strict=False))) for row in rows).encode(encoding))
    return path


def test_a_word_is_shown_from_when_it_was_committed(laf, tmp_path):
    assert laf(*FLAGS, "--subtitles=vtt", timed_file(tmp_path)) == VTT
    srt = laf(*FLAGS, "--subtitles=srt", timed_file(tmp_path))
    assert srt.startswith("1\n00:00:00,900 --> 00:00:01,250\none\n\n2\n") and srt.endswith("04,500\nfour\n\n")


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_as_people_save_it_gives_the_same(laf, tmp_path, line_end):
    rows = [(f" {word}", *times, 0.9) for word, *times in TIMED]
    path = timed_file(tmp_path, rows, ("Text", "START", "End", "probability"), line_end * 2, "utf-8-sig")
    assert laf(*FLAGS, "--subtitles=vtt", path) == VTT


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("eins zwei", "one JSON object"),
        ("[" * 10**5, "one JSON object"),
        ('{"start": 4, "end": 5}', "word must be a string"),
        ('{"word": "a", "start": "4", "end": 5}', "start must be a number"),
        ('{"word": "a", "start": 4, "end": NaN}', "end must be a number"),
        ('{"word": "a", "start": 5, "end": 4}', "before its start"),
        ('{"word": "a", "start": 0, "end": 0.1}', "an earlier line's"),
        ('{"word": "a", "start": 4, "end": 5, "final": "no"}', "true or false"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named_and_what_came_before_is_kept(capsys, tmp_path, line, cause):
    path = timed_file(tmp_path, TIMED[:3])
    path.write_text(f"{path.read_text()}\n{line}\n")
    assert main([*map(str, FLAGS), "--subtitles=vtt", str(path)]) == 2
    out, err = capsys.readouterr()
    assert "line 4: " in err and cause in err and out.endswith("one two three\n\n")


def test_text_stays_text():
    shown = [Cue(0, 1, ["<b>a</b> &amp; --> {\\an8}"])]
    assert list(subtitles(shown, "vtt"))[1].split("\n")[1] == "&lt;b&gt;a&lt;/b&gt; &amp;amp; --&gt; {\\an8}"
    text = next(subtitles(shown, "srt")).split("\n")[2]
    assert text.replace("\u2060", "") == shown[0].lines[0]
    assert not any(markup in text for markup in ("<b", "</", "-->", "{\\", "&a"))


@given(st.lists(st.tuples(st.sampled_from([0, 0.3, 9]), st.integers(0, 25), st.booleans()), max_size=8))
def test_every_word_is_first_seen_at_its_commit_and_cues_do_not_overlap(steps):
    commits, now, sentence, due = [], 0.0, 0, {}
    for gap, count, ends in steps:
        now, sentence = now + gap, sentence + ends
        commits.append((now, [Word(f"word{len(due) + n}", 1, (0, 1), sentence) for n in range(count)]))
        due |= {word.text: round(1000 * now) for word in commits[-1][1]}
    shown, seen, end = list(cues(commits)), {}, 0
    for cue in shown:
        assert end <= cue.start < cue.end and all(0 < len(line) <= 42 for line in cue.lines)
        assert len(cue.lines) <= 2 or any(word not in seen for word in cue.lines[0].split())
        seen, end = dict.fromkeys(" ".join(cue.lines).split(), cue.start) | seen, cue.end
    assert seen == due


def test_auto_prints_a_line_for_each_sentence_or_an_object_for_each_word(laf, tmp_path):
    (path := tmp_path / "talk").write_text("Ein Hund läuft. Eine Frau liest.\nDanke")
    assert len(laf("translate", path).splitlines()) == 2
    lines = laf("translate", "--segmentation=auto", path).splitlines()
    words = [json.loads(line) for line in laf("translate", "--segmentation=auto", "--json", path).splitlines()]
    assert "dog" in lines[0] and "woman" in lines[1] and "Thank" in lines[2]
    assert [" ".join(word["text"] for word in words if word["sentence"] == number) for number in range(3)] == lines
