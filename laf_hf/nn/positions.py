"""Sinusoidal positional encodings."""

import torch
from torch import Tensor


def positional_encodings(positions: Tensor, width: int) -> Tensor:
    """Eq. 3-4: integer positions [...], counted from 0, to encodings [..., width] in float32.

    Computed on demand: a table would need a length limit, and non-persistent buffers do not survive loading.
    """
    rates = 10000.0 ** (-torch.arange(0, width, 2, device=positions.device, dtype=torch.float32) / width)
    angles = positions[..., None] * rates
    return torch.stack((angles.sin(), angles.cos()), dim=-1).flatten(-2)
