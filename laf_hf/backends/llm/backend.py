"""The backend and its runtime. The source stands in the user's turn, and the target opens the answer."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from laf_hf.backends.base import Backend, Needs, Prompt, Scores, Slot, Source
from laf_hf.backends.llm.cache import PrefixCache, Rewind, cache_traits
from laf_hf.backends.llm.chat import Chat, ChatRuntime
from laf_hf.backends.llm.prompts import remember_family
from laf_hf.backends.runtime import ModelSpec
from laf_hf.backends.stock import StockBackend, last_scores


@dataclass
class _State:
    chat: Chat
    cache: PrefixCache
    prompt: Any = None


class LLMBackend(StockBackend[_State]):
    """A READ puts new tokens in the middle of the input, so all that follows them is computed again."""

    def __init__(self, runtime: "LLMRuntime") -> None:
        super().__init__(runtime)
        self._runtime = runtime
        self.takes_back_freely = runtime.traits.rewind is Rewind.CROP
        self._spare: PrefixCache | None = None  # the last sentence's, which starts with the same instruction

    def open(self, prompt: Prompt) -> Slot:
        cache = self._spare or PrefixCache(self.model, self._runtime.traits)
        self._spare = None
        return self._add(_State(Chat(self._runtime, prompt), cache))

    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        state = (origin or self)._states[slot]
        return self._add(_State(replace(state.chat), state.cache.fork(), state.prompt))

    def close(self, slot: Slot) -> None:
        self._spare = self._states.pop(slot).cache

    def _read(self, state: _State, source: Source) -> None:
        state.chat.read(source)
        state.prompt = state.chat.tokenize(source.words, state.chat.preface)

    def _score(self, state: _State, target: list[int], start: int, needs: Needs) -> Scores:
        chat = state.chat
        if start > 0:
            return self._run(state, chat.preamble + target, len(target) - start + 1, needs)

        def token_after(answer: list[int]) -> int:
            return int(self._run(state, answer, 1, Needs()).logits[0].argmax())

        chat.preamble = []  # nothing is written yet, so the new source may change how the answer opens
        while True:
            scores = self._run(state, chat.preamble + target, len(target) + 1, needs)
            if not chat.extend_preamble(int(scores.logits[0].argmax()), token_after):
                return scores

    def _run(self, state: _State, answer: list[int], count: int, needs: Needs) -> Scores:
        prompt = state.prompt
        lasting = len(prompt.ids) - state.chat.tokenize.tokens_after - 1  # the source's last token may yet change
        options = {"output_attentions": needs.attention, "output_hidden_states": needs.state}
        output = state.cache.run(prompt.ids + answer, count, lasting, **options)
        # A layer with a running state has no weights, and one that has dropped old keys has too few.
        size = len(prompt.ids) + len(answer)
        layers = [layer for layer in output.get("attentions") or () if layer is not None and layer.shape[-1] == size]
        aligning = layers[len(layers) // 2 :]  # the earlier ones hardly follow the source: see docs/method.md
        return last_scores(count, prompt, output.logits, output.get("hidden_states"), aligning, needs)


class LLMRuntime(ChatRuntime):
    def __init__(self, model: Any, spec: ModelSpec) -> None:
        self.traits = cache_traits(model.eval())
        super().__init__(model, spec, self.traits.logits)

    def backend(self) -> Backend:
        return LLMBackend(self)

    def save(self, folder: str | Path, max_shard_size: int | str) -> None:
        remember_family(self.model.config, self.tokenizer)
        super().save(folder, max_shard_size)
