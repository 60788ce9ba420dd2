"""`nn.layers.Layer` once more, as a graph, and the networks made of it. The tests hold each to its twin in torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from laf_hf.backends.onnx.attention import CachedAttention
from laf_hf.backends.onnx.graph import Blueprint, Graph, Program
from laf_hf.configuration_laf import Backbone
from laf_hf.errors import InputError
from laf_hf.nn.layers import Layer
from laf_hf.nn.transformer import Transformer


class LayerWriter:
    """Adds a network's parts to `graph`. States are [B, T, D], and a bias is [B or 1, H or 1, T, K]."""

    def __init__(self, graph: Graph, backbone: Backbone) -> None:
        self.graph = graph
        self.updates: dict[str, str] = {}  # for `Graph.blueprint`
        self._backbone = backbone

    def self_attention(self, layer: Layer, number: int, states: str, bias: str, past: CachedAttention | None) -> str:
        attention = layer.self_attention
        inputs = self.graph.factor(self._enter(layer.self_norm, states))
        projected = self.linear(inputs, attention.query, attention.key_value)
        queries, keys, values = self.graph.nodes("Split", 3, projected, axis=2, num_outputs=3)
        if past is None:
            [context] = self.graph.attention(attention.heads, attention.scale, queries, keys, values, bias)
        else:
            tables = past.tables(number)
            written = past.written(tables, keys, values)
            self.updates.update(zip(tables, written, strict=True))
            [context] = past.attend(queries, written, [bias])
        return self._leave(layer.self_norm, states, self.linear(self.graph.factor(context), attention.output))

    def cross_attention(
        self,
        layer: Layer,
        number: int,
        states: str,
        source: CachedAttention,
        biases: list[str],
        gate: Tensor | None,
        aligns: bool,
    ) -> list[str]:
        """Eq. 9. Returns the new states, and if it `aligns` the weights [B, H, T, J] ungated.

        Args:
            biases: For the pseudo full-sentence, and with a gate for its part that was read.
        """
        node = self.graph.node
        attention = layer.cross_attention
        queries = self.linear(self.graph.factor(self._enter(layer.cross_norm, states)), attention.query)
        context, *weights = source.attend(queries, source.tables(number), biases, aligns)
        if gate is not None:
            shut, *weights = weights
            shares = gate.repeat_interleave(attention.query.out_features // attention.heads)
            context = node("Add", shut, node("Mul", node("Sub", context, shut), shares))
        update = self.linear(self.graph.factor(context), attention.output)
        return [self._leave(layer.cross_norm, states, update), *weights]

    def feed_forward(self, layer: Layer, states: str) -> str:
        inputs = self.graph.factor(self._enter(layer.ffn_norm, states))
        if layer.ffn_linear is None and self._backbone.activation == "relu":
            hidden = self.graph.rectified(inputs, layer.ffn_in.weight, layer.ffn_in.bias)
        else:
            values = self.activation(self.linear(inputs, layer.ffn_in))
            if layer.ffn_linear is not None:
                values = self.graph.node("Mul", values, self.linear(inputs, layer.ffn_linear))
            hidden = self.graph.factor(values)
        return self._leave(layer.ffn_norm, states, self.linear(hidden, layer.ffn_out))

    def linear(self, inputs: Any, *modules: Any) -> str:
        """The outputs of several modules come from one product, side by side."""
        bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
        weight = torch.cat([module.weight for module in modules]) if modules[1:] else modules[0].weight
        return self.graph.affine(inputs, weight, bias)

    def norm(self, norm: nn.Module, states: str) -> str:
        if isinstance(norm, nn.RMSNorm):
            return self.graph.node("RMSNormalization", states, norm.weight, epsilon=norm.eps)
        if isinstance(norm, nn.LayerNorm):
            return self.graph.node("LayerNormalization", states, norm.weight, norm.bias, epsilon=norm.eps)
        return states

    def activation(self, values: str) -> str:
        node = self.graph.node
        name = self._backbone.activation
        if name == "relu":
            return node("Relu", values)
        if name in ("swish", "silu"):
            return node("Mul", values, node("Sigmoid", values))
        if name in ("gelu", "gelu_new"):
            return node("Gelu", values, approximate="none" if name == "gelu" else "tanh")
        raise InputError(f"int8 and the graph do not support the activation {name!r}")

    def _enter(self, norm: nn.Module, states: str) -> str:
        return states if self._backbone.post_norm else self.norm(norm, states)

    def _leave(self, norm: nn.Module, states: str, update: str) -> str:
        states = self.graph.node("Add", states, update)
        return self.norm(norm, states) if self._backbone.post_norm else states


def encoder_blueprint(graph: Graph, network: Transformer) -> Blueprint:
    """Gives the states [B, T, D], and each decoder layer's projection of them."""
    writer = LayerWriter(graph, network.config.architecture)
    bias = graph.input("bias", 4)
    states = writer.norm(network.encoder_input_norm, graph.input("states", 3, network.width))
    past = None
    if network.config.encoder == "causal":
        past = CachedAttention(graph, "past", network.encoder[0].self_attention, is_written=True)
    for number, layer in enumerate(network.encoder):
        states = writer.feed_forward(layer, writer.self_attention(layer, number, states, bias, past))
    states = writer.norm(network.encoder_norm, states)
    inputs = graph.factor(states)
    projections = [writer.linear(inputs, layer.cross_attention.key_value) for layer in network.decoder]
    return graph.blueprint([states, *projections], writer.updates)


def decoder_blueprint(graph: Graph, network: Transformer) -> Blueprint:
    """Gives the asked logits [N, V] and states [N, D], and the aligning layer's attention [B, 1, T, J]."""
    writer = LayerWriter(graph, network.config.architecture)
    bias = graph.input("bias", 4)
    states = writer.norm(network.decoder_input_norm, graph.input("states", 3, network.width))
    layers = network.decoder
    gates = network.future(0)[1]
    weights = list[str]()
    biases = [graph.input(name, 4) for name in ("source_bias", "read_bias")[: 1 + (gates[0] is not None)]]
    past = CachedAttention(graph, "past", layers[0].self_attention, is_written=True)
    source = CachedAttention(graph, "source", layers[0].cross_attention, is_written=False)
    for number, (layer, gate) in enumerate(zip(layers, gates, strict=True)):
        states = writer.self_attention(layer, number, states, bias, past)
        aligns = number == network.aligning_layer
        states, *found = writer.cross_attention(layer, number, states, source, biases, gate, aligns)
        if layer is layers[-1]:  # what is left concerns no other position
            states = graph.node(
                "Gather", graph.node("Flatten", states, axis=2), graph.input("asked", 1, dtype=np.int64)
            )
        states = writer.feed_forward(layer, states)
        weights = weights + found
    outputs = states = writer.norm(network.decoder_norm, states)
    if network.output_scale != 1:
        outputs = graph.node("Mul", outputs, float(network.output_scale))
    last_norm = layers[-1].ffn_norm if network.config.architecture.post_norm else network.decoder_norm
    sizes = torch.stack(list(last_norm.parameters())).norm(dim=0)  # of its gain and any bias
    logits = graph.logits(outputs, sizes, network.output_weight, network.output_bias)
    # The shape stays as it is. ONNX infers a size of 0 for the keys, and would refuse any other.
    mean = graph.node("Reshape", graph.node("ReduceMean", *weights, [1]), graph.node("Shape", biases[0]))
    return graph.blueprint([logits, states, mean], writer.updates)


@torch.no_grad()
def punctuator_program(bert: Any, output: nn.Linear) -> Program:
    """`Punctuator.forward` on one row: from its arguments to the scores, then the new tokens' keys and values."""
    graph = Graph()
    config = bert.config
    tables = bert.embeddings
    writer = LayerWriter(graph, Backbone(activation=config.hidden_act))
    node = graph.node
    ids = graph.input("ids", 2, dtype=np.int64)
    bias = graph.input("bias", 4)
    by_position = tables.position_embeddings.weight + tables.token_type_embeddings.weight[0]
    positions = node("Gather", by_position, graph.input("positions", 1, dtype=np.int64))
    states = writer.norm(tables.LayerNorm, node("Add", node("Gather", tables.word_embeddings.weight, ids), positions))
    heads = config.num_attention_heads
    scale = (config.hidden_size / config.num_attention_heads) ** -0.5

    def added(block: Any, inputs: str) -> str:
        return writer.norm(block.LayerNorm, node("Add", states, writer.linear(inputs, block.dense)))

    pairs: list[str] = []
    for layer in bert.encoder.layer:
        attention = layer.attention.self
        projected = writer.linear(states, attention.query, attention.key, attention.value)
        queries, *pair = graph.nodes("Split", 3, projected, axis=2, num_outputs=3)
        keys, values = (
            node("Concat", graph.input(f"past_{number}", 3, config.hidden_size), new, axis=1)
            for number, new in enumerate(pair, start=len(pairs))
        )
        pairs += pair
        [context] = graph.attention(heads, scale, queries, keys, values, bias)
        states = added(layer.attention.output, context)
        states = added(layer.output, writer.activation(writer.linear(states, layer.intermediate.dense)))
    return graph.program([writer.linear(states, output), *pairs])
