"""The decoder run a few tokens at a time, over caches that hold one sentence in each slot."""

from collections.abc import Sequence

from laf_hf.backends.base import Needs, Source
from laf_hf.backends.native.passes import Batch, Decoded, Passes, SourceView, self_attention_caches
from laf_hf.backends.native.source import SourceCache


class Decoder:
    """For ordinary cross-attention. `caches` holds all that it keeps of each slot, apart from `source`."""

    def __init__(self, passes: Passes, source: SourceCache, slots: int) -> None:
        self.passes, self.network, self.source = passes, passes.network, source
        weight = self.network.embed_tokens.weight
        self.device = weight.device
        self.pasts = self_attention_caches(self.network.decoder, slots, weight)
        self.caches = list(self.pasts)
        self.gates = list(self.network.future(0)[1])

    def note_read(self, slot: int, source: Source) -> None:
        """Ordinary attention finds all that it needs in the source's cache."""

    def run(self, batch: Batch, asked: list[int], needs: Sequence[Needs]) -> Decoded:
        """Feed a batch, replacing whatever the caches held at its positions. `asked` counts among its B x T tokens."""
        source, slots = self.source, batch.slots
        view = SourceView(source.caches, source.all_keys[slots], source.read_keys[slots], self.gates)
        return self.passes.decode(batch, self.pasts, view, asked, any(need.attention for need in needs))
