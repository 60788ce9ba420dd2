"""One sentence in flight: what it has drafted and committed."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from laf_hf.decoding.reader import Reader
from laf_hf.decoding.rules import Rules
from laf_hf.policies.base import Action, Policy, Progress, Unit
from laf_hf.policies.mma import MMA


class Proposal(NamedTuple):
    """The model's next token.

    Args:
        boundary: The probability that a new word or the end comes next, whichever token it is.
        attended: The source token at which attention peaks.
        stalled: A monotonic head reached the end of what is read, and would have walked on.
    """

    token: int
    probability: float = 1.0
    boundary: float = 1.0
    attended: int = 0
    stalled: bool = False


class Step(NamedTuple):
    """A target token, with the g(i) and L_i under which it was chosen."""

    token: int
    delay: int
    length: int
    probability: float = 1.0
    attended: int = 0


class Row:
    """The state of one sentence, and the rules that hold under every policy.

    `steps[:committed]` never changes. The rest is a draft: units that the policy holds, then an unfinished one.

    Args:
        pull: As in `Reader`.
        prefix: Target tokens to force, after the model's own language tag.
        max_tokens: The caller's limit on target tokens, the tag and the prefix included.
    """

    def __init__(
        self,
        rules: Rules,
        policy: Policy,
        pull: Callable[[], Sequence[int] | None],
        prefix: Sequence[int] = (),
        max_tokens: int | None = None,
    ) -> None:
        self.rules, self.policy, self.source = rules, policy, Reader(rules, pull)
        self.prefix, self.max_tokens = [*rules.tag, *prefix], max_tokens
        self.length = 0  # L_i, kept by the engine
        self.true_length = 0  # J, only if an analysis asks what a perfect length head would give
        self.steps: list[Step] = []
        self.committed = 0
        self.word_ends: list[tuple[int, int]] = []  # for each final word: the index after it, and the chunks pulled
        self.finish_reason: str | None = None
        self.would_end = False  # the last proposal was to end the sentence, though its source is open
        self._written = 0
        self._draft: tuple[Unit, ...] = ()
        self._previous: tuple[Unit, ...] = ()  # the rest of the last dropped draft, while the new one follows it
        self._unit_start = 0
        self._must_read = True
        self._stop_in_doubt = False

    @property
    def target(self) -> list[int]:
        """The decoder's inputs so far: the start token, the committed tokens and the draft."""
        return [self.rules.start, *(step.token for step in self.steps)]

    @property
    def must_start_word(self) -> bool:
        """The last word is with the caller, so the next token may not lengthen it."""
        return self.rules.peeks and self._written > 0 and len(self.steps) == self.committed

    @property
    def is_forced(self) -> bool:
        return len(self.steps) < len(self.prefix) or self.source.ids == [self.rules.eos]

    @property
    def room(self) -> int:
        """How many more tokens may be written from the source read so far."""
        bound = len(self.prefix) + self.rules.most_tokens(len(self.source.ids))
        return min(bound, self.max_tokens or bound) - len(self.steps)

    def read(self) -> bool:
        """READ for as long as the policy asks. Returns whether the row can now take a proposal."""
        while self._wants_source():
            self._must_read = True  # the policy's answer stands until the unit comes
            if not self.source.read_unit():
                return False
            self._must_read = False
        return True

    def take(self, proposal: Proposal) -> None:
        """Answer the model's proposal for the next position: draft it, WRITE, or READ."""
        rules, eos = self.rules, self.rules.eos
        forced = self.is_forced
        if forced:
            token = self.prefix[len(self.steps)] if len(self.steps) < len(self.prefix) else eos
            proposal = proposal._replace(token=token, probability=1.0, boundary=1.0)
        token = proposal.token
        ends_early = self.would_end = token == eos and not self.source.finished

        if self._stop_in_doubt and not ends_early:
            # The sentence goes on, as after "Mr.". This proposal was only a peek: the policy may want to READ first.
            self._close_unit()
            return
        peek_ends_word = rules.peeks and rules.target.boundaries[token] and len(self.steps) > self._unit_start
        if peek_ends_word and not (ends_early and self._has_stop_that_source_lacks()):
            self._close_unit(proposal.boundary)
            # A causal model is trained to choose a word's first piece before that READ. Others choose it again.
            if self._must_read or (rules.config.encoder != "causal" and self._wants_source()):
                return
        if ends_early:
            # The runner-up would pad a translation that may be complete, so wait for more source instead.
            self._drop_draft()
            return
        if proposal.stalled and isinstance(self.policy, MMA) and not self.source.finished:
            self._must_read = True  # the pieces of an unfinished word stay, since their heads did stop
            return

        attended = self.source.unit_of_token[proposal.attended]
        self.steps.append(Step(token, len(self.source.ids), self.length, proposal.probability, attended))
        if token == eos:
            self._finish("eos")
        elif len(self.steps) == self.max_tokens or (self.room <= 0 and self.source.finished):
            self._finish("length")
        elif len(self.steps) <= len(rules.tag):
            self.committed = self._unit_start = len(self.steps)
        else:
            self._after_token(may_hold_stop=not forced)

    def complete(self, tokens: Sequence[int]) -> None:
        """End the sentence with the result of a beam search."""
        self.steps += [Step(token, len(self.source.ids), self.length) for token in tokens]
        self._finish("eos" if tokens[-1] == self.rules.eos else "length")

    def _wants_source(self) -> bool:
        if self.source.finished:
            return False
        return self._must_read or (not self._draft and self.policy.wants_source(self._progress()))

    def _progress(self) -> Progress:
        return Progress(self.source.units, self._written, self._draft)

    def _after_token(self, may_hold_stop: bool) -> None:
        at_bound = self.room <= 0
        if not self.rules.peeks:
            if may_hold_stop and not at_bound and self._has_stop_that_source_lacks():
                self._stop_in_doubt = True
            elif self.rules.unit_ends(self.rules.target, [self.steps[-1].token]):
                self._close_unit()
        if at_bound:
            self._must_read = True
            if self._draft:
                self._drop_draft()

    def _has_stop_that_source_lacks(self) -> bool:
        if self.source.finished or self.source.ends_in_stop:
            return False
        return any(self.rules.target.stops[step.token] for step in self.steps[self._unit_start :])

    def _close_unit(self, boundary: float = 1.0) -> None:
        """The newest unit is whole: let the policy decide."""
        steps = self.steps[self._unit_start :]
        probability = boundary * prod(step.probability for step in steps)
        tokens = tuple(step.token for step in steps)
        repeats = self._previous[0].repeats + 1 if self._previous and self._previous[0].tokens == tokens else 0
        self._previous = self._previous[1:] if repeats else ()
        self._draft += (Unit(tokens, probability, max(step.attended for step in steps), repeats),)
        self._unit_start, self._stop_in_doubt = len(self.steps), False
        action = Action.WRITE if self.source.finished else self.policy.decide(self._progress())
        if action is Action.WRITE:
            self._commit()
        elif action is Action.READ:
            self._drop_draft()
        elif action is not Action.DRAFT:
            raise TypeError(f"a policy's decide() must return an Action, not {action!r}")

    def _drop_draft(self) -> None:
        del self.steps[self.committed :]
        self._previous, self._draft, self._unit_start = self._draft, (), self.committed
        self._must_read, self._stop_in_doubt = True, False

    def _commit(self) -> None:
        tokens = [step.token for step in self.steps[self.committed :]]
        marks = self.rules.target
        ends = [index + (not marks.at_start) for index, token in enumerate(tokens) if marks.boundaries[token]]
        if self.rules.peeks or self.finish_reason:
            ends.append(len(tokens))
        self.word_ends += [(self.committed + end, self.source.chunks) for end in ends]
        self.committed, self._written, self._draft = len(self.steps), self._written + len(self._draft), ()

    def _finish(self, reason: str) -> None:
        self.finish_reason = reason
        self._commit()
