"""The seam between the engine, which decides what to decode, and a backend, which runs a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from laf_hf.configuration_stock import AnyConfig
from laf_hf.nn.heads import RiskHead
from laf_hf.policies.selection import lacking_signals
from laf_hf.text.vocabulary import Vocabulary

Slot = int  # a backend's number for the caches of one sentence


@dataclass(frozen=True)
class Prompt:
    """What a model is told besides the source. A backend renders it as tags, task text or a chat template.

    Args:
        template: The text around `{source}`, or None for the model's usual one.
    """

    source_lang: str | None = None
    target_lang: str | None = None
    template: str | None = None


class Context(NamedTuple):
    """Pairs of source and target, for a model that can be told more than the sentence. Others ignore it."""

    earlier: tuple[tuple[str, str], ...] = ()
    terms: tuple[tuple[str, str], ...] = ()


class Source(NamedTuple):
    """All that one sentence has read.

    Args:
        ids: Its tokens, with no end token.
        words: Its whole words, each with the space before it if there is one.
        finished: Nothing more will come.
        unit_of_token: For each of `ids`, its unit, counted from 1.
        unit_ends: For each unit, the tokens read after it. The end of the source counts as a token.
        true_length: J, if an analysis asks what a perfect length head would give. Otherwise 0.
    """

    ids: list[int]
    words: list[str]
    finished: bool
    unit_of_token: list[int]
    unit_ends: list[int]
    true_length: int = 0
    context: Context = Context()


class Needs(NamedTuple):
    """What to compute besides the logits.

    Args:
        stop_threshold: Monotonic heads stop at this probability, and `stalled` is reported. With None they stop at
            the model's default.
    """

    attention: bool = False
    state: bool = False
    stop_threshold: float | None = None


class Alignment(NamedTuple):
    """The attention of one target position on the K source tokens: weights [K], and the unit of each, [K]."""

    weights: np.ndarray
    units: Sequence[int]


class Signals(NamedTuple):
    """What `Needs` asked of one target position.

    Args:
        state: [D], the input of the output layer.
        stalled: A monotonic head reached the end of what is read, and would have walked on.
    """

    alignment: Alignment | None = None
    state: Tensor | None = None
    stalled: bool = False


class Scores(NamedTuple):
    """Logits [N, V] and signals for N target positions: those of the first slot in order, then the second's."""

    logits: Tensor
    signals: list[Signals]


class Question(NamedTuple):
    """Which token follows `target`?

    Args:
        must_start_word: It may not lengthen the last word.
        banned: It may be none of these.
        is_forced: The sentence will put another in its place.
        room: How many more tokens may be written.
        likely_words: About how many words the sentence will ask for before its next READ. None stands for all.
    """

    target: list[int]
    must_start_word: bool
    banned: frozenset[int]
    is_forced: bool
    needs_probability: bool
    room: int
    likely_words: int | None


class Answer(NamedTuple):
    """The next token, with the probabilities of a `Proposal`. `setback` says why it came late, if it did."""

    token: int
    probability: float = 1.0
    boundary: float = 1.0
    setback: str | None = None


class BaseBackend(ABC):
    """Holds the state of many sentences for one model. Only one thread may use it.

    Attributes:
        replays: A READ changes the states of the target so far, so the next `score` computes them all again.
        takes_back_freely: To score a wrong guess costs no more than its own tokens.
        batch_size: How many sentences are worth decoding together.
        most_tokens: From the source tokens read to the most target tokens that may be written.
        risk: From a drafted unit's signals to its risk, if the model has a risk head.
        lacks: The fields of a policy's `Unit` that the model cannot fill.
    """

    replays = True
    takes_back_freely = False
    batch_size = 1

    def __init__(self, config: AnyConfig, vocabulary: Vocabulary, risk_head: RiskHead | None = None) -> None:
        self.risk = None if risk_head is None else risk_head.estimator()
        self.vocabulary = vocabulary
        self.gives_attention = config.gives_attention
        self.lacks = lacking_signals(config)
        self.pace = config.pace
        self.most_tokens = cache(config.max_target_length)  # a Transformers config takes microseconds to read

    @abstractmethod
    def open(self, prompt: Prompt) -> Slot:
        """A slot for a new sentence."""

    @abstractmethod
    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        """A new slot with a copy of `slot`, which is this backend's, or that of another for the same model."""

    @abstractmethod
    def close(self, slot: Slot) -> None:
        """Give a slot back."""

    @abstractmethod
    def read(self, slots: Sequence[Slot], sources: Sequence[Source]) -> list[int]:
        """Bring each slot up to date with its source, and return L_i. Without a length head that is g(i)."""


class Backend(BaseBackend):
    """Runs a model in this process, and owns its caches."""

    @abstractmethod
    def score(
        self, slots: Sequence[Slot], targets: Sequence[list[int]], starts: Sequence[int], needs: Sequence[Needs]
    ) -> Scores:
        """For each slot, score what follows `target[:start]`, `target[:start + 1]`, and so on up to the whole target.

        The backend reuses the longest part of its cache that is still valid. So one step, the replay after a READ
        and the check of a guess are all this one call.
        """


class RemoteBackend(BaseBackend):
    """For a model that runs elsewhere. It has no logits, so it chooses each token itself, and it never waits."""

    @abstractmethod
    def answer(self, slot: Slot, question: Question) -> Answer | Future:
        """A future stands for a request in flight. Once that is done, the engine puts the same question again."""


AnyBackend = Backend | RemoteBackend


def shared_prefix(first: list[int], second: list[int]) -> int:
    """How many tokens the two have in common at their start."""
    size = min(len(first), len(second))
    if first[:size] == second[:size]:
        return size
    return next(index for index in range(size) if first[index] != second[index])


def as_array(tensor: Tensor) -> Any:
    """The same memory as an array, if it is float32 on the CPU. Otherwise the tensor.

    Small operations between two passes go through NumPy. Torch's threads spin for milliseconds after each operation
    that they share, and so take the cores from a graph's.
    """
    return tensor.detach().numpy() if tensor.is_cpu and tensor.dtype == torch.float32 else tensor


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat`."""
    views = list(map(as_array, tensors))
    return torch.from_numpy(np.concatenate(views)) if isinstance(views[0], np.ndarray) else torch.cat(views)
