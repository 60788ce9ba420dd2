"""Scoring a guess at the next tokens in the pass that a READ makes necessary anyway."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from torch import Tensor

from laf_hf.backends.base import Signals

Scored = tuple[Tensor, Signals]  # of one position, with logits [V]


@dataclass
class Lookahead:
    """After a READ the model often proposes what it did before, and a pass costs little more for a few more tokens.

    So the old proposals ride along. The scores behind them are used only while the target does follow the guess,
    which makes the result the same as without it.
    """

    _proposed: list[int] = field(default_factory=list)  # the latest proposal at each target position
    _ready: deque[tuple[int, int, Scored]] = field(default_factory=deque)  # for a target of this size and last token
    _has_read: bool = False

    def fork(self) -> "Lookahead":
        return Lookahead(list(self._proposed), deque(self._ready), self._has_read)

    def note_read(self) -> None:
        self._ready.clear()
        self._has_read = True

    def note_proposal(self, position: int, token: int) -> None:
        if self._proposed[position : position + 1] != [token]:
            self._proposed[position:] = [token]

    def guess(self, position: int, end_ids: Collection[int]) -> list[int]:
        """The tokens to score from `position` on. There are none unless this is the first pass after a READ."""
        has_read, self._has_read = self._has_read, False
        return [token for token in self._proposed[position:] if token not in end_ids] if has_read else []

    def keep(self, position: int, guess: list[int], scored: Iterable[Scored]) -> None:
        """`scored` holds what follows each token of a guess that begins at `position`."""
        sizes = range(position + 1, position + 1 + len(guess))
        self._ready.extend(zip(sizes, guess, scored, strict=True))

    def take(self, target: list[int]) -> Scored | None:
        """The scores after `target`, if it has followed the guess."""
        if not self._ready:
            return None
        size, last, scored = self._ready.popleft()
        if size == len(target) and last == target[-1]:
            return scored
        self._ready.clear()
        return None
