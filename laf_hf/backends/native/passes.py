"""The network's layers run over caches. This is the part of decoding that other kernels can replace."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from laf_hf.backends.native.cache import KeyValueCache, Slots
from laf_hf.nn.attention import Memory
from laf_hf.nn.layers import Layer
from laf_hf.nn.transformer import Transformer


class Past(NamedTuple):
    """Each layer's self-attention cache, and the slots [B] and positions [B, T] where the new tokens go."""

    caches: Sequence[KeyValueCache]
    slots: Slots
    positions: Tensor


class SourceView(NamedTuple):
    """Each layer's cross-attention cache, and what is seen of it.

    Args:
        bias: [B, 1, 1, J], 0 on the pseudo full-sentence and -inf beyond.
        read_bias: The same for the part that was read. None unless a gate has future positions to act on.
    """

    caches: Sequence[KeyValueCache]
    bias: Tensor
    read_bias: Tensor | None
    gates: Sequence[Tensor | None]


def self_attention_caches(layers: Iterable[Layer], slots: int, like: Tensor) -> list[KeyValueCache]:
    def zeros(width: int, length: int) -> Tensor:
        return like.new_zeros(length, width)

    return [KeyValueCache(slots, partial(zeros, layer.self_attention.key_value.out_features)) for layer in layers]


class Passes:
    """Each takes the states [B, T, D] and the mask that `Transformer` gives as a stack's inputs.

    A slot may appear more than once in `past.slots`, when several of its tokens are encoded in one pass. That works
    because each layer stores its new keys and values before it attends.
    """

    def __init__(self, network: Transformer) -> None:
        self.network = network

    def encode(self, states: Tensor, mask: Tensor, past: Past | None) -> tuple[Tensor, list[Tensor]]:
        """Returns the encoder's states [B, T, D], and each decoder layer's projection of them, [B, T, 2D]."""
        for index, layer in enumerate(self.network.encoder):
            update_cache = past and partial(
                past.caches[index].write_and_read, past.slots, past.positions, mask.shape[-1]
            )
            states = layer(states, mask, None, update_cache)
        states = self.network.encoder_norm(states)
        return states, [layer.cross_attention.project(states) for layer in self.network.decoder]

    def decode(
        self, states: Tensor, mask: Tensor, past: Past, source: SourceView, align: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the last layer's states [B, T, D], and if asked the aligning layer's cross-attention [B, T, J]."""
        network, weights = self.network, list[Tensor]()
        aligning = network.aligning_layer if align else None
        for index, layer in enumerate(network.decoder):
            keys_values = source.caches[index].read(past.slots, source.bias.shape[-1])
            memory = Memory(keys_values, source.bias, source.read_bias, source.gates[index])
            update_cache = partial(past.caches[index].write_and_read, past.slots, past.positions, mask.shape[-1])
            states = layer(states, mask, memory, update_cache, weights.append if index == aligning else None)
        return states, weights[0] if align else None

    def logits(self, states: Tensor) -> Tensor:
        """The last layer's states [N, D] to logits [N, V]."""
        return self.network.logits(self.network.decoder_norm(states))
