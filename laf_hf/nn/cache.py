"""A cache of keys and values that holds one sentence in each row."""

from collections.abc import Callable

import torch
from torch import Tensor

_FIRST_CAPACITY = 32


class KeyValueCache:
    """Keys and values [rows, capacity, 2D], written by index. `fill(n)` [n, 2D] is what a row holds at first."""

    def __init__(self, rows: int, fill: Callable[[int], Tensor]) -> None:
        self._fill = fill
        self._filler = fill(_FIRST_CAPACITY)
        self.data = self._filler.repeat(rows, 1, 1)

    def add_rows(self, count: int) -> None:
        self.data = torch.cat((self.data, self._filler.expand(count, -1, -1)))

    def clear(self, row: int) -> None:
        self.data[row] = self._filler

    def reserve(self, length: int) -> None:
        rows, capacity, _ = self.data.shape
        if length > capacity:
            self._filler = self._fill(max(length, 2 * capacity))
            self.data = torch.cat((self.data, self._filler[capacity:].expand(rows, -1, -1)), dim=1)

    def blank(self, length: int) -> Tensor:
        """What a row holds before anything is written, [length, 2D]."""
        self.reserve(length)
        return self._filler[:length]

    def read(self, rows: Tensor, length: int) -> Tensor:
        self.reserve(length)
        return self.data[:, :length].index_select(0, rows)

    def recall(self, rows: Tensor, positions: Tensor, length: int, new: Tensor) -> Tensor:
        """Write new [B, T, 2D] at positions [B, T] of rows [B], and read their first `length` positions."""
        self.reserve(length)
        self.data[rows[:, None], positions] = new
        return self.read(rows, length)
