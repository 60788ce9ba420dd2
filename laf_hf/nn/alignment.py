"""Where a monotonic head stops, and what it then attends to (Raffel et al., 2017; Arivazhagan et al., 2019)."""

import torch
from torch import Tensor
from torch.nn import functional

_TINY = 1e-30  # in place of 0 under a logarithm
_FUTURE_RANGE = 64  # a future position's energy counts as at most this far below the highest, so that exp(-x) > _TINY


def expected_alignment(energies: Tensor) -> Tensor:
    """The chance that step i stops at source position j, from stop energies. Both are [..., I, J].

    An energy of +inf at a sentence's last position keeps all the mass inside it. The recurrence is followed as it
    stands, with no division or logarithm, so it is exact at any energy.
    """
    stop, move = energies.sigmoid(), (-energies).sigmoid()
    if energies.shape[-2] <= energies.shape[-1]:
        return stop * _visits(right=move, down=stop)
    return stop * _visits(right=stop.mT, down=move.mT).mT


def _visits(right: Tensor, down: Tensor) -> Tensor:
    """The chance that a walk from the top left visits each cell, given the chances to leave it. All [..., R, C].

    A cell depends on the anti-diagonal before its own, so R + C vector steps do it. Memory is O(R C) for R <= C.
    """
    rows, columns = right.shape[-2:]

    def diagonals(cells: Tensor) -> tuple[Tensor, ...]:
        skewed = functional.pad(cells, (0, rows)).flatten(-2)[..., :-rows].unflatten(-1, (rows, -1))
        return skewed.movedim(-1, 0).contiguous().unbind()[:-1]

    fronts = [functional.pad(torch.ones_like(right[..., :1, 0]), (0, rows - 1))]
    for across, below in zip(diagonals(right), diagonals(down), strict=True):
        fronts.append(functional.pad(fronts[-1] * below, (1, -1)).addcmul(fronts[-1], across))
    skewed = torch.stack(fronts).movedim(0, -1).flatten(-2)
    return functional.pad(skewed, (0, rows)).unflatten(-1, (rows, -1))[..., :columns]


def decided_stops(wants_to_stop: Tensor, last: Tensor, previous: Tensor) -> Tensor:
    """For each step in turn, the first position from its previous stop at which a head wants to stop, [B, H, I].

    Args:
        wants_to_stop: [B, H, I, J].
        last: [B, 1, I, 1], the position at which it must.
        previous: [B, H], the stops before the first step.
    """
    positions = torch.arange(wants_to_stop.shape[-1], device=last.device)
    next_stops = torch.where(wants_to_stop, positions.minimum(last), last).flip(-1).cummin(-1).values.flip(-1)
    stops = [previous[..., None]]
    for step in next_stops.unbind(2):
        stops.append(step.gather(-1, stops[-1]))
    return torch.cat(stops[1:], dim=-1)


def lookback_weights(alignment: Tensor, energies: Tensor, log_totals: Tensor) -> Tensor:
    """The softmax over the positions up to the stop, averaged over the stops. All [..., I, J].

    It works in logarithms: shifting by the row's maximum would let an unread position swamp the earlier ones.

    Args:
        log_totals: `energies.logcumsumexp(-1)`.
    """
    shares = alignment.clamp(min=_TINY).log() - log_totals
    return (energies + shares.flip(-1).logcumsumexp(-1).flip(-1)).exp()


def future_weights(alignment: Tensor, log_totals: Tensor, energies: Tensor, windows: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 8-9 for each stop: split its chance between the positions read and the future ones.

    Returns what is left of `alignment` for the positions read, and the weights of the future ones, [B, H, I, L].

    Args:
        alignment, log_totals: [B, H, I, J], as in `lookback_weights`.
        energies: [B, H, I, L], of the future positions.
        windows: [B, 1, J, L], true at the future positions that each stop sees.
    """
    top = energies.detach().amax(-1, keepdim=True)
    scaled, seen = (energies - top).clamp(min=-_FUTURE_RANGE).exp(), windows.to(energies.dtype)
    log_sums = (scaled @ seen.mT).clamp(min=_TINY).log()
    odds = (log_sums + top - log_totals).masked_fill(~windows.any(-1)[:, :, None], -torch.inf)
    per_unit = alignment * (functional.logsigmoid(odds) - log_sums).exp()
    return alignment * (-odds).sigmoid(), scaled * (per_unit @ seen)
