"""One request gives the tokens for a whole READ, and the engine takes them one at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, Self

from laf_hf.backends.base import Answer, Prompt, Question, RemoteBackend, Slot, Source
from laf_hf.backends.llm.chat import LONGEST_PREAMBLE, Chat
from laf_hf.backends.served.client import Outcome
from laf_hf.backends.served.servers import Reply, Request
from laf_hf.backends.served.spelling import Step
from laf_hf.text.scripts import has_unspaced

if TYPE_CHECKING:
    from laf_hf.backends.served.runtime import ServedRuntime

# Too many tokens cost the server's time for each, and too few cost a second request.
_TOKENS_A_WORD = 3
_SPARE_TOKENS = 5
_TOKENS_A_CHARACTER = 4  # at most. A server holds back the text of a character that is not whole

Ids = tuple[int, ...]


class _Asked(NamedTuple):
    """A request in flight, for what follows the tokens `after`. `rule` is set if it was told the question's rules."""

    future: Future[Outcome[Reply]]
    after: Ids
    with_probabilities: bool
    rule: "_Rule | None"


class _Rule(NamedTuple):
    """Which tokens may follow those of `after`."""

    after: Ids
    must_start_word: bool
    banned: frozenset[int]


@dataclass
class _State:
    """What the server has said under the present prompt. Forks share that until they read something else.

    Attributes:
        steps: The model's own choice after each answer so far.
        ruled: Its choice under a rule that its own breaks, from a server that can be told one.
        requests: How many were sent under this prompt.
    """

    chat: Chat
    prompt: list[int] | str = ""
    steps: dict[Ids, Step] = field(default_factory=dict)
    ruled: dict[_Rule, Step] = field(default_factory=dict)
    requests: int = 0
    asked: _Asked | None = None
    setback: str | None = None


class _Unknown(Exception):
    """The server must be asked first."""


class ServedBackend(RemoteBackend):
    def __init__(self, runtime: "ServedRuntime") -> None:
        super().__init__(runtime.config, runtime.vocabulary)
        self._runtime = runtime
        self._server = server = runtime.server
        self._spelling = runtime.spelling
        self.batch_size = server.parallel
        # Its text does not show whether it begins a word, so it is only ever asked to begin one.
        self._hides_first_space = server.decodes_answer_alone and runtime.spelling.drops_first_space
        self._never = frozenset(runtime.vocabulary.banned_ids)
        self._states: dict[Slot, _State] = {}
        self._numbers = count()

    def open(self, prompt: Prompt) -> Slot:
        return self._add(_State(Chat(self._runtime, prompt)))

    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        state = (origin or self)._states[slot]
        return self._add(replace(state, chat=replace(state.chat), asked=None))

    def close(self, slot: Slot) -> None:
        if asked := self._states.pop(slot).asked:
            asked.future.cancel()

    def read(self, slots: Sequence[Slot], sources: Sequence[Source]) -> list[int]:
        for slot, source in zip(slots, sources, strict=True):
            state = self._states[slot]
            state.chat.read(source)
            if (prompt := self._runtime.prompt_for(state.chat, source.words)) != state.prompt:
                self.close(slot)
                self._states[slot] = _State(state.chat, prompt, setback=state.setback)
        return [len(source.ids) + source.finished for source in sources]

    def answer(self, slot: Slot, question: Question) -> Answer | Future:
        state = self._states[slot]
        if state.asked is not None:
            self._take_reply(state, state.asked)
        try:
            answer = self._answer(state, question)._replace(setback=state.setback)
        except _Unknown:
            assert state.asked is not None
            return state.asked.future
        state.setback = None
        return answer

    def _add(self, state: _State) -> Slot:
        slot = next(self._numbers)
        self._states[slot] = state
        return slot

    def _answer(self, state: _State, question: Question) -> Answer:
        chat = state.chat
        if not question.target:  # nothing is written yet, so the new source may change how the answer opens

            def token_after(ids: list[int]) -> int:
                return self._step(state, tuple(ids), question).token

            chat.preamble = []
            while chat.extend_preamble(token_after(chat.preamble), token_after):
                pass
        if question.is_forced:
            return Answer(min(self.vocabulary.end_ids))
        rule = _Rule((*chat.preamble, *question.target), question.must_start_word, question.banned | self._never)
        if self._hides_first_space and question.target and rule.after not in state.steps:
            rule = rule._replace(must_start_word=True)
            step = self._ruled_step(state, rule, question)
        else:
            step = self._step(state, rule.after, question)
        allows = partial(self._allows, rule)
        if not allows(step.token):
            step = self._runner_up(state, rule, question, allows)
        return self._with_probabilities(step, allows) if question.needs_probability else Answer(step.token)

    def _allows(self, rule: _Rule, token: int) -> bool:
        return token not in rule.banned and (self.vocabulary.target.boundaries[token] or not rule.must_start_word)

    def _step(self, state: _State, after: Ids, question: Question) -> Step:
        step = state.steps.get(after)
        if step is None or (question.needs_probability and step.probabilities is None):
            self._ask(state, after, question)
        assert step is not None
        return step

    def _ruled_step(self, state: _State, rule: _Rule, question: Question) -> Step:
        if rule not in state.ruled:
            self._ask(state, rule.after, question, rule)
        return state.ruled[rule]

    def _runner_up(self, state: _State, rule: _Rule, question: Question, allows: Callable[[int], bool]) -> Step:
        """The likeliest token that the rule allows, as far as the server can tell it."""
        step = state.steps.get(rule.after)
        if self._server.takes_not_first:
            if allows((step := self._ruled_step(state, rule, question)).token):
                return step
        elif self._runtime.config.gives_probability and step is not None:
            if (probabilities := step.probabilities) is None:
                self._ask(state, rule.after, question._replace(needs_probability=True), max_tokens=_TOKENS_A_CHARACTER)
            elif allowed := list(filter(allows, probabilities)):
                return Step(max(allowed, key=probabilities.__getitem__), probabilities)
        # The last resort is the next word of the model's own answer.
        after = rule.after
        assert step is not None
        for _ in range(question.room):
            if step.token in self.vocabulary.end_ids:
                break
            step = self._step(state, after := (*after, step.token), question)
            if allows(step.token) and self.vocabulary.target.boundaries[step.token]:
                return step
        return Step(min(self.vocabulary.end_ids), None)

    def _with_probabilities(self, step: Step, allows: Callable[[int], bool]) -> Answer:
        """The tokens that the server does not list are taken to divide as those do that it lists."""
        listed = step.probabilities or {step.token: 1.0}
        allowed = {token: value for token, value in listed.items() if allows(token)}
        if not (total := sum(allowed.values())):
            return Answer(step.token, 0.0)
        boundary = sum(value for token, value in allowed.items() if self.vocabulary.target.boundaries[token]) / total
        return Answer(step.token, min(1.0, listed[step.token] * sum(listed.values()) / total), boundary)

    def _ask(
        self, state: _State, after: Ids, question: Question, rule: _Rule | None = None, max_tokens: int = 0
    ) -> None:
        """Send a request for what follows `after`, and raise `_Unknown`."""
        runtime = self._runtime
        # Before its translation the model may write lines of chatter.
        is_by_line = not self.vocabulary.blanks.issuperset(question.target)
        most = max(1, question.room) + (0 if question.target else LONGEST_PREAMBLE)
        if question.likely_words is not None and not self._hides_first_space:
            most = min(most, (_TOKENS_A_WORD * question.likely_words + _SPARE_TOKENS) << min(state.requests, 8))
        not_first = []
        if rule is not None:
            not_first = [*rule.banned, *(runtime.inner_tokens if rule.must_start_word else ())]
        request = Request(
            runtime.continued(state.chat, state.prompt, after),
            max_tokens or most,
            *runtime.stops(is_by_line),
            question.needs_probability,
            not_first,
        )
        state.requests += 1
        state.asked = _Asked(self._server.send(request), after, question.needs_probability, rule)
        raise _Unknown

    def _take_reply(self, state: _State, asked: _Asked) -> None:
        state.asked = None
        reply, setback = asked.future.result()
        state.setback = setback or state.setback
        if self._hides_first_space and asked.rule is not None and asked.rule.must_start_word:
            is_spaced = reply.text[:1].strip() and not has_unspaced(reply.text[0])
            reply = reply._replace(text=f" {reply.text}" if is_spaced else reply.text)
        steps = self._runtime.checked(list(self._spelling.steps(reply, asked.with_probabilities)))
        if reply.has_ended or not steps:
            end = min(self.vocabulary.end_ids)
            steps.append(Step(end, {end: 1.0}))
        after = asked.after
        if asked.rule is not None:
            state.ruled[asked.rule] = first = steps.pop(0)
            after = (*after, first.token)
        for step in steps:
            state.steps[after] = step
            after = (*after, step.token)
