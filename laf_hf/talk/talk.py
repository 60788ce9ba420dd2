"""An endless source, cut into sentences and translated. Whoever owns the engine steps it, so talks can share one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.reader import Reader
from laf_hf.decoding.sentence import Sentence, Settings
from laf_hf.policies.base import check_count
from laf_hf.talk.hypothesis import Hypothesis
from laf_hf.talk.segmenter import Segmenter
from laf_hf.talk.sentence_words import SentenceWords, SourceWords
from laf_hf.talk.work import Work
from laf_hf.text.words import SourceWord, WordCodec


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
    """What a stream does. Each method that decodes is `Work`, and checks its input before it changes anything.

    A sentence that is too long for the model is decoded in parts, each a `Sentence` of the engine. Its words keep
    one sentence number, and their delays go on counting.

    Attributes:
        pushed, sentence_start: All source words so far, and those before the open sentence.
        on_part: Gets each part when it has finished, for those who count in tokens.
        foresight: The paper's oracle. Given all the source words to come, the model is told J in place of its guess.
    """

    def __init__(self, engine: Engine, settings: Settings, codec: WordCodec, segmenter: Segmenter) -> None:
        self.engine, self.settings, self.codec = engine, settings, codec
        self.finish_reason: str | None = None
        self.pushed = self.sentence_start = 0
        self.on_part: Callable[[SentenceWords], None] | None = None
        self.foresight: Sequence[SourceWord] = ()
        self._segmenter, self._hypothesis = segmenter, Hypothesis()
        self._part: SentenceWords | None = None
        self._sentence_number = self._sentence_words = 0
        self._was_cut_short = False  # the bound on output has ended a part of the open sentence
        self._last_character, self._last_target_word = " ", ""
        self._unusable: str | None = None

    @property
    def lengths(self) -> tuple[int, int]:
        """g(i) and L_i of the open sentence, in tokens."""
        return (self._part.sentence.source.tokens, self._part.sentence.length) if self._part else (0, 0)

    @property
    def is_usable(self) -> bool:
        return self._unusable is None

    def split(self, text: str) -> list[SourceWord]:
        """The words that `push` would take from `text`. It refuses the same texts, and changes nothing."""
        self._check_usable()
        return self.codec.read(text, self._last_character)

    def push(self, text: str, final: bool) -> Work[list[Word]]:
        words = self.split(text)
        if final and not words:
            words = list(self._hypothesis.held)
        self._last_character = text[-1:] or self._last_character
        if final:
            self._hypothesis = Hypothesis()
        elif words:  # they take the place of those that were held back
            self._hypothesis = replace(self._hypothesis, held=())
        return (yield from self.push_words(words, final))

    def push_words(self, source: Sequence[SourceWord], final: bool) -> Work[list[Word]]:
        target: list[Word] = []
        with self._unusable_if_stopped():
            self.pushed += len(source)
            for number, word in enumerate(source, start=1):
                for words, ends in self._segmenter.push(word, is_last=final and number == len(source)):
                    target += yield from self._translate(words, ends)
                target += yield from self._recover_missed_end()
            if final:
                target += yield from self._translate(self._segmenter.end(), True)
        return target

    def pause(self, seconds: float) -> Work[list[Word]]:
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds >= 0:
            raise ValueError(f"a pause must be a number of seconds, at least 0, not {seconds!r}")
        ends, before = self._segmenter.ends_at_pause(seconds), self._hypothesis
        target = yield from self.push("", final=ends)
        if ends:
            self._hypothesis = before.after_pause()
        return target

    def revise(self, hypothesis: str, stable: int, final: bool) -> Work[list[Word]]:
        check_count("stable", stable, least=0)
        words = self.split(hypothesis)
        done = self._hypothesis.already_pushed(words)
        count = len(words) if final else max(done, stable)
        if final:
            self._hypothesis = Hypothesis()
        elif self._hypothesis.stable_at_pause is None or not 0 < done == len(words):  # else the silence goes on
            self._hypothesis = Hypothesis(words[:count], words[count:])
        if new := words[done:count]:
            self._last_character = new[-1].text[-1]
        return (yield from self.push_words(new, final))

    def draft(self, tentative: str | None, engine: Engine | None = None) -> Work[list[Word]]:
        """What a fork commits if it gets `tentative`, by default the words held back, and then the sentence ends."""
        words = self._hypothesis.held if tentative is None else self.split(tentative)
        fork = self.fork(engine or self.engine)
        try:
            return [*(yield from fork.push_words(words, False)), *(yield from fork.push_words([], True))]
        finally:
            fork.close()

    def fork(self, engine: Engine) -> "Talk":
        """An independent copy that decodes in `engine`, which is this talk's or another for the same model."""
        self._check_usable()
        fork = copy(self)
        fork.engine, fork._segmenter = engine, self._segmenter.fork()
        if self._part is not None:
            fork._part = self._part.fork(engine.fork(self._part.sentence, self.engine))
        return fork

    def close(self, reason: str = "it is closed") -> None:
        """Give the engine's slot back."""
        self._unusable = self._unusable or reason
        if self._part is not None:
            self.engine.leave(self._part.sentence)
            self._part = None

    def _check_usable(self) -> None:
        if self._unusable:
            raise RuntimeError(f"this stream is unusable, because {self._unusable}; open a new one")

    @contextmanager
    def _unusable_if_stopped(self) -> Iterator[None]:
        """Work that stops half way has counted words that it never translated, and lost others that it had."""
        self._check_usable()
        try:
            yield
        except BaseException:
            self.close("an earlier call was interrupted or failed")
            raise

    def _translate(self, source: Sequence[SourceWord], ends: bool) -> Work[list[Word]]:
        """Give the model more words of the open sentence, and decode until it waits for more or has finished."""
        target: list[Word] = []
        for number, word in enumerate(source, start=1):
            is_last = ends and number == len(source)
            if self._part is not None and not self._part.push(word, is_last):
                self._part.end()
                target += yield from self._decode()
            if self._part is None:
                self._open_part().push(word, is_last)
            self._sentence_words += 1
        if ends and not source and self._part is not None:
            self._part.end()
        target += yield from self._decode()
        self._segmenter.note_answer(source, was_answered=bool(target) or ends)
        if ends and self._sentence_words:
            self.finish_reason = "length" if self._was_cut_short else "eos"
            self.sentence_start += self._sentence_words
            self._sentence_number, self._sentence_words, self._was_cut_short = self._sentence_number + 1, 0, False
        return target

    def _open_part(self) -> SentenceWords:
        backend, first_word = self.engine.backend, self.sentence_start + self._sentence_words
        sentence = Sentence(backend, self.settings, Reader(backend.vocabulary))
        if self.foresight:
            sentence.true_length = len(SourceWords.leading(self.codec, self.foresight[first_word:]).word_of_token) + 1
        self.engine.join(sentence)
        self._part = SentenceWords(self.codec, sentence, first_word)
        return self._part

    def _decode(self) -> Work[list[Word]]:
        if (part := self._part) is None:
            return []
        sentence, delay, target = part.sentence, self.pushed - self.sentence_start, []
        while sentence.read():
            yield
            self._check_usable()  # it may have been closed meanwhile
        if sentence.error is not None:
            raise sentence.error
        for text, joined, span in part.new_words(self._last_target_word):
            target.append(Word(text, delay, span, self._sentence_number, joined))
            self._last_target_word = text
        if sentence.finish_reason is not None:
            self._part, self._was_cut_short = None, self._was_cut_short or sentence.finish_reason == "length"
            if self.on_part is not None:
                self.on_part(part)
        return target

    def _recover_missed_end(self) -> Work[list[Word]]:
        """End a sentence that the model has long finished, and translate the words since then as a new one."""
        rest = self._segmenter.after_missed_end(self._part is not None and self._part.sentence.proposed_end)
        if not rest:
            return []
        had_answer = len(rest) < self._sentence_words
        target = yield from self._translate([], True)
        if had_answer and self._segmenter.leaves_out(target):
            self.sentence_start -= len(rest)
            for word in rest:
                target += yield from self._translate([word], False)
        return target
