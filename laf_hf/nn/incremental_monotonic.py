"""Decoding state for monotonic attention: where each head stands."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from laf_hf.nn.cache import KeyValueCache, Rows
from laf_hf.nn.incremental import IncrementalTransformer
from laf_hf.nn.monotonic import MonotonicMemory, Stops, Walk
from laf_hf.nn.passes import Passes
from laf_hf.nn.ragged import integers


class IncrementalMonotonic(IncrementalTransformer):
    """Keeps the heads' stops for each target position, so a dropped draft or a READ leaves nothing to undo."""

    def __init__(self, passes: Passes, rows: int) -> None:
        super().__init__(passes, rows)
        heads = len(self.network.decoder) * self.network.decoder[0].cross_attention.heads
        zeros = partial(torch.zeros, device=self.device)
        # Entry i holds the stops from which target position i sets out, so entry 0 stays at the first key.
        self._stops = KeyValueCache(rows, lambda length: zeros(length, heads, dtype=torch.long))
        self._may_stop = KeyValueCache(rows, lambda length: zeros(length, 1, dtype=torch.bool))
        self._thresholds = zeros(rows)
        self._stalled = zeros(rows, dtype=torch.bool)

    def add_rows(self, count: int) -> range:
        self._stops.add_rows(count)
        self._may_stop.add_rows(count)
        self._thresholds = functional.pad(self._thresholds, (0, count))
        self._stalled = functional.pad(self._stalled, (0, count))
        return super().add_rows(count)

    def steer(self, row: int, unit_ends: list[int], threshold: float) -> None:
        """Let a row's heads stop at `threshold`, after any of these numbers of source tokens."""
        keys = integers(unit_ends, self.device) + len(self.config.source_prefix_ids)
        self._may_stop.reserve(len(self.config.source_prefix_ids) + unit_ends[-1])
        self._may_stop.clear(row)
        self._may_stop.data[row, keys - 1], self._thresholds[row] = True, threshold

    def stalled(self, rows: list[int]) -> list[bool]:
        return self._stalled[rows].tolist()

    def _row_state(self, source: bool) -> list[Any]:
        steering = [self._may_stop.used, self._thresholds] if source else []
        return [*super()._row_state(source), self._stops.used, *steering]

    def _decode(self, rows: list[int], ids: Tensor, positions: Tensor, align: bool) -> tuple[Tensor, Tensor | None]:
        layers, read, lengths = self.network.decoder, self.source.read_keys[rows], self.source.all_keys[rows]
        width, reach = int(read.max()), int(lengths.max()) if self.config.attends_to_future else 0
        chosen = Rows.of(rows, self.device)
        counts = integers([read, lengths], self.device)[..., None]
        walk = Walk(self._may_stop.read(chosen, width)[..., 0], counts[0], counts[1], self._thresholds[chosen.numbers])
        states, mask = self.network.decoder_inputs(ids, positions)
        self._stops.reserve(mask.shape[-1] + 1)
        previous = self._stops.data[chosen.numbers, positions[:, 0]].chunk(len(layers), dim=-1)
        stops: list[Stops] = []
        for index, (layer, cache) in enumerate(zip(layers, self.source.caches, strict=True)):
            keys = cache.read(chosen, width), cache.blank(reach)
            memory = MonotonicMemory(*keys, self.gates[index], walk, stops.append, previous[index])
            states = layer(states, mask, memory, partial(self.caches[index].recall, chosen, positions, mask.shape[-1]))
        reached = torch.cat([item.alignment.argmax(-1).mT for item in stops], dim=-1)
        self._stops.write(chosen.numbers[:, None], positions + 1, reached)
        self._stalled[chosen.numbers] = torch.cat([item.stalled for item in stops], dim=1).any(1)
        return states, stops[self.network.aligning_layer].weights.mean(1) if align else None
