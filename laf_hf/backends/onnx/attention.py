"""Attention over a cache, in a graph: the cache's layout, the nodes that read it, and what they are fed.

A step of one token attends to the keys where they lie. That kernel takes no more than one token of each sentence, so
any other pass first copies the keys that it needs, which costs little beside its many tokens.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from laf_hf.backends.native.cache import BLOCK, KeyValueCache
from laf_hf.backends.onnx.graph import WITH_WEIGHTS, Feed, Graph
from laf_hf.nn.attention import Attention

_HEAD_MULTIPLE = 8  # the kernel takes only heads of such a width
_UNUSED = np.zeros(1, dtype=np.int64)
_UNUSED_COUNT = np.zeros(1, dtype=np.int32)


class CacheByHead(KeyValueCache):
    """Each head's keys lie together, and so do its values.

    Attributes:
        tables: The keys and the values, each [slots, H, capacity, D / H]. `array` is [slots, capacity, 2, H, D / H].
    """

    def __init__(self, slots: int, fill: Callable[[int], Tensor], heads: int) -> None:
        super().__init__(slots, lambda length: fill(length).view(length, 2, heads, -1))

    def _allocate(self, capacity: int) -> None:
        _, _, heads, width = self._filler.shape
        self.data = self._filler.new_empty(2, len(self._reserved), heads, capacity, width).permute(1, 3, 0, 2, 4)
        self.array = self.data.numpy()
        self.tables = tuple(self.array.transpose(2, 0, 3, 1, 4))


class CachedAttention:
    """The nodes for one kind of cache, such as `past` or `source`. `attention` is any layer's, for its shape."""

    def __init__(self, graph: Graph, kind: str, attention: Attention, is_written: bool) -> None:
        self._graph = graph
        self._kind = kind
        self._heads = attention.heads
        self._scale = attention.scale
        self._width = attention.query.out_features // attention.heads
        self._blocks = graph.input(f"{kind}_blocks", 3, dtype=np.int64)
        self._places = graph.input(f"{kind}_places", 4, 3, dtype=np.int64) if is_written else None
        self._in_place = graph.input(f"{kind}_in_place", 1, 1, dtype=np.bool_)
        self._rows, self._slots = (graph.input(f"{kind}_{name}", 1, dtype=np.int64) for name in ("rows", "slots"))
        self._lasts, self._size = (graph.input(f"{kind}_{name}", 1, dtype=np.int32) for name in ("lasts", "size"))
        self._none = graph.input(f"{kind}_none", 3)

    def tables(self, layer: int) -> list[str]:
        return [self._graph.input(name, 4, self._width) for name in _table_names(self._kind, layer)]

    def written(self, tables: list[str], keys: str, values: str) -> list[str]:
        """The tables with new keys and values [B, T, D] in them."""
        node = self._graph.node
        shape = [0, 0, self._heads, self._width]
        pairs = zip(tables, (keys, values), strict=True)
        return [node("ScatterND", table, self._places, node("Reshape", new, shape)) for table, new in pairs]

    def attend(self, queries: str, tables: list[str], biases: Sequence[str], gives_weights: bool = False) -> list[str]:
        """The context [B, T, D] under each bias, and then perhaps the weights [B, H, T, K] under the first."""
        copying = partial(self._copying, queries, tables, biases, gives_weights)
        if self._width % _HEAD_MULTIPLE:
            return copying()
        return self._graph.either(
            self._in_place, partial(self._in_cache, queries, tables, biases, gives_weights), copying
        )

    def _in_cache(self, queries: str, tables: list[str], biases: Sequence[str], gives_weights: bool) -> list[str]:
        """The kernel wants a row for each slot. One that sits out gets another's query, and a single key."""
        graph = self._graph
        by_slot = graph.node("Gather", queries, self._rows)
        inputs = by_slot, self._none, self._none, *tables, self._lasts, self._size, "", "", ""
        settings = {"num_heads": self._heads, "kv_num_heads": self._heads, "scale": float(self._scale), "causal": 0}
        results = []
        for number, bias in enumerate(biases):
            attend = partial(graph.nodes, "GroupQueryAttention")
            bias = graph.node("Gather", bias, self._rows)
            if gives_weights and not number:
                results.append(attend(WITH_WEIGHTS, *inputs, bias, **settings, qk_output=2))
            else:
                results.append(attend(1, *inputs, bias, **settings))
        found = [context for context, *_ in results] + results[0][1:]
        return [graph.node("Gather", values, self._slots) for values in found]

    def _copying(self, queries: str, tables: list[str], biases: Sequence[str], gives_weights: bool) -> list[str]:
        graph = self._graph
        node = graph.node
        blocks = (node("Gather", node("Reshape", table, [-1, BLOCK * self._width]), self._blocks) for table in tables)
        keys, values = (node("Reshape", found, [0, 0, -1, self._width]) for found in blocks)
        by_head = node("Transpose", node("Reshape", queries, [0, 0, self._heads, self._width]), perm=[0, 2, 1, 3])
        attend = partial(graph.attention, self._heads, self._scale, by_head, keys, values)
        results = [attend(bias, gives_weights and not number) for number, bias in enumerate(biases)]
        contexts = (node("Transpose", context, perm=[0, 2, 1, 3]) for context, *_ in results)
        return [node("Reshape", context, [0, 0, -1]) for context in contexts] + results[0][1:]


def in_blocks(length: int) -> int:
    """How many keys a pass takes to see so many."""
    return length + -length % BLOCK


def cache_feed(
    kind: str, caches: Sequence[Any], slots: list[int], seen: np.ndarray, positions: np.ndarray, is_written: bool
) -> tuple[Feed, Feed]:
    """The feed and the tables for tokens at positions [B, T] of slots [B], which see their first `seen` [B] keys."""
    size = in_blocks(max(seen.tolist()))
    # Each slot gets only what it needs itself, since the first touch of memory is slow. Padding is written too.
    for slot, needed in zip(slots, seen.tolist(), strict=True):
        if not caches[0].has_reserved(slot, needed):
            for cache in caches:
                cache.reserve([slot], needed)
    tables = Feed()
    for layer, cache in enumerate(caches):
        tables.update(zip(_table_names(kind, layer), cache.tables, strict=True))
    count, heads, capacity, width = caches[0].tables[0].shape
    numbers = np.array(slots)
    feed: Feed = {"slots": numbers, "size": np.array([size], dtype=np.int32)}
    feed["none"] = np.empty((count, 0, heads * width), dtype=np.float32)  # no new keys: they are in the cache
    in_place = positions.shape[1] == 1 and len(set(slots)) == len(slots) and not width % _HEAD_MULTIPLE
    feed["in_place"] = np.array([in_place := in_place and 4 * len(slots) >= count])
    if in_place:
        feed |= {"rows": np.zeros(count, dtype=np.int64), "lasts": np.zeros(count, dtype=np.int32)}
        feed["rows"][numbers] = np.arange(len(slots))
        feed["lasts"][numbers] = seen - 1
        feed["blocks"] = _UNUSED[None, None]
    else:
        firsts = np.add.outer(numbers * heads, np.arange(heads)) * (capacity // BLOCK)
        blocks = np.arange(size // BLOCK)
        # A hidden block reads the head's first, which is in the CPU's cache, and not memory that nobody needs.
        feed["blocks"] = firsts[..., None] + blocks * (BLOCK * blocks < seen[:, None, None])
        feed |= {"rows": _UNUSED, "lasts": _UNUSED_COUNT}
    if is_written:
        feed["places"] = places = np.empty((*positions.shape, heads, 3), dtype=np.int64)
        places[..., 0] = numbers[:, None, None]
        places[..., 1] = np.arange(heads)
        places[..., 2] = positions[..., None]
    return {f"{kind}_{name}": array for name, array in feed.items()}, tables


def _table_names(kind: str, layer: int) -> tuple[str, str]:
    return f"{kind}_keys_{layer}", f"{kind}_values_{layer}"
