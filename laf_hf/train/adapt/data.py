"""What `laf adapt` learns from: some sentences, the model's own translations, and real drafts with their harm."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import exp
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from laf_hf.backends.base import Backend, BaseBackend, Needs
from laf_hf.backends.runtime import Runtime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.reader import Reader
from laf_hf.decoding.search import Constraints
from laf_hf.decoding.sentence import Sentence, Settings
from laf_hf.errors import InputError
from laf_hf.policies import Full, Learned
from laf_hf.streaming.batches import run_together
from laf_hf.streaming.work import Work, decoding
from laf_hf.text.files import read_lines
from laf_hf.text.punctuation import ends_sentence, opens_sentence
from laf_hf.text.words import WordCodec

_MOST_LINES = 500_000  # of each file, so that its size does not decide the run's time
_LONGEST_LINE = 20_000  # characters
_LONGEST_TO_LEARN = 48  # tokens. A stream's cost grows with the square of its length
_FEWEST_SENTENCES = 20
_HELD_BACK_SHARE = 5
AnySentence = TypeVar("AnySentence", bound=Sentence)

_HARM_SCALE = 4  # nats. A word that is far worse than the best spoils its sentence no more than one that is worse
_EXPLORING_THRESHOLDS = (1.0, 3.0)
_EXPLORING_NOISE = 0.7


class Sentences(NamedTuple):
    train: list[str]
    held_back: list[str]


def choose_sentences(paths: Sequence[Path], codec: WordCodec, train: int, held_back: int, seed: int) -> Sentences:
    """A random sample of at most so many distinct sentences. A small file has a fifth held back."""
    lines = [
        line[:_LONGEST_LINE] for path in paths for line in islice(filter(str.strip, read_lines(path)), _MOST_LINES)
    ]
    random.Random(seed).shuffle(lines)
    tokens: dict[str, int] = {}
    short = 0
    for sentence in (sentence for line in lines for sentence in _split(line, codec)):
        if sentence not in tokens and (size := _size(sentence, codec)):
            tokens[sentence] = size
            short = short + (size <= _LONGEST_TO_LEARN)
            if short >= max(train + held_back, _HELD_BACK_SHARE * held_back, _FEWEST_SENTENCES):
                break
    if short < _FEWEST_SENTENCES:
        raise InputError(
            f"adapting needs at least {_FEWEST_SENTENCES} different sentences, each of two words or more and at most "
            f"{_LONGEST_TO_LEARN} tokens; found {short} in {', '.join(map(str, paths))}"
        )
    # Those held back may be of any length, since lag depends on that.
    sentences = list(tokens)
    cut = min(held_back, short // _HELD_BACK_SHARE)
    return Sentences([text for text in sentences[cut:] if tokens[text] <= _LONGEST_TO_LEARN][:train], sentences[:cut])


def _split(line: str, codec: WordCodec) -> Iterator[str]:
    """A line may be a paragraph."""
    words = codec.split(line)
    language = codec.config.source_lang
    sentence: list[str] = []
    text = ""
    for (word, joined), (following, _) in zip(words, [*words[1:], ("", False)], strict=True):
        ends = ends_sentence(sentence, word, language)
        sentence.append(word)
        text += word if joined else f" {word}"
        if not following or ends or (ends is None and opens_sentence(word, following, language)):
            yield text.lstrip()
            sentence = []
            text = ""


def _size(sentence: str, codec: WordCodec) -> int:
    """Its tokens, or 0 if it is too long for the model or leaves a policy nothing to decide."""
    try:
        words = codec.read(sentence)
    except InputError:  # a word longer than the model's sentences
        return 0
    # A character may take more tokens in its sentence than alone, so half of the limit is kept spare.
    size = sum(len(word.ids) for word in words)
    return size if len(words) > 1 and 2 * size < codec.config.max_source_length else 0


class WholeSentence(NamedTuple):
    """Source ids with no end token, the tokens read after each unit but the last, and the model's own target."""

    source: list[int]
    cuts: list[int]
    target: list[int]
    target_units: int


class Draft(NamedTuple):
    """A unit that a policy was asked about: the target up to its end, where it starts, and its signals [SIGNALS]."""

    target: tuple[int, ...]
    start: int
    signals: np.ndarray


class _Exploring(Sentence):
    """Keeps its drafts. There is no head yet, so a unit's risk is its improbability, with noise to vary the states."""

    def __init__(self, backend: BaseBackend, settings: Settings, source: Reader, chance: random.Random) -> None:
        super().__init__(backend, settings, source)
        self.drafts: list[Draft] = []
        self._chance = chance

    def risk(self, signals: np.ndarray) -> float:
        tokens = self.target.tokens
        self.drafts.append(Draft(tuple(tokens), len(tokens) - len(self.target.open_unit), signals))
        return min(1.0, (1 - float(signals[0])) * exp(self._chance.gauss(0, _EXPLORING_NOISE))) / 2


def whole_sentences(runtime: Runtime, texts: Iterable[str]) -> Iterator[WholeSentence]:
    engine = Engine(runtime.backend())
    settings = Settings.of(runtime, Full())
    sentences = (Sentence(engine.backend, settings, _reader(runtime, engine, text)) for text in texts)
    for sentence in _decoded(engine, sentences):
        source, target = sentence.source, sentence.target
        yield WholeSentence(source.ids, source.unit_ends[:-1], target.tokens, target.written)


def labelled_drafts(runtime: Runtime, texts: Iterable[str], seed: int) -> Iterator[list[list[float]]]:
    """For each text, a row for each draft of its stream: the signals, and then the harm."""
    engine = Engine(runtime.backend())
    teacher = runtime.backend()
    assert isinstance(teacher, Backend)

    def exploring(text: str) -> _Exploring:
        chance = random.Random(f"{seed} {text}")  # the same in any process, and after a resume
        policy = Learned(chance.uniform(*_EXPLORING_THRESHOLDS), min_probability=0)
        settings = Settings(policy, prompt=runtime.prompt)
        return _Exploring(engine.backend, settings, _reader(runtime, engine, text), chance)

    sentences = _decoded(engine, map(exploring, texts))
    while group := list(islice(sentences, teacher.batch_size)):
        for sentence, regrets in zip(group, _regrets(teacher, group), strict=True):
            harms = (1 - exp(-regrets[draft[:2]] / _HARM_SCALE) for draft in sentence.drafts)
            yield [[*draft.signals.tolist(), harm] for draft, harm in zip(sentence.drafts, harms, strict=True)]


@torch.inference_mode()
def _regrets(teacher: Backend, sentences: list[_Exploring]) -> list[dict[tuple, float]]:
    """For each draft, the log-probability that it gives up against the best tokens, once the whole source is known.

    The teacher continues the stream's own committed words. So a synonym costs next to nothing, and an earlier
    mistake is not charged again.
    """
    vocabulary = teacher.vocabulary
    constraints = Constraints(teacher.vocabulary)
    boundaries = np.asarray(vocabulary.target.boundaries)
    slots = [teacher.open(sentence.settings.prompt) for sentence in sentences]
    teacher.read(slots, [sentence.source.source(0) for sentence in sentences])
    regrets = [dict.fromkeys((draft[:2] for draft in sentence.drafts), 0.0) for sentence in sentences]
    queues = [iter(list(found)) for found in regrets]
    # Each round takes every sentence's next draft. It shares its start with the last, which the backend has cached.
    while asked := [(at, *draft) for at, queue in enumerate(queues) for draft in islice(queue, 1)]:
        places, targets, starts = zip(*asked, strict=True)
        scores = teacher.score([slots[at] for at in places], list(map(list, targets)), starts, [Needs()] * len(asked))
        parts = scores.logits.float().split([len(target) - start + 1 for _, target, start in asked])
        for (at, target, start), logits in zip(asked, parts, strict=True):
            must_start_word = vocabulary.peeks and start > len(vocabulary.tag)
            constraints.apply(logits, [must_start_word, *[False] * (len(logits) - 1)])
            rows = logits.cpu().numpy()
            unit = list(target[start:])
            regret = (rows[:-1].max(1) - rows[range(len(unit)), unit]).sum()
            if vocabulary.peeks:  # the word may be cut short, as the first half of a compound is
                regret += rows[-1].max() - rows[-1, boundaries].max()
            regrets[at][target, start] = float(regret)
    for slot in slots:
        teacher.close(slot)
    return regrets


def _reader(runtime: Runtime, engine: Engine, text: str) -> Reader:
    words = runtime.codec.read(text)
    chunks = [runtime.codec.chunk(words[:index], word) for index, word in enumerate(words)]
    return Reader(engine.backend.vocabulary, iter([*chunks[:-1], chunks[-1]._replace(final=True)]))


def _decoded(engine: Engine, sentences: Iterable[AnySentence]) -> Iterator[AnySentence]:
    def work(sentence: AnySentence) -> Work[AnySentence]:
        engine.join(sentence)
        yield from decoding(sentence)
        return sentence

    return run_together(engine, map(work, sentences))
