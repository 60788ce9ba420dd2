"""`Backend` for our own network: many sentences in one pass, over caches that are written by index."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, Self

import numpy as np
import torch

from laf_hf.backends.base import (
    Alignment,
    Backend,
    Needs,
    Prompt,
    Scores,
    Signals,
    Slot,
    Source,
    as_array,
    concatenate,
    shared_prefix,
)
from laf_hf.backends.native.cache import WORTH_OF_A_PASS, length_buckets, padded
from laf_hf.backends.native.decoder import Decoder, MonotonicDecoder
from laf_hf.backends.native.passes import Batch, Decoded, Passes
from laf_hf.backends.native.source import SourceCache
from laf_hf.text.vocabulary import stored_vocabulary

_USUAL_TOKENS = 64
_LONG_TOKENS = 128
_SPARE_BYTES = 32 * 2**20
_NO_SIGNALS = Signals()


class NativeBackend(Backend):
    """`model` is a `LafForSimultaneousTranslation`. `passes` runs its layers, by default in torch.

    With `keeps_memory`, closed slots give none back. That is for a file, whose next lines would only take it again.
    """

    @torch.inference_mode()
    def __init__(self, model: Any, passes: Passes | None = None, keeps_memory: bool = False) -> None:
        config = model.config
        super().__init__(config, stored_vocabulary(model), model.model.risk_head if config.risk_head else None)
        self.replays = config.encoder != "causal"
        self.takes_back_freely = True
        self.task_tokens = len(config.source_prefix_ids)
        passes = passes or Passes(model.model)
        self.batch_size = passes.batch_size
        self.source = SourceCache(passes, slots=1)
        self.decoder = (MonotonicDecoder if config.monotonic else Decoder)(passes, self.source, slots=1)
        self._keeps_memory = keeps_memory
        self._free = [0]
        self._cached: dict[Slot, list[int]] = {}  # the decoder's inputs whose keys and values are still valid
        self._unit_of_token: dict[Slot, list[int]] = {}

    def open(self, prompt: Prompt) -> Slot:
        """The prompt is already rendered: the config holds the task text or the tags of the model's one pair."""
        if not self._free:
            held = len(self._cached)
            self._add_slots(held if held < self.batch_size else held // 2)
        slot = heappop(self._free)  # the lowest, since the caches of adjacent slots are read without a copy
        self.source.clear(slot)
        self._cached[slot] = []
        self._unit_of_token[slot] = []
        return slot

    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        origin = origin or self
        new = self.open(Prompt())
        self.source.copy(new, origin.source, slot)
        for ours, theirs in zip(self.decoder.caches, origin.decoder.caches, strict=True):
            ours.copy(new, theirs, slot)
        self._cached[new] = origin._cached[slot]
        self._unit_of_token[new] = origin._unit_of_token[slot]
        return new

    def close(self, slot: Slot) -> None:
        del self._cached[slot], self._unit_of_token[slot]
        heappush(self._free, slot)
        if not self._keeps_memory:
            self._give_back_memory()

    def read(self, slots: Sequence[Slot], sources: Sequence[Source]) -> list[int]:
        for slot, source in zip(slots, sources, strict=True):
            self.decoder.note_read(slot, source)
            self._unit_of_token[slot] = list(source.unit_of_token)
            if self.replays and not self.source.has_encoded(slot, source):
                self._cached[slot] = []
        return self.source.read(list(slots), sources)

    def score(
        self, slots: Sequence[Slot], targets: Sequence[list[int]], starts: Sequence[int], needs: Sequence[Needs]
    ) -> Scores:
        firsts, chunks = [], []  # where each slot's valid cache ends, and the inputs from there on
        for slot, target, start in zip(slots, targets, starts, strict=True):
            inputs = [*self.vocabulary.start_ids, *target]
            firsts.append(min(start, shared_prefix(self._cached[slot], inputs)))
            chunks.append(inputs[firsts[-1] :])
            self._cached[slot] = inputs
        owners, logits, signals = [], [], []  # of each position that is asked for, in the order of the passes
        for group in self._groups(slots, chunks):
            ids = padded([chunks[at] for at in group])
            positions = np.add.outer([firsts[at] for at in group], np.arange(ids.shape[1]))
            askers = []
            asked = []
            for row, at in enumerate(group):
                columns = range(starts[at] - firsts[at], len(chunks[at]))
                askers += [at] * len(columns)
                asked += [row * ids.shape[1] + column for column in columns]
            batch = Batch([slots[at] for at in group], ids, positions)
            decoded = self.run_pass(batch, asked, [needs[at] for at in group])
            owners += askers
            logits.append(decoded.logits)
            signals += self._signals(decoded, [(slots[at], needs[at]) for at in askers])
        all_logits = logits[0] if len(logits) == 1 else concatenate(logits)
        if owners != sorted(owners):
            order = sorted(range(len(owners)), key=owners.__getitem__)
            all_logits = torch.as_tensor(as_array(all_logits)[order])
            signals = [signals[index] for index in order]
        return Scores(all_logits, signals)

    def run_pass(self, batch: Batch, asked: list[int], needs: Sequence[Needs]) -> Decoded:
        """One pass of the decoder. It is a method of its own so that an analysis can watch it."""
        return self.decoder.run(batch, asked, needs)

    def _give_back_memory(self) -> None:
        """That copies the open slots, so it waits until they hold under half of what the caches have touched."""
        caches = [*self.decoder.caches, *self.source.caches, *self.source.encoder_caches]
        position = sum(cache.position_bytes for cache in caches)
        spare = sum(cache.bytes_touched for cache in caches) - _SPARE_BYTES
        if spare > 2 * position * _USUAL_TOKENS * len(self._cached):
            lengths = {slot: max(_USUAL_TOKENS, self._length(slot) + 1) for slot in self._cached}
            if spare > 2 * position * sum(lengths.values()):
                with torch.inference_mode():
                    for cache in caches:
                        cache.shrink(lengths)

    def _length(self, slot: Slot) -> int:
        return max(int(self.source.read_keys[slot]), len(self._cached[slot]))

    def _add_slots(self, count: int) -> None:
        self.source.add_slots(count)
        for cache in self.decoder.caches:
            cache.add_slots(count)
        total = len(self._cached) + len(self._free)
        self._free += range(total, total + count)

    def _groups(self, slots: Sequence[Slot], chunks: list[list[int]]) -> Iterator[list[int]]:
        """Which of the chunks each pass takes.

        Single tokens share a pass of their own, so that a replay does not pad them to its length. A pass attends as far
        as its longest sentence reaches, so long sentences go apart too.
        """
        sizes = list(map(len, chunks))
        if len(chunks) <= WORTH_OF_A_PASS and max(sizes) * len(sizes) - sum(sizes) <= WORTH_OF_A_PASS:
            yield list(range(len(chunks)))
            return
        singles = [at for at, size in enumerate(sizes) if size == 1]
        long = {at for at in singles if self._length(slots[at]) > _LONG_TOKENS}
        yield from filter(None, ([at for at in singles if at not in long], sorted(long)))
        yield from map(sorted, length_buckets([chunk if len(chunk) > 1 else [] for chunk in chunks]))

    def _signals(self, decoded: Decoded, askers: list[tuple[Slot, Needs]]) -> list[Signals]:
        if decoded.weights is None and decoded.stalled is None and not any(needs.state for _, needs in askers):
            return [_NO_SIGNALS] * len(askers)
        weights: Any = decoded.weights
        stalled = decoded.stalled or [False] * len(askers)
        signals = []
        for index, (slot, needs) in enumerate(askers):
            units = self._unit_of_token[slot]
            # The task text and the end of the sentence soak up attention, so only the source's own tokens count.
            alignment = Alignment(weights[index, self.task_tokens :][: len(units)], units) if needs.attention else None
            state = torch.as_tensor(decoded.states[index]).clone() if needs.state else None
            signals.append(Signals(alignment, state, stalled[index] and needs.stop_threshold is not None))
        return signals
