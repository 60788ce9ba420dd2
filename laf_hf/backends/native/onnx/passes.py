"""`Passes` with each stack as one call to ONNX Runtime. The caches stay ours, and it uses them in place."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.native.cache import KeyValueCache
from laf_hf.backends.native.onnx.graph import Feed, Graph, Program
from laf_hf.backends.native.onnx.int8 import Int8Graph
from laf_hf.backends.native.onnx.layers import Cached, LayerWriter
from laf_hf.backends.native.passes import Passes, Past, SourceView
from laf_hf.errors import InputError
from laf_hf.nn.transformer import Transformer


class GraphPasses(Passes):
    """Holds the weights as they were when it was made."""

    def __init__(self, network: Transformer, int8: bool) -> None:
        super().__init__(network)
        weight = network.embed_tokens.weight
        if not weight.is_cpu or weight.dtype != torch.float32:
            raise InputError(f"int8 and the graph need float32 on the CPU, not {weight.dtype} on {weight.device}")
        if network.config.monotonic:
            raise InputError("int8 and the graph do not support MMA models")
        self._encoder_heads = network.encoder[0].self_attention.heads
        self._decoder_heads = network.decoder[0].self_attention.heads
        kind = Int8Graph if int8 else Graph
        self._encoder, self._decoder, self._output = (write(kind(), network) for write in (_encoder, _decoder, _output))

    def encode(self, states: Tensor, mask: Tensor, past: Past | None) -> tuple[Tensor, list[Tensor]]:
        states, *projections = self._encoder(_stack_feed(states, mask, past, self._encoder_heads))
        return states, projections

    def decode(
        self, states: Tensor, mask: Tensor, past: Past, source: SourceView, align: bool
    ) -> tuple[Tensor, Tensor | None]:
        feed = _stack_feed(states, mask, past, self._decoder_heads)
        feed["source_bias"] = source.bias.numpy()
        feed |= _cache_feed("source", source.caches, past, self._decoder_heads, feed["source_bias"])
        feed["read_bias"] = (source.bias if source.read_bias is None else source.read_bias).numpy()
        states, weights = self._decoder(feed)
        return states, weights.mean(1) if align else None

    def logits(self, states: Tensor) -> Tensor:
        return self._output({"states": states.numpy()})[0]


def _encoder(graph: Graph, network: Transformer) -> Program:
    """Gives the states, and each decoder layer's projection."""
    causal = network.config.encoder == "causal"
    writer, states, bias = LayerWriter(graph, network.config.architecture), graph.input("states"), graph.input("bias")
    updates = {}
    pasts = _cache_inputs(graph, "past", len(network.encoder)) if causal else [None] * len(network.encoder)
    for layer, past in zip(network.encoder, pasts, strict=True):
        states, table = writer.self_attention(layer, states, bias, past)
        states = writer.feed_forward(layer, states)
        if past is not None:
            updates[past.table] = table
    states = writer.norm(network.encoder_norm, states)
    inputs = graph.factor(states)
    projections = [writer.linear(inputs, layer.cross_attention.key_value) for layer in network.decoder]
    return graph.program([states, *projections], updates)


def _decoder(graph: Graph, network: Transformer) -> Program:
    """Gives the states, and the aligning layer's cross-attention."""
    layers = network.decoder
    writer, states, bias = LayerWriter(graph, network.config.architecture), graph.input("states"), graph.input("bias")
    biases, updates, weights = [graph.input("source_bias"), graph.input("read_bias")], {}, []
    caches = _cache_inputs(graph, "past", len(layers)), _cache_inputs(graph, "source", len(layers))
    for layer, past, source, gate in zip(layers, *caches, network.future(0)[1], strict=True):
        states, updates[past.table] = writer.self_attention(layer, states, bias, past)
        states, attention = writer.cross_attention(layer, states, source, biases, gate)
        states = writer.feed_forward(layer, states)
        weights.append(attention)
    return graph.program([states, weights[network.aligning_layer]], updates)


def _output(graph: Graph, network: Transformer) -> Program:
    states = LayerWriter(graph, network.config.architecture).norm(network.decoder_norm, graph.input("states"))
    states = graph.node("Mul", states, float(network.output_scale))
    last_norm = network.decoder[-1].ffn_norm if network.config.architecture.post_norm else network.decoder_norm
    sizes = torch.stack(list(last_norm.parameters())).norm(dim=0)  # of its gain and any bias
    return graph.program([graph.logits(states, sizes, network.output_weight, network.output_bias)])


def _cache_inputs(graph: Graph, kind: str, layers: int) -> list[Cached]:
    parts = ("keys", "values", "places") if kind == "past" else ("keys", "values")
    indices = [graph.input(f"{kind}_{part}", integers=True) for part in parts]
    return [Cached(graph.input(f"{kind}_{layer}"), *indices) for layer in range(layers)]


def _cache_feed(kind: str, caches: Sequence[KeyValueCache], past: Past, heads: int, bias: np.ndarray) -> Feed:
    """The tables, and the entries that the slots of `past` see under bias [B or 1, H or 1, T or 1, K]."""
    for cache in caches:
        cache.reserve(past.slots.listed, bias.shape[-1])
    _, capacity, width = caches[0].data.shape
    firsts = past.slots.numbers.numpy()[:, None] * capacity
    # A hidden position reads the slot's first, which is in the CPU's cache, and not memory that nobody needs.
    seen = np.arange(bias.shape[-1]) * (bias[:, 0, -1] > -np.inf)
    keys = (firsts + seen)[:, None] * (2 * heads) + np.arange(heads)[:, None]
    feed = {f"{kind}_{at}": cache.data.numpy().reshape(-1, width // (2 * heads)) for at, cache in enumerate(caches)}
    if kind == "past":
        places = (firsts + past.positions.numpy()) * (2 * heads)
        feed["past_places"] = np.add.outer(places, np.arange(2 * heads))[..., None]
    return feed | {f"{kind}_keys": keys, f"{kind}_values": keys + heads}


def _stack_feed(states: Tensor, mask: Tensor, past: Past | None, heads: int) -> Feed:
    bias = mask.numpy()
    if mask.dtype == torch.bool:
        bias = np.where(bias[:, None], np.float32(0), np.float32(-np.inf))
    feed = {"states": states.numpy(), "bias": bias}
    return feed if past is None else feed | _cache_feed("past", past.caches, past, heads, bias)
