"""One sentence in flight, as a state machine. docs/development.md has its diagram."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from copy import copy, deepcopy
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from laf_hf.backends.base import BaseBackend, Context, Needs, Prompt, Question, Slot
from laf_hf.backends.runtime import Runtime
from laf_hf.configuration_stock import StockConfig
from laf_hf.decoding.reader import Reader
from laf_hf.decoding.target import Proposal, Spell, Step, Target, risk_signals
from laf_hf.errors import InputError
from laf_hf.policies.base import Action, Lacking, Policy, Progress, check_count
from laf_hf.policies.builtin import WaitK
from laf_hf.policies.selection import PolicyChoice, head_threshold, is_built_in, policy_name, select_policy

MAX_BEAMS = 64
_NEAR_THE_LAST = 2  # units
_LONGEST_IDLE_DRAFT = 4
_TOKENS_BETWEEN_LOOKS = 4


def check_beams(num_beams: int) -> None:
    check_count("num_beams", num_beams)
    if num_beams > MAX_BEAMS:
        raise InputError(f"num_beams must be at most {MAX_BEAMS}, not {num_beams}")


class Ending(NamedTuple):
    """A policy's `ending` as a `Source` would hold it, and the model's `max_source_length`."""

    ids: list[int]
    words: list[str]
    limit: int


@dataclass(frozen=True)
class Settings:
    """How the sentences of one call or stream are decoded.

    Args:
        processors: Logits processors. Each takes the target's ids [1, T] and scores [1, V].
        spell: From target ids to text, for a policy that needs it.
        keeps_scores: Keep the scores from which each token was chosen.
        ending: For a policy that needs `"similarity"`.
    """

    policy: Policy
    num_beams: int = 1
    processors: Sequence[Callable[[Tensor, Tensor], Tensor]] = ()
    prompt: Prompt = Prompt()
    spell: Spell | None = None
    keeps_scores: bool = False
    ending: Ending | None = None

    def __post_init__(self) -> None:
        check_beams(self.num_beams)
        if "text" in self.policy.needs and self.spell is None:
            raise InputError("the policy needs 'text', and generate() has only ids: use Translator")
        if "similarity" in self.policy.needs and self.ending is None:
            raise InputError("the policy needs to tokenise its ending, and generate() cannot: use Translator")

    @property
    def has_users_code(self) -> bool:
        """That may keep state, and so must not be called from two threads."""
        return bool(self.processors) or not is_built_in(self.policy)

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        logits_processor: Any = None,
    ) -> "Settings":
        """From a caller's arguments, which are checked."""
        if isinstance(logits_processor, Iterable):
            processors = list(logits_processor)
        else:
            processors = [] if logits_processor is None else [logits_processor]
        if not all(map(callable, processors)):
            raise InputError("logits_processor must be a function of ids and scores, or a list of them")
        check_beams(num_beams)
        if isinstance(runtime.config, StockConfig) and runtime.config.is_served and (processors or num_beams > 1):
            asked = "logits_processor" if processors else "num_beams"
            raise InputError(f"{asked} needs the scores of all tokens, which the model's server does not give")
        chosen = select_policy(runtime.config, policy, wait_k, threshold)
        ending = None
        if "similarity" in chosen.needs:
            words = runtime.codec.read(chosen.ending)
            ids = [token for word in words for token in word.ids]
            ending = Ending(ids, [word.spaced for word in words], runtime.config.max_source_length)
        return cls(chosen, num_beams, processors, runtime.prompt, runtime.codec.decode, ending=ending)


class Phase(Enum):
    READING = auto()  # a READ is due, and waits until a source unit has arrived
    ASKING = auto()  # the policy's `wants_source` says whether to READ again or to draft
    DRAFTING = auto()  # each proposal adds a token, and each whole unit goes to the policy's `decide`
    CHECKING_STOP = auto()  # the next proposal only shows whether a drafted full stop was meant to end the sentence
    FINISHED = auto()


class Sentence:
    """Applies the policy, and the rules that hold under every policy. The engine calls `read`, and then `take`.

    Args:
        prefix: Target tokens to force, after the model's own language tag.
        max_tokens: The caller's limit on target tokens, the tag and the prefix included.
        true_length: As in `Source`.
        may_be_rewound: Its owner looks at what it commits, and may take that back. So it keeps its slot when finished.

    Attributes:
        slot, length, units_encoded: Its place in the backend, L_i, and the source units that the backend has.
        proposed_end: The model has nothing to add to what is committed, though the source is open.
        end_at, idle_reads: After how many tokens it last proposed to end, and for how many READs that has not grown.
        banned: For some target positions, tokens that may not stand there.
        error: What its policy, its processors or its source raised. That ends this sentence and no other.
        awaited: The request for its next token. It gets no step until its owner has seen that done, and cleared this.
        setbacks: Why tokens came late, for its owner to take. Its forks add to the same list.
    """

    def __init__(
        self,
        backend: BaseBackend,
        settings: Settings,
        source: Reader,
        prefix: Sequence[int] = (),
        max_tokens: int | None = None,
        true_length: int = 0,
        may_be_rewound: bool = False,
    ) -> None:
        self.vocabulary = backend.vocabulary
        self._replays = backend.replays
        self._most_tokens = backend.most_tokens
        self._gives_attention = backend.gives_attention
        self._risk = backend.risk
        self._pace = backend.pace
        self.settings = settings
        self.policy = settings.policy
        self.source = source
        self._prefix = [*self.vocabulary.tag, *prefix]
        self._max_tokens = max_tokens
        self._given = len(self._prefix)  # tokens that the bound on output does not count
        lacking = {
            need: Lacking(f"the policy {policy_name(self.policy)!r} {backend.lacks[need]}")
            for need in backend.lacks.keys() & self.policy.needs
        }
        asks = frozenset(self.policy.needs).difference(lacking)
        self.target = Target(self.vocabulary, asks - {"predicted_length", "risk"}, settings.spell, lacking)
        if "risk" in asks:
            asks |= {"probability", "attention"} if backend.gives_attention else {"probability"}
        self.asks = asks
        self.needs = Needs(bool(asks & {"attended", "attention"}), "state" in asks, head_threshold(self.policy))
        self.phase = Phase.READING
        self.slot: Slot = -1
        self.length = self.units_encoded = self._words_waiting = self._drafts_from = 0
        self.true_length = true_length
        self.may_be_rewound = may_be_rewound
        self.context = Context()
        self.finish_reason: str | None = None
        self.proposed_end = self.keeps_attention = False
        self.end_at = self.idle_reads = 0
        self.banned: dict[int, frozenset[int]] = {}
        self.error: Exception | None = None
        self.awaited: Future | None = None
        self.setbacks: list[str] = []
        self._memory: dict = {}

    @property
    def must_start_word(self) -> bool:
        """The last word is with the caller, so the next token may not lengthen it."""
        target = self.target
        return self.vocabulary.peeks and target.written > 0 and len(target.tokens) == target.committed

    @property
    def is_forced(self) -> bool:
        """The next token is given: it is part of the prefix, or it ends the translation of an empty source."""
        return len(self.target.tokens) < len(self._prefix) or (self.source.finished and not self.source.ids)

    @property
    def is_finishing(self) -> bool:
        """The source has ended, so all that is left is to take the model's tokens until the last."""
        return self.phase is Phase.DRAFTING and self.source.finished and self.awaited is None

    @property
    def goes_on_unwatched(self) -> bool:
        """Its owner has nothing to do before the next step. A finishing sentence is looked at only now and then."""
        return self.is_finishing and len(self.target.tokens) % _TOKENS_BETWEEN_LOOKS > 0

    @property
    def room(self) -> int:
        """How many more tokens may be written from the source read so far."""
        bound = self._given + self._most_tokens(self.source.tokens)
        return min(bound, self._max_tokens or bound) - len(self.target.tokens)

    @property
    def step_tokens(self) -> int:
        """About how many tokens its next step runs through the model."""
        is_replay = self._replays and self.source.units > self.units_encoded
        return self.source.tokens + len(self.target.tokens) if is_replay else 1

    @property
    def lag(self) -> float:
        return self.source.units - self._pace * self.target.written

    @property
    def question(self) -> Question:
        """What a backend without logits is told, so that it can choose the next token."""
        tokens = self.target.tokens
        likely_words = None
        if isinstance(self.policy, WaitK) and not self.source.finished:
            likely_words = max(1, self.source.units - self.policy.k + 1 - self.target.written)
        elif not self.source.finished:
            likely_words = max(1, round(self.lag))
        banned = self.banned.get(len(tokens), frozenset())
        needs_probability = "probability" in self.asks
        return Question(
            tokens, self.must_start_word, banned, self.is_forced, needs_probability, self.room, likely_words
        )

    def risk(self, signals: np.ndarray) -> float:
        """That of the open unit. `laf adapt` overrides this, to gather what the head is trained on."""
        assert self._risk is not None
        return self._risk(signals)

    def fork(self) -> "Sentence":
        fork = copy(self)
        fork.source = self.source.fork()
        fork.target = self.target.fork()
        fork._memory = deepcopy(self._memory)
        return fork

    def note_slot(self, slot: Slot) -> None:
        self.slot = slot

    def note_encoded(self, length: int) -> None:
        """The backend has all that was read, and predicts this L_i."""
        self.length = length
        self.units_encoded = self.source.units

    def read(self) -> bool:
        """READ for as long as the policy asks. Returns whether the engine now has work to do for this sentence."""
        while self.phase is Phase.READING or self.phase is Phase.ASKING:
            if self.phase is Phase.READING:
                if not self.source.read_unit():
                    return False
                self._after_read()
            elif "predicted_length" in self.asks and self.units_encoded < self.source.units:
                return True  # the policy is asked once the backend has predicted the length from the new unit
            else:
                self._ask_policy()
        return self.phase is not Phase.FINISHED

    def take(self, proposal: Proposal) -> None:
        """Answer the model's proposal for the next position."""
        is_forced = self.is_forced
        is_open = not self.source.finished
        if is_forced:
            proposal = self._forced(proposal)
        ends = self.vocabulary.ends(self.target.tokens, proposal.token)
        ends_early = ends and is_open
        self.proposed_end = False
        if ends_early:
            size = len(self.target.tokens)
            self.idle_reads = self.idle_reads + 1 if size <= self.end_at else 0
            self.end_at = size

        if self.phase is Phase.CHECKING_STOP and not ends:
            self._close_unit()  # the sentence goes on, as after "Mr."
            return
        if self._shows_end_of_word(proposal, ends_early):
            self._close_unit(proposal, peek_ends=ends)
            if not self._keeps_first_piece():
                return
        if ends_early:
            # The runner-up would pad a translation that may be complete, so wait for more source instead.
            self.proposed_end = not self.target.draft
            self._drop_draft()
        elif proposal.signals.stalled and is_open:
            self.phase = Phase.READING  # the pieces of the open unit stay, since their heads did stop
        else:
            self._append(proposal)
            self._after_token(ends, is_forced)

    def complete(self, proposals: Sequence[Proposal]) -> None:
        """End the sentence with the result of a beam search."""
        for proposal in proposals:
            self._append(proposal)
        *before, last = self.target.tokens
        self._finish("eos" if self.vocabulary.ends(before, last) else "length")

    def fail(self, error: Exception) -> None:
        self.error = error
        self.phase = Phase.FINISHED

    def inform(self, context: Context, words_waiting: int, drafts_meanwhile: bool = True) -> None:
        """Tell it what its owner knows besides the source.

        Args:
            words_waiting: Source words that will be added before anyone sees the output. To read them costs no time,
                so nothing is written until then.
            drafts_meanwhile: It drafts at the last few of them, for a policy that counts what a unit has outlasted.
        """
        self.context = context
        self._words_waiting = words_waiting
        self._drafts_from = _NEAR_THE_LAST if drafts_meanwhile else 0

    def watch_attention(self) -> None:
        """From the next READ on, keep each token's attention in its `Step`, if the model gives any."""
        self.keeps_attention = self._gives_attention
        self.needs = self.needs._replace(attention=self.needs.attention or self.keeps_attention)

    def wait(self, at: int, is_stuck: bool = False) -> None:
        """Take back the target from token `at`, and READ. The source must be open."""
        self._rewind(at, Phase.READING)
        self.proposed_end = is_stuck

    def ban(self, at: int) -> None:
        """Take back the target from token `at`, and go on with another token there."""
        banned = self.banned.get(at, frozenset()) | {self.target.tokens[at]}
        self._rewind(at, Phase.DRAFTING)
        self.banned[at] = banned

    def force(self, at: int, tokens: Sequence[int]) -> None:
        """Take back the target from token `at`, and go on with these. The source must have ended, or be about to."""
        self._rewind(at, Phase.DRAFTING if self.source.finished else Phase.READING)
        self._prefix = [*self.target.tokens, *tokens]
        self._given = self._given + len(tokens)

    def stop(self, at: int, reason: str = "length") -> None:
        """Take back the target from token `at`, and finish. No more source may be added."""
        self._rewind(at, Phase.FINISHED)
        self.finish_reason = reason

    def _rewind(self, at: int, phase: Phase) -> None:
        self.target.rewind(at)
        self._prefix = self._prefix[:at]
        self.banned = {position: tokens for position, tokens in self.banned.items() if position <= at}
        self.phase = phase
        self.finish_reason = None

    def _after_read(self) -> None:
        if self.source.finished:
            # No policy is asked from here on, so nothing is computed for one.
            self.asks = frozenset()
            self.needs = Needs(self.keeps_attention, False, self.needs.stop_threshold)
        self.phase = Phase.DRAFTING if self.source.finished or self.target.draft else Phase.ASKING

    def _ask_policy(self) -> None:
        reads = self._words_waiting > self._drafts_from or self.policy.wants_source(self._progress())
        self.phase = Phase.READING if reads else Phase.DRAFTING

    def _progress(self) -> Progress:
        source = self.source
        target = self.target
        has_text = "text" in self.asks
        return Progress(
            source.units,
            target.written,
            target.draft,
            source="".join(source.words).lstrip() if has_text else None,
            target=target.committed_text if has_text else None,
            tokens_read=source.tokens,
            predicted_length=self.length if "predicted_length" in self.asks else None,
            memory=self._memory,
            lag=self.lag,
        )

    def _forced(self, proposal: Proposal) -> Proposal:
        position = len(self.target.tokens)
        token = self._prefix[position] if position < len(self._prefix) else min(self.vocabulary.end_ids)
        return proposal._replace(token=token, similarity=1.0, probability=1.0, boundary=1.0)

    def _shows_end_of_word(self, proposal: Proposal, ends_early: bool) -> bool:
        """Where tokens mark the starts of words, the open word is whole once the next one begins."""
        vocabulary = self.vocabulary
        if not (vocabulary.peeks and vocabulary.target.boundaries[proposal.token] and self.target.open_unit_has_text):
            return False
        return not (ends_early and self._has_full_stop_that_source_lacks())

    def _keeps_first_piece(self) -> bool:
        """Whether the proposal that ended a word also begins the next, or is made anew after a READ."""
        if self.phase is Phase.READING:
            return False
        if not self._replays:
            return True  # a causal model is trained to choose a word's first piece before the READ
        if self.phase is Phase.ASKING:
            self._ask_policy()
        return self.phase is Phase.DRAFTING

    def _append(self, proposal: Proposal) -> None:
        scores = proposal.scores if self.settings.keeps_scores else None
        alignment = proposal.signals.alignment if self.keeps_attention else None
        self.target.append(proposal, Step(self.source.tokens, self.length, scores, alignment))

    def _after_token(self, ends: bool, was_forced: bool) -> None:
        size = len(self.target.tokens)
        at_bound = self.room <= 0
        if ends:
            self._finish("eos")
        elif size == self._max_tokens or (at_bound and self.source.finished):
            self._finish("length")
        elif size <= len(self.vocabulary.tag):
            self.target.commit_tag()
        else:
            if not self.vocabulary.peeks:
                self._close_unit_at_its_mark(may_check_stop=not was_forced and not at_bound)
            if at_bound:  # only more source makes room
                self.phase = Phase.READING
                if self.target.draft:
                    self._drop_draft()

    def _close_unit_at_its_mark(self, may_check_stop: bool) -> None:
        vocabulary = self.vocabulary
        if may_check_stop and self._has_full_stop_that_source_lacks():
            self.phase = Phase.CHECKING_STOP
        elif vocabulary.by_token or vocabulary.target.boundaries[self.target.tokens[-1]]:
            self._close_unit()

    def _has_full_stop_that_source_lacks(self) -> bool:
        return not self.source.finished and self.target.open_unit_has_full_stop and not self.source.ends_in_full_stop

    def _close_unit(self, peek: Proposal | None = None, peek_ends: bool = False) -> None:
        """The open unit is whole: let the policy decide."""
        read = self.source.units
        if self.source.finished:  # there is nothing to decide, so the unit needs no description
            self.target.commit_unit(self.source.chunks, read)
            self.phase = Phase.DRAFTING
            return
        risk = None
        if "risk" in self.asks:
            risk = self.risk(risk_signals(self.target, peek, peek_ends, read, self.lag))
        self.target.close_unit(peek.boundary if peek else 1.0, read, risk)
        action = self.policy.decide(self._progress())
        writes = action is Action.WRITE or action is Action.WRITE_FIRST
        if writes and self._words_waiting:
            # It drafts on all the same, since a policy may count how many READs a unit has outlasted.
            action = Action.DRAFT if len(self.target.draft) < _LONGEST_IDLE_DRAFT else Action.READ
        if action is Action.WRITE or action is Action.WRITE_FIRST:
            held = self.target.draft[1:] if action is Action.WRITE_FIRST else ()
            self.target.commit(self.source.chunks, read, held=held)
            self.phase = Phase.DRAFTING if held else Phase.ASKING
        elif action is Action.READ:
            self._drop_draft()
        elif action is Action.DRAFT:
            self.phase = Phase.DRAFTING
        else:
            raise InputError(f"a policy's decide() must return an Action, not {action!r}")

    def _drop_draft(self) -> None:
        self.target.drop_draft()
        self.phase = Phase.READING

    def _finish(self, reason: str) -> None:
        self.finish_reason = reason
        self.phase = Phase.FINISHED
        self.target.commit(self.source.chunks, self.source.units, is_last=True)
