"""An engine that notes the cross-attention behind each token that it proposes."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.row import Proposal, Row
from laf_hf.decoding.rules import Rules
from laf_hf.nn.attention import Memory
from laf_hf.nn.monotonic import MonotonicMemory
from laf_hf.nn.passes import Passes
from laf_hf.nn.transformer import Transformer


class WatchedEngine(Engine):
    """Decodes greedily, as `Engine` does.

    Attributes:
        attention: For each row and target position, the weights on the source tokens read and on the future
            positions, as means over all layers and heads. Both start at the first source token.
    """

    def __init__(self, network: Transformer, rules: Rules, slots: int) -> None:
        super().__init__(Passes(network), rules, slots)
        self.attention: dict[Row, dict[int, tuple[np.ndarray, np.ndarray]]] = defaultdict(dict)
        self._modules = [layer.cross_attention for layer in network.decoder]
        self._layers: list[tuple[Tensor, Tensor]] = []

    def _expected(self, slot: int, row: Row) -> list[int]:
        return []  # so that each proposal has a pass of its own to watch

    def _propose(self, ready: dict[int, Row]) -> list[Proposal]:
        self._layers.clear()
        keys = self._network.source.read_keys[list(ready)].tolist()
        self._read_keys = torch.tensor(keys).view(-1, 1, 1, 1)
        with ExitStack() as hooks:
            for module in self._modules:
                hooks.enter_context(module.register_forward_pre_hook(self._watch))
            proposals = super()._propose(ready)
        layers = (torch.stack(side)[:, :, :, 0].float() for side in zip(*self._layers, strict=True))
        read, future = (side.mean((0, 2)).cpu().numpy() for side in layers)
        task = len(self.rules.config.source_prefix_ids)
        for index, row in enumerate(ready.values()):
            tokens = len(row.source.ids)
            # A position that is drafted again keeps its last attention, which is the one that was committed.
            on_future = future[index, keys[index] - tokens :][: row.length]
            self.attention[row][len(row.steps)] = read[index, task : task + tokens], on_future
        return proposals

    def _watch(self, module: Any, arguments: tuple) -> tuple:
        states, *fields = arguments
        if self.rules.config.monotonic:
            memory = MonotonicMemory(*fields)

            def record(stops: Any) -> None:
                self._layers.append((stops.weights, stops.future_weights))
                memory.record(stops)

            return states, *memory._replace(record=record)
        keys_values, mask, read_mask, gate = Memory(*fields)
        weights = module.weights(states, keys_values, mask)
        if gate is not None and read_mask is not None:
            weights = module.weights(states, keys_values, read_mask).lerp(weights, gate[:, None, None])
        is_read = torch.arange(weights.shape[-1], device=weights.device) < self._read_keys.to(weights.device)
        self._layers.append((weights * is_read, weights * ~is_read))
        return arguments
