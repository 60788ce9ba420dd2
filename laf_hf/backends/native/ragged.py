"""Lists of ids of unequal length, as tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

_GROUP_TOKENS = 256  # enough for efficient matrix products, and few enough that a group is of like length


def integers(values: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)


def padded_groups(sequences: list[list[int]], device: torch.device) -> Iterator[tuple[list[int], Tensor]]:
    """The indices of the non-empty sequences and their ids [B, T], grouped so that little work goes into padding."""
    order = sorted((index for index, ids in enumerate(sequences) if ids), key=lambda index: -len(sequences[index]))
    while order:
        longest = len(sequences[order[0]])
        size = -(-_GROUP_TOKENS // longest)
        group, order = order[:size], order[size:]
        yield group, integers([sequences[at] + [0] * (longest - len(sequences[at])) for at in group], device)
