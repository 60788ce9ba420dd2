"""The network run a few tokens at a time, over caches that hold one sentence per row."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from laf_hf.nn.length import full_lengths
from laf_hf.nn.transformer import Transformer


class _KeyValueCache:
    """Keys and values [rows, capacity, 2D], written by index. Unwritten positions hold `filler` [N, 2D], or zeros."""

    def __init__(self, empty: Tensor, filler: Tensor | None = None) -> None:
        self.data = empty
        self.filler = filler

    def clear(self, row: int) -> None:
        self.data[row] = 0 if self.filler is None else self.filler[: self.data.shape[1]]

    def reserve(self, length: int) -> None:
        rows, capacity, width = self.data.shape
        if length > capacity:
            wanted = max(2 * length, 32)
            extra = (
                self.data.new_zeros(wanted - capacity, width) if self.filler is None else self.filler[capacity:wanted]
            )
            self.data = torch.cat((self.data, extra.expand(rows, -1, -1)), dim=1)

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

    def __init__(self, network: Transformer, rows: int, max_source_length: int) -> None:
        self.network = network
        weight = network.embed_tokens.weight
        self.device = weight.device
        empty = weight.new_zeros(rows, 0, 2 * network.width)
        future = network.future_states(max_source_length)
        self.encoder_caches = [_KeyValueCache(empty) for _ in network.encoder]
        self.decoder_caches = [_KeyValueCache(empty) for _ in network.decoder]
        self.cross_caches = [
            _KeyValueCache(empty, layer.cross_attention.key_value(future)) for layer in network.decoder
        ]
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
