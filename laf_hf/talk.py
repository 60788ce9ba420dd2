"""An endless source, cut into sentences and translated. Whoever owns the engine steps it, so talks can share one."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeVar

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.utterance import Utterance
from laf_hf.policies.base import Policy
from laf_hf.segmentation.segmenter import Segmenter
from laf_hf.text.scripts import size_in_words
from laf_hf.text.words import SourceWord, WordCodec

Result = TypeVar("Result")
Work = Generator[None, None, Result]  # yields whenever it needs a step of the engine

SENTENCE_PAUSE = 1.0  # seconds
_MOST_UNANSWERED = 8  # source words after the model has finished


@dataclass(frozen=True)
class Word:
    """A committed target word.

    Args:
        delay: Source words pushed since its sentence began, by the time the caller got the word.
        source_span: The source words that it was made from, as a slice of all the words of the stream.
        sentence: Its sentence, counted from 0.
        joined: No space comes before it, as between Chinese characters.
    """

    text: str
    delay: int
    source_span: tuple[int, int]
    sentence: int = 0
    joined: bool = False


class Talk:
    """What `Stream` does. Without a `segmenter`, only the caller ends sentences.

    Attributes:
        pushed, sentence_start: All source words so far, and those before the open sentence.
    """

    def __init__(self, engine: Engine, policy: Policy, codec: WordCodec, segmenter: Segmenter | None) -> None:
        self.finish_reason: str | None = None
        self.pushed = 0
        self._segmenter = segmenter
        self._utterance = Utterance(engine, policy, codec)
        self._sentence = self.sentence_start = 0
        self._last_character = " "
        self._unanswered: list[SourceWord] = []  # read since the last target word
        self._fork: Talk | None = None

    @property
    def lengths(self) -> tuple[int, int]:
        """g(i) and L_i of the open sentence, in tokens."""
        rows = [segment.row for segment in self._utterance.segments]
        return (len(rows[-1].source.ids), rows[-1].length) if rows else (0, 0)

    def read(self, text: str) -> list[SourceWord]:
        """The words that `push` would take from `text`. It refuses the same texts, and changes nothing."""
        return self._utterance.codec.read(text, self._last_character)

    def push(self, text: str, final: bool) -> Work[list[Word]]:
        source, target = self.read(text), []
        self.pushed += len(source)
        self._last_character = text[-1:] or self._last_character
        for number, word in enumerate(source, start=1):
            releases = [([word], False)] if self._segmenter is None else self._segmenter.push(word)
            if final and number == len(source) and releases:
                # The model is trained to see the end together with the last word.
                *releases, (words, ends) = releases
                held = self._held()
                releases += [(words, True), (held, True)] if ends else [([*words, *held], True)]
            for words, ends in releases:
                target += yield from self._advance(words, ends)
            target += yield from self._recover()
        if final:
            target += yield from self._advance(self._held(), True)
        return target

    def pause(self, seconds: float) -> Work[list[Word]]:
        check_pause(seconds)
        return (yield from self.push("", final=self._segmenter is not None and seconds >= SENTENCE_PAUSE))

    def draft(self, tentative: str) -> Work[list[Word]]:
        """What pushing `tentative` and then ending the sentence would commit. It is worked out on a copy."""
        self.read(tentative)
        ours = self._utterance
        fork = self._fork = Talk(ours.engine, ours.policy, ours.codec, self._segmenter and self._segmenter.fork())
        try:
            fork._utterance.push([word for segment in ours.segments for word in segment.words], final=False)
            yield from fork._advance([], False)  # decoding is deterministic, so this repeats what is committed
            fork._last_character, fork._unanswered = self._last_character, list(self._unanswered)
            fork._utterance.last_word = ours.last_word
            return [*(yield from fork.push(tentative, False)), *(yield from fork.push("", True))]
        finally:
            fork.close()
            self._fork = None

    def close(self) -> None:
        """Give the engine's rows back."""
        self._utterance.abandon()
        if self._fork is not None:
            self._fork.close()

    def _held(self) -> list[SourceWord]:
        return [] if self._segmenter is None else self._segmenter.end()

    def _advance(self, source: Sequence[SourceWord], ends: bool) -> Work[list[Word]]:
        utterance, start = self._utterance, self.sentence_start
        utterance.push(source, ends)
        while utterance.can_go_on:
            yield
        target = [
            Word(
                word.text,
                self.pushed - start,
                (start + word.span[0], start + word.span[1]),
                self._sentence,
                word.joined,
            )
            for word in utterance.collect()
        ]
        utterance.token_delays.clear()  # or a sentence that is never ended would grow
        self._unanswered = [] if target or ends or self._segmenter is None else [*self._unanswered, *source]
        if ends and utterance.words_pushed:
            self.finish_reason = utterance.finish_reason
            self._sentence, self.sentence_start = self._sentence + 1, start + utterance.words_pushed
            self._utterance = Utterance(
                utterance.engine, utterance.policy, utterance.codec, last_word=utterance.last_word
            )
        return target

    def _recover(self) -> Work[list[Word]]:
        """If the model has long finished and the source goes on, an end was missed. Translate the rest by itself."""
        rest, utterance = self._unanswered, self._utterance
        if (
            sum(size_in_words(word.text) for word in rest) < _MOST_UNANSWERED
            or not utterance.segments[-1].row.would_end
        ):
            return []
        target = yield from self._advance([], True)
        if len(rest) < utterance.words_pushed and len(target) < _MOST_UNANSWERED // 2:
            self.sentence_start -= len(rest)
            for word in rest:
                target += yield from self._advance([word], False)
        return target


def check_pause(seconds: float) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds >= 0:
        raise ValueError(f"a pause must be a number of seconds, at least 0, not {seconds!r}")
