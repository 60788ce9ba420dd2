"""Finding NaN and infinity among weights."""

from collections.abc import Iterable

import torch
from torch import Tensor

_PLAIN = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@torch.no_grad()
def first_not_finite(tensors: Iterable[tuple[str, Tensor]]) -> str | None:
    """Its name. A tensor's least and greatest value show a NaN too, and need no second tensor of its size."""
    for name, tensor in tensors:
        can_be_read = tensor.dtype in _PLAIN and tensor.numel() and not tensor.is_meta
        if can_be_read and not torch.stack(torch.aminmax(tensor)).isfinite().all():
            return name
    return None
