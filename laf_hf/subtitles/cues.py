"""Roll-up captions: a cue shows what a live viewer saw from one commit to the next."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len

from laf_hf.talk.talk import Word
from laf_hf.text.words import join_words

FORMATS = ("vtt", "srt")
_LINES, _COLUMNS = 2, 42
_LINGER = 4000  # milliseconds for which the last words stay
# SRT has no escapes, so an invisible word joiner keeps text from being taken for a tag or a time.
_SRT_MARKUP = re.compile(r"[<{&]|--(?=>)|\\(?=[Nnh])")


class Cue(NamedTuple):
    start: int
    end: int
    lines: list[str]


def cues(commits: Iterable[tuple[float, list[Word]]]) -> Iterator[Cue]:
    """Each is given when the next begins. If `commits` fails, the open one is still given."""
    lines: list[list[Word]] = []
    start = 0
    try:
        for seconds, words in commits:
            now = round(1000 * seconds)
            if words and lines and now > start:
                yield Cue(start, min(now, start + _LINGER), list(map(join_words, lines)))
                lines = lines[-_LINES:] if now <= start + _LINGER else []
                old = len(lines) - (bool(lines) and _fits(lines[-1], words[0]))
            else:
                old = 0
            for word in words:
                start = now
                if lines and _fits(lines[-1], word):
                    lines[-1].append(word)
                else:
                    lines.append([word])
            del lines[: max(0, min(old, len(lines) - _LINES))]  # a line rolls off only once it has been seen
    except ValueError:
        yield from _last(lines, start)
        raise
    yield from _last(lines, start)


def subtitles(shown: Iterable[Cue], form: str) -> Iterator[str]:
    if form == "vtt":
        yield "WEBVTT\n\n"
    for number, cue in enumerate(shown, start=1):
        text = "\n".join(cue.lines)
        if form == "vtt":
            yield f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{html.escape(text, quote=False)}\n\n"
        else:
            text = _SRT_MARKUP.sub("\\g<0>\u2060", text)
            yield f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{text}\n\n"


def _last(lines: list[list[Word]], start: int) -> list[Cue]:
    return [Cue(start, start + _LINGER, list(map(join_words, lines)))] if lines else []


def _fits(line: list[Word], word: Word) -> bool:
    return line[-1].sentence == word.sentence and cell_len(join_words([*line, word])) <= _COLUMNS


def _clock(milliseconds: int, point: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{rest:03}"
