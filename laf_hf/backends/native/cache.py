"""A cache of keys and values that holds one sentence in each slot."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from laf_hf.backends.native.ragged import integers

_FIRST_CAPACITY = 128
_FIRST_FILLER = 32
_RESERVED_AT_ONCE = 4


class Slots(NamedTuple):
    """Some slots of a cache: their numbers [B], and the same as a slice if they are adjacent, which spares a copy."""

    numbers: Tensor
    run: slice | None

    @classmethod
    def of(cls, numbers: list[int], device: torch.device) -> "Slots":
        first, stop = numbers[0], numbers[0] + len(numbers)
        run = slice(first, stop) if numbers == list(range(first, stop)) else None
        return cls(integers(numbers, device), run)


class KeyValueCache:
    """Keys and values [slots, capacity, 2D], written by index. `fill(n)` [n, 2D] is what a slot holds at first.

    Only reserved positions hold anything. The rest is untouched memory, which costs a CPU nothing until it is needed,
    so a long sentence seldom makes all slots wait for a copy.
    """

    def __init__(self, slots: int, fill: Callable[[int], Tensor]) -> None:
        self._fill, self._reserved = fill, 0
        self._filler = fill(_FIRST_FILLER)
        self.data = self._filler.new_empty(slots, _FIRST_CAPACITY, self._filler.shape[1])

    @property
    def used(self) -> Tensor:
        return self.data[:, : self._reserved]

    def add_slots(self, count: int) -> None:
        self._move(len(self.data) + count, self.data.shape[1])
        self.used[-count:] = self._filler[: self._reserved]

    def clear(self, slot: int) -> None:
        self.data[slot, : self._reserved] = self._filler[: self._reserved]

    def copy(self, slot: int, origin: "KeyValueCache", origin_slot: int) -> None:
        """Overwrite a slot with one of `origin`, which may be this cache."""
        self.reserve(origin._reserved)
        self.data[slot, : origin._reserved] = origin.used[origin_slot]

    def widen(self, capacity: int) -> None:
        if capacity > self.data.shape[1]:
            self._move(len(self.data), 2 * capacity)

    def reserve(self, length: int, fill: bool = True) -> None:
        """A caller that reads only what it wrote needs no `fill`, so one long slot touches no other's memory."""
        if length <= self._reserved:
            return
        length += -length % _RESERVED_AT_ONCE
        self.widen(length)
        if length > len(self._filler):
            self._filler = self._fill(2 * length)
        if fill:
            self.data[:, self._reserved : length] = self._filler[self._reserved : length]
        self._reserved = length

    def blank(self, length: int) -> Tensor:
        """What a slot holds before anything is written, [length, 2D]."""
        self.reserve(length)
        return self._filler[:length]

    def read(self, slots: Slots, length: int) -> Tensor:
        self.reserve(length)
        return (
            self.data[:, :length].index_select(0, slots.numbers) if slots.run is None else self.data[slots.run, :length]
        )

    def write(self, slots: Tensor, positions: Tensor, new: Tensor) -> None:
        """Put new [..., 2D] at slots [...] and positions [...], which must be reserved."""
        if new.is_cpu and new.dtype == torch.float32:
            self.data.numpy()[slots.numpy(), positions.numpy()] = new.numpy()  # copies by the vector, not the element
        else:
            self.data[slots, positions] = new.to(self.data.dtype)

    def write_and_read(self, slots: Slots, positions: Tensor, length: int, new: Tensor) -> Tensor:
        """Write new [B, T, 2D] at positions [B, T] of `slots`, and read their first `length` positions."""
        self.reserve(length)
        self.write(slots.numbers[:, None], positions, new)
        return self.read(slots, length)

    def _move(self, slots: int, capacity: int) -> None:
        old, self.data = self.used, self.data.new_empty(slots, capacity, self.data.shape[2])
        self.used[: len(old)] = old
