"""Monotonic multi-head attention (Ma et al., 2020): each head walks along the source and stops."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from laf_hf.configuration_laf import LafConfig
from laf_hf.nn.alignment import decided_stops, expected_alignment, future_weights, lookback_weights
from laf_hf.nn.attention import Attention


class Walk(NamedTuple):
    """The terms on which the heads walk. Counts are in keys, which include the task prefix.

    Args:
        may_stop: [B, J], true at the last token of each unit.
        read: [B, I or 1]. A head that has not stopped by the last of these stops there.
        lengths: With thresholds [B, I], L_i. Without them [B, J], the L that goes with each stop.
        thresholds: [B], the stop probability at which a head stops. None takes the expectation over all stops.
    """

    may_stop: Tensor
    read: Tensor
    lengths: Tensor
    thresholds: Tensor | None


class Stops(NamedTuple):
    """What one layer's heads did.

    Args:
        alignment: [B, H, I, J], the chance of each stop; 0 or 1 under thresholds.
        energies: [B, H, I, J], the stop energies without noise.
        weights, future_weights: [B, H, I, J] and [B, H, I, L], the attention on the source and on the future.
        stalled: [B, I], whether a head would have walked on past what was read.
    """

    alignment: Tensor
    energies: Tensor
    weights: Tensor
    future_weights: Tensor
    stalled: Tensor


class MonotonicMemory(NamedTuple):
    """What one layer's monotonic attention sees.

    Args:
        keys_values, future: [B, J, W] and [L, W], the source and the future positions from `project`.
        gate: As in `Memory`.
        record: Gets the `Stops`.
        previous: [B, H], the stops of the step before these. None at the start of the target.
    """

    keys_values: Tensor
    future: Tensor
    gate: Tensor | None
    walk: Walk
    record: Callable[[Stops], None]
    previous: Tensor | None = None


class StopBias(nn.Module):
    """Adds each head's bias to energies [B, H, I, J]. It is a module so that LoRA can train and save it."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(heads))

    def forward(self, energies: Tensor) -> Tensor:
        return energies + self.bias[:, None, None]


class MonotonicAttention(Attention):
    """With infinite lookback a head attends to all up to its stop, and a second query and key choose the stop.

    A hard head takes the value at its stop. It has no other use for its query and key, so those choose it.
    """

    def __init__(self, config: LafConfig, heads: int) -> None:
        super().__init__(config.d_model, heads, config.architecture)
        self.noise, self.looks_back = config.stop_noise, config.schedule == "mma-il"
        self.stop_bias = StopBias(heads)
        if self.looks_back:
            self.stop_query = nn.Linear(config.d_model, self.query.out_features)
            self.stop_key = nn.Linear(config.d_model, self.query.out_features)

    def project(self, source: Tensor) -> Tensor:
        """States [..., D] to keys, values and, with lookback, stop keys."""
        keys_values = self.key_value(source)
        return torch.cat((keys_values, self.stop_key(source)), dim=-1) if self.looks_back else keys_values

    def forward(self, states: Tensor, *arguments: object, packing: None = None) -> Tensor:  # type: ignore[override]
        """States [B, I, D] attend to the fields of a `MonotonicMemory`."""
        memory = MonotonicMemory._make(arguments)
        [queries], (keys, values, *more) = self._split(self.query(states)), self._split(memory.keys_values)
        stop_queries = self._split(self.stop_query(states))[0] if self.looks_back else None
        with torch.autocast(states.device.type, enabled=False):
            queries = queries * self.scale
            stop_energies = energies = queries @ keys.mT
            if stop_queries is not None:
                stop_energies = (stop_queries * keys.shape[-1] ** -0.5) @ more[0].mT
            stop_energies = self.stop_bias(stop_energies)
            alignment, stalled = self._align(stop_energies, memory)
            if not self.looks_back:
                weights, ahead, context = alignment, alignment[..., :0], alignment @ values
            else:
                future_keys, future_values, _ = self._split(memory.future[None])
                weigh = _expected_weights if memory.walk.thresholds is None else _decided_weights
                weights, ahead = weigh(alignment, energies, queries @ future_keys.mT, memory)
                context = weights @ values + ahead @ future_values
        memory.record(Stops(alignment, stop_energies, weights, ahead, stalled))
        return self.output(context.transpose(1, 2).flatten(2).to(states.dtype))

    def _split(self, projected: Tensor) -> tuple[Tensor, ...]:
        """[B, T, n D] to n tensors [B, H, T, D / H], in at least float32: a chance of stopping needs its digits."""
        exact = projected.to(torch.promote_types(projected.dtype, torch.float32))
        head_dim = self.query.out_features // self.heads
        parts = projected.shape[-1] // self.query.out_features
        return exact.unflatten(-1, (parts, self.heads, head_dim)).transpose(1, 3).unbind(2)

    def _align(self, energies: Tensor, memory: MonotonicMemory) -> tuple[Tensor, Tensor]:
        """Stop energies [B, H, I, J] to the `alignment` and `stalled` of `Stops`."""
        walk, width = memory.walk, energies.shape[-1]
        may_stop, last = walk.may_stop[:, None, None], walk.read[:, None, :, None] - 1
        if walk.thresholds is None:
            if self.noise:
                energies = energies + self.noise * torch.randn_like(energies)
            at_end = torch.arange(width, device=last.device) >= last
            energies = energies.masked_fill(~may_stop, -torch.inf).masked_fill(at_end, torch.inf)
            return expected_alignment(energies), torch.zeros_like(energies[:, 0, :, 0], dtype=torch.bool)
        wants = may_stop & (energies >= walk.thresholds.logit()[:, None, None, None])
        previous = last.new_zeros(energies.shape[:2]) if memory.previous is None else memory.previous
        stops = decided_stops(wants, last, previous)
        stalled = ~wants.gather(-1, stops[..., None])[..., 0].all(1)
        return functional.one_hot(stops, width).to(energies.dtype), stalled


def _decided_weights(
    alignment: Tensor, energies: Tensor, future_energies: Tensor, memory: MonotonicMemory
) -> tuple[Tensor, Tensor]:
    """Eq. 8-9 with each head's own stop for g(i): weights [B, H, I, J] on the source and [B, H, I, L] on the future."""
    sizes = [energies.shape[-1], future_energies.shape[-1]]
    positions, stops = torch.arange(max(sizes), device=energies.device), alignment.argmax(-1, keepdim=True)
    unseen = (positions <= stops) | (positions >= memory.walk.lengths[:, None, :, None])
    energies = energies.masked_fill(positions[: sizes[0]] > stops, -torch.inf)
    future_energies = future_energies.masked_fill(unseen[..., : sizes[1]], -torch.inf)
    weights, ahead = torch.cat((energies, future_energies), dim=-1).softmax(-1).split(sizes, dim=-1)
    return (weights, ahead) if memory.gate is None else _gated(energies.softmax(-1), weights, ahead, memory.gate)


def _expected_weights(
    alignment: Tensor, energies: Tensor, future_energies: Tensor, memory: MonotonicMemory
) -> tuple[Tensor, Tensor]:
    """The mean of `_decided_weights` over all stops."""
    log_totals = energies.logcumsumexp(-1)
    if not len(memory.future):
        return lookback_weights(alignment, energies, log_totals), future_energies
    stops, positions = (torch.arange(part.shape[-1], device=part.device) for part in (energies, future_energies))
    windows = (positions > stops[:, None]) & (positions < memory.walk.lengths[:, None, :, None])
    left, ahead = future_weights(alignment, log_totals, future_energies, windows)
    weights = lookback_weights(left, energies, log_totals)
    if memory.gate is None:
        return weights, ahead
    return _gated(lookback_weights(alignment, energies, log_totals), weights, ahead, memory.gate)


def _gated(without_future: Tensor, weights: Tensor, ahead: Tensor, gate: Tensor) -> tuple[Tensor, Tensor]:
    gate = gate[:, None, None].to(weights.dtype)
    return without_future.lerp(weights, gate), ahead * gate
