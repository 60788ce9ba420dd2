"""What a model did with each sentence, step by step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from laf_hf.analysis.watching import WatchedEngine
from laf_hf.decoding.row import Row
from laf_hf.decoding.utterance import Utterance
from laf_hf.evaluation.instances import Instance, instance_of
from laf_hf.policies.base import Policy
from laf_hf.translator import Translation, Translator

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
    codec = translator._codec
    words = codec.read(source)
    tokens = sum(len(codec.continuation(words[index - 1 : index], word)) for index, word in enumerate(words))
    return 0 < tokens < translator.config.max_source_length


def trace(
    translator: Translator, lines: Sequence[Instance], policy: Policy, true_length: bool = False
) -> Iterator[Trace]:
    """Translate the sources of `lines`, which must fit. `true_length` tells the model J in place of its guess."""
    rules, codec = translator.model._rules(), translator._codec
    for start in range(0, len(lines), _LINES_IN_FLIGHT):
        group = lines[start : start + _LINES_IN_FLIGHT]
        engine = WatchedEngine(translator.model.model, rules, min(_ROWS, len(group)))
        started = []
        for line in group:
            utterance = Utterance(engine, policy, codec, true_length)
            utterance.push(codec.read(str(line.source)), final=True)
            started.append((line, utterance, utterance.segments[-1]))
        for line, utterance, segment in started:
            while utterance.is_in_flight:
                engine.step()
            translation = Translation.collected(str(line.source), utterance)
            instance = instance_of(line.index, translation, len(segment.words), line.references)
            words = [*segment.word_of_token, len(segment.words)]
            yield _trace(instance, segment.row, words, engine.attention.pop(segment.row))


def _trace(instance: Instance, row: Row, words: list[int], attention: Mapping[int, tuple]) -> Trace:
    places = range(len(row.rules.config.target_prefix_ids), len(row.steps))
    steps = row.steps[places.start :]
    lengths = np.array([step.length for step in steps])
    read, future = np.zeros((len(steps), len(words))), np.zeros((len(steps), max(len(words), lengths.max())))
    for step, place in enumerate(places):
        for matrix, weights in zip((read, future), attention[place], strict=True):
            matrix[step, : len(weights)] = weights[: matrix.shape[1]]
    ends = [end for end, _ in row.word_ends if end > places.start]
    return Trace(
        instance,
        row.source.ids,
        [step.token for step in steps],
        source_words=np.array(words),
        target_words=np.searchsorted(np.unique(ends), places, side="right"),
        delays=np.array([min(step.delay, len(words)) for step in steps]),  # a revision may shorten the source
        lengths=lengths,
        read=read,
        future=future,
    )
