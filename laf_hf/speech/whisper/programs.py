"""Whisper's encoder and decoder as ONNX graphs, for one window of audio at a time."""

from typing import Any

import numpy as np
import torch

from laf_hf.backends.onnx.graph import Graph, Program


class _Writer:
    """Adds the parts of Transformers' modules to a graph. States are [T, D]."""

    def __init__(self, graph: Graph, heads: int) -> None:
        self.graph = graph
        self.node = graph.node
        self._heads = heads

    def norm(self, norm: Any, states: str) -> str:
        return self.node("LayerNormalization", states, norm.weight.float(), norm.bias.float(), epsilon=norm.eps)

    def linear(self, inputs: Any, module: Any, scale: float = 1.0) -> str:
        bias = None if module.bias is None else module.bias.float() * scale
        return self.graph.affine(inputs, module.weight.float() * scale, bias)

    def queries(self, attention: Any, inputs: Any) -> str:
        """[H, T, D/H], scaled."""
        return self._by_head(self.linear(inputs, attention.q_proj, attention.head_dim**-0.5), [1, 0, 2])

    def keys_and_values(self, attention: Any, inputs: Any) -> tuple[str, str]:
        """[H, D/H, T] and [H, T, D/H], so that no step of the decoder has to transpose them."""
        keys = self._by_head(self.linear(inputs, attention.k_proj), [1, 2, 0])
        return keys, self._by_head(self.linear(inputs, attention.v_proj), [1, 0, 2])

    def attend(self, attention: Any, states: str, scores: str, values: str) -> str:
        """The states with the attention's output added, from its scores [H, T, K]."""
        context = self.node("Transpose", self.node("MatMul", self.node("Softmax", scores), values), perm=[1, 0, 2])
        return self.added(states, self.node("Flatten", context), attention.out_proj)

    def feed_forward(self, layer: Any, states: str) -> str:
        hidden = self.linear(self.graph.factor(self.norm(layer.final_layer_norm, states)), layer.fc1)
        return self.added(states, self.node("Gelu", hidden), layer.fc2)

    def added(self, states: str, values: str, module: Any) -> str:
        return self.node("Add", states, self.linear(self.graph.factor(values), module))

    def _by_head(self, values: str, order: list[int]) -> str:
        return self.node("Transpose", self.node("Reshape", values, [0, self._heads, -1]), perm=order)


@torch.no_grad()
def encoder_program(graph: Graph, model: Any) -> Program:
    """From `mel` [1, mels, columns] to each decoder layer's keys and values.

    `rows` [J] picks among the convolutions' outputs, which get the embeddings `positions` [J, D]. Every attention to
    them adds `audio_bias` [J] to its scores.
    """
    writer = _Writer(graph, model.config.encoder_attention_heads)
    node = graph.node
    encoder = model.get_encoder()
    states = graph.input("mel", 3)
    for layer in (encoder.conv1, encoder.conv2):
        weights = layer.weight.float(), layer.bias.float()
        states = node("Gelu", node("Conv", states, *weights, strides=layer.stride, pads=[1, 1]))
    states = node("Gather", node("Transpose", node("Squeeze", states, [0])), graph.input("rows", 1, dtype=np.int64))
    states = node("Add", states, graph.input("positions", 2))
    bias = graph.input("audio_bias", 1)
    for layer in encoder.layers:
        attention = layer.self_attn
        inputs = graph.factor(writer.norm(layer.self_attn_layer_norm, states))
        keys, values = writer.keys_and_values(attention, inputs)
        scores = node("Add", node("MatMul", writer.queries(attention, inputs), keys), bias)
        states = writer.feed_forward(layer, writer.attend(attention, states, scores, values))
    inputs = graph.factor(writer.norm(encoder.layer_norm, states))
    layers = model.get_decoder().layers
    return graph.program([name for layer in layers for name in writer.keys_and_values(layer.encoder_attn, inputs)])


@torch.no_grad()
def decoder_program(graph: Graph, model: Any, aligning_heads: list[list[int]]) -> Program:
    """Any number of tokens in one pass.

    Its inputs are `states` [T, D], the causal `bias` [T, K] and the rows that are `asked` [N]. `audio_0` and so on are
    the encoder's outputs, and `past_0` and so on the earlier tokens' keys and values. Its outputs are the logits
    [N, V], the scores of the aligning heads [A, T, J], and the next pass's past.
    """
    writer = _Writer(graph, model.config.decoder_attention_heads)
    node = graph.node
    decoder = model.get_decoder()
    states = graph.input("states", 2)
    bias = graph.input("bias", 2)
    audio_bias = graph.input("audio_bias", 1)
    past: list[str] = []
    aligning = []
    for number, layer in enumerate(decoder.layers):
        attention = layer.self_attn
        inputs = graph.factor(writer.norm(layer.self_attn_layer_norm, states))
        keys, values = writer.keys_and_values(attention, inputs)
        keys = node("Concat", graph.input(f"past_{2 * number}", 3), keys, axis=2)
        values = node("Concat", graph.input(f"past_{2 * number + 1}", 3), values, axis=1)
        past += keys, values
        scores = node("Add", node("MatMul", writer.queries(attention, inputs), keys), bias)
        states = writer.attend(attention, states, scores, values)

        attention = layer.encoder_attn
        queries = writer.queries(attention, graph.factor(writer.norm(layer.encoder_attn_layer_norm, states)))
        scores = node("Add", node("MatMul", queries, graph.input(f"audio_{2 * number}", 3)), audio_bias)
        if heads := [head for at, head in aligning_heads if at == number]:
            aligning.append(node("Gather", scores, np.array(heads)))
        states = writer.attend(attention, states, scores, graph.input(f"audio_{2 * number + 1}", 3))
        states = writer.feed_forward(layer, states)
    states = writer.norm(decoder.layer_norm, node("Gather", states, graph.input("asked", 1, dtype=np.int64)))
    sizes = torch.stack(list(decoder.layer_norm.parameters())).float().norm(dim=0)  # of its gain and its bias
    logits = graph.logits(states, sizes, model.get_output_embeddings().weight.float(), None)
    return graph.program([logits, node("Concat", *aligning, axis=0), *past])
