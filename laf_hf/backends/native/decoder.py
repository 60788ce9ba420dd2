"""The decoder run a few tokens at a time, over caches that hold one sentence in each slot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.base import Needs, Source
from laf_hf.backends.native.cache import Slots
from laf_hf.backends.native.passes import Passes, Past, SourceView, self_attention_caches
from laf_hf.backends.native.source import SourceCache


class Decoded(NamedTuple):
    """The result of one pass.

    Args:
        states: [B, T, D], before the last norm.
        weights: [B, T, K], the cross-attention of the layer that aligns, if it was asked for.
        stalled: [B, T], as in `Signals`. None without monotonic heads.
    """

    states: Tensor
    weights: Tensor | None
    stalled: Tensor | None = None


class Decoder:
    """For ordinary cross-attention. `caches` holds all that it keeps of each slot, apart from `source`."""

    def __init__(self, passes: Passes, source: SourceCache, slots: int) -> None:
        self.passes, self.network, self.source = passes, passes.network, source
        weight = self.network.embed_tokens.weight
        self.device, self.dtype = weight.device, weight.dtype
        self.pasts = self_attention_caches(self.network.decoder, slots, weight)
        self.caches = list(self.pasts)
        self.gates = list(self.network.future(0)[1])

    def note_read(self, slot: int, source: Source) -> None:
        """Ordinary attention finds all that it needs in the source's cache."""

    def run(self, slots: list[int], ids: Tensor, positions: Tensor, needs: Sequence[Needs]) -> Decoded:
        """Feed ids [B, T] at positions [B or 1, T], replacing whatever the caches held there."""
        read, lengths = self.source.read_keys[slots], self.source.all_keys[slots]
        # A gate mixes two attentions: over the pseudo full-sentence, and over the read part alone.
        gated = self.gates[0] is not None and bool((read < lengths).any())
        hidden = np.less_equal.outer([lengths, read] if gated else [lengths], np.arange(lengths.max()))
        biases = torch.from_numpy(np.where(hidden[:, :, None, None], np.float32(-np.inf), np.float32(0)))
        biases = biases.to(self.device, self.dtype)
        view = SourceView(self.source.caches, biases[0], biases[1] if gated else None, self.gates)
        past = Past(self.pasts, Slots.of(slots, self.device), positions)
        align = any(need.attention for need in needs)
        return Decoded(*self.passes.decode(*self.network.decoder_inputs(ids, positions), past, view, align))
