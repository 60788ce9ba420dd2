"""`nn.layers.Layer` once more, as a graph. The tests hold the two to the same results."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from laf_hf.backbone import Backbone
from laf_hf.backends.native.onnx.graph import Graph
from laf_hf.errors import InputError
from laf_hf.nn.attention import Attention
from laf_hf.nn.layers import Layer


class Cached(NamedTuple):
    """The names of a cache and of where to read it. A cache is a table [entries, D / H] of each head's vectors.

    Args:
        keys, values: [B, H, K], the entries that each head sees.
        places: For self-attention, [B, T, 2H, 1], the entries that the new keys and values go to.
    """

    table: str
    keys: str
    values: str
    places: str = ""


class LayerWriter:
    """Adds a network's parts to `graph`. States are [B, T, D], and a bias is [B or 1, H or 1, T or 1, K]."""

    def __init__(self, graph: Graph, backbone: Backbone) -> None:
        self.graph, self._backbone = graph, backbone

    def self_attention(self, layer: Layer, states: str, bias: str, past: Cached | None) -> tuple[str, str]:
        """Returns the new states, and the table of `past` with their keys and values in it."""
        node, attention = self.graph.node, layer.self_attention
        inputs = self.graph.factor(self._enter(layer.self_norm, states))
        projected = self.linear(inputs, attention.query, attention.key_value)
        heads = node("Reshape", projected, [0, 0, 3 * attention.heads, -1])
        if past is None:
            table, (queries, *new) = "", self.graph.nodes("Split", 3, heads, axis=2, num_outputs=3)
            keys, values = (node("Transpose", part, perm=[0, 2, 1, 3]) for part in new)
        else:
            queries, pairs = self.graph.nodes("Split", 2, heads, [attention.heads, 2 * attention.heads], axis=2)
            table = node("ScatterND", past.table, past.places, pairs)
            keys, values = node("Gather", table, past.keys), node("Gather", table, past.values)
        weights = node("Softmax", node("Add", self._scores(attention, queries, keys), bias))
        return self._leave(layer.self_norm, states, self._context(attention, weights, values)), table

    def cross_attention(
        self, layer: Layer, states: str, source: Cached, biases: list[str], gate: Tensor | None
    ) -> tuple[str, str]:
        """Eq. 9, under the two biases of `SourceView`. Returns the new states, and the weights [B, H, T, J] ungated."""
        node, attention = self.graph.node, layer.cross_attention
        queries = self.linear(self.graph.factor(self._enter(layer.cross_norm, states)), attention.query)
        queries = node("Reshape", queries, [0, 0, attention.heads, -1])
        scores = self._scores(attention, queries, node("Gather", source.table, source.keys))
        mixed = weights = node("Softmax", node("Add", scores, biases[0]))
        if gate is not None:
            shut = node("Softmax", node("Add", scores, biases[1]))
            mixed = node("Add", shut, node("Mul", node("Sub", weights, shut), gate[:, None, None]))
        update = self._context(attention, mixed, node("Gather", source.table, source.values))
        return self._leave(layer.cross_norm, states, update), weights

    def feed_forward(self, layer: Layer, states: str) -> str:
        inputs = self.graph.factor(self._enter(layer.ffn_norm, states))
        hidden = self._activation(self.linear(inputs, layer.ffn_in))
        if layer.ffn_linear is not None:
            hidden = self.graph.node("Mul", hidden, self.linear(inputs, layer.ffn_linear))
        signed = layer.ffn_linear is not None or self._backbone.activation != "relu"
        return self._leave(layer.ffn_norm, states, self.linear(self.graph.factor(hidden, signed), layer.ffn_out))

    def linear(self, inputs: Any, *modules: Any) -> str:
        """The outputs of several modules come from one product, side by side."""
        bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
        return self.graph.affine(inputs, torch.cat([module.weight for module in modules]), bias)

    def norm(self, norm: nn.Module, states: str) -> str:
        if isinstance(norm, nn.RMSNorm):
            return self.graph.node("RMSNormalization", states, norm.weight, epsilon=norm.eps)
        if isinstance(norm, nn.LayerNorm):
            return self.graph.node("LayerNormalization", states, norm.weight, norm.bias, epsilon=norm.eps)
        return states

    def _scores(self, attention: Attention, queries: str, keys: str) -> str:
        """Queries [B, T, H, D / H] and keys [B, H, K, D / H] to [B, H, T, K]."""
        heads = self.graph.node("Transpose", queries, perm=[0, 2, 1, 3])
        return self.graph.node("FusedMatMul", heads, keys, transB=1, alpha=float(attention.scale))

    def _context(self, attention: Attention, weights: str, values: str) -> str:
        node = self.graph.node
        context = node("Reshape", node("Transpose", node("MatMul", weights, values), perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.linear(self.graph.factor(context), attention.output)

    def _activation(self, values: str) -> str:
        node, name = self.graph.node, self._backbone.activation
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
