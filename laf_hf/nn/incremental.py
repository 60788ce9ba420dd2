"""The decoder run a few tokens at a time, over caches that hold one sentence per row."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from laf_hf.nn.cache import Rows
from laf_hf.nn.incremental_source import IncrementalSource
from laf_hf.nn.passes import Passes, Past, Source, self_attention_caches
from laf_hf.nn.ragged import integers, padded_groups

_USUAL_TOKENS, _LONG_TOKENS = 64, 192
_PREPARED_BYTES = 256 * 2**20


class _Ahead(NamedTuple):
    """What `next_logits` would return for a token at a position."""

    token: int
    position: int
    logits: Tensor
    attended: int


class IncrementalTransformer:
    """Decoding state for `rows` sentences."""

    def __init__(self, passes: Passes, rows: int) -> None:
        network, weight = passes.network, passes.network.embed_tokens.weight
        self.passes, self.network, self.config = passes, network, network.config
        self.device, self.dtype = weight.device, weight.dtype
        self.source = IncrementalSource(passes, rows)
        self.caches = self_attention_caches(network.decoder, rows, weight)
        self.gates = list(network.future(0)[1])
        self._ahead: dict[int, deque[_Ahead]] = {}

    def add_rows(self, count: int) -> range:
        """Make room for more sentences, and return the new rows."""
        self.source.add_rows(count)
        for cache in self.caches:
            cache.add_rows(count)
        return range(len(self.source.delays) - count, len(self.source.delays))

    def prepare(self, rows: int) -> range:
        """`add_rows`, with memory for sentences of the usual length. It adds none if they would take too much."""
        caches = [*self.caches, *self.source.caches, *self.source.encoder_caches]
        if not 0 < rows * _USUAL_TOKENS * sum(cache.data[0, 0].nbytes for cache in caches) <= _PREPARED_BYTES:
            return range(0)
        for cache in caches:
            cache.widen(_LONG_TOKENS)
            cache.reserve(_USUAL_TOKENS)
        return self.add_rows(rows)

    def clear(self, row: int) -> None:
        """Make a row ready for a new sentence."""
        self.source.clear(row)
        self._ahead.pop(row, None)

    def copy(self, origins: list[int], rows: list[int], source: bool) -> None:
        """Give each of `rows` the target of its origin, and the source too if asked."""
        for array in self._row_state(source):
            array[rows] = array[origins]

    def replay(self, rows: list[int], fed: list[list[int]], expected: list[list[int]], align: bool) -> None:
        """Feed rows their decoder inputs again, as they must be after a bidirectional encoder's READ.

        The `expected` next inputs ride along, since a pass costs little more for a few more tokens. If they do come,
        `next_logits` has its answers ready.
        """
        for row in rows:
            self._ahead.pop(row, None)
        inputs = [old + new if old else [] for old, new in zip(fed, expected, strict=True)]
        for group, ids in padded_groups(inputs, self.device):
            numbers = [rows[index] for index in group]
            states, weights = self._decode(numbers, ids, torch.arange(ids.shape[1], device=self.device)[None], align)
            ahead = [(at, p) for at, index in enumerate(group) for p in range(len(fed[index]), len(inputs[index]))]
            if not ahead:
                continue
            picks = integers([at * ids.shape[1] + position for at, position in ahead], self.device)
            weights = None if weights is None else weights.flatten(0, 1).index_select(0, picks)
            attended = self._attended([numbers[at] for at, _ in ahead], weights)
            all_logits = self.passes.logits(states.flatten(0, 1).index_select(0, picks))
            for (at, position), logits, peak in zip(ahead, all_logits, attended, strict=True):
                answer = _Ahead(inputs[group[at]][position], position, logits, peak)
                self._ahead.setdefault(numbers[at], deque()).append(answer)

    def next_logits(
        self, rows: list[int], tokens: list[int], positions: list[int], align: bool = False
    ) -> tuple[Tensor, list[int]]:
        """Feed one target token per row at its position, replacing any draft there.

        Returns logits [B, V], and for each row the source token that it attends to most, or 0 without `align`.
        """
        inputs, answers = list(zip(rows, tokens, positions, strict=True)), {}
        for row, token, position in inputs if self._ahead else ():
            if (queue := self._ahead.get(row)) and queue[0][:2] == (token, position):
                answers[row] = queue.popleft()[2:]
            else:
                self._ahead.pop(row, None)
        if rest := [item for item in inputs if item[0] not in answers]:
            numbers, places = [row for row, _, _ in rest], integers(rest, self.device)
            states, weights = self._decode(numbers, places[:, 1:2], places[:, 2:], align)
            logits = self.passes.logits(states[:, 0])
            attended = self._attended(numbers, None if weights is None else weights[:, 0])
            if not answers:
                return logits, attended
            answers |= zip(numbers, zip(logits, attended, strict=True), strict=True)
        return torch.stack([answers[row][0] for row in rows]), [answers[row][1] for row in rows]

    def stalled(self, rows: list[int]) -> list[bool]:
        """Whether a monotonic head wanted more source for each row's last logits."""
        return [False] * len(rows)

    def _row_state(self, source: bool) -> list[Any]:
        return [*(cache.used for cache in self.caches), *(self.source.row_state() if source else ())]

    def _decode(self, rows: list[int], ids: Tensor, positions: Tensor, align: bool) -> tuple[Tensor, Tensor | None]:
        """Ids [B, T] to states [B, T, D], and if asked the cross-attention [B, T, J] of the layer that aligns."""
        read, lengths = self.source.read_keys[rows], self.source.all_keys[rows]
        gated = self.gates[0] is not None and bool((read < lengths).any())
        hidden = np.less_equal.outer([lengths, read][: 1 + gated], np.arange(lengths.max()))[:, :, None, None]
        biases = torch.from_numpy(np.where(hidden, np.float32(-np.inf), np.float32(0))).to(self.device, self.dtype)
        source = Source(self.source.caches, biases[0], biases[1] if gated else None, self.gates)
        past = Past(self.caches, Rows.of(rows, self.device), positions)
        return self.passes.decode(*self.network.decoder_inputs(ids, positions), past, source, align)

    def _attended(self, rows: list[int], weights: Tensor | None) -> list[int]:
        """The peak of each of weights [B, J]."""
        if weights is None:
            return [0] * len(rows)
        # The task prefix and the end of the sentence soak up attention, so only text counts.
        text = weights[:, len(self.config.source_prefix_ids) :].float().cpu().numpy()
        return (text * np.greater.outer(self.source.delays[rows], np.arange(text.shape[1]))).argmax(-1).tolist()
