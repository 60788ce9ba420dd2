"""Writing cues as WebVTT or SRT."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FORMATS = ("vtt", "srt")
LINES, COLUMNS = 2, 42
# SRT has no escapes, so an invisible word joiner keeps text from being taken for a tag or a time.
_SRT_MARKUP = re.compile(r"[<{&]|--(?=>)|\\(?=[Nnh])")


class Cue(NamedTuple):
    """Times are in milliseconds. `label` is the number or identifier of the source's cue, if that is kept."""

    start: int
    end: int
    lines: list[str]
    label: str | None = None


def subtitles(shown: Iterable[Cue], form: str) -> Iterator[str]:
    if form == "vtt":
        yield "WEBVTT\n\n"
    for number, cue in enumerate(shown, start=1):
        text = "\n".join(cue.lines)
        if form == "vtt":
            label = f"{cue.label}\n" if cue.label else ""
            yield f"{label}{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{html.escape(text, quote=False)}\n\n"
        else:
            label = cue.label if cue.label and cue.label.isdecimal() else str(number)
            text = _SRT_MARKUP.sub("\\g<0>\u2060", text)
            yield f"{label}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{text}\n\n"


def _clock(milliseconds: int, point: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{rest:03}"
