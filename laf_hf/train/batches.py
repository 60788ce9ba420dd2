"""Batches by token budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Sampler

from laf_hf.modeling_laf import IGNORED_LABEL


class TokenBatchSampler(Sampler[list[int]]):
    """Groups pairs of like length so that rows x longest length <= `budget`. A longer pair goes alone.

    The order depends on `seed` and `epoch` alone, and every epoch has the same number of batches, so a run can
    resume exactly. That number is a multiple of `multiple`, the batches in one update, so that no process has to
    repeat a batch.

    Args:
        lengths: [N], the longer side of each pair.
        source_lengths: [N], to break ties, which saves padding.
    """

    def __init__(self, lengths: np.ndarray, source_lengths: np.ndarray, budget: int, multiple: int, seed: int) -> None:
        self.epoch = 0
        self._seed = seed
        self._keys = (source_lengths, lengths)
        ascending = np.sort(lengths)
        sizes, left = [], len(ascending)
        while left:
            sizes.append(min(left, max(1, budget // int(ascending[left - 1]))))
            left -= sizes[-1]
        sizes.reverse()
        while len(sizes) % multiple and max(sizes) > 1:
            index = sizes.index(size := max(sizes))
            sizes[index : index + 1] = [size // 2, size - size // 2]
        self._bounds = np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[list[int]]:
        random = np.random.default_rng([self._seed, self.epoch])
        order = np.lexsort((random.permutation(self._bounds[-1]), *self._keys))
        for batch in random.permutation(len(self)):
            yield order[self._bounds[batch] : self._bounds[batch + 1]].tolist()


@dataclass
class Collator:
    """Pads a list of examples to `input_ids` and `attention_mask` [B, J], and `labels` [B, I]."""

    pad_token_id: int

    def __call__(self, examples: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, Tensor]:
        def padded(name: str, value: int) -> Tensor:
            return pad_sequence([torch.tensor(row[name]) for row in examples], batch_first=True, padding_value=value)

        input_ids = padded("input_ids", self.pad_token_id)
        return {
            "input_ids": input_ids,
            "attention_mask": input_ids != self.pad_token_id,
            "labels": padded("labels", IGNORED_LABEL),
        }
