"""The target of one sentence: what is committed, the draft after it, and what a policy is told of that draft."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from math import log, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.base import Alignment, Signals
from laf_hf.policies.base import Lacking, Unit
from laf_hf.text.vocabulary import Vocabulary

Spell = Callable[[Sequence[int]], str]
_NEWEST_UNITS = 4
_MANY = 6  # larger counts of READs tell no more
_SMALLEST = 1e-4


class Proposal(NamedTuple):
    """The model's next token.

    Args:
        scores: [V], from which it was chosen, if the policy or the caller asks for them.
        similarity: As in `Unit`.
        boundary: The probability that a new word or the end comes next, whichever token it is.
    """

    token: int
    signals: Signals = Signals()
    scores: Tensor | None = None
    similarity: float = 1.0
    probability: float = 1.0
    boundary: float = 1.0


class Step(NamedTuple):
    """The g(i) and L_i under which a token was chosen, and the scores [V] and attention if they are kept."""

    delay: int
    length: int
    scores: Tensor | None = None
    alignment: Alignment | None = None


class WordEnd(NamedTuple):
    """The index after a committed word's last token, and how many source chunks had been opened at its commit."""

    token: int
    chunks: int


class Target:
    """`tokens` has three parts: committed tokens, which only `rewind` changes; the units of `draft`; an open unit.

    Attributes:
        steps: One for each of `tokens`.
        committed, written: The committed part, in tokens and in units.
        read_at_commit: The source units read at the last commit.
        open_unit: The proposals behind the tokens of the open unit.
    """

    def __init__(
        self, vocabulary: Vocabulary, needs: Collection[str], spell: Spell | None, lacking: Mapping[str, Lacking]
    ) -> None:
        self.tokens: list[int] = []
        self.steps: list[Step] = []
        self.committed = self.written = self.read_at_commit = 0
        self.word_ends: list[WordEnd] = []
        self.draft: tuple[Unit, ...] = ()
        self.open_unit: list[Proposal] = []
        self._vocabulary = vocabulary
        self._needs = needs
        self._lacking = lacking
        self._spell = spell
        self._dropped: tuple[Unit, ...] = ()  # the rest of the last dropped draft, while the new one follows it

    @property
    def committed_text(self) -> str:
        return self._text(self.tokens[len(self._vocabulary.tag) : self.committed])

    @property
    def open_unit_has_text(self) -> bool:
        blanks = self._vocabulary.blanks
        return any(proposal.token not in blanks for proposal in self.open_unit)

    @property
    def open_unit_has_full_stop(self) -> bool:
        return any(self._vocabulary.target.stops[proposal.token] for proposal in self.open_unit)

    @property
    def open_unit_repeats(self) -> int:
        tokens = tuple(proposal.token for proposal in self.open_unit)
        return self._dropped[0].repeats + 1 if self._dropped and self._dropped[0].tokens == tokens else 0

    def fork(self) -> "Target":
        fork = copy(self)
        fork.tokens = self.tokens.copy()
        fork.steps = self.steps.copy()
        fork.word_ends = self.word_ends.copy()
        fork.open_unit = self.open_unit.copy()
        return fork

    def append(self, proposal: Proposal, step: Step) -> None:
        self.tokens.append(proposal.token)
        self.steps.append(step)
        self.open_unit.append(proposal)

    def commit_tag(self) -> None:
        """The language tag is no unit, so no policy is asked about it and it counts for no lag."""
        self.committed = len(self.tokens)
        self.open_unit = []

    def close_unit(self, boundary: float, units_read: int, risk: float | None) -> None:
        """Add the open unit to the draft. `boundary` is the probability that it does end here."""
        tokens = tuple(proposal.token for proposal in self.open_unit)
        repeats = self.open_unit_repeats
        self._dropped = self._dropped[1:] if repeats else ()
        fields: dict[str, Any] = {"probability": None, "attended": None, **self._lacking}
        fields |= {need: self._signal(need, boundary, units_read) for need in self._needs}
        self.draft += (Unit(tokens, repeats=repeats, risk=risk, **fields),)
        self.open_unit = []

    def drop_draft(self) -> None:
        del self.tokens[self.committed :], self.steps[self.committed :]
        self._dropped = self.draft
        self.draft = ()
        self.open_unit = []

    def rewind(self, size: int) -> None:
        """Keep only the first `size` tokens, which are committed and end with a whole word."""
        vocabulary = self._vocabulary
        del self.tokens[size:], self.steps[size:]
        kept = self.tokens[len(vocabulary.tag) :]
        self.committed = size
        self.written = len(vocabulary.unit_ends(vocabulary.target, kept)) + (vocabulary.peeks and bool(kept))
        self.word_ends = [end for end in self.word_ends if end.token <= size]
        self.draft = ()
        self.open_unit = []
        self._dropped = ()

    def commit(self, chunks: int, units_read: int, is_last: bool = False, held: tuple[Unit, ...] = ()) -> None:
        """Commit all tokens but those of `held`, the draft's end. `is_last` says that the sentence ends with them."""
        marks = self._vocabulary.target
        tokens = self.tokens[self.committed : len(self.tokens) - sum(len(unit.tokens) for unit in held)]
        ends = [index + (not marks.at_start) for index, token in enumerate(tokens) if marks.boundaries[token]]
        if self._vocabulary.peeks or is_last:
            ends.append(len(tokens))
        self.word_ends += [WordEnd(self.committed + end, chunks) for end in ends]
        self.committed = self.committed + len(tokens)
        self.written = self.written + len(self.draft) - len(held)
        self.read_at_commit = units_read
        self.draft = held
        self.open_unit = []

    def commit_unit(self, chunks: int, units_read: int) -> None:
        """Commit the draft and the open unit, which is whole."""
        self.commit(chunks, units_read)
        self.written += 1

    def _signal(self, need: str, boundary: float, units_read: int) -> Any:
        """The field of `Unit` that has this name."""
        proposals: list[Any] = self.open_unit
        match need:
            case "probability":
                return boundary * prod(proposal.probability for proposal in proposals)
            case "attended":
                return max(_peak(proposal.signals.alignment) for proposal in proposals)
            case "similarity":
                return min(proposal.similarity for proposal in proposals)
            case "text":
                return self._text([proposal.token for proposal in proposals])
            case "distribution":
                return torch.stack([proposal.scores for proposal in proposals]).softmax(-1)
            case "attention":
                rows = [attention_by_unit(proposal.signals.alignment, units_read) for proposal in proposals]
                return torch.from_numpy(np.stack(rows)).float()
            case "state":
                return torch.stack([proposal.signals.state for proposal in proposals])

    def _text(self, tokens: Sequence[int]) -> str:
        assert self._spell is not None
        return self._spell(tokens).strip()


def _peak(alignment: Alignment) -> int:
    # A word may have no token, if it holds only characters that the tokenizer drops.
    return int(alignment.units[int(alignment.weights.argmax())]) if len(alignment.weights) else 1


def attention_by_unit(alignment: Alignment, units_read: int) -> np.ndarray:
    """The weight on each source unit, [units_read]."""
    return np.bincount(np.asarray(alignment.units, dtype=int), alignment.weights, minlength=units_read + 1)[1:]


def risk_signals(target: Target, peek: Proposal | None, peek_ends: bool, read: int, lag: float) -> np.ndarray:
    """What the risk head is told of the open unit, [SIGNALS]. Stored heads depend on their order and their scale.

    Args:
        peek: The proposal after the unit, where only that shows its end. `peek_ends` says that it ends the sentence.
        read, lag: As in `Progress`.
    """
    pieces = target.open_unit
    peek = peek or Proposal(token=-1)
    probabilities = [piece.probability for piece in pieces]
    probability = peek.boundary * prod(probabilities)
    repeats = target.open_unit_repeats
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
