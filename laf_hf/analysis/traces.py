"""What a model did with each sentence, step by step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from laf_hf.analysis.watching import WatchedEngine
from laf_hf.decoding.row import Row
from laf_hf.decoding.utterance import Utterance, encode_words
from laf_hf.evaluation.instances import Instance
from laf_hf.policies.base import Policy
from laf_hf.translator import Translator

_ROWS = 64
_LINES_IN_FLIGHT = 256


@dataclass(frozen=True)
class Trace:
    """One sentence of J source and I target tokens, with eos on both sides.

    Args:
        source_words: [J], each token's word, counted from 0. Eos is a word of its own.
        target_words: [I], likewise, where a word is what the caller got at once.
        delays, lengths: [I], g(i) and L_i in tokens.
        read: [I, J], the attention on the source.
        future: [I, L], the attention on the future positions. L is at least J.
    """

    instance: Instance
    source_ids: list[int]
    target_ids: list[int]
    source_words: np.ndarray
    target_words: np.ndarray
    delays: np.ndarray
    lengths: np.ndarray
    read: np.ndarray
    future: np.ndarray

    @property
    def words_read(self) -> np.ndarray:
        """[I], the source words begun at each step. The end counts as one."""
        return self.source_words[self.delays - 1] + 1


def fits(translator: Translator, source: str) -> bool:
    """Whether the line is translated as one sentence, neither blank nor split at the length limit."""
    limit = translator.config.max_source_length
    return 0 < sum(map(len, encode_words(translator.tokenizer, source, limit))) < limit


def trace(
    translator: Translator, lines: Sequence[Instance], policy: Policy, true_length: bool = False
) -> Iterator[Trace]:
    """Translate the sources of `lines`, which must fit. `true_length` tells the model J in place of its guess."""
    rules, tokenizer = translator.model._rules(), translator.tokenizer
    for start in range(0, len(lines), _LINES_IN_FLIGHT):
        group = lines[start : start + _LINES_IN_FLIGHT]
        engine = WatchedEngine(translator.model.model, rules, min(_ROWS, len(group)))
        started = []
        for line in group:
            words = encode_words(tokenizer, str(line.source), rules.config.max_source_length)
            utterance = Utterance(engine, policy, tokenizer, true_length)
            utterance.push(words, final=True)
            started.append((line, utterance, engine.joined[-1], [*map(len, words), 1]))
        for line, utterance, row, sizes in started:
            while utterance.is_in_flight:
                engine.step()
            committed = list(utterance.collect())
            text, delays = " ".join(word for word, _, _ in committed), [delay for _, delay, _ in committed]
            instance = Instance(line.index, text, delays, line.source_length, line.references, line.source)
            yield _trace(instance, row, sizes, engine.attention.pop(row))


def _trace(instance: Instance, row: Row, sizes: list[int], attention: Mapping[int, tuple]) -> Trace:
    places = range(len(row.rules.config.target_prefix_ids), len(row.steps))
    steps = row.steps[places.start :]
    lengths = np.array([step.length for step in steps])
    read, future = np.zeros((len(steps), sum(sizes))), np.zeros((len(steps), max(sum(sizes), lengths.max())))
    for step, place in enumerate(places):
        for matrix, weights in zip((read, future), attention[place], strict=True):
            matrix[step, : len(weights)] = weights
    ends = [end for end, _ in row.word_ends if end > places.start]
    return Trace(
        instance,
        row.source.ids,
        [step.token for step in steps],
        source_words=np.repeat(np.arange(len(sizes)), sizes),
        target_words=np.searchsorted(np.unique(ends), places, side="right"),
        delays=np.array([step.delay for step in steps]),
        lengths=lengths,
        read=read,
        future=future,
    )
