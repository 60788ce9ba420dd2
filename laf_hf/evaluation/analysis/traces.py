"""What a model did with each sentence, step by step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from laf_hf.backends.base import Needs, Prompt, Scores, Slot
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.passes import Batch, Decoded
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.evaluation.instances import Instance, instance_of
from laf_hf.nn.attention_maps import recording
from laf_hf.policies.base import Policy
from laf_hf.source.options import MODEL_ALONE
from laf_hf.streaming.batches import run_together
from laf_hf.streaming.lines import LineDecoder
from laf_hf.streaming.part import Part, SourceWords
from laf_hf.streaming.work import Work
from laf_hf.translator import Translator


@dataclass(frozen=True)
class Trace:
    """One sentence of J source and I target tokens, with eos on both sides.

    Args:
        source_words: [J], each token's word, counted from 0. Eos is a word of its own.
        target_words: [I], likewise, where a word is what the caller got at once.
        delays, lengths: [I], g(i) and L_i in tokens.
        read: [I, J], the attention on the source.
        future: [I, L], the attention on the future positions. L is at least J.
    """

    instance: Instance
    source_ids: list[int]
    target_ids: list[int]
    source_words: np.ndarray
    target_words: np.ndarray
    delays: np.ndarray
    lengths: np.ndarray
    read: np.ndarray
    future: np.ndarray

    @property
    def words_read(self) -> np.ndarray:
        """[I], the source words begun at each step. The end counts as one."""
        return self.source_words[self.delays - 1] + 1


def fits(translator: Translator, source: str) -> bool:
    """Whether the line is translated as one sentence, neither blank nor split at the length limit."""
    codec = translator.runtime.codec
    words = codec.read(source)
    fitting = SourceWords.leading(codec, words)
    return bool(fitting.word_of_token) and len(fitting.words) == len(words)


def trace(
    translator: Translator, lines: Sequence[Instance], policy: Policy, true_length: bool = False
) -> Iterator[Trace]:
    """Translate the sources of `lines`, which must fit. `true_length` tells the model J in place of its guess."""
    runtime = translator.runtime
    backend = WatchedBackend(translator.model)
    decoder = LineDecoder(runtime, Engine(backend), Settings.of(runtime, policy), MODEL_ALONE, true_length)

    def traced(line: Instance) -> Work[Trace]:
        attention: dict[int, tuple] = {}

        def take_attention(part: Part) -> None:  # at once, since the next line to begin gets its slot
            attention.update(backend.attention.pop(part.sentence.slot))

        translation, [part] = yield from decoder.decode(str(line.source), line.index + 1, after_part=take_attention)
        instance = instance_of(line.index, translation, len(part.words), line.references)
        return _trace(instance, part, attention, runtime.model.config.eos_token_id)

    return run_together(decoder.engine, map(traced, lines))


def _trace(instance: Instance, part: Part, attention: Mapping[int, tuple], eos: int) -> Trace:
    sentence = part.sentence
    words = [*part.word_of_token, len(part.words)]
    places = range(len(sentence.vocabulary.tag), len(sentence.target.steps))
    steps = sentence.target.steps[places.start :]
    lengths = np.array([step.length for step in steps])
    read, future = np.zeros((len(steps), len(words))), np.zeros((len(steps), max(len(words), lengths.max())))
    for step, place in enumerate(places):
        for matrix, weights in zip((read, future), attention[place], strict=True):
            matrix[step, : len(weights)] = weights[: matrix.shape[1]]
    ends = [end for end, _ in sentence.target.word_ends if end > places.start]
    return Trace(
        instance,
        [*sentence.source.ids, eos],
        sentence.target.tokens[places.start :],
        source_words=np.array(words),
        target_words=np.searchsorted(np.unique(ends), places, side="right"),
        delays=np.array([min(step.delay, len(words)) for step in steps]),  # a revision may shorten the source
        lengths=lengths,
        read=read,
        future=future,
    )


class WatchedBackend(NativeBackend):
    """It gives the same scores as `NativeBackend`, and notes the cross-attention behind each position.

    Attributes:
        attention: For each open slot and target position, the weights on the source tokens read and on the future
            positions, as means over all layers and heads. Both start at the first source token. A position that is
            scored again keeps its last weights, which are those of the token that was committed.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.attention: dict[Slot, dict[int, tuple[np.ndarray, np.ndarray]]] = {}
        self._modules = [layer.cross_attention for layer in model.model.decoder]
        self._is_monotonic = model.config.monotonic
        self._starts: dict[Slot, int] = {}

    def open(self, prompt: Prompt) -> Slot:
        slot = super().open(prompt)
        self.attention[slot] = {}
        return slot

    def score(
        self, slots: Sequence[Slot], targets: Sequence[list[int]], starts: Sequence[int], needs: Sequence[Needs]
    ) -> Scores:
        self._starts = dict(zip(slots, starts, strict=True))
        return super().score(slots, targets, starts, needs)

    def run_pass(self, batch: Batch, asked: list[int], needs: Sequence[Needs]) -> Decoded:
        with recording(self._modules) as maps:
            decoded = super().run_pass(batch, asked, needs)
        means = torch.stack(list(maps.values())).float().mean((0, 2)).cpu().numpy()
        slots = batch.slots
        for slot, rows, places in zip(slots, means, batch.positions.tolist(), strict=True):
            for weights, position in zip(rows, places, strict=True):
                if position >= self._starts[slot]:  # earlier ones are only replayed
                    self.attention[slot][position] = self._split(slot, weights, self.source.read_keys[slots].max())
        return decoded

    def _split(self, slot: Slot, weights: np.ndarray, source_keys: int) -> tuple[np.ndarray, np.ndarray]:
        tokens = self.source.delays[slot]
        read = self.source.read_keys[slot]
        length = self.source.all_keys[slot]
        future = weights[source_keys:] if self._is_monotonic else weights * (np.arange(len(weights)) >= read)
        return weights[self.task_tokens :][:tokens], future[read - tokens : length]
