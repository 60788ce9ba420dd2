"""The decoder run a few tokens at a time, over caches that hold one sentence in each slot."""

from collections.abc import Sequence
from functools import partial

import torch

from laf_hf.backends.base import Needs, Source
from laf_hf.backends.native.cache import KeyValueCache, long_tensor
from laf_hf.backends.native.passes import Batch, Decoded, Passes, SourceView, cache_updates
from laf_hf.backends.native.source import SourceCache
from laf_hf.nn.monotonic import MonotonicMemory, Stops, Walk
from laf_hf.nn.transformer import StackOptions
from laf_hf.policies.selection import stop_threshold


class Decoder:
    """For ordinary cross-attention. `caches` holds all that it keeps of each slot, apart from `source`."""

    def __init__(self, passes: Passes, source: SourceCache, slots: int) -> None:
        self.passes = passes
        self.network = passes.network
        self.source = source
        self.device = self.network.embed_tokens.weight.device
        self.pasts = passes.self_attention_caches(self.network.decoder, slots)
        self.caches = list(self.pasts)
        self.gates = list(self.network.future(0)[1])

    def note_read(self, slot: int, source: Source) -> None:
        """Ordinary attention finds all that it needs in the source's cache."""

    def run(self, batch: Batch, asked: list[int], needs: Sequence[Needs]) -> Decoded:
        """Feed a batch, replacing whatever the caches held at its positions. `asked` counts among its B x T tokens."""
        source = self.source
        slots = batch.slots
        view = SourceView(source.caches, source.all_keys[slots], source.read_keys[slots], self.gates)
        return self.passes.decode(batch, self.pasts, view, asked, any(need.attention for need in needs))


class MonotonicDecoder(Decoder):
    """Keeps the heads' positions for each target position, so a dropped draft or a READ leaves nothing to undo."""

    def __init__(self, passes: Passes, source: SourceCache, slots: int) -> None:
        super().__init__(passes, source, slots)
        config = self.network.config
        layers = self.network.decoder
        self._task = len(config.source_prefix_ids)
        self._attends_to_future = config.attends_to_future
        self._default_threshold = stop_threshold(config)
        heads = len(layers) * layers[0].cross_attention.heads
        zeros = partial(torch.zeros, device=self.device)
        # Entry i holds the keys from which the heads set out at target position i, so entry 0 stays at the first.
        self._head_positions = KeyValueCache(slots, lambda length: zeros(length, heads, dtype=torch.long))
        self._may_stop = KeyValueCache(slots, lambda length: zeros(length, 1, dtype=torch.bool))
        self.caches += [self._head_positions, self._may_stop]

    def note_read(self, slot: int, source: Source) -> None:
        """A head may stop only at the last token of a unit."""
        self._may_stop.reserve([slot], self._task + source.unit_ends[-1])
        self._may_stop.clear(slot)
        self._may_stop.data[slot, long_tensor(source.unit_ends, self.device) + self._task - 1] = True

    def run(self, batch: Batch, asked: list[int], needs: Sequence[Needs]) -> Decoded:
        slots = batch.slots
        (chosen, ids, positions) = self.passes.tensors(batch)
        layers = self.network.decoder
        read = self.source.read_keys[slots]
        lengths = self.source.all_keys[slots]
        width = int(read.max())
        reach = int(lengths.max()) if self._attends_to_future else 0
        counts = long_tensor([read, lengths], self.device)[..., None]
        thresholds = [self._default_threshold if need.stop_threshold is None else need.stop_threshold for need in needs]
        may_stop = self._may_stop.read(chosen, width)[..., 0]
        walk = Walk(may_stop, counts[0], counts[1], torch.tensor(thresholds, dtype=torch.float32, device=self.device))
        states, mask = self.network.decoder_inputs(ids, positions)
        self._head_positions.reserve(slots, mask.shape[-1] + 1)
        previous = self._head_positions.data[chosen.numbers, positions[:, 0]].chunk(len(layers), dim=-1)
        stops: list[Stops] = []
        memories = (
            MonotonicMemory(cache.read(chosen, width), cache.blank(reach), gate, walk, stops.append, start)
            for cache, gate, start in zip(self.source.caches, self.gates, previous, strict=True)
        )
        options = StackOptions(update_caches=cache_updates(self.pasts, chosen, positions, mask))
        states = self.network.decode(states, mask, memories, options)
        reached = torch.cat([item.alignment.argmax(-1).mT for item in stops], dim=-1)
        self._head_positions.write(chosen.numbers[:, None], positions + 1, reached)
        weights = stops[self.network.aligning_layer].weights.mean(1) if any(need.attention for need in needs) else None
        stalled = torch.stack([item.stalled for item in stops]).any(0).flatten()[asked]
        return self.passes.picked(asked, states, weights)._replace(stalled=stalled.tolist())
