"""How much source each target token sees in training."""

import torch
from torch import Tensor

_MULTIPATH_MAX_K = 10
_MULTIPATH_FULL_SHARE = 0.2


def draw_wait_k(whole_sentence: int, generator: torch.Generator | None = None) -> int:
    """A multipath k: 1 to 10 alike, and one time in five `whole_sentence`, a k that covers any source."""
    whole, share = torch.rand(2, generator=generator).tolist()
    return whole_sentence if whole < _MULTIPATH_FULL_SHARE else 1 + int(share * _MULTIPATH_MAX_K)


def wait_k_delays(source_ends: Tensor, source_mask: Tensor, written_ends: Tensor, k: int) -> Tensor:
    """Eq. 14 counted in units (words or tokens), returned as source tokens g(i), [B, I].

    Args:
        source_ends: [B, J], true at the last token of each unit.
        source_mask: [B, J], true at real tokens.
        written_ends: [B, I], the same marks for the decoder's *inputs*, so no delay depends on its own token.
    """
    unit_of_token = source_ends.cumsum(1) - source_ends.long()
    units_read = k + written_ends.cumsum(1)
    return ((unit_of_token[:, None] < units_read[..., None]) & source_mask[:, None]).sum(-1)
