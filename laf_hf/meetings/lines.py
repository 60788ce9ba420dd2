"""Words into lines, which a meeting shows whole and cannot change."""

from collections.abc import Sequence
from textwrap import wrap
from time import monotonic

from laf_hf.streaming.captions import Caption
from laf_hf.text.words import join_words

_LONGEST = 80  # characters, as Teams advises
LONGEST_WAIT = 3  # seconds for which a word waits for its line to fill


def lines_of(text: str) -> list[str]:
    return wrap(text, _LONGEST, break_on_hyphens=False)


class LineMaker:
    def __init__(self) -> None:
        self._since: float | None = None

    @property
    def has_waiting(self) -> bool:
        return self._since is not None

    def take(self, words: Sequence[Caption], is_finished: bool) -> tuple[list[str], int]:
        """Of a sentence's words that are in no line yet: the lines that are due, and how many words those hold."""
        now = monotonic()
        self._since = (self._since or now) if words else None
        is_due = is_finished or now - (self._since or now) >= LONGEST_WAIT
        lines = []
        start = 0
        for stop in range(1, len(words) + 1):
            if is_due if stop == len(words) else len(join_words(words[start : stop + 1])) > _LONGEST:
                lines += lines_of(join_words(words[start:stop]))
                start = stop
        if start:
            self._since = now if start < len(words) else None
        return lines, start
