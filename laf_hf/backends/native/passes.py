"""The network's layers run over caches. This is the part of decoding that other kernels can replace."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.native.cache import KeyValueCache, Slots, long_tensor
from laf_hf.nn.attention import Memory
from laf_hf.nn.inputs import GivenEmbeddings
from laf_hf.nn.layers import Layer
from laf_hf.nn.transformer import StackOptions, Transformer


class Batch(NamedTuple):
    """The input of one pass: right-padded ids [B, T], which stand at positions [B, T] of the sentences in slots [B]."""

    slots: list[int]
    ids: np.ndarray
    positions: np.ndarray


class SourceView(NamedTuple):
    """Each layer's cross-attention cache and gate, and how many entries each sentence sees.

    Args:
        lengths: [B], the pseudo full-sentence.
        read: [B], its part that was read.
    """

    caches: Sequence[KeyValueCache]
    lengths: np.ndarray
    read: np.ndarray
    gates: Sequence[Tensor | None]


class Decoded(NamedTuple):
    """What a pass of the decoder gives for the N positions that were asked for.

    Args:
        logits: [N, V].
        states: [N, D], the decoder's output.
        weights: [N, J], the cross-attention of the layer that aligns, if it was asked for.
        stalled: [N], as in `Signals`. None without monotonic heads.
    """

    logits: Tensor
    states: Any
    weights: np.ndarray | None
    stalled: list[bool] | None = None


def mask_bias(counts: np.ndarray, size: int) -> np.ndarray:
    """Counts [...] to a bias [..., size], which is 0 on so many first keys and -inf beyond."""
    return np.where(np.arange(size) < counts[..., None], np.float32(0), np.float32(-np.inf))


def cache_updates(pasts: Sequence[KeyValueCache], slots: Slots, positions: Tensor, mask: Tensor) -> list[Any]:
    """Each layer's `update_cache`, for tokens at positions [B, T] with this self-attention mask."""
    return [partial(past.write_and_read, slots, positions, mask.shape[-1]) for past in pasts]


class Passes:
    """Runs the stacks in torch.

    A slot may appear more than once in a batch, when several of its tokens are encoded in one pass. That works because
    each layer stores its new keys and values before it attends.

    Args:
        given: The caller's own source embeddings, with a row for each slot.
    """

    batch_size = 64

    def __init__(self, network: Transformer, given: GivenEmbeddings | None = None) -> None:
        self.network = network
        self._given = given
        self._device = network.embed_tokens.weight.device
        self._dtype = network.embed_tokens.weight.dtype

    def new_cache(self, slots: int, fill: Callable[[int], Tensor], heads: int) -> KeyValueCache:
        """A cache in the layout that these passes read."""
        return KeyValueCache(slots, fill)

    def self_attention_caches(self, layers: Iterable[Layer], slots: int) -> list[KeyValueCache]:
        def zeros(width: int, length: int) -> Tensor:
            return torch.zeros(length, width, device=self._device, dtype=self._dtype)

        attentions = [layer.self_attention for layer in layers]
        return [self.new_cache(slots, partial(zeros, item.key_value.out_features), item.heads) for item in attentions]

    def encode(self, batch: Batch, sizes: list[int], pasts: Sequence[KeyValueCache]) -> tuple[Any, list[Any]]:
        """Returns the encoder's states [B, T, D], and each decoder layer's projection of them, [B, T, 2D].

        Args:
            sizes: The tokens of each row that are no padding.
            pasts: A causal encoder's self-attention caches. A bidirectional one has none.
        """
        slots, ids, positions = self.tensors(batch)
        visible = None if pasts else positions[:1] < long_tensor(sizes, self._device)[:, None, None]
        given = self._given and self._given.of_rows(slots.numbers)
        states, mask = self.network.encoder_inputs(ids, positions if pasts else positions[:1], visible, given)
        updates = cache_updates(pasts, slots, positions, mask)
        states = self.network.encode(states, mask, StackOptions(update_caches=updates))
        return states, [layer.cross_attention.project(states) for layer in self.network.decoder]

    def decode(
        self, batch: Batch, pasts: Sequence[KeyValueCache], source: SourceView, asked: list[int], align: bool
    ) -> Decoded:
        """`asked` counts among the B x T tokens."""
        network = self.network
        weights = list[Tensor]()
        size = int(source.lengths.max())
        slots, ids, positions = self.tensors(batch)
        states, mask = network.decoder_inputs(ids, positions)
        # A gate mixes two attentions: over the pseudo full-sentence, and over the read part alone.
        gated = source.gates[0] is not None and bool((source.read < source.lengths).any())
        counts = np.array([source.lengths, source.read][: 1 + gated])
        biases = torch.from_numpy(mask_bias(counts[..., None, None], size)).to(self._device, self._dtype)
        memories = (
            Memory(cache.read(slots, size), biases[0], biases[1] if gated else None, gate)
            for cache, gate in zip(source.caches, source.gates, strict=True)
        )
        updates = cache_updates(pasts, slots, positions, mask)
        options = StackOptions(update_caches=updates, observe=weights.append if align else None)
        return self.picked(asked, network.decode(states, mask, memories, options), *weights)

    def length_logits(self, mean_states: np.ndarray) -> Any:
        """The length head, from [B, D] to [B, max_length]."""
        head: Any = self.network.length_head
        return head(torch.from_numpy(mean_states).to(self._device, self._dtype))

    def tensors(self, batch: Batch) -> tuple[Slots, Tensor, Tensor]:
        device = self._device
        return Slots.of(batch.slots, device), long_tensor(batch.ids, device), long_tensor(batch.positions, device)

    def picked(self, asked: list[int], states: Tensor, weights: Tensor | None = None) -> Decoded:
        """From the decoder's states [B, T, D], and the aligning layer's weights [B, T, J]."""
        index = long_tensor(asked, self._device) if len(asked) < states.shape[:2].numel() else ...
        states = states.flatten(0, 1)[index]
        aligned = None if weights is None else weights.flatten(0, 1)[index].float().cpu().numpy()
        return Decoded(self.network.logits(states), states, aligned)
