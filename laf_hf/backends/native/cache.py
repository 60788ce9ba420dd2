"""A cache of keys and values that holds one sentence in each slot, and batches of sentences of unequal length."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.base import as_array

_GROUP_TOKENS = 256  # enough for efficient matrix products, and few enough that a group is of like length
WORTH_OF_A_PASS = 12  # tokens that take as long as one more reading of the weights
_FIRST_CAPACITY = 128
_FIRST_FILLER = 32
BLOCK = 8  # positions that a graph copies as one piece
_RESERVED_AT_ONCE = 2 * BLOCK


def long_tensor(values: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)


def padded(sequences: list[list[int]]) -> np.ndarray:
    longest = max(map(len, sequences))
    return np.array([ids + [0] * (longest - len(ids)) for ids in sequences], dtype=np.int64)


def length_buckets(sequences: list[list[int]]) -> Iterator[list[int]]:
    """The indices of the non-empty sequences, grouped so that little work goes into padding."""
    order = sorted((index for index, ids in enumerate(sequences) if ids), key=lambda index: -len(sequences[index]))
    while order:
        longest = len(sequences[order[0]])
        size = 1
        padding = 0
        while size < len(order) and size * longest < _GROUP_TOKENS:
            if (padding := padding + longest - len(sequences[order[size]])) > WORTH_OF_A_PASS + size * longest // 8:
                break
            size += 1
        yield order[:size]
        order = order[size:]


class Slots(NamedTuple):
    """Some slots of a cache: as a list, as a tensor [B], and as a slice if they are adjacent, which spares a copy."""

    listed: list[int]
    numbers: Tensor
    run: slice | None

    @classmethod
    def of(cls, numbers: list[int], device: torch.device) -> "Slots":
        first, stop = numbers[0], numbers[0] + len(numbers)
        run = slice(first, stop) if numbers == list(range(first, stop)) else None
        return cls(numbers, long_tensor(numbers, device), run)


class KeyValueCache:
    """Keys and values [slots, capacity, 2D], written by index. `fill(n)` [n, 2D] is what a slot holds at first.

    Only a slot's reserved positions hold anything. The rest is untouched memory, which costs a CPU nothing, so one
    long sentence does not make the other slots grow.

    Attributes:
        array: `data` as NumPy sees it, if it can.
    """

    def __init__(self, slots: int, fill: Callable[[int], Tensor]) -> None:
        self._fill = fill
        self._reserved = [0] * slots
        self._filler = fill(_FIRST_FILLER)
        self._allocate(_FIRST_CAPACITY)
        self.position_bytes = self._filler[0].nbytes

    @property
    def bytes_touched(self) -> int:
        return sum(self._reserved) * self.position_bytes

    def add_slots(self, count: int) -> None:
        self._reserved += [0] * count
        self._move(self.data.shape[1])

    def shrink(self, lengths: Mapping[int, int]) -> None:
        """Give back the memory of all but the first `lengths` positions of those slots."""
        kept = (_rounded_up(lengths.get(slot, 0)) for slot in range(len(self._reserved)))
        self._reserved = list(map(min, self._reserved, kept))
        self._move(max(_FIRST_CAPACITY, *self._reserved))

    def clear(self, slot: int) -> None:
        self.array[slot, : self._reserved[slot]] = as_array(self._filler)[: self._reserved[slot]]

    def copy(self, slot: int, origin: "KeyValueCache", origin_slot: int) -> None:
        """Overwrite a slot with one of `origin`, which may be this cache."""
        length = origin._reserved[origin_slot]
        self.reserve([slot], length)
        self.array[slot, :length] = origin.array[origin_slot, :length].reshape(length, *self.array.shape[2:])

    def has_reserved(self, slot: int, length: int) -> bool:
        return self._reserved[slot] >= length

    def reserve(self, slots: Iterable[int], length: int) -> None:
        if short := [slot for slot in slots if self._reserved[slot] < length]:
            length = _rounded_up(length)
            if length > self.data.shape[1]:
                self._move(2 * length)
            blank = as_array(self.blank(length))
            for slot in short:
                self.array[slot, self._reserved[slot] : length] = blank[self._reserved[slot] :]
                self._reserved[slot] = length

    def blank(self, length: int) -> Tensor:
        """What a slot holds before anything is written, [length, 2D]."""
        if length > len(self._filler):
            self._filler = self._fill(2 * length)
        return self._filler[:length]

    def read(self, slots: Slots, length: int) -> Tensor:
        self.reserve(slots.listed, length)
        return (
            self.data[:, :length].index_select(0, slots.numbers) if slots.run is None else self.data[slots.run, :length]
        )

    def write(self, slots: Any, positions: Any, new: Any) -> None:
        """Put new [..., 2D] at slots [...] and positions [...], which must be reserved. They are arrays or tensors."""
        if isinstance(self.array, np.ndarray) and new.dtype in (np.float32, torch.float32):
            entries = np.asarray(new).reshape(*new.shape[:-1], *self.array.shape[2:])
            self.array[np.asarray(slots), np.asarray(positions)] = entries
        else:
            self.data[slots, positions] = new.to(self.data.dtype)

    def write_and_read(self, slots: Slots, positions: Tensor, length: int, new: Tensor) -> Tensor:
        """Write new [B, T, 2D] at positions [B, T] of `slots`, and read their first `length` positions."""
        self.reserve(slots.listed, length)
        self.write(slots.numbers[:, None], positions, new)
        return self.read(slots, length)

    def _allocate(self, capacity: int) -> None:
        self.data = self._filler.new_empty(len(self._reserved), capacity, self._filler.shape[1])
        self.array: Any = as_array(self.data)

    def _move(self, capacity: int) -> None:
        old = self.array
        self._allocate(capacity)
        for slot, length in enumerate(self._reserved):
            if length:
                self.array[slot, :length] = old[slot, :length]


def _rounded_up(length: int) -> int:
    """A graph copies keys in whole blocks, so each reserved length and each capacity must be a multiple of them."""
    return length + -length % _RESERVED_AT_ONCE
