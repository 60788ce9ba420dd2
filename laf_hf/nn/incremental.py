"""The network run a few tokens at a time, over caches that hold one sentence per row."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from laf_hf.nn.attention import Memory
from laf_hf.nn.cache import KeyValueCache
from laf_hf.nn.layers import Layer
from laf_hf.nn.length import full_lengths, mean_state
from laf_hf.nn.transformer import Transformer

_GROUP_TOKENS = 256  # enough for efficient matrix products, and few enough that a group is of like length


class IncrementalTransformer:
    """Decoding state for `rows` sentences. A source token enters only when it is read.

    A row's cross-attention cache starts out as the projected positional encodings, and each READ overwrites
    its start. Its first entries are therefore the pseudo full-sentence of eq. 8.
    """

    def __init__(self, network: Transformer, rows: int) -> None:
        weight = network.embed_tokens.weight

        def zeros(layer: Layer, length: int) -> Tensor:
            return weight.new_zeros(length, layer.self_attention.key_value.out_features)

        def future(layer: Layer, length: int) -> Tensor:
            return layer.cross_attention.project(network.future(length)[0])

        self.network, self.config, self.device = network, network.config, weight.device
        self.causal = self.config.encoder == "causal"
        self.encoder_caches = [KeyValueCache(rows, partial(zeros, layer)) for layer in network.encoder if self.causal]
        self.decoder_caches = [KeyValueCache(rows, partial(zeros, layer)) for layer in network.decoder]
        self.cross_caches = [KeyValueCache(rows, partial(future, layer)) for layer in network.decoder]
        self.gates = network.future(0)[1]
        self.state_sums = weight.new_zeros(rows, network.width, dtype=torch.float32)
        self.delays = torch.zeros(rows, dtype=torch.long, device=self.device)
        # g(i) and L_i counted in cache entries, which include the task prefix and the open suffix.
        self.read_keys, self.all_keys = torch.zeros_like(self.delays), torch.zeros_like(self.delays)

    def add_rows(self, count: int) -> range:
        """Make room for more sentences, and return the new rows."""
        for cache in (*self.encoder_caches, *self.decoder_caches, *self.cross_caches):
            cache.add_rows(count)
        self.state_sums = functional.pad(self.state_sums, (0, 0, 0, count))
        counts = self.delays, self.read_keys, self.all_keys
        self.delays, self.read_keys, self.all_keys = (functional.pad(tensor, (0, count)) for tensor in counts)
        return range(len(self.delays) - count, len(self.delays))

    def clear(self, row: int) -> None:
        """Make a row ready for a new sentence. Stale self-attention entries are masked, so they can stay."""
        for cache in self.cross_caches:
            cache.clear(row)
        self.state_sums[row] = self.delays[row] = self.read_keys[row] = 0

    def copy(self, origins: list[int], rows: list[int], source: bool) -> None:
        """Give each of `rows` the target of its origin, and the source too if asked."""
        for tensor in self._row_state(source):
            tensor[rows] = tensor[origins]

    def read(
        self, row_numbers: list[int], sources: list[list[int]], targets: list[list[int]], known: list[int]
    ) -> list[int]:
        """Bring rows up to date with all the source that they have read, and return each row's new L_i.

        Args:
            targets: The decoder inputs that each row has been fed. A bidirectional encoder has them replayed.
            known: Each row's length where it is to replace the prediction, and otherwise 0.
        """
        rows = self._tensor(row_numbers)
        if self.causal:
            means = self._extend(rows, sources)
        else:
            for row, source, before in zip(row_numbers, sources, self.delays[rows].tolist(), strict=True):
                if len(source) < before:  # a new character has merged pieces, which frees a future position
                    self.clear(row)
            means = self.state_sums.new_empty(len(rows), self.network.width)
            for group in _groups(sources):
                states, real = self.network.encode_prefixes([sources[index] for index in group])
                self._store(rows[group], states, real, torch.arange(real.shape[1], device=self.device).expand_as(real))
                self.read_keys[rows[group]], means[group] = real.sum(1), mean_state(states, real).float()

        lengths = delays = self._tensor([len(source) for source in sources])
        if self.network.length_head is not None:
            guesses = self.network.length_head(means.to(self.network.embed_tokens.weight.dtype)).argmax(-1) + 1
            if any(known):
                guesses = torch.where(self._tensor(known) > 0, self._tensor(known), guesses)
            finished = self._tensor([source[-1] for source in sources]) == self.config.eos_token_id
            lengths = full_lengths(guesses, delays, finished)
        self.delays[rows], self.all_keys[rows] = delays, self.read_keys[rows] + lengths - delays
        if not self.causal:
            for group in _groups(targets):
                ids = self._padded([targets[index] for index in group])
                self._decode(rows[group], ids, torch.arange(ids.shape[1], device=self.device)[None])
        return lengths.tolist()

    def next_logits(
        self, row_numbers: list[int], tokens: list[int], positions: list[int], align: bool = False
    ) -> tuple[Tensor, list[int]]:
        """Feed one target token per row at its position, replacing any draft there.

        Returns logits [B, V], and for each row the source token that it attends to most, or 0 without `align`.
        """
        rows, ids, places = self._tensor([row_numbers, tokens, positions])
        states, weights = self._decode(rows, ids[:, None], places[:, None], align)
        logits = self.network.logits(self.network.decoder_norm(states[:, 0]))
        if weights is None:
            return logits, [0] * len(tokens)
        # The task prefix and the end of the sentence soak up attention, so only text counts.
        weights = weights[:, 0, len(self.config.source_prefix_ids) :]
        is_text = torch.arange(weights.shape[1], device=self.device) < self.delays[rows, None]
        return logits, (weights * is_text).argmax(-1).tolist()

    def stalled(self, row_numbers: list[int]) -> list[bool]:
        """Whether a monotonic head wanted more source for each row's last logits."""
        return [False] * len(row_numbers)

    def _row_state(self, source: bool) -> list[Tensor]:
        tensors = [cache.data for cache in self.decoder_caches]
        if source:
            tensors += [*(cache.data for cache in self.cross_caches), self.delays, self.read_keys, self.all_keys]
        return tensors

    def _extend(self, rows: Tensor, sources: list[list[int]]) -> Tensor:
        """Encode each row's new tokens, once. Returns the mean of all its states, [B, D]."""
        network, done = self.network, self.read_keys[rows]
        prefix = self.config.source_prefix_ids
        chunks = [[*prefix, *source][count:] for source, count in zip(sources, done.tolist(), strict=True)]
        ids, sizes = self._padded(chunks), self._tensor([len(chunk) for chunk in chunks])
        offsets = torch.arange(ids.shape[1], device=self.device)
        positions, real = done[:, None] + offsets, offsets < sizes[:, None]
        states, mask = network.encoder_inputs(ids, positions)
        for layer, cache in zip(network.encoder, self.encoder_caches, strict=True):
            states = layer(states, mask, recall=partial(cache.recall, rows, positions, mask.shape[-1]))
        states = network.encoder_norm(states)
        self._store(rows, states, real, positions)
        self.read_keys[rows] = done + sizes
        self.state_sums[rows] += (states.float() * real[..., None]).sum(1)
        return self.state_sums[rows] / self.read_keys[rows, None]

    def _store(self, rows: Tensor, states: Tensor, real: Tensor, positions: Tensor) -> None:
        owners, places, states = rows[:, None].expand_as(real)[real], positions[real], states[real]
        longest = int(places.max()) + 1
        for layer, cache in zip(self.network.decoder, self.cross_caches, strict=True):
            cache.reserve(longest)
            cache.data[owners, places] = layer.cross_attention.project(states)

    def _decode(
        self, rows: Tensor, ids: Tensor, positions: Tensor, align: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Ids [B, T] to states [B, T, D], and if asked the cross-attention [B, T, J] of the layer that aligns."""
        layers, aligning = self.network.decoder, self.network.aligning_layer if align else None
        lengths = self.all_keys[rows].view(-1, 1, 1)
        keys = torch.arange(longest := int(lengths.max()), device=self.device)
        masks = keys < lengths, keys < self.read_keys[rows].view(-1, 1, 1)
        states, mask = self.network.decoder_inputs(ids, positions)
        weights: list[Tensor] = []
        for index, layer in enumerate(layers):
            memory = Memory(self.cross_caches[index].read(rows, longest), *masks, self.gates[index])
            recall = partial(self.decoder_caches[index].recall, rows, positions, mask.shape[-1])
            states = layer(states, mask, memory, recall, weights.append if index == aligning else None)
        return states, weights[0] if align else None

    def _padded(self, sequences: list[list[int]]) -> Tensor:
        longest = max(map(len, sequences))
        return self._tensor([ids + [0] * (longest - len(ids)) for ids in sequences])

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)


def _groups(sequences: list[list[int]]) -> Iterator[list[int]]:
    """The indices of the non-empty sequences, grouped by length so that little work goes into padding."""
    order = sorted((index for index, ids in enumerate(sequences) if ids), key=lambda index: -len(sequences[index]))
    while order:
        size = -(-_GROUP_TOKENS // len(sequences[order[0]]))
        yield order[:size]
        order = order[size:]
