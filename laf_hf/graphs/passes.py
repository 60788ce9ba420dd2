"""`Passes` with each stack as one call to ONNX Runtime. The caches stay ours, and it reads them in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from laf_hf.graphs.graph import Graph
from laf_hf.graphs.int8 import Int8Graph
from laf_hf.graphs.layers import Cached, LayerWriter
from laf_hf.nn.cache import KeyValueCache
from laf_hf.nn.passes import Passes, Past, Source
from laf_hf.nn.transformer import Transformer

Feed = dict[str, np.ndarray]


class GraphPasses(Passes):
    """Holds the weights as they were when it was made."""

    writes_as_it_goes = False

    def __init__(self, network: Transformer, int8: bool) -> None:
        super().__init__(network)
        weight = network.embed_tokens.weight
        if not weight.is_cpu or weight.dtype != torch.float32:
            raise ValueError(f"quantize='int8' needs float32 weights on the CPU, not {weight.dtype} on {weight.device}")
        if network.config.monotonic:
            raise ValueError("quantize='int8' does not support MMA models")
        self._encoder_heads = network.encoder[0].self_attention.heads
        self._decoder_heads = network.decoder[0].self_attention.heads
        kind = Int8Graph if int8 else Graph
        self._encoder, self._decoder, self._output = (write(kind(), network) for write in (_encoder, _decoder, _output))

    def encode(self, states: Tensor, mask: Tensor, past: Past | None) -> tuple[Tensor, list[Tensor]]:
        feed = _stack_feed(states, mask, past, self._encoder_heads)
        states, *results = map(torch.from_numpy, self._encoder.run(None, feed))
        if past is not None:
            results = _keep(past, results)
        return states, results

    def decode(
        self, states: Tensor, mask: Tensor, past: Past, source: Source, align: bool
    ) -> tuple[Tensor, Tensor | None]:
        feed = _stack_feed(states, mask, past, self._decoder_heads)
        feed |= _cache_feed("source", source.caches, past, self._decoder_heads, source.bias.shape[-1])
        feed["source_bias"] = source.bias.numpy()
        feed["read_bias"] = (source.bias if source.read_bias is None else source.read_bias).numpy()
        states, *results = map(torch.from_numpy, self._decoder.run(None, feed))
        [weights] = _keep(past, results)
        return states, weights.mean(1) if align else None

    def logits(self, states: Tensor) -> Tensor:
        return torch.from_numpy(self._output.run(None, {"states": states.numpy()})[0])


def _encoder(graph: Graph, network: Transformer) -> Any:
    """Gives the states, then if causal each layer's self-attention inputs, then each decoder layer's projection."""
    causal = network.config.encoder == "causal"
    writer, states, bias = LayerWriter(graph, network.config.architecture), graph.input("states"), graph.input("bias")
    new = []
    pasts = _cache_inputs(graph, "past", len(network.encoder)) if causal else [None] * len(network.encoder)
    for layer, past in zip(network.encoder, pasts, strict=True):
        states, projected = writer.self_attention(layer, states, bias, past)
        states = writer.feed_forward(layer, states)
        new += [projected] * causal
    states = writer.norm(network.encoder_norm, states)
    inputs = graph.factor(states)
    projections = [writer.linear(inputs, layer.cross_attention.key_value) for layer in network.decoder]
    return graph.session([states, *new, *projections])


def _decoder(graph: Graph, network: Transformer) -> Any:
    """Gives the states, each layer's self-attention inputs, and the aligning layer's cross-attention."""
    layers = network.decoder
    writer, states, bias = LayerWriter(graph, network.config.architecture), graph.input("states"), graph.input("bias")
    biases, new, weights = [graph.input("source_bias"), graph.input("read_bias")], [], []
    caches = _cache_inputs(graph, "past", len(layers)), _cache_inputs(graph, "source", len(layers))
    for layer, past, source, gate in zip(layers, *caches, network.future(0)[1], strict=True):
        states, projected = writer.self_attention(layer, states, bias, past)
        states, attention = writer.cross_attention(layer, states, source, biases, gate)
        states = writer.feed_forward(layer, states)
        new.append(projected)
        weights.append(attention)
    return graph.session([states, *new, weights[network.aligning_layer]])


def _output(graph: Graph, network: Transformer) -> Any:
    states = LayerWriter(graph, network.config.architecture).norm(network.decoder_norm, graph.input("states"))
    inputs = graph.factor(graph.node("Mul", states, float(network.output_scale)))
    return graph.session([graph.affine(inputs, network.output_weight, network.output_bias)])


def _cache_inputs(graph: Graph, kind: str, layers: int) -> list[Cached]:
    parts = ("keys", "values", "places") if kind == "past" else ("keys", "values")
    indices = [graph.input(f"{kind}_{part}", integers=True) for part in parts]
    return [Cached(graph.input(f"{kind}_{layer}"), *indices) for layer in range(layers)]


def _cache_feed(kind: str, caches: Sequence[KeyValueCache], past: Past, heads: int, length: int) -> Feed:
    for cache in caches:
        cache.reserve(length)
    _, capacity, width = caches[0].data.shape
    starts = np.add.outer(past.rows.numbers.numpy() * capacity, np.arange(length)) * 2 * heads
    keys = starts[:, None] + np.arange(heads)[:, None]
    tables = {f"{kind}_{at}": cache.data.numpy().reshape(-1, width // (2 * heads)) for at, cache in enumerate(caches)}
    return tables | {f"{kind}_keys": keys, f"{kind}_values": keys + heads}


def _stack_feed(states: Tensor, mask: Tensor, past: Past | None, heads: int) -> Feed:
    bias = mask.numpy()
    if mask.dtype == torch.bool:
        bias = np.where(bias[:, None], np.float32(0), np.float32(-np.inf))
    feed = {"states": states.numpy(), "bias": bias}
    if past is not None:
        places = np.empty((*states.shape[:2], heads, 3), dtype=np.int64)
        places[..., 0], places[..., 1] = np.arange(len(states))[:, None, None], np.arange(heads)
        places[..., 2] = past.positions.numpy()[..., None]
        feed |= _cache_feed("past", past.caches, past, heads, mask.shape[-1]) | {"past_places": places}
    return feed


def _keep(past: Past, results: list[Tensor]) -> list[Tensor]:
    """Cache the keys and values of the first results, which hold each layer's queries too. Returns the others."""
    rows = past.rows.numbers[:, None]
    for cache, new in zip(past.caches, results, strict=False):
        cache.write(rows, past.positions, new[..., new.shape[-1] // 3 :])
    return results[len(past.caches) :]
