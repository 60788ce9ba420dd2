"""A small Transformer encoder that tells the case of each bare word, and the punctuation after it."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from transformers import BertConfig, BertModel

from laf_hf.backends.onnx.float_graph import FloatGraph
from laf_hf.errors import InputError
from laf_hf.outputs import replaced
from laf_hf.text.punctuation import as_recognised

PUNCTUATOR_NAME = "punctuator.npz"
MARKS = ("", ",", ".", "?")
CASES = ("lower", "capital", "upper")
CONTEXT = 40  # words, the most that a pass needs
WINDOW = 64  # tokens, the most that a word sees
LOOK_AHEAD = 4  # words
FRAME_POSITIONS = (0, WINDOW + 16)  # the text must seem to go on after the window
_LABELS = len(MARKS) + len(CASES)
_BUNDLED = Path(__file__).parents[1] / "bundled" / "punctuators"
_SHAPE = (  # the fields of a BertConfig that are stored
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("max_position_embeddings", "type_vocab_size", "hidden_act", "layer_norm_eps"),
)
_MOST_PIECES = 4  # of one word
_MOST_TEXTS = 6  # in one pass. Its attention grows with their square.
# Weights are stored as multiples of this share of their row's spread. Deflate then needs 4 bits for each.
_STEP = 0.28

Cache = np.ndarray | None  # [layers, 2, 1, K, D], the keys and values of the frame and of the tokens read


class Estimate(NamedTuple):
    """A word's probability of each of `MARKS`, and of each of `CASES` if it does not open a sentence."""

    marks: Sequence[float]
    cases: Sequence[float]

    @property
    def end(self) -> float:
        return sum(self.marks[MARKS.index(".") :])


class _Tokens(NamedTuple):
    """The new ones of a text, and the keys and values of its earlier ones.

    Args:
        firsts: Where in `ids` each of the words that get an estimate starts.
    """

    ids: Sequence[int]
    positions: Any
    past: np.ndarray
    firsts: Any = ()


class Punctuator(nn.Module):
    """Each new word costs a pass over it and the `LOOK_AHEAD` words before it, whose estimates improve by that.

    Earlier words are read from a cache. When that is full, it is made anew from the latest half.

    Args:
        encoder: A `BertModel` for the ids of `tokenizer`.
        frame: The ids that stand before and after its input. They see only each other, so the cache can hold them.
        spellings: Words that are always written one way, such as `YouTube`, under their lower-case form.
    """

    format_version = 2
    _outputs = 2 * (LOOK_AHEAD + 1) * _LABELS

    def __init__(self, encoder: Any, tokenizer: Tokenizer, frame: Sequence[int], spellings: Mapping[str, str]) -> None:
        super().__init__()
        self.encoder = encoder
        self.tokenizer = tokenizer
        self.frame = tuple(frame)
        self.spellings = dict(spellings)
        self.output = nn.Linear(encoder.config.hidden_size, self._outputs)
        self._bare_pieces = lru_cache(4096)(lambda word: self.pieces(as_recognised(word)))
        self._graph = FloatGraph(may_change=False)
        self._frame_cache: Cache = None

    def forward(
        self, ids: Tensor, positions: Tensor, past: Tensor | None = None, sees: Tensor | None = None
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Ids [B, T] at positions [T] to scores [B, T, outputs], and each layer's keys and values [B, K + T, D].

        Args:
            past: [layers, 2, B, K, D], the keys and values of earlier tokens.
            sees: [B, 1, T, K + T], what each token attends to. By default, everything.
        """
        states = self.encoder.embeddings(ids, position_ids=positions[None])
        heads = self.encoder.config.num_attention_heads
        pairs = []
        for number, layer in enumerate(self.encoder.encoder.layer):
            attention = layer.attention.self
            keys, values = attention.key(states), attention.value(states)
            if past is not None:
                keys, values = torch.cat([past[number, 0], keys], 1), torch.cat([past[number, 1], values], 1)
            pairs.append((keys, values))
            parts = attention.query(states), keys, values
            queries, keys, values = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
            context = functional.scaled_dot_product_attention(queries, keys, values, sees).transpose(1, 2).flatten(2)
            states = layer.attention.output(context, states)
            states = layer.output(layer.intermediate(states), states)
        return self.output(states).float(), pairs

    def pieces(self, word: str) -> list[int]:
        """At least one id. A long word keeps its start and its end, which say most about its part of speech."""
        ids = self.tokenizer.encode(word.lower(), add_special_tokens=False).ids or [self.frame[1]]
        return ids if len(ids) <= _MOST_PIECES else [*ids[: _MOST_PIECES - 2], *ids[-2:]]

    def read(self, words: Sequence[str], cache: Cache = None) -> tuple[list[Estimate], Cache]:
        """Estimates for the last `LOOK_AHEAD` + 1 words, whose own case and punctuation it does not see.

        Args:
            cache: What it returned for the same text one word earlier. It is left as it is, so forks may share it.
        """
        return self.read_many([(words, cache)])[0]

    def read_many(self, texts: Sequence[tuple[Sequence[str], Cache]]) -> list[tuple[list[Estimate], Cache]]:
        """What `read` gives for each, from one pass."""
        inputs = [self._new_tokens(*text) for text in texts]
        results: list[tuple[list[Estimate], Cache]] = []
        for tokens, (scores, grown) in zip(inputs, self._run(inputs), strict=True):
            by_word = scores[tokens.firsts]
            logits = [word_logits(by_word, word, len(by_word) - 1 - word) for word in range(len(by_word))]
            results.append((_estimates(np.array(logits)), grown))
        return results

    def estimate(self, words: Sequence[str], count: int) -> list[Estimate]:
        """For the last `count` of `words`, and no more than `read` gives."""
        return self.read(words)[0][-count:]

    def _new_tokens(self, words: Sequence[str], cache: Cache) -> _Tokens:
        pieces = list(map(self._bare_pieces, words[-CONTEXT:]))
        sizes = [len(word) for word in pieces[-LOOK_AHEAD - 1 :]]
        ids = [piece for word in pieces for piece in word]
        if cache is not None and cache.shape[3] - len(self.frame) + sizes[-1] <= WINDOW:
            past, ids = cache[:, :, :, : cache.shape[3] - sum(sizes[:-1])], ids[-sum(sizes) :]
        else:
            past, ids = self._empty_cache(), ids[-WINDOW // 2 :]
        return _Tokens(ids, np.arange(len(ids)) + past.shape[3] - 1, past, _firsts(sizes))

    def _no_tokens(self) -> np.ndarray:
        config = self.encoder.config
        return np.zeros((config.num_hidden_layers, 2, 1, 0, config.hidden_size), np.float32)

    def _empty_cache(self) -> np.ndarray:
        if self._frame_cache is None or self.training:
            [(_, self._frame_cache)] = self._run([_Tokens(self.frame, FRAME_POSITIONS, self._no_tokens())])
        return self._frame_cache

    @torch.inference_mode()
    def _run(self, texts: Sequence[_Tokens]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each text the scores [T, outputs], and its `past` with these tokens added.

        The texts stand one after another in a single row, which needs no padding, and each sees only itself.
        """
        ids, positions, pasts, _ = zip(*texts, strict=True)
        sizes = list(map(len, ids))
        owners = np.repeat(range(len(texts)), sizes)
        past_owners = np.repeat(range(len(texts)), [past.shape[3] for past in pasts])
        bias = np.where(owners[:, None] == np.append(past_owners, owners), np.float32(0), np.float32(-np.inf))
        past = np.concatenate(pasts, 3) if pasts[1:] else pasts[0]
        feed = {"ids": np.concatenate(ids)[None], "positions": np.concatenate(positions), "bias": bias[None, None]}
        if not self.training and (program := self._graph.of(self, self._compile)):
            tables = (table for pair in past for table in pair)
            scores, *new = program(feed | {f"past_{number}": table for number, table in enumerate(tables)})
        else:
            found, pairs = self(*map(torch.from_numpy, (feed["ids"], feed["positions"], past, feed["bias"])))
            scores, new = found.numpy(), [table[:, len(past_owners) :].numpy() for pair in pairs for table in pair]
        starts = np.cumsum(sizes[:-1], dtype=int)
        added = np.split(np.stack(new).reshape(*past.shape[:3], len(owners), -1), starts, 3)
        caches = [np.concatenate(parts, 3) for parts in zip(pasts, added, strict=True)]
        return list(zip(np.split(scores[0], starts), caches, strict=True))

    def train(self, mode: bool = True) -> Self:
        self._graph = FloatGraph(may_change=False)  # the old one holds the weights as they were
        self._frame_cache = None
        return super().train(mode)

    def _compile(self) -> Any:
        from laf_hf.backends.onnx.networks import punctuator_program  # it needs an extra

        return punctuator_program(self.encoder, self.output)

    def save(self, folder: str | Path) -> None:
        about = {
            "format_version": self.format_version,
            "config": {name: getattr(self.encoder.config, name) for name in _SHAPE},
            "tokenizer": self.tokenizer.to_str(),
            "frame": self.frame,
            "spellings": self.spellings,
        }
        arrays: dict[str, Any] = {"about": np.array(json.dumps(about, ensure_ascii=False).encode())}
        for name, weights in self.state_dict().items():
            arrays |= _rounded(name, weights.numpy())
        with replaced(Path(folder, PUNCTUATOR_NAME)) as partial:
            np.savez_compressed(partial, **arrays)

    @staticmethod
    def load(path: str | Path) -> "Punctuator":
        try:
            with np.load(path) as stored, torch.random.fork_rng([]):  # the caller's random numbers must not move
                about = json.loads(stored["about"].item())
                if kind := _FORMATS.get(version := about["format_version"]):
                    config = BertConfig(**{name: about["config"][name] for name in _SHAPE})
                    encoder = BertModel(config, add_pooling_layer=False)
                    loaded = kind(encoder, Tokenizer.from_str(about["tokenizer"]), about["frame"], about["spellings"])
                    loaded.load_state_dict({name: _restored(name, stored) for name in loaded.state_dict()})
                    return loaded.eval()
        except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        raise InputError(f"{path} has format {version} and this laf-hf reads up to {max(_FORMATS)}: upgrade laf-hf")


class UncachedPunctuator(Punctuator):
    """That of a file in format 1. It reads the last 40 tokens anew at each word, with the frame around them."""

    format_version = 1
    _outputs = _LABELS

    def read_many(self, texts: Sequence[tuple[Sequence[str], Cache]]) -> list[tuple[list[Estimate], Cache]]:
        inputs = [self._new_tokens(*text) for text in texts]
        passes = zip(inputs, self._run(inputs), strict=True)
        return [(_estimates(scores[tokens.firsts]), None) for tokens, (scores, _) in passes]

    def _new_tokens(self, words: Sequence[str], cache: Cache) -> _Tokens:
        pieces = list(map(self._bare_pieces, words[-CONTEXT:]))
        ids = [self.frame[0], *[piece for word in pieces for piece in word][-40:], self.frame[1]]
        firsts = _firsts([len(word) for word in pieces[-LOOK_AHEAD - 1 :]]) - 1  # before the frame's end
        return _Tokens(ids, range(len(ids)), self._no_tokens(), firsts)


@dataclass(eq=False)
class Reading:
    """A call of `Punctuator.read` that a stream is about to need. Whoever runs many streams may make them together."""

    punctuator: Punctuator
    words: Sequence[str]
    cache: Cache
    found: tuple[list[Estimate], Cache] | None = None

    def result(self) -> tuple[list[Estimate], Cache]:
        return self.found or self.punctuator.read(self.words, self.cache)


def read_together(readings: Sequence[Reading]) -> None:
    for punctuator in {reading.punctuator for reading in readings}:
        own = [reading for reading in readings if reading.punctuator is punctuator]
        for batch in (own[start : start + _MOST_TEXTS] for start in range(0, len(own), _MOST_TEXTS)):
            texts = [(reading.words, reading.cache) for reading in batch]
            for reading, found in zip(batch, punctuator.read_many(texts), strict=True):
                reading.found = found


_FORMATS = {kind.format_version: kind for kind in (UncachedPunctuator, Punctuator)}


def word_logits(scores: Any, word: Any, later: int) -> Any:
    """The logits of `MARKS` and `CASES` for a word, or an array of words, when `later` more have been read.

    `scores` [words, outputs] are those of each word's first piece. Each later word has a say, because a sentence's
    first words show best that another has ended, and the newest has a second one, which stands for how much is known.
    """
    scores = scores.reshape(-1, 2, LOOK_AHEAD + 1, _LABELS)
    return sum(scores[word + distance, 0, distance] for distance in range(later + 1)) + scores[word + later, 1, later]


@cache
def bundled_punctuator(language: str | None) -> Punctuator | None:
    """The one that comes with laf-hf for a code such as `en`, if any. All translators share it."""
    path = _BUNDLED / (language or "und") / PUNCTUATOR_NAME
    return Punctuator.load(path) if path.is_file() else None


def as_stored(weights: Tensor) -> Tensor:
    """The values that come back from a file."""
    return _restored("", _rounded("", weights.numpy()))


def _firsts(sizes: Sequence[int]) -> np.ndarray:
    """Where the last words start, counted from the end, if they have so many pieces."""
    return -np.cumsum(sizes[::-1])[::-1]


def _estimates(logits: np.ndarray) -> list[Estimate]:
    odds = [np.exp(part - part.max(-1, keepdims=True)) for part in np.split(logits, [len(MARKS)], -1)]
    return list(map(Estimate, *((part / part.sum(-1, keepdims=True)).tolist() for part in odds)))


def _rounded(name: str, weights: np.ndarray) -> dict[str, np.ndarray]:
    if weights.ndim < 2 or len(weights) < CONTEXT:  # small, and more easily harmed
        return {name: weights}
    steps = np.maximum(_STEP * weights.std(1), np.abs(weights).max(1) / 127 + 1e-9)[:, None]
    return {name: np.rint(weights / steps).astype(np.int8), f"{name}.step": steps}


def _restored(name: str, stored: Any) -> Tensor:
    return torch.from_numpy(stored[name] * stored.get(f"{name}.step", np.float32(1)))
