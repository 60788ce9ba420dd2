"""The source of one sentence, read a unit at a time."""

from collections import deque
from collections.abc import Callable, Sequence

from laf_hf.decoding.rules import Rules
from laf_hf.text.words import Revision


class Reader:
    """Calls `pull` only on READ. That gives the next chunk of ids, or None if there is none yet."""

    def __init__(self, rules: Rules, pull: Callable[[], Sequence[int] | None]) -> None:
        self.ids: list[int] = []  # read so far
        self.unit_of_token: list[int] = []  # counted from 1
        self.unit_ends: list[int] = []  # the tokens read after each unit
        self.chunks = 0
        self.finished = False
        self.starved = False  # `pull` gave None. Whoever then has a chunk resets this, which spares polling idle rows
        self._rules, self._pull, self._eos = rules, pull, rules.eos
        self._unread: deque[int] = deque()

    @property
    def units(self) -> int:
        return len(self.unit_ends)

    @property
    def ends_in_stop(self) -> bool:
        return self._rules.source.stops[self.ids[-1]]

    def read_unit(self) -> bool:
        """Returns False if the unit has not arrived yet."""
        while True:
            while not self._unread:
                chunk = self._pull()
                if chunk is None:
                    self.starved = True
                    return False
                self.chunks += 1
                self._unread.extend(chunk)
                if isinstance(chunk, Revision):
                    self._revise(chunk.retracted)
            self._take()
            if self.finished or self._rules.by_token or self._at_word_end():
                break
        # The end of the sentence is no word: it is read with the last word if it came with it.
        if self._unread and self._unread[0] == self._eos and not self._rules.by_token:
            self._take()
        self.unit_ends.append(len(self.ids))
        return True

    def _revise(self, retracted: int) -> None:
        """Take back ids, and read all but the last of those that replace them, since they are one word."""
        kept = len(self.ids) - retracted
        del self.ids[kept:], self.unit_of_token[kept:]
        while len(self._unread) > 1 and self._unread[1] != self._eos:
            self._take()

    def _take(self) -> None:
        self.ids.append(self._unread.popleft())
        self.unit_of_token.append(self.units + 1)
        self.finished = self.ids[-1] == self._eos

    def _at_word_end(self) -> bool:
        marks = self._rules.source
        if not marks.at_start:
            return marks.boundaries[self.ids[-1]]
        # To see the next word's start we would have to wait for it, so a chunk is taken to hold whole words.
        return not self._unread or marks.boundaries[self._unread[0]]
