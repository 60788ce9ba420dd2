"""`Backend` for our own network: many sentences in one pass, over caches that are written by index."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.base import Alignment, Backend, Needs, Prompt, Scores, Signals, Slot, Source, shared_prefix
from laf_hf.backends.native.decoder import Decoded, Decoder
from laf_hf.backends.native.monotonic import MonotonicDecoder
from laf_hf.backends.native.passes import Passes
from laf_hf.backends.native.ragged import integers, padded_groups
from laf_hf.backends.native.source import SourceCache
from laf_hf.text.vocabulary import stored_vocabulary

_USUAL_TOKENS, _LONG_TOKENS = 64, 128
_SPARE_BYTES = 32 * 2**20
_NO_SIGNALS = Signals()
_Pass = tuple[list[int], Tensor, Tensor]


class NativeBackend(Backend):
    """`model` is a `LafForSimultaneousTranslation`. `passes` runs its layers, by default in torch."""

    batch_size = 64

    @torch.inference_mode()
    def __init__(self, model: Any, passes: Passes | None = None) -> None:
        config = model.config
        super().__init__(config, stored_vocabulary(model))
        self.replays = config.encoder != "causal"
        self.risk = model.model.risk_head.estimator() if config.risk_head else None
        self._passes, self.task_tokens = passes or Passes(model.model), len(config.source_prefix_ids)
        self.source = SourceCache(self._passes, slots=1)
        self.decoder = (MonotonicDecoder if config.monotonic else Decoder)(self._passes, self.source, slots=1)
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
        self._cached[slot], self._unit_of_token[slot] = [], []
        return slot

    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        origin, new = origin or self, self.open(Prompt())
        self.source.copy(new, origin.source, slot)
        for ours, theirs in zip(self.decoder.caches, origin.decoder.caches, strict=True):
            ours.copy(new, theirs, slot)
        self._cached[new], self._unit_of_token[new] = origin._cached[slot], origin._unit_of_token[slot]
        return new

    def close(self, slot: Slot) -> None:
        del self._cached[slot], self._unit_of_token[slot]
        heappush(self._free, slot)
        self._give_back_memory()

    def read(self, slots: Sequence[Slot], sources: Sequence[Source]) -> list[int]:
        for slot, source in zip(slots, sources, strict=True):
            self.decoder.note_read(slot, source)
            self._unit_of_token[slot] = list(source.unit_of_token)
            if self.replays:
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
        owners, states, signals = [], [], []  # of each position that is asked for, in the order of the passes
        for group, ids, positions in self._passes_needed(slots, firsts, chunks):
            decoded = self.run_pass([slots[at] for at in group], ids, positions, [needs[at] for at in group])
            asked = [
                (at, row * ids.shape[1] + column)
                for row, at in enumerate(group)
                for column in range(starts[at] - firsts[at], len(chunks[at]))
            ]
            picked = self._picked(decoded, [place for _, place in asked])
            owners += [at for at, _ in asked]
            states.append(picked.states)
            signals += self._signals(picked, [(slots[at], needs[at]) for at, _ in asked])
        all_states = states[0] if len(states) == 1 else torch.cat(states)
        if owners != sorted(owners):
            order = sorted(range(len(owners)), key=owners.__getitem__)
            all_states, signals = all_states[order], [signals[index] for index in order]
        return Scores(self._passes.logits(all_states), signals)

    def run_pass(self, slots: list[Slot], ids: Tensor, positions: Tensor, needs: Sequence[Needs]) -> Decoded:
        """One pass of the decoder. It is a method of its own so that an analysis can watch it."""
        return self.decoder.run(slots, ids, positions, needs)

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

    def _passes_needed(self, slots: Sequence[Slot], firsts: list[int], chunks: list[list[int]]) -> Iterator[_Pass]:
        """For each pass: which of the chunks it takes, their ids [B, T], and their positions [B or 1, T].

        Single tokens share a pass of their own, so that a replay does not pad them to its length. A pass attends as far
        as its longest sentence reaches, so long sentences go apart too.
        """
        device = self.decoder.device
        singles = [at for at, chunk in enumerate(chunks) if len(chunk) == 1]
        long = {at for at in singles if self._length(slots[at]) > _LONG_TOKENS}
        for group in filter(None, ([at for at in singles if at not in long], sorted(long))):
            places = integers([(chunks[at][0], firsts[at]) for at in group], device)
            yield group, places[:, :1], places[:, 1:]
        if len(singles) < len(chunks):
            for group, ids in padded_groups([chunk if len(chunk) > 1 else [] for chunk in chunks], device):
                offsets = [firsts[at] for at in group]
                offsets = offsets if any(offsets) else [0]
                yield group, ids, integers(np.add.outer(offsets, np.arange(ids.shape[1])), device)

    def _picked(self, decoded: Decoded, places: list[int]) -> Decoded:
        """Each field [B, T, ...] at these of its B x T places, [N, ...]."""
        fields: list[Any] = [None if field is None else field.flatten(0, 1) for field in decoded]
        if len(places) < len(fields[0]):
            index = integers(places, self.decoder.device)
            fields = [None if field is None else field.index_select(0, index) for field in fields]
        return Decoded(*fields)

    def _signals(self, picked: Decoded, askers: list[tuple[Slot, Needs]]) -> list[Signals]:
        if picked.weights is None and picked.stalled is None and not any(needs.state for _, needs in askers):
            return [_NO_SIGNALS] * len(askers)
        weights: Any = None if picked.weights is None else picked.weights.float().cpu().numpy()
        stalled = [False] * len(askers) if picked.stalled is None else picked.stalled.tolist()
        signals = []
        for index, (slot, needs) in enumerate(askers):
            units = self._unit_of_token[slot]
            # The task text and the end of the sentence soak up attention, so only the source's own tokens count.
            alignment = Alignment(weights[index, self.task_tokens :][: len(units)], units) if needs.attention else None
            state = self.decoder.network.decoder_norm(picked.states[index]) if needs.state else None
            signals.append(Signals(alignment, state, stalled[index] and needs.stop_threshold is not None))
        return signals
