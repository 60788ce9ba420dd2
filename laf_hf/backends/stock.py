"""What the backends for stock Transformers classes share. They run one sentence in each pass."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import count
from threading import Lock
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from laf_hf.backends.arrays import joined
from laf_hf.backends.base import Alignment, Backend, Needs, Prompt, Scores, Signals, Slot, Source
from laf_hf.backends.prompt_ids import PromptIds, PromptTokenizer
from laf_hf.configuration_stock import StockConfig
from laf_hf.errors import InputError
from laf_hf.text.vocabulary import Vocabulary

State = TypeVar("State")
# Streams on other threads may share a model, and its attention must not be switched during one of their passes.
_LOCKS: WeakKeyDictionary[Any, Lock] = WeakKeyDictionary()


class StockBackend(Backend, Generic[State]):
    """Keeps a `State` for each slot. `render` gives the tokenizer for the sources of a prompt."""

    def __init__(
        self, model: Any, config: StockConfig, vocabulary: Vocabulary, render: Callable[[Prompt], PromptTokenizer]
    ) -> None:
        super().__init__(config, vocabulary)
        self.model, self._render = model, render
        self._states: dict[Slot, State] = {}
        self._numbers = count()
        self._is_eager, self._lock = False, _LOCKS.setdefault(model, Lock())

    def read(self, slots: Sequence[Slot], sources: Sequence[Source]) -> list[int]:
        with self._lock:
            for slot, source in zip(slots, sources, strict=True):
                self._read(self._states[slot], source)
        return [len(source.ids) + source.finished for source in sources]

    def score(
        self, slots: Sequence[Slot], targets: Sequence[list[int]], starts: Sequence[int], needs: Sequence[Needs]
    ) -> Scores:
        with self._lock:
            if not self._is_eager and any(need.attention for need in needs):
                # Only this implementation gives its weights. Transformers has no public way to get the old one back.
                self.model.set_attn_implementation("eager")
                self._is_eager = True
            parts = list(map(self._score, (self._states[slot] for slot in slots), targets, starts, needs))
        return Scores(joined([part.logits for part in parts]), [item for part in parts for item in part.signals])

    def close(self, slot: Slot) -> None:
        del self._states[slot]

    @abstractmethod
    def _read(self, state: State, source: Source) -> None: ...

    @abstractmethod
    def _score(self, state: State, target: list[int], start: int, needs: Needs) -> Scores: ...

    def _seat(self, state: State) -> Slot:
        slot = next(self._numbers)
        self._states[slot] = state
        return slot


def last_scores(
    count: int, prompt: PromptIds, logits: Tensor, states: Any, attentions: Sequence[Tensor], needs: Needs
) -> Scores:
    """The last `count` positions of a stock output for a batch of one.

    Args:
        states: Each layer's [1, T, D], if `needs` asked.
        attentions: Likewise [1, H, T, K], of the layers that align. The keys start with the prompt's.
    """
    alignments: Sequence[Alignment | None] = [None] * count
    if needs.attention:
        if not attentions:
            raise InputError("this model gives no attention weights: use a policy that needs none")
        weights = torch.cat([layer[0, :, -count:] for layer in attentions]).float().mean(0).cpu().numpy()
        alignments = [Alignment(row[prompt.places], prompt.units.tolist()) for row in weights]
    last_states = states[-1][0, -count:] if needs.state else [None] * count
    return Scores(logits[0, -count:], list(map(Signals, alignments, last_states)))
