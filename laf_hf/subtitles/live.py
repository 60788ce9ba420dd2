"""Roll-up captions: a cue shows what a live viewer saw from one commit to the next."""

from collections.abc import Iterable, Iterator
from math import ceil

from rich.cells import cell_len

from laf_hf.stream import Stream, Word
from laf_hf.subtitles.cues import COLUMNS, LINES, Cue
from laf_hf.subtitles.entries import Entry
from laf_hf.talk.options import LONG_SILENCE, SENTENCE_PAUSE
from laf_hf.text.words import join_words

_LINGER = 4000  # milliseconds for which the last words stay


def commits(
    stream: Stream, entries: Iterable[Entry], sentence_pause: float = SENTENCE_PAUSE
) -> Iterator[tuple[float, list[Word]]]:
    """Push each entry at its end, and report the silences between them. Computing takes no time here."""
    now = 0.0
    for entry in entries:
        # Live, nobody knows how long a silence will last, so the stream is told only what has passed.
        for seconds in (times * sentence_pause for times in range(1, LONG_SILENCE + 1)):
            if entry.start - now >= seconds:
                yield now + seconds, stream.pause(seconds)
        now = max(now, entry.end)
        yield now, stream.push(entry.text, entry.final)
    yield now, stream.flush()


def live_cues(commits: Iterable[tuple[float, list[Word]]]) -> Iterator[Cue]:
    """Each is given when the next begins. If `commits` fails, the open one is still given."""
    lines: list[list[Word]] = []
    start = 0
    try:
        for seconds, words in commits:
            now, seen = round(1000 * seconds), 0  # `seen` counts the leading lines that may roll off
            if words and lines and now >= start + _pages(lines):
                yield from _shown(lines, start, now)
                lines = lines[-LINES:] if now <= start + _LINGER * _pages(lines) else []
                seen = len(lines) - (bool(lines) and _fits(lines[-1], words[0]))
            for word in words:
                start = now
                if lines and _fits(lines[-1], word):
                    lines[-1].append(word)
                else:
                    lines.append([word])
            del lines[: max(0, min(seen, len(lines) - LINES))]
    except ValueError:
        yield from _shown(lines, start, None)
        raise
    yield from _shown(lines, start, None)


def _pages(lines: list[list[Word]]) -> int:
    return ceil(len(lines) / LINES)


def _shown(lines: list[list[Word]], start: int, next_commit: int | None) -> Iterator[Cue]:
    """A commit that brings more than two lines is shown two at a time, in equal shares of the time until the next."""
    pages = _pages(lines)
    length = _LINGER * pages if next_commit is None else min(_LINGER * pages, next_commit - start)
    for page in range(pages):
        shown = lines[: LINES * (page + 1)][-LINES:]
        yield Cue(start + length * page // pages, start + length * (page + 1) // pages, list(map(join_words, shown)))


def _fits(line: list[Word], word: Word) -> bool:
    return line[-1].sentence == word.sentence and cell_len(join_words([*line, word])) <= COLUMNS
