"""`Backend` for decoder-only models. The source stands in the user's turn, and the target opens the answer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from laf_hf.backends.base import Context, Needs, Prompt, Scores, Slot, Source
from laf_hf.backends.preambles import THINKING, preamble_pattern
from laf_hf.backends.prefaces import preface
from laf_hf.backends.prefix_cache import PrefixCache, Rewind, Traits
from laf_hf.backends.prompt_ids import PromptTokenizer
from laf_hf.backends.prompts import END_OF_THINKING
from laf_hf.backends.stock import StockBackend, last_scores
from laf_hf.configuration_stock import StockConfig
from laf_hf.text.vocabulary import Vocabulary

LONGEST_PREAMBLE = 48  # tokens


@dataclass
class _State:
    """`preamble` is what the model says before its translation. It counts as part of the prompt."""

    languages: Prompt
    tokenize: PromptTokenizer
    cache: PrefixCache
    prompt: Any = None
    context: Context = field(default_factory=Context)
    preface: str = ""
    source_has_colon: bool = False
    preamble: list[int] = field(default_factory=list)


class CausalLMBackend(StockBackend[_State]):
    """A READ puts new tokens in the middle of the input, so all that follows them is computed again.

    `new_cache` makes a `PrefixCache`, or something that works like one.
    """

    def __init__(
        self,
        model: Any,
        config: StockConfig,
        vocabulary: Vocabulary,
        render: Callable[[Prompt], PromptTokenizer],
        tokenizer: Any,
        traits: Traits,
        new_cache: Callable[[], Any],
    ) -> None:
        super().__init__(model, config, vocabulary, render)
        self._tokenizer, self._new_cache = tokenizer, new_cache
        self.takes_back_freely = traits.rewind is Rewind.CROP
        self._preface_tokens = config.preface_capacity
        self._spare: PrefixCache | None = None  # the last sentence's, which starts with the same instruction

    def open(self, prompt: Prompt) -> Slot:
        cache, self._spare = self._spare or self._new_cache(), None
        return self._seat(_State(prompt, self._render(prompt), cache))

    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        state = (origin or self)._states[slot]
        return self._seat(replace(state, cache=state.cache.fork()))

    def close(self, slot: Slot) -> None:
        self._spare = self._states.pop(slot).cache

    def _read(self, state: _State, source: Source) -> None:
        if source.context != state.context and state.tokenize.request_start is not None:
            most = len(state.tokenize([]).ids) + self._preface_tokens
            state.context = source.context
            state.preface = preface(source.context, lambda text: len(state.tokenize([], text).ids) <= most)
        state.prompt = state.tokenize(source.words, state.preface)
        state.source_has_colon = any(":" in word or "：" in word for word in source.words)

    def _score(self, state: _State, target: list[int], start: int, needs: Needs) -> Scores:
        if start > 0:
            return self._run(state, state.preamble + target, len(target) - start + 1, needs)
        state.preamble = []  # nothing is written yet, so the new source may change how the answer opens
        while True:
            scores = self._run(state, state.preamble + target, len(target) + 1, needs)
            if not (more := self._next_preamble(state, int(scores.logits[0].argmax()))):
                return scores
            state.preamble = state.preamble + more

    def _run(self, state: _State, answer: list[int], count: int, needs: Needs) -> Scores:
        prompt = state.prompt
        lasting = len(prompt.ids) - state.tokenize.tokens_after - 1  # the source's last token may yet change
        options = {"output_attentions": needs.attention, "output_hidden_states": needs.state}
        output = state.cache.run(prompt.ids + answer, count, lasting, **options)
        # A layer with a running state has no weights, and one that has dropped old keys has too few.
        size = len(prompt.ids) + len(answer)
        layers = [layer for layer in output.get("attentions") or () if layer is not None and layer.shape[-1] == size]
        aligning = layers[len(layers) // 2 :]  # the earlier ones hardly follow the source: see docs/llms.md
        return last_scores(count, prompt, output["logits"], output.get("hidden_states"), aligning, needs)

    def _next_preamble(self, state: _State, first_token: int) -> list[int]:
        """Follow the answer for as long as it may be a preamble, and return it if it is. Most stop at one token."""
        pattern, ids = preamble_pattern(state.languages, state.source_has_colon), [first_token]
        while len(state.preamble + ids) <= LONGEST_PREAMBLE:
            if not (match := pattern.fullmatch(text := self._tokenizer.decode(ids), partial=True)):
                break
            if not match.partial:
                closing = END_OF_THINKING if THINKING.fullmatch(text) else ""
                return ids + self._tokenizer.encode(closing, add_special_tokens=False)
            if ids[-1] in self.vocabulary.end_ids:
                break
            ids.append(int(self._run(state, state.preamble + ids, 1, Needs()).logits[0].argmax()))
        return []
