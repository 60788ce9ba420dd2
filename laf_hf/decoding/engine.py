"""The decoding step that serves `generate`, streams and evaluation."""

from collections.abc import Callable, Container
from concurrent.futures import Future
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from laf_hf.backends.base import AnyBackend, Backend, RemoteBackend, Scores, Slot, concatenate
from laf_hf.decoding.lookahead import Lookahead, Scored
from laf_hf.decoding.pseudo_future import PseudoFutures
from laf_hf.decoding.search import Constraints, beam_search
from laf_hf.decoding.sentence import Phase, Sentence
from laf_hf.decoding.target import Proposal

_FEW_SENTENCES = 3


class Engine:
    """Advances any number of sentences together on one backend. A sentence holds a slot until it leaves."""

    def __init__(self, backend: AnyBackend) -> None:
        self.backend = backend
        self._constraints = Constraints(backend.vocabulary)
        self._sentences: dict[Slot, Sentence] = {}
        self._lookaheads: dict[Slot, Lookahead] = {}
        self._pseudo_futures = PseudoFutures()

    @property
    def in_flight(self) -> int:
        return len(self._sentences)

    @torch.inference_mode()
    def join(self, sentence: Sentence) -> None:
        self._add(sentence, self.backend.open(sentence.settings.prompt), Lookahead())

    @torch.inference_mode()
    def fork(self, sentence: Sentence, origin: "Engine") -> Sentence:
        """Take in a copy of a sentence that is in flight in `origin`, which may be this engine."""
        fork = sentence.fork()
        same_kind: Any = origin.backend
        self._add(fork, self.backend.fork(sentence.slot, same_kind), origin._lookaheads[sentence.slot].fork())
        return fork

    def leave(self, sentence: Sentence) -> None:
        if self._sentences.get(sentence.slot) is sentence:
            if sentence.phase is not Phase.FINISHED:
                sentence.fail(RuntimeError("this stream is unusable, because it is closed; open a new one"))
            del self._sentences[sentence.slot], self._lookaheads[sentence.slot]
            self._pseudo_futures.forget(self.backend, sentence.slot)
            self.backend.close(sentence.slot)

    @torch.inference_mode()
    def step(self, put_off: Container[Sentence] = ()) -> bool:
        """Let each sentence READ, then propose one token to each that can go on. Returns False if none could.

        It never waits for a server. A sentence that needs a reply gets no token, and its `awaited` is set.

        Args:
            put_off: Sentences that sit this step out, so that others go first.
        """
        reading = Phase.READING  # most of a server's sentences wait for a word, and must cost next to nothing
        awake = [item for item in self._sentences.values() if not (item.source.is_dry and item.phase is reading)]
        # In the order of their slots, since a backend may read the caches of adjacent slots without a copy.
        awake.sort(key=attrgetter("slot"))
        due = [sentence for sentence in awake if sentence.awaited is None and sentence not in put_off]
        active = [sentence for sentence in due if _guarded(sentence, sentence.read)]
        self._encode(active)
        if isinstance(self.backend, RemoteBackend):
            for sentence in filter(_is_drafting, active):
                _guarded(sentence, _ask, self.backend, sentence)
        else:
            self._decode(self.backend, active)
        for sentence in awake:
            if sentence.phase is Phase.FINISHED and not sentence.may_be_rewound:
                self.leave(sentence)
        return bool(active)

    def _add(self, sentence: Sentence, slot: Slot, lookahead: Lookahead) -> None:
        sentence.note_slot(slot)
        self._sentences[slot] = sentence
        self._lookaheads[slot] = lookahead

    def _encode(self, sentences: list[Sentence]) -> None:
        """Give the backend what the sentences have read since their last step."""
        if grown := [sentence for sentence in sentences if sentence.source.units > sentence.units_encoded]:
            sources = [sentence.source.source(sentence.true_length, sentence.context) for sentence in grown]
            lengths = self.backend.read([sentence.slot for sentence in grown], sources)
            for sentence, length in zip(grown, lengths, strict=True):
                sentence.note_encoded(length)
                if self.backend.replays:
                    self._lookaheads[sentence.slot].note_read()

    def _decode(self, backend: Backend, sentences: list[Sentence]) -> None:
        for sentence in sentences:
            if sentence.settings.num_beams > 1 and sentence.source.finished and not sentence.is_forced:
                _guarded(sentence, beam_search, backend, self._constraints, sentence)
        if drafting := list(filter(_is_drafting, sentences)):
            for sentence, proposal in zip(drafting, self._propose(backend, drafting), strict=True):
                if sentence.error is None:
                    self._lookaheads[sentence.slot].note_proposal(sentence.target.tokens, proposal.token)
                    _guarded(sentence, sentence.take, proposal)

    def _propose(self, backend: Backend, sentences: list[Sentence]) -> list[Proposal]:
        logits, signals = self._next_scores(backend, sentences)
        logits = logits.float()
        similarities = self._pseudo_futures.similarities(backend, sentences, logits)
        self._constraints.apply(logits, [sentence.must_start_word for sentence in sentences])
        kept: list[Tensor | None] = [None] * len(sentences)
        for index, sentence in enumerate(sentences):
            if sentence.settings.processors or sentence.banned:
                _guarded(sentence, self._constraints.process, sentence, sentence.target.tokens, logits[index])
            if sentence.settings.keeps_scores or "distribution" in sentence.asks:
                kept[index] = logits[index].clone()
        tokens, *probabilities = self._constraints.best(logits, any("probability" in item.asks for item in sentences))
        return list(map(Proposal, tokens, signals, kept, similarities, *probabilities))

    def _next_scores(self, backend: Backend, sentences: list[Sentence]) -> Scores:
        """The scores of each sentence's next position: from its lookahead if that has them, else from the backend."""
        known: dict[Slot, Scored] = {}
        slots = []
        targets = []
        starts = []
        needs = []
        # Many sentences fill a pass by themselves.
        is_cheap = backend.replays and backend.takes_back_freely and len(sentences) <= _FEW_SENTENCES
        for sentence in sentences:
            lookahead = self._lookaheads[sentence.slot]
            tokens = sentence.target.tokens
            if scored := lookahead.take(tokens):
                known[sentence.slot] = scored
            else:
                slots.append(sentence.slot)
                targets.append(tokens + lookahead.guess(tokens, backend.vocabulary.end_ids, is_cheap))
                starts.append(len(tokens))
                needs.append(sentence.needs)
        if slots:
            scores = backend.score(slots, targets, starts, needs)
            if not known and len(scores.signals) == len(slots):
                return scores  # the usual step, which needs no copy
            positions = zip(*scores, strict=True)
            for slot, target, start in zip(slots, targets, starts, strict=True):
                known[slot] = next(positions)
                self._lookaheads[slot].keep(start, target[start:], [next(positions) for _ in target[start:]])
        logits, signals = zip(*(known[sentence.slot] for sentence in sentences), strict=True)
        return Scores(concatenate([row[None] for row in logits]), list(signals))


def _is_drafting(sentence: Sentence) -> bool:
    return sentence.phase is Phase.DRAFTING or sentence.phase is Phase.CHECKING_STOP


def _ask(backend: RemoteBackend, sentence: Sentence) -> None:
    answer = backend.answer(sentence.slot, sentence.question)
    if isinstance(answer, Future):
        sentence.awaited = answer
        return
    if answer.setback is not None:
        sentence.setbacks.append(answer.setback)
    sentence.take(Proposal(answer.token, probability=answer.probability, boundary=answer.boundary))


def _guarded(sentence: Sentence, action: Callable[..., Any], *arguments: Any) -> Any:
    """Run what may call the user's code. Its error goes to the sentence's owner, and the other sentences go on."""
    try:
        return action(*arguments)
    except Exception as error:
        sentence.fail(error)
        return None
