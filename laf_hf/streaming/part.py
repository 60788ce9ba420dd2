"""The part of a sentence that is being decoded, mostly all of it: source words in, committed target words out."""

from collections.abc import Sequence
from copy import copy
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from laf_hf.decoding.sentence import Sentence
from laf_hf.decoding.target import Step
from laf_hf.text.punctuation import ends_in_full_stop
from laf_hf.text.scripts import runs_on
from laf_hf.text.words import Chunk, SourceWord, WordCodec

_WORDS_A_TOKEN = 3  # more characters than the pieces of a Chinese or Japanese vocabulary have on average


class TargetWord(NamedTuple):
    """A word, its tokens from `start` to `stop`, and how many source words had been given to the model by then.

    Args:
        is_put: It is a term or a literal, shown in the place of what those tokens spell.
    """

    text: str
    joined: bool
    start: int
    stop: int
    read: int
    is_put: bool = False

    @property
    def spaced(self) -> str:
        return self.text if self.joined else f" {self.text}"


def spelt(words: Sequence[TargetWord]) -> tuple[str, list[int]]:
    """Their text, with a space before the first, and where each word starts in it. The last bound is its end."""
    return "".join(word.spaced for word in words), list(accumulate((len(word.spaced) for word in words), initial=0))


def columns(words: Sequence[TargetWord] | Sequence[SourceWord]) -> int:
    """Their length in a terminal, where a Chinese character counts as two letters."""
    return sum(cell_len(word.text) + (not word.joined) for word in words)


class SourceWords:
    """As many words as fit under the model's length limit.

    Attributes:
        word_of_token: For each of their tokens, its word, counted from 0.
    """

    def __init__(self, codec: WordCodec) -> None:
        self.codec = codec
        self.words: list[SourceWord] = []
        self.word_of_token: list[int] = []

    @classmethod
    def leading(cls, codec: WordCodec, words: Sequence[SourceWord]) -> "SourceWords":
        """The first of `words` that fit together."""
        source = cls(codec)
        for word in words:
            if source.add(word) is None:
                break
        return source

    def add(self, word: SourceWord) -> Chunk | None:
        """What the model is to read for it, or None if there is no room."""
        # Characters that the vocabulary lacks all become one token, so words are bounded too.
        if len(self.words) >= _WORDS_A_TOKEN * self.codec.config.max_source_length:
            return None
        chunk = self.codec.chunk(self.words, word)
        kept = len(self.word_of_token) - (chunk.replaces or 0)
        if self.words and kept + len(chunk.ids) >= self.codec.config.max_source_length:
            return None
        self.word_of_token[kept:] = [len(self.words)] * len(chunk.ids)
        self.words.append(word)
        return chunk


class Part(SourceWords):
    """Feeds a `Sentence` one chunk for each source word, and spells what it commits.

    A word that the sentence has committed can still be taken back here, until `deliver` gives it to the caller.

    Args:
        first_word: The place of its first word among all the words of the talk.
        last_word: The target word before its own.
        has_guards: Spell the unknown token, which a tokenizer would drop, and keep unknown emoji from the model.

    Attributes:
        left_out: The source words after `words` that the model has read and not translated. With any, it must
            not be made to go on, since it might translate them after all.
        read_before: How many of its words an earlier part has left out.
    """

    def __init__(
        self, codec: WordCodec, sentence: Sentence, first_word: int, last_word: str = "", has_guards: bool = False
    ) -> None:
        super().__init__(codec)
        self.sentence = sentence
        self.first_word = first_word
        self.delivered: list[TargetWord] = []
        self.left_out: Sequence[SourceWord] = ()
        self.read_before = 0
        self._last_word = last_word
        self._has_guards = has_guards

    @property
    def source(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def is_finished(self) -> bool:
        return self.sentence.finish_reason is not None

    def fork(self, sentence: Sentence) -> "Part":
        fork = copy(self)
        fork.words = self.words.copy()
        fork.word_of_token = self.word_of_token.copy()
        fork.delivered = self.delivered.copy()
        fork.sentence = sentence
        return fork

    def push(self, word: SourceWord, final: bool) -> bool:
        """Returns False if there is no room for it."""
        word = self.codec.without_unknown_pictographs(word) if self._has_guards else word
        if self.words and self.words[-1].is_ahead:
            self._settle(word)
            if final:
                self.end()
            return True
        if (chunk := self.add(word)) is not None:
            self.sentence.source.add(chunk._replace(final=final))
        return chunk is not None

    def end(self) -> None:
        self.sentence.source.add(Chunk([], final=True))

    def _settle(self, word: SourceWord) -> None:
        """It takes the place of the word that was read ahead. With no room for its mark, the model keeps that one."""
        ahead = self.words[-1]
        kept = len(self.word_of_token) - len(ahead.ids)
        if kept + len(word.ids) >= self.codec.config.max_source_length:
            word = ahead._replace(is_ahead=False)
        self.words[-1] = word
        self.word_of_token[kept:] = [len(self.words) - 1] * len(word.ids)
        self.sentence.source.rewrite_last(Chunk(word.ids, word.spaced, replaces=len(ahead.ids)))

    def last_source_of(self, word: TargetWord) -> SourceWord:
        return [*self.words, *self.left_out][: max(word.read, self.read_before)][-1]

    def leave_out(self, covered: int) -> None:
        """Keep only the first so many source words. The sentence must have finished."""
        self.left_out = self.words[covered:]
        self.words = self.words[:covered]
        self.word_of_token = [word for word in self.word_of_token if word < covered]

    def attention_by_word(self, step: Step) -> np.ndarray:
        """A target token's attention on each source word, [len(words)]."""
        size = len(self.words)
        if step.alignment is None or not len(weights := step.alignment.weights):
            return np.zeros(size)
        by_text = self.sentence.vocabulary.source is None
        owners = np.array(step.alignment.units) - 1 if by_text else np.array(self.word_of_token[: len(weights)])
        return np.bincount(owners.astype(int), weights[: len(owners)], minlength=size)[:size]

    def undelivered(self) -> list[TargetWord]:
        """The words that the sentence has committed since the last delivery."""
        target = self.sentence.target
        words = self.delivered[-1:]
        first = len(self.sentence.vocabulary.tag)
        last_start, start = (words[0].start, words[0].stop) if words else (first, first)
        for stop, read in target.word_ends:
            if stop <= start:
                continue
            before = target.tokens[last_start:start]
            # A mark at the start may stand for a source word that the model cannot spell.
            opens = ends_in_full_stop(words[-1].text) if words else self.codec.can_spell(self.words[0])
            for text, joined in self.codec.write(before, target.tokens[start:stop], self._has_guards, opens):
                last = words[-1].text if words else self._last_word
                if not words and self.read_before and self.words[0].text.islower() and not ends_in_full_stop(last):
                    text = self.codec.in_mid_sentence(text)
                    joined |= text == ","
                words.append(TargetWord(text, joined or (not words and runs_on(last)), start, stop, read))
                last_start = start
            start = stop
        return words[len(self.delivered[-1:]) :]

    def deliver(self, words: Sequence[TargetWord]) -> None:
        self.delivered += words
