"""Small operations between two passes, in NumPy where it can do them.

Torch's threads spin for milliseconds after each operation that they share, and so take the cores from a graph's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def viewed(tensor: Tensor) -> Any:
    """The same memory as an array, if it is float32 on the CPU. Otherwise the tensor."""
    return tensor.detach().numpy() if tensor.is_cpu and tensor.dtype == torch.float32 else tensor


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat`."""
    views = list(map(viewed, tensors))
    return torch.from_numpy(np.concatenate(views)) if isinstance(views[0], np.ndarray) else torch.cat(views)
