"""Lists of ids of unequal length, as arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

_GROUP_TOKENS = 256  # enough for efficient matrix products, and few enough that a group is of like length
WORTH_OF_A_PASS = 12  # tokens that take as long as one more reading of the weights


def integers(values: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)


def padded(sequences: list[list[int]]) -> np.ndarray:
    longest = max(map(len, sequences))
    return np.array([ids + [0] * (longest - len(ids)) for ids in sequences], dtype=np.int64)


def like_lengths(sequences: list[list[int]]) -> Iterator[list[int]]:
    """The indices of the non-empty sequences, grouped so that little work goes into padding."""
    order = sorted((index for index, ids in enumerate(sequences) if ids), key=lambda index: -len(sequences[index]))
    while order:
        longest, size, padding = len(sequences[order[0]]), 1, 0
        while size < len(order) and size * longest < _GROUP_TOKENS:
            if (padding := padding + longest - len(sequences[order[size]])) > WORTH_OF_A_PASS + size * longest // 8:
                break
            size += 1
        yield order[:size]
        order = order[size:]
