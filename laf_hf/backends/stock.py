"""What the models share that run through their own Transformers classes, one sentence in each pass."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from laf_hf.backends import language_tags
from laf_hf.backends.base import Alignment, Backend, Needs, Prompt, Scores, Signals, Slot, Source, concatenate
from laf_hf.backends.prompts import PromptIds, PromptTokenizer, with_language_tags
from laf_hf.backends.runtime import ModelSpec, Runtime
from laf_hf.configuration_stock import StockConfig
from laf_hf.errors import InputError
from laf_hf.nn.heads import RiskHead
from laf_hf.policies import LocalAgreement, Stability
from laf_hf.text.vocabulary import Vocabulary, stock_vocabulary

State = TypeVar("State")
SLACK = 4  # tokens by which a source may be longer inside its prompt than word by word
# Streams on other threads may share a model, and its attention must not be switched during one of their passes.
_LOCKS: WeakKeyDictionary[Any, Lock] = WeakKeyDictionary()


class StockBackend(Backend, Generic[State]):
    """Keeps a `State` for each slot."""

    def __init__(self, runtime: "StockRuntime") -> None:
        super().__init__(runtime.config, runtime.vocabulary, runtime.risk_head)
        self.model = runtime.model
        self._prompt_tokenizer = runtime.prompt_tokenizer
        self._states: dict[Slot, State] = {}
        self._numbers = count()
        self._is_eager = False
        self._lock = _LOCKS.setdefault(self.model, Lock())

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
        return Scores(concatenate([part.logits for part in parts]), [item for part in parts for item in part.signals])

    def close(self, slot: Slot) -> None:
        del self._states[slot]

    @abstractmethod
    def _read(self, state: State, source: Source) -> None: ...

    @abstractmethod
    def _score(self, state: State, target: list[int], start: int, needs: Needs) -> Scores: ...

    def _add(self, state: State) -> Slot:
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


class StockRuntime(Runtime):
    config: StockConfig
    vocabulary: Vocabulary

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__(model, spec)
        tokenizer = spec.tokenizer
        prompt = with_language_tags(spec.prompt)
        self.config = config = StockConfig(prompt.source_lang, prompt.target_lang, prompt.template)
        self._text_config = model.config.get_text_config(decoder=True)
        # Only a fast tokenizer says which word each token of a prompt comes from.
        has_attention = getattr(self._text_config, "num_attention_heads", None) is not None
        config.gives_attention = bool(tokenizer.is_fast) and has_attention
        # docs/results.md has the measurements.
        config.policy = Stability.name if config.gives_attention else LocalAgreement.name
        self._prompt_tokenizers: dict[Prompt, PromptTokenizer] = {}
        self.risk_head: RiskHead | None = None
        if tokenizer.vocab_size > (size := self._embeddings()):
            raise InputError(f"the tokenizer has {tokenizer.vocab_size} tokens and the model {size}: it is another's")

    def restore(self, saved: StockConfig) -> None:
        """Take over the defaults that were saved with the model."""
        for name in ("policy", "threshold", "wait_k", "max_length_ratio", "max_length_margin", "pace", "card"):
            setattr(self.config, name, getattr(saved, name))

    def set_risk_head(self, head: RiskHead) -> None:
        self.risk_head = head
        self.config.risk_head = True

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.config.source_lang, self.config.target_lang, self.config.prompt)

    def other_facts(self) -> tuple[Any, ...]:
        prompt_ids = self.prompt_tokenizer(self.prompt)([]).ids
        end_ids = sorted(self.vocabulary.end_ids)
        head = [] if self.risk_head is None else [tensor.tolist() for tensor in self.risk_head.parameters()]
        return *super().other_facts(), self.config.to_json_string(), prompt_ids, end_ids, *head

    def save(self, folder: str | Path, max_shard_size: int | str) -> None:
        super().save(folder, max_shard_size)
        self.config.save(folder)
        if self.risk_head is not None:
            self.risk_head.save(folder)

    def prompt_tokenizer(self, prompt: Prompt) -> PromptTokenizer:
        if prompt not in self._prompt_tokenizers:
            self._prompt_tokenizers[prompt] = self._make_prompt_tokenizer(prompt)
        return self._prompt_tokenizers[prompt]

    @abstractmethod
    def _make_prompt_tokenizer(self, prompt: Prompt) -> PromptTokenizer: ...

    def _embeddings(self) -> int:
        return len(self.model.get_input_embeddings().weight)

    def _end_ids(self) -> set[int]:
        sources = self.model.generation_config, self._text_config, self.tokenizer
        found = [getattr(source, "eos_token_id", None) for source in sources]
        return {token for ids in found if ids is not None for token in (ids if isinstance(ids, list) else [ids])}

    def _vocabulary(self, size: int, end_ids: set[int], by_line: bool) -> Vocabulary:
        if not (end_ids := {token for token in end_ids if 0 <= token < size}):
            raise InputError("neither the model nor its tokenizer names a token that ends a text")
        vocabulary = stock_vocabulary(self.tokenizer, size, end_ids, by_line)
        return replace(vocabulary, banned_ids=language_tags.banned_ids(self.model.generation_config))

    def _free_positions(self) -> int | None:
        """How many tokens the model takes besides its prompt. None if it has no limit."""
        positions = getattr(self._text_config, "max_position_embeddings", None)
        taken = self.prompt_tokenizer(self.prompt)([])
        if not positions or positions < 0:
            return None
        if positions - len(taken.ids) < 4 * SLACK:
            raise InputError(f"the prompt takes {len(taken.ids)} of the model's {positions} positions: shorten it")
        return positions - len(taken.ids) - SLACK
