"""A cache of keys and values that holds one sentence in each row."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from laf_hf.nn.ragged import integers

_FIRST_CAPACITY = 32


class Rows(NamedTuple):
    """Some rows of a cache: their numbers [B], and the same as a slice if they are adjacent, which spares a copy."""

    numbers: Tensor
    run: slice | None

    @classmethod
    def of(cls, numbers: list[int], device: torch.device) -> "Rows":
        first, stop = numbers[0], numbers[0] + len(numbers)
        run = slice(first, stop) if numbers == list(range(first, stop)) else None
        return cls(integers(numbers, device), run)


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

    def read(self, rows: Rows, length: int) -> Tensor:
        self.reserve(length)
        return self.data[:, :length].index_select(0, rows.numbers) if rows.run is None else self.data[rows.run, :length]

    def write(self, rows: Tensor, positions: Tensor, new: Tensor) -> None:
        """Put new [..., 2D] at rows [...] and positions [...], which must be reserved."""
        if new.is_cpu and new.dtype == torch.float32:
            self.data.numpy()[rows.numpy(), positions.numpy()] = new.numpy()  # copies by the vector, not the element
        else:
            self.data[rows, positions] = new.to(self.data.dtype)

    def recall(self, rows: Rows, positions: Tensor, length: int, new: Tensor) -> Tensor:
        """Write new [B, T, 2D] at positions [B, T] of `rows`, and read their first `length` positions."""
        self.reserve(length)
        self.write(rows.numbers[:, None], positions, new)
        return self.read(rows, length)
