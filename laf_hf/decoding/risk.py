"""What the risk head is told of a drafted unit. Stored heads depend on the order and the scale of these signals."""

from math import log, prod

import numpy as np

from laf_hf.backends.base import Alignment
from laf_hf.decoding.target import Proposal, Target, attention_by_unit

_NEWEST_UNITS = 4
_MANY = 6  # larger counts of READs tell no more
_SMALLEST = 1e-4


def risk_signals(target: Target, peek: Proposal | None, peek_ends: bool, read: int, lag: float) -> np.ndarray:
    """The signals of the open unit, [SIGNALS].

    Args:
        peek: The proposal after the unit, where only that shows its end. `peek_ends` says that it ends the sentence.
        read, lag: As in `Progress`.
    """
    pieces, peek = target.open_unit, peek or Proposal(token=-1)
    probabilities = [piece.probability for piece in pieces]
    probability, repeats = peek.boundary * prod(probabilities), target.open_unit_repeats
    sureness = [probability, probabilities[0], min(probabilities), peek.boundary, peek.probability]
    return np.array(
        [
            probability,
            # Logarithms tell 0.01 from 0.1, and 0.99 from 0.9.
            *(log(max(share, _SMALLEST)) for value in sureness for share in (value, 1 - value)),
            peek_ends,
            log(len(pieces)),
            repeats > 0,
            min(repeats, _MANY),
            min(read - target.read_at_commit, _MANY),
            min(max(lag, -_MANY), 2 * _MANY),
            log(read),
            target.written == 0,
            *_attention(pieces[0].signals.alignment, read),
            *_attention(peek.signals.alignment, read),
        ],
        dtype=np.float32,
    )


def _attention(alignment: Alignment | None, read: int) -> list[float]:
    """The weight on the source, each of the newest units' share of it, and the units read after its peak."""
    if alignment is None:
        return [0.0] * (_NEWEST_UNITS + 2)
    newest_first = attention_by_unit(alignment, read)[::-1]
    total = newest_first.sum()
    shares = [*newest_first[:_NEWEST_UNITS] / max(total, _SMALLEST), *[0.0] * (_NEWEST_UNITS - read)]
    return [total, *shares, min(int(newest_first.argmax()), _MANY)]
