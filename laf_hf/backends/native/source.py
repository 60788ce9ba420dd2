"""The source side of decoding: what each slot has read, encoded, and how long its sentence is taken to be."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.base import Source
from laf_hf.backends.native.cache import length_buckets, padded
from laf_hf.backends.native.passes import Batch, Passes

_LONGEST_UNPADDED = 8  # tokens


class SourceCache:
    """A source token enters only when it is read.

    A slot of `caches` starts out as the projected positional encodings, and each READ overwrites its start. Its first
    entries are therefore the pseudo full-sentence of eq. 8.

    Attributes:
        caches: Each decoder layer's cross-attention cache.
        delays: [slots], g(i). The counts stay on the host, so that no step waits for a GPU to learn a shape.
        read_keys, all_keys: [slots], g(i) and L_i in cache entries, which include the task prefix and the open suffix.
    """

    def __init__(self, passes: Passes, slots: int) -> None:
        network = passes.network
        weight = network.embed_tokens.weight
        config = network.config

        def future(layer: Any, length: int) -> Tensor:
            if config.attends_to_future or config.monotonic:
                return layer.cross_attention.project(network.future(length)[0])
            return weight.new_zeros(length, layer.cross_attention.key_value.out_features)

        self._passes = passes
        self._network = network
        self._length_head = network.length_head
        self._has_future = config.attends_to_future
        self._fixed_future = config.fixed_future
        self._causal = config.encoder == "causal"
        self._task = config.source_prefix_ids
        self._eos = config.eos_token_id
        self.encoder_caches = passes.self_attention_caches(network.encoder if self._causal else [], slots)
        self._state_sums = np.zeros((slots, network.width), dtype=np.float32)
        self.caches = [
            passes.new_cache(slots, partial(future, layer), layer.cross_attention.heads) for layer in network.decoder
        ]
        self._encoded: dict[int, list[int]] = {}  # what a bidirectional encoder last saw of each slot
        self._reuses = not (self._causal or config.attends_to_future)
        self.delays, self.read_keys, self.all_keys = (np.zeros(slots, dtype=np.int64) for _ in range(3))

    def add_slots(self, count: int) -> None:
        for cache in (*self.encoder_caches, *self.caches):
            cache.add_slots(count)
        self._state_sums = np.pad(self._state_sums, ((0, count), (0, 0)))
        counts = self.delays, self.read_keys, self.all_keys
        self.delays, self.read_keys, self.all_keys = (np.pad(array, (0, count)) for array in counts)

    def clear(self, slot: int) -> None:
        """Stale entries that are always masked can stay."""
        if self._has_future:
            for cache in self.caches:
                cache.clear(slot)
        self._state_sums[slot] = 0
        self.delays[slot] = self.read_keys[slot] = 0
        self._encoded[slot] = []

    def copy(self, slot: int, origin: "SourceCache", origin_slot: int) -> None:
        for ours, theirs in zip(self.encoder_caches + self.caches, origin.encoder_caches + origin.caches, strict=True):
            ours.copy(slot, theirs, origin_slot)
        for name in ("_state_sums", "delays", "read_keys", "all_keys"):
            getattr(self, name)[slot] = getattr(origin, name)[origin_slot]
        self._encoded[slot] = origin._encoded[origin_slot]

    def has_encoded(self, slot: int, source: Source) -> bool:
        """Many models see an open source with an end token after it. Its real end then changes no state."""
        return self._reuses and source.finished and self._encoded[slot] == [*self._task, *source.ids, self._eos]

    def read(self, slots: list[int], sources: Sequence[Source]) -> list[int]:
        """Bring slots up to date with all the source that they have read, and return each slot's new L_i."""
        ids = [[*source.ids, self._eos] if source.finished else source.ids for source in sources]
        if new := [at for at, slot in enumerate(slots) if not self.has_encoded(slot, sources[at])]:
            (self._extend if self._causal else self._encode_anew)([slots[at] for at in new], [ids[at] for at in new])
        delays = list(map(len, ids))
        is_open = [not source.finished for source in sources]
        lengths = [delay + self._fixed_future * goes_on for delay, goes_on in zip(delays, is_open, strict=True)]
        keys = self.read_keys[slots]
        if self._length_head is not None and any(is_open):
            logits = self._passes.length_logits(self._state_sums[slots] / keys[:, None].astype(np.float32))
            known = [source.true_length for source in sources]
            guesses = zip(known, logits.argmax(-1).tolist(), delays, is_open, strict=True)
            lengths = [max(told or best + 1, delay) if goes_on else delay for told, best, delay, goes_on in guesses]
        self.delays[slots] = delays
        self.all_keys[slots] = keys + lengths - delays
        return lengths

    def _extend(self, slots: list[int], sources: list[list[int]]) -> None:
        """Encode each slot's new tokens, once."""
        starts = self.read_keys[slots].tolist()
        chunks = [(self._task + source)[start:] for source, start in zip(sources, starts, strict=True)]
        self.read_keys[slots] += [len(chunk) for chunk in chunks]
        if len(slots) > 1 and max(map(len, chunks)) <= _LONGEST_UNPADDED:
            # Words differ too much in length to pad. Each token goes alone, and finds the others in the cache.
            items = zip(slots, starts, chunks, strict=True)
            tokens = [(slot, start + at, [token]) for slot, start, chunk in items for at, token in enumerate(chunk)]
            slots, starts, chunks = map(list, zip(*tokens, strict=True))
            groups: Iterable[Sequence[int]] = [range(len(slots))]
        else:
            groups = length_buckets(chunks)
        for group in groups:
            self._encode([slots[at] for at in group], [chunks[at] for at in group], [starts[at] for at in group])

    def _encode_anew(self, slots: list[int], sources: list[list[int]]) -> None:
        for slot, source in zip(slots, sources, strict=True):
            if len(source) < self.delays[slot]:  # a new character has merged pieces, which frees a future position
                self.clear(slot)
        if self._length_head is not None:
            self._state_sums[slots] = 0
        framed = list(map(self._network.framed, sources))
        self.read_keys[slots] = [len(ids) for ids in framed]
        self._encoded.update(zip(slots, framed, strict=True))
        for group in length_buckets(framed):
            self._encode([slots[at] for at in group], [framed[at] for at in group], [0] * len(group))

    def _encode(self, slots: list[int], chunks: list[list[int]], starts: list[int]) -> None:
        """One pass over chunks that begin at these positions. Keeps the projections of their states, and their sum."""
        ids = padded(chunks)
        sizes = list(map(len, chunks))
        positions = np.add.outer(starts, np.arange(ids.shape[1]))
        states, projections = self._passes.encode(Batch(slots, ids, positions), sizes, self.encoder_caches)
        real = np.nonzero(np.greater.outer(sizes, np.arange(ids.shape[1])))
        owners = np.array(slots)[real[0]]
        places = positions[real]
        longest = int(self.read_keys[slots].max())
        is_padded = len(owners) < ids.size
        for cache, projection in zip(self.caches, projections, strict=True):
            cache.reserve(slots, longest)
            cache.write(owners, places, projection[real] if is_padded else projection.reshape(ids.size, -1))
        if self._length_head is not None:
            for owner, state in zip(owners, torch.as_tensor(states[real]).float().cpu().numpy(), strict=True):
                self._state_sums[owner] += state
