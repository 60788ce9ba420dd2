"""`Passes` with each stack as one call to ONNX Runtime. The caches stay ours, and it uses them in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from laf_hf.backends.base import as_array
from laf_hf.backends.native.cache import KeyValueCache
from laf_hf.backends.native.passes import Batch, Decoded, Passes, SourceView, mask_bias
from laf_hf.backends.onnx.attention import CacheByHead, cache_feed, in_blocks
from laf_hf.backends.onnx.float_graph import on_disk
from laf_hf.backends.onnx.graph import Blueprint, BoundProgram, Feed, Graph, Int8Graph, Program
from laf_hf.backends.onnx.networks import decoder_blueprint, encoder_blueprint
from laf_hf.errors import InputError
from laf_hf.nn.layers import Positions
from laf_hf.nn.transformer import Transformer

_FIRST_SIZE = 64
_BATCH_CHANNELS = 64 * 512  # sentences times width. More would only take memory


class EmbeddingTables:
    """`Transformer.encoder_inputs` and `decoder_inputs` by looking up tables, since torch takes as long as a layer.

    It gives the embeddings before their norm, and the self-attention's bias. `extra` continues the vocabulary.
    """

    def __init__(self, tokens: nn.Embedding, extra: nn.Embedding | None, scale: float, positions: Positions) -> None:
        self._tokens = tokens.weight.detach().numpy()
        self._scale = np.float32(scale)
        self._positions = positions
        self._extra = None if extra is None else extra.weight.detach().numpy()
        self._tabulate(_FIRST_SIZE)

    def __call__(self, ids: np.ndarray, positions: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ids and positions [B, T], and bias [B, 1, T, K], to states [B, T, D] and a bias [B, H or 1, T, K]."""
        if (keys := bias.shape[-1]) > self._size:
            self._tabulate(2 * keys)
        states = self._tokens.take(ids, axis=0, mode="clip")
        if self._extra is not None:
            states[ids >= len(self._tokens)] = self._extra[ids[ids >= len(self._tokens)] - len(self._tokens)]
        states *= self._scale
        if self._by_distance is None:
            return states + self._by_position[positions], bias
        ahead = np.arange(self._size, self._size + keys) - positions[..., None]
        return states, bias + self._by_distance.take(ahead, axis=1).swapaxes(0, 1)

    @torch.inference_mode()
    def _tabulate(self, size: int) -> None:
        """Each position's vector [size, D], or T5's bias for keys from `size` behind to as far ahead, [H, 2 size]."""
        self._size = size
        self._by_distance = None
        if self._positions.buckets is None:
            blank = torch.zeros(1, size, self._tokens.shape[1])
            self._by_position = self._positions(blank, torch.arange(size)[None])[0].numpy()
        else:
            everything = torch.ones(1, 1, 2 * size, dtype=torch.bool)
            self._by_distance = self._positions.mask(everything, torch.tensor([[size]]))[0, :, 0].contiguous().numpy()


@dataclass
class Programs:
    """They hold the layers' weights as they were when compiled. Any number of backends may share them.

    Args:
        blueprints: Theirs, if they are worth making again for two backends that run at the same time.
    """

    decoder: Program
    encoder: Program
    blueprints: Sequence[Blueprint] = ()

    @cached_property
    def for_two(self) -> "Programs | None":
        """Each caller's thread works too. With more threads than cores, all would wait for the one that has none."""
        if not self.blueprints or (threads := torch.get_num_threads() - 1) < 1:
            return None
        decoder, encoder = self.blueprints
        return Programs(decoder.program(threads), encoder.program(threads))


class GraphPasses(Passes):
    """For one backend. `programs` are those of `network`, or of another with the same weights."""

    def __init__(self, network: Transformer, programs: Programs) -> None:
        super().__init__(network)
        self.batch_size = min(self.batch_size, _BATCH_CHANNELS // network.width)
        self._encoder = BoundProgram(programs.encoder)
        self._decoder = BoundProgram(programs.decoder)
        scale = network.embedding_scale
        self._source = EmbeddingTables(network.embed_tokens, network.future_vectors, scale, network.encoder_positions)
        self._target = EmbeddingTables(network.target_embeddings, None, scale, network.decoder_positions)
        self._task_tokens = len(network.config.source_prefix_ids)
        self._width = network.width
        self._vocabulary = len(network.output_weight)
        self._projections = [layer.cross_attention.key_value.out_features for layer in network.decoder]

    @staticmethod
    @torch.no_grad()
    def compile(network: Transformer, int8: bool) -> Programs:
        weight = network.embed_tokens.weight
        if not weight.is_cpu or weight.dtype != torch.float32:
            raise InputError(f"int8 and the graph need float32 on the CPU, not {weight.dtype} on {weight.device}")
        if network.config.monotonic:
            raise InputError("int8 and the graph do not support MMA or ITST models")
        for module in network.modules():  # the graph would compute what our own classes do
            if not type(module).__module__.startswith(("laf_hf.", "torch.", "transformers.")):
                raise InputError(f"int8 and the graph do not support your own class {type(module).__name__}")
        kind = Int8Graph if int8 else Graph
        programs = []
        kept = []
        for write in (decoder_blueprint, encoder_blueprint):
            blueprint = write(kind(), network)
            programs.append(blueprint.program())
            if int8:  # beside products in floats Python takes little time, and a second copy takes much memory
                kept.append(_on_disk(blueprint))
        return Programs(programs[0], programs[1], kept)

    def new_cache(self, slots: int, fill: Callable[[int], Tensor], heads: int) -> KeyValueCache:
        return CacheByHead(slots, fill, heads)

    def encode(
        self, batch: Batch, sizes: list[int], pasts: Sequence[KeyValueCache]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        if pasts:
            seen = np.maximum(batch.positions + 1, self._task_tokens)
        else:
            seen = np.repeat(sizes, batch.ids.shape[1]).reshape(batch.ids.shape)
        shapes = [(*batch.ids.shape, width) for width in (self._width, *self._projections)]
        states, *projections = self._encoder(*_stack_feed(self._source, batch, seen, pasts), shapes)
        return states, projections

    def decode(
        self, batch: Batch, pasts: Sequence[KeyValueCache], source: SourceView, asked: list[int], align: bool
    ) -> Decoded:
        feed, tables = _stack_feed(self._target, batch, batch.positions + 1, pasts)
        size = in_blocks(max(source.lengths.tolist()))
        tokens = batch.ids.shape[1]
        more, source_tables = cache_feed("source", source.caches, batch.slots, source.lengths, batch.positions, False)
        feed |= more
        feed["source_bias"] = mask_bias(source.lengths[:, None, None], size).repeat(tokens, 2)
        if source.gates[0] is not None:
            feed["read_bias"] = mask_bias(source.read[:, None, None], size).repeat(tokens, 2)
        feed["asked"] = np.array(asked, dtype=np.int64)
        shapes = [(len(asked), self._vocabulary), (len(asked), self._width), feed["source_bias"].shape]
        logits, states, weights = self._decoder(feed, tables | source_tables, shapes)
        return Decoded(torch.from_numpy(logits), states, weights.reshape(-1, size)[asked] if align else None)

    def length_logits(self, mean_states: np.ndarray) -> np.ndarray:
        """A product for each row, which is too small for BLAS to wake threads of its own."""
        head: Any = self.network.length_head
        return (as_array(head.output.weight) @ np.tanh(as_array(head.hidden.weight) @ mean_states[..., None]))[..., 0]


def _on_disk(blueprint: Blueprint) -> Blueprint:
    weights = blueprint.weights
    return blueprint._replace(weights=dict(zip(weights, on_disk(list(weights.values())), strict=True)))


def _stack_feed(
    inputs: EmbeddingTables, batch: Batch, seen: np.ndarray, pasts: Sequence[KeyValueCache]
) -> tuple[Feed, Feed]:
    """The feed and the tables of a stack in which each token attends to the first `seen` [B, T] positions."""
    size = batch.ids.shape[1] if not pasts else in_blocks(max(seen[:, -1].tolist()))
    states, bias = inputs(batch.ids, batch.positions, mask_bias(seen[:, None], size))
    feed, tables = cache_feed("past", pasts, batch.slots, seen[:, -1], batch.positions, True) if pasts else ({}, {})
    return feed | {"states": states, "bias": bias}, tables
