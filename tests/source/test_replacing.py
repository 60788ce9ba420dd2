"""Heard X, write Y."""

import random
import re

import pytest

from laf_hf.source.replacing import Replacing, as_replacements
from laf_hf.text.glossary import as_hints
from laf_hf.text.scripts import split_run
from laf_hf.text.words import SourceWord, join_words


def replaced(text, pairs, size=1):
    parts = [(part, at > 0) for run in text.split() for at, part in enumerate(split_run(run))]
    words = [SourceWord(part, joined, at, at + 1, place=at + 1) for at, (part, joined) in enumerate(parts)]
    stage = Replacing(as_replacements(pairs))
    found = [word for at in range(0, len(words), size) for word in stage.push(words[at : at + size], False)]
    found += stage.push([], True)
    assert (found[0].start, found[-1].end, found[-1].place) == (0, len(words), len(words))
    return join_words(found)


@pytest.mark.parametrize(
    ("text", "pairs", "expected"),
    [
        (
            'For "civil SD", see Pappi\'s paper.',
            {"Civil sd": "SimulST", "pappi": "Papi"},
            'For "SimulST", see Papi\'s paper.',
        ),
        (
            "Tension helps, and tension-based too.",
            {"tension": "attention"},
            "Attention helps, and attention-based too.",
        ),
        ("We can, I can't. Scan 5.5 or 5.", {"can": "may", "5": "five"}, "We may, I can't. Scan 5.5 or five."),
        ("It is civil. SD cards work.", {"civil SD": "SimulST"}, "It is civil. SD cards work."),
        ("Ask Dr. Pappi now.", {"Dr. Pappi": "Dr. Papi"}, "Ask Dr. Papi now."),
        ("It is ack me.", {"ack me": "Acme Inc."}, "It is Acme Inc."),
        ("new york times and new york", {"new york": "NY", "new york times": "NYT"}, "NYT and NY"),
        ("5 or 5% or $5, a net or .net", {"5%": "a tenth", ".net": ".NET"}, "5 or a tenth or $5, a net or .NET"),
        ("the U.S. site", {"U.S.": "US"}, "the US site"),
        ("a b", {"a": "b", "b": "c"}, "b c"),
        ("Xiyun spoke of simulst", {"Xiyun": "Siyu Yuan", "simulst": "SimulST"}, "Siyu Yuan spoke of SimulST"),
        ("我在福蛋大学", {"福蛋": "复旦"}, "我在复旦大学"),
    ],
)
@pytest.mark.parametrize("size", [1, 99])
def test_whole_words_are_replaced_and_their_marks_stay(text, pairs, expected, size):
    assert replaced(text, pairs, size) == expected


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_gives_what_a_regular_expression_does_on_the_whole_text(seed):
    chance = random.Random(seed)
    pairs = {" ".join(chance.choices("abc", k=chance.randint(1, 3))): f"X{at} Y" for at in range(4)}
    text = " ".join(chance.choices("abcd", k=40))
    pattern = "|".join(sorted(pairs, key=len, reverse=True))
    assert replaced(text, pairs, chance.randint(1, 5)) == re.sub(pattern, lambda match: pairs[match[0]], text)


@pytest.mark.parametrize("content", ["Pappi\tPapi\n", "Heard;Write\r\n\r\nPappi;Papi\r\n", "Pappi -> Papi"])
def test_a_file_as_people_write_it(tmp_path, content):
    (path := tmp_path / "replace.txt").write_text(content, encoding="utf-16")
    assert as_replacements(path).terms == [("Pappi", ("Papi",))]


@pytest.mark.parametrize("content", ["Pappi: Papi", "a -> b\nyou know ->", "a -> b\nA -> c"])
def test_a_line_that_would_do_nothing_is_refused(tmp_path, content):
    (path := tmp_path / "replace.txt").write_text(content)
    with pytest.raises(ValueError, match=r"replaces nothing|two replacements"):
        as_replacements(path)


@pytest.mark.parametrize("size", [1, 99])
def test_what_was_heard_right_is_not_lengthened_again(size):
    pairs = {"Ada": "Ada Lovelace", "York": "New York"}
    text = "Ada, or Ada Lovelace, was in York, not New York."
    assert replaced(text, pairs, size) == "Ada Lovelace, or Ada Lovelace, was in New York, not New York."


def test_bare_text_gets_no_more_marks_inside_a_replacement():
    word = SourceWord("chicago", lacks_case=True, lacks_mark=True)
    found = Replacing(as_replacements({"chicago": "Chicago, Illinois"})).push([word], True)
    assert [(item.text, item.lacks_mark) for item in found] == [("Chicago,", False), ("Illinois", True)]


def test_each_cell_of_a_file_of_hints_is_one(tmp_path):
    (path := tmp_path / "hints.csv").write_text('# Day one\r\nSheila, Diane;"New Jersey"\r\n;;\r\nOtt\r\n', "utf-8-sig")
    assert [term.source for term in as_hints(path).terms] == ["Sheila", "Diane", "New Jersey", "Ott"]
