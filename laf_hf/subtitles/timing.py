"""Timed source words, and the time at which each target word is committed."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from laf_hf.stream import Stream, Word
from laf_hf.talk.segmenter import SENTENCE_PAUSE

_LATEST = 1000 * 3600  # seconds
_OVERLAP = 1.0  # seconds by which a recogniser's times may run backwards
_EXAMPLE = '{"word": "Hallo", "start": 0.5, "end": 0.9}'


class TimedWord(NamedTuple):
    text: str
    start: float
    end: float
    final: bool


def commits(stream: Stream, lines: Iterable[str]) -> Iterator[tuple[float, list[Word]]]:
    """Push each line's word at its end, and report the silences between them. Computing takes no time here."""
    now = 0.0
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            word = _timed_word(line)
            if word.end < now - _OVERLAP:
                raise ValueError(f"the word ends at {word.end:g} s, but an earlier line's ends at {now:g} s")
            if word.start - now >= SENTENCE_PAUSE:
                yield now + SENTENCE_PAUSE, stream.pause(word.start - now)
            now = max(now, word.end)
            yield now, stream.push(word.text, word.final)
        except ValueError as error:
            yield now, stream.flush()
            raise ValueError(f"line {number}: {error}") from None
    yield now, stream.flush()


def _timed_word(line: str) -> TimedWord:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError(f"expected one JSON object on each line, such as {_EXAMPLE}")
    record = {key.lower(): value for key, value in record.items()}
    text, final = record.get("word", record.get("text")), record.get("final", False)
    if not isinstance(text, str):
        raise ValueError(f"word must be a string, as in {_EXAMPLE}")
    if not isinstance(final, bool):
        raise ValueError(f"final must be true or false, not {final!r:.40}")
    start, end = _seconds("start", record.get("start")), _seconds("end", record.get("end"))
    if end < start:
        raise ValueError(f"the word ends at {end:g} s, before its start at {start:g} s")
    return TimedWord(text, start, end, final)


def _seconds(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= _LATEST:
        raise ValueError(f"{name} must be a number of seconds from 0 to {_LATEST}, not {value!r:.40}")
    return float(value)
