"""Decoding state for monotonic attention: where each head stands."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from laf_hf.nn.cache import KeyValueCache
from laf_hf.nn.incremental import IncrementalTransformer
from laf_hf.nn.monotonic import MonotonicMemory, Stops, Walk
from laf_hf.nn.transformer import Transformer


class IncrementalMonotonic(IncrementalTransformer):
    """Keeps the heads' stops for each target position, so a dropped draft or a READ leaves nothing to undo."""

    def __init__(self, network: Transformer, rows: int) -> None:
        super().__init__(network, rows)
        heads = len(network.decoder), network.decoder[0].cross_attention.heads
        # Entry i holds the stops from which target position i sets out, so entry 0 stays at the first key.
        self._stops = KeyValueCache(rows, lambda length: self.delays.new_zeros(length, heads[0] * heads[1]))
        self._may_stop = KeyValueCache(rows, lambda length: self.delays.new_zeros(length, 1, dtype=torch.bool))
        self._thresholds = torch.zeros(rows, device=self.device)
        self._stalled = torch.zeros(rows, dtype=torch.bool, device=self.device)

    def add_rows(self, count: int) -> range:
        self._stops.add_rows(count)
        self._may_stop.add_rows(count)
        self._thresholds = functional.pad(self._thresholds, (0, count))
        self._stalled = functional.pad(self._stalled, (0, count))
        return super().add_rows(count)

    def steer(self, row: int, unit_ends: list[int], threshold: float) -> None:
        """Let a row's heads stop at `threshold`, after any of these numbers of source tokens."""
        keys = self._tensor(unit_ends) + len(self.config.source_prefix_ids)
        self._may_stop.reserve(len(self.config.source_prefix_ids) + unit_ends[-1])
        self._may_stop.clear(row)
        self._may_stop.data[row, keys - 1], self._thresholds[row] = True, threshold

    def stalled(self, row_numbers: list[int]) -> list[bool]:
        return self._stalled[row_numbers].tolist()

    def _row_state(self, source: bool) -> list[Tensor]:
        steering = [self._may_stop.data, self._thresholds] if source else []
        return [*super()._row_state(source), self._stops.data, *steering]

    def _decode(
        self, rows: Tensor, ids: Tensor, positions: Tensor, align: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        layers, read, lengths = self.network.decoder, self.read_keys[rows, None], self.all_keys[rows, None]
        width, reach = int(read.max()), int(lengths.max()) if self.config.attends_to_future else 0
        walk = Walk(self._may_stop.read(rows, width)[..., 0], read, lengths, self._thresholds[rows])
        states, mask = self.network.decoder_inputs(ids, positions)
        self._stops.reserve(mask.shape[-1] + 1)
        previous = self._stops.data[rows, positions[:, 0]].chunk(len(layers), dim=-1)
        stops: list[Stops] = []
        for index, (layer, cache) in enumerate(zip(layers, self.cross_caches, strict=True)):
            keys = cache.read(rows, width), cache.blank(reach)
            memory = MonotonicMemory(*keys, self.gates[index], walk, stops.append, previous[index])
            recall = partial(self.decoder_caches[index].recall, rows, positions, mask.shape[-1])
            states = layer(states, mask, memory, recall)
        self._stops.data[rows[:, None], positions + 1] = torch.cat([item.alignment.argmax(-1).mT for item in stops], -1)
        self._stalled[rows] = torch.cat([item.stalled for item in stops], dim=1).any(1)
        return states, stops[self.network.aligning_layer].weights.mean(1) if align else None
