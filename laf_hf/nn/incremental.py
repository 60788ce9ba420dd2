"""The network run a few tokens at a time, over caches that hold one sentence per row."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from laf_hf.nn.layers import Layer
from laf_hf.nn.length import full_lengths
from laf_hf.nn.transformer import Transformer

_FIRST_CAPACITY = 32


class _KeyValueCache:
    """Keys and values [rows, capacity, 2D], written by index. `fill(n)` [n, 2D] is what a row holds at first."""

    def __init__(self, rows: int, fill: Callable[[int], Tensor]) -> None:
        self._fill = fill
        self._filler = fill(_FIRST_CAPACITY)
        self.data = self._filler.repeat(rows, 1, 1)

    def clear(self, row: int) -> None:
        self.data[row] = self._filler

    def reserve(self, length: int) -> None:
        rows, capacity, _ = self.data.shape
        if length > capacity:
            self._filler = self._fill(max(length, 2 * capacity))
            self.data = torch.cat((self.data, self._filler[capacity:].expand(rows, -1, -1)), dim=1)

    def read(self, rows: Tensor, length: int) -> Tensor:
        self.reserve(length)
        return self.data[:, :length].index_select(0, rows)

    def recall(self, rows: Tensor, positions: Tensor, length: int, new: Tensor) -> Tensor:
        """Write new [B, T, 2D] at positions [B, T] of rows [B], and read their first `length` positions."""
        self.reserve(length)
        self.data[rows[:, None], positions] = new
        return self.read(rows, length)


class IncrementalTransformer:
    """Decoding state for `rows` sentences. A source token enters only when it is read, and is encoded once.

    A row's cross-attention cache starts out as the projected positional encodings, and each READ overwrites
    the next few. Its first L_i entries are therefore the pseudo full-sentence of eq. 8.
    """

    def __init__(self, network: Transformer, rows: int) -> None:
        weight = network.embed_tokens.weight

        def zeros(length: int) -> Tensor:
            return weight.new_zeros(length, 2 * network.width)

        def future(layer: Layer, length: int) -> Tensor:
            return layer.cross_attention.key_value(network.future_states(length))

        self.network = network
        self.device = weight.device
        self.encoder_caches = [_KeyValueCache(rows, zeros) for _ in network.encoder]
        self.decoder_caches = [_KeyValueCache(rows, zeros) for _ in network.decoder]
        self.cross_caches = [_KeyValueCache(rows, partial(future, layer)) for layer in network.decoder]
        self.state_sums = weight.new_zeros(rows, network.width, dtype=torch.float32)
        self.delays = torch.zeros(rows, dtype=torch.long, device=self.device)
        self.lengths = torch.zeros_like(self.delays)

    def clear(self, row: int) -> None:
        """Make a row ready for a new sentence. Stale self-attention entries are masked, so they can stay."""
        for cache in self.cross_caches:
            cache.clear(row)
        self.state_sums[row] = 0
        self.delays[row] = 0

    def read(self, row_numbers: list[int], chunks: list[list[int]], finished: list[bool]) -> list[int]:
        """Encode one more chunk of source for each row, and return each row's new L_i."""
        network = self.network
        rows = self._tensor(row_numbers)
        sizes = self._tensor([len(chunk) for chunk in chunks])
        ids = pad_sequence([torch.tensor(chunk) for chunk in chunks], batch_first=True).to(self.device)
        offsets = torch.arange(ids.shape[1], device=self.device)
        positions = self.delays[rows, None] + offsets
        states = self._run(network.encoder, self.encoder_caches, rows, ids, positions)
        states = network.encoder_norm(states)

        real = offsets < sizes[:, None]
        delays = self.delays[rows] + sizes
        owners, places, real_states = rows[:, None].expand_as(real)[real], positions[real], states[real]
        longest = int(delays.max())
        for layer, cache in zip(network.decoder, self.cross_caches, strict=True):
            cache.reserve(longest)
            cache.data[owners, places] = layer.cross_attention.key_value(real_states)

        lengths = delays
        if network.length_head is not None:
            self.state_sums[rows] += (states.float() * real[..., None]).sum(1)
            means = (self.state_sums[rows] / delays[:, None]).to(states.dtype)
            guesses = network.length_head(means).argmax(-1) + 1
            lengths = full_lengths(guesses, delays, torch.tensor(finished, device=self.device))
        self.delays[rows], self.lengths[rows] = delays, lengths
        return lengths.tolist()

    def next_logits(self, row_numbers: list[int], tokens: list[int], positions: list[int]) -> Tensor:
        """Feed one target token per row at its position, replacing any draft there. Returns logits [B, V]."""
        network = self.network
        rows = self._tensor(row_numbers)
        lengths = self.lengths[rows]
        longest = int(lengths.max())
        memory_mask = torch.arange(longest, device=self.device) < lengths[:, None, None]
        memories = [(cache.read(rows, longest), memory_mask) for cache in self.cross_caches]
        ids, places = self._tensor(tokens)[:, None], self._tensor(positions)[:, None]
        states = self._run(network.decoder, self.decoder_caches, rows, ids, places, memories)
        return network.logits(network.decoder_norm(states[:, 0]))

    def _run(
        self,
        layers: torch.nn.ModuleList,
        caches: list[_KeyValueCache],
        rows: Tensor,
        ids: Tensor,
        positions: Tensor,
        memories: list[tuple[Tensor, Tensor]] | None = None,
    ) -> Tensor:
        length = int(positions.max()) + 1
        mask = torch.arange(length, device=self.device) <= positions[..., None]
        states = self.network.embed(ids, positions)
        for index, (layer, cache) in enumerate(zip(layers, caches, strict=True)):
            memory = memories[index] if memories else ()
            states = layer(states, mask, *memory, recall=partial(cache.recall, rows, positions, length))
        return states

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)
