"""An SRT, WebVTT or ASS file, kept as the text that it is, with the place of each cue's words in it.

pysubs2 reads the times and ASS's events. It does not write such a file back, since it would drop WebVTT's settings,
notes and regions, and would spell numbers, times and headers its own way.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pysubs2 import SSAFile
from pysubs2.time import timestamp_to_ms

from laf_hf.errors import InputError
from laf_hf.subtitles.cues import FORMATS, Cue
from laf_hf.subtitles.entries import Problems
from laf_hf.subtitles.markup import SYNTAXES, Syntax, converted, plain

SUFFIXES = {".srt": "srt", ".vtt": "vtt", ".ass": "ass", ".ssa": "ass"}

_TIME_LINE = re.compile(r"^[ \t]*(-?\d+:[\d:.,]+)[ \t]*[-–—][ -]*>[ \t]*(\S*).*\n?", re.MULTILINE)
_TIME = re.compile(r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:[.,:](\d{1,3})\d*)?")
_WEBVTT = re.compile(r"^WEBVTT", re.MULTILINE)
_SECTION = re.compile(r"^[ \t]*\[(Script Info|V4\+? Styles|Events)\]", re.MULTILINE | re.IGNORECASE)
_EVENT = re.compile(r"^[ \t]*(Dialogue:.*\S)", re.MULTILINE)
_EVENT_FIELDS = re.compile(r"^Format:(.*\bStart\b.*)", re.MULTILINE)


class Subtitle(NamedTuple):
    """A cue of a file. `text` has its tags, and begins at `offset` in the file.

    Args:
        start, end: Milliseconds. If the cue's own cannot be read, both are the end of the one before.
        label: Its number or identifier.
        speaker, style: An ASS event's. Signs have a style of their own, and no sentence runs from one into another.
    """

    text: str
    offset: int
    start: int
    end: int
    is_timed: bool = True
    label: str | None = None
    speaker: str | None = None
    style: str = ""


@dataclass(frozen=True)
class SubtitleFile:
    text: str
    form: str
    subtitles: list[Subtitle]

    @classmethod
    def parse(cls, text: str, problems: Problems | None = None) -> "SubtitleFile":
        """`text` has LF for its line ends."""
        form = next(filter(None, map(form_of, text.split("\n"))), "srt")
        subtitles: list[Subtitle] = []
        end = 0
        for subtitle in _events(text) if form == "ass" else _blocks(text, form):
            if not subtitle.is_timed:
                subtitle = subtitle._replace(start=end, end=end)
            if problems and (not subtitle.is_timed or subtitle.end < subtitle.start):
                problem = "it ends before it starts" if subtitle.is_timed else "its times cannot be read"
                problems.report(f"cue {len(subtitles) + 1}", problem, "a player may not show it")
            subtitles.append(subtitle)
            end = subtitle.end
        return cls(text, form, subtitles)

    @property
    def syntax(self) -> Syntax:
        return SYNTAXES[self.form]

    def lines(self, subtitle: Subtitle) -> list[str]:
        """As a viewer sees them."""
        lines = plain(subtitle.text, self.syntax).replace("\u2060", "").split("\n")
        return [" ".join(line.split()) for line in lines if line.strip()]

    def with_texts(self, texts: Mapping[int, str]) -> "SubtitleFile":
        """The cues of those indices get other texts, and every other character stays."""
        pieces = []
        end = 0
        for index, subtitle in enumerate(self.subtitles):
            pieces += [self.text[end : subtitle.offset], texts.get(index, subtitle.text)]
            end = subtitle.offset + len(subtitle.text)
        return SubtitleFile.parse("".join(pieces) + self.text[end:])

    def cues(self, form: str) -> Iterator[Cue]:
        """Those that a player shows, in the order of time. They have markup for the format `form`."""
        for subtitle in sorted(self.subtitles, key=lambda subtitle: subtitle.start):
            if lines := self.lines(subtitle):
                markup = converted(subtitle.text, self.syntax, form)
                start, end = sorted((subtitle.start, subtitle.end))
                yield Cue(start, end, lines, subtitle.label, markup=markup)

    def as_format(self, form: str) -> str:
        if form == self.form:
            return self.text
        return "".join(FORMATS[form].write(self.cues(form)))


def form_of(line: str) -> str | None:
    """The format that a line near a file's start gives away."""
    signs = {"vtt": _WEBVTT, "ass": _SECTION, "srt": _TIME_LINE}
    return next((form for form, sign in signs.items() if sign.match(line)), None)


def _blocks(text: str, form: str) -> Iterator[Subtitle]:
    found = list(_TIME_LINE.finditer(text))
    before = text[: found[0].start()] if found else ""
    for times, following in zip(found, [*found[1:], None], strict=False):
        label = _label(before, form, is_first=times is found[0])
        before = body = text[times.end() : following.start() if following else None]
        if following and _label(body, form, is_first=False):
            body = body.removesuffix("\n").rpartition("\n")[0]
        if form == "vtt":  # notes may follow. YouTube's cues open with a line that holds one space.
            body = re.split(r"\A\n|\n[ \t]*\n", body, maxsplit=1)[0]
        start, end = map(_milliseconds, times.groups())
        is_timed = start is not None and end is not None
        yield Subtitle(body.rstrip(), times.end(), start or 0, end or 0, is_timed, label)


def _label(before: str, form: str, is_first: bool) -> str | None:
    """The last line of the text before a cue's times, if that is the cue's number or identifier."""
    *earlier, last = before.removesuffix("\n").rsplit("\n", 2)
    stands_alone = bool(earlier) and not earlier[-1].strip()
    label = last.strip(" \t\ufeff")
    is_number = label.isdecimal() and bool(earlier or is_first)
    return label if is_number or (label and stands_alone and form == "vtt") else None


def _milliseconds(time: str) -> int | None:
    match = _TIME.fullmatch(time)
    return timestamp_to_ms([group or "0" for group in match.groups()]) if match else None


def _events(text: str) -> Iterator[Subtitle]:
    if (fields := _EVENT_FIELDS.search(text)) and fields[1].count(",") != 9:
        raise InputError(f"its events must have the ten usual fields, not{fields[1][:100]}")
    for line in _EVENT.finditer(text):
        said = "".join(line[1].split(",", 9)[9:])
        offset = line.end() - len(said)
        try:
            [event] = SSAFile.from_string(line[1], "ass").events
        except ValueError:
            yield Subtitle(said, offset, 0, 0, is_timed=False)
        else:
            yield Subtitle(said, offset, event.start, event.end, speaker=event.name.strip() or None, style=event.style)
