"""An endless source, cut into sentences and translated. Whoever owns the engine steps it, so talks can share one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

from laf_hf.backends.base import Context
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.reader import Reader
from laf_hf.decoding.sentence import Sentence, Settings
from laf_hf.errors import InputError
from laf_hf.policies.base import check_count
from laf_hf.talk.hypothesis import Hypothesis
from laf_hf.talk.intake import Intake
from laf_hf.talk.notices import Notice
from laf_hf.talk.options import Options
from laf_hf.talk.review import Review
from laf_hf.talk.sentence_words import SentenceWords, SourceWords
from laf_hf.talk.work import Work
from laf_hf.text.glossary import Glossary
from laf_hf.text.words import SourceWord, WordCodec, join_words

_NOTICES_KEPT = 1000
_EARLIER_SENTENCES = 3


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


class Passage(NamedTuple):
    """Repaired source words as a talk gave them to its model, whether they end their part, and its counts then."""

    words: Sequence[SourceWord]
    ends: bool
    sentence: int
    sentence_start: int
    pushed: int
    waiting: int

    @property
    def as_words(self) -> list[Word]:
        """Captions in the source language."""
        delay, start = self.pushed - self.sentence_start, self.sentence_start
        return [Word(word.text, delay, (start, word.place), self.sentence, word.joined) for word in self.words]


class Talk:
    """What a stream does. Each method that decodes is `Work`, and checks its input before it changes anything.

    A sentence is decoded in parts, each a `Sentence` of the engine, if it is too long for the model, or if the caller
    ends the sentences and gives several as one. Its words keep one sentence number, and their delays go on counting.

    Attributes:
        pushed, sentence_start: All source words so far, and those before the open sentence.
        notices: The latest ones that have not been taken.
        on_part: Gets each part when it has finished, for those who count in tokens.
        passages: If it is a list, it gathers what the model gets. Talks in other languages can `follow` that.
        is_overdue: Once it says so, no more words are taken, and `pushed` leaves them out.
        foresight: The paper's oracle. Given all the source words to come, the model is told J in place of its guess.
    """

    def __init__(self, engine: Engine, settings: Settings, codec: WordCodec, options: Options, intake: Intake) -> None:
        self.engine, self.settings, self.codec, self.options = engine, settings, codec, options
        self.finish_reason: str | None = None
        self.pushed = self.sentence_start = 0
        self.notices = deque[Notice](maxlen=_NOTICES_KEPT)
        self.on_part: Callable[[SentenceWords], None] | None = None
        self.passages: list[Passage] | None = None
        self.is_overdue: Callable[[], bool] = lambda: False
        self.foresight: Sequence[SourceWord] = ()
        self._intake, self._hypothesis = intake, Hypothesis()
        self._review: Review | None = None  # of the open part
        self._sentence_number = self._sentence_words = 0
        self._given = 0  # the place of the last source word that the model has got
        self._shared = 0  # words up to this place are in `passages` already, if the model gets them a second time
        self._said: Sequence[str] = ()  # the words with which the next part must begin
        self._earlier: tuple[tuple[str, str], ...] = ()  # the last sentences, with their translations
        self._was_cut_short = False  # the bound on output has ended a part of the open sentence
        self._last_character, self._last_target_word = " ", ""
        self._unusable: str | None = None

    @property
    def lengths(self) -> tuple[int, int]:
        """g(i) and L_i of the open sentence, in tokens."""
        return (self._part.sentence.source.tokens, self._part.sentence.length) if self._part else (0, 0)

    @property
    def sentence(self) -> int:
        """The number of the open sentence, or of the next."""
        return self._sentence_number

    @property
    def _part(self) -> SentenceWords | None:
        return None if self._review is None else self._review.part

    @property
    def is_usable(self) -> bool:
        return self._unusable is None

    def split(self, text: str) -> list[SourceWord]:
        """The words that `push` would take from `text`. It refuses the same texts, and changes nothing."""
        self._check_usable()
        return self.codec.read(text, self._last_character)

    def push(self, text: str, final: bool, together: bool = False) -> Work[list[Word]]:
        """The words count as if they came one by one. With `together`, the model reads them all before it writes."""
        words = self.split(text)
        if final and not words:
            words = list(self._hypothesis.held)
        self._last_character = text[-1:] or self._last_character
        if final:
            self._hypothesis = Hypothesis()
        elif words:  # they take the place of those that were held back
            self._hypothesis = replace(self._hypothesis, held=())
        return (yield from self.push_words(words, final, together))

    def push_words(self, source: Sequence[SourceWord], final: bool, together: bool = False) -> Work[list[Word]]:
        target: list[Word] = []
        with self._unusable_if_stopped():
            first, self.pushed = self.pushed, self.pushed + len(source)
            size = max(1, len(source)) if together else 1
            for at in range(0, max(1, len(source)), size):
                if at:
                    yield None  # words that need no step must not keep the engine from others either
                if source and self.is_overdue():
                    self.pushed = first + at
                    break
                is_last = final and at + size >= len(source)
                target += yield from self._take(source[at : at + size], first + at, is_last, together)
            if final:
                target += yield from self._translate(self._intake.segmenter.end(), True)
                self._given = self.pushed  # with any fillers at the end
                self._close_sentence()
        return target

    def pause(self, seconds: float) -> Work[list[Word]]:
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds >= 0:
            raise InputError(f"a pause must be a number of seconds, at least 0, not {seconds!r}")
        self._check_usable()
        length, before = round(seconds / self.options.sentence_pause, 9), self._hypothesis
        if length < 1 or self.options.segmentation == "manual":
            return []
        # A recogniser that has heard nothing for so long will not change its last words.
        target = yield from self.push_words(before.held, False)
        self._hypothesis = before.after_pause()
        if self._intake.ends_at_pause(length, self.pushed):
            target += yield from self.push_words([], True)
        return target

    def follow(self, passages: Sequence[Passage]) -> Work[list[Word]]:
        """Translate what another talk has repaired and cut, in place of text of its own. The sentences are the same."""
        target: list[Word] = []
        with self._unusable_if_stopped():
            room = self.codec.config.max_source_length - 1
            for words, ends, sentence, sentence_start, pushed, waiting in passages:
                self._sentence_number, self.sentence_start, self.pushed = sentence, sentence_start, pushed
                encoded = self.codec.ids_of([word.text for word in words])
                source = [word._replace(ids=ids[:room]) for word, ids in zip(words, encoded, strict=True)]
                target += yield from self._translate(source, ends, waiting)
        return target

    def start_at(self, sentence: int, place: int, shared: int, said: Sequence[str] = ()) -> None:
        """Make a new talk go on from the start of a sentence of an earlier one, after `place` source words.

        Args:
            shared: The place of the last word in the passages of earlier sentences.
            said: Words with which the translation must begin. They come out again.
        """
        self.pushed = self.sentence_start = self._given = place
        self._sentence_number, self._shared, self._said = sentence, shared, said

    def take_notices(self) -> list[Notice]:
        notices = list(self.notices)
        self.notices.clear()
        return notices

    def add_terms(self, terms: Glossary) -> None:
        """They hold for the source words that the model has not got yet."""
        self._check_usable()
        self.options = replace(self.options, glossary=self.options.glossary.plus(terms))
        self._intake.use(self.options.glossary)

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
        fork.engine, fork._intake, fork.notices = engine, self._intake.fork(), copy(self.notices)
        fork.passages = None
        if (review := self._review) is not None:
            fork._review = review.fork(review.part.fork(engine.fork(review.part.sentence, self.engine)))
        return fork

    def close(self, reason: str = "it is closed") -> None:
        """Give the engine's slot back."""
        self._unusable = self._unusable or reason
        if self._part is not None:
            self.engine.leave(self._part.sentence)
            self._review = None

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

    def _take(self, source: Sequence[SourceWord], first: int, final: bool, together: bool) -> Work[list[Word]]:
        """Repair the words after the `first`, cut them into sentences, and translate them."""
        target, repaired = list[Word](), list(self._intake.repaired(source, first, final))
        for number, (word, is_last) in enumerate(repaired, start=1):
            for words, ends in self._intake.segmenter.push(word, is_last):
                target += yield from self._translate(words, ends, waiting=len(repaired) - number if together else 0)
            target += yield from self._recover_missed_end()
        return target

    def _translate(self, source: Sequence[SourceWord], ends: bool, waiting: int = 0) -> Work[list[Word]]:
        """Give the model more words of the open part, and decode until it waits for more or has finished."""
        target: list[Word] = []
        if self.passages is not None:
            new = [word for word in source if word.place > self._shared]
            self.passages.append(Passage(new, ends, self._sentence_number, self.sentence_start, self.pushed, waiting))
        for number, word in enumerate(source, start=1):
            is_last = ends and number == len(source)
            if self._part is not None and not self._part.push(word, is_last):
                self._part.end()
                target += yield from self._decode(True)
            if self._part is None:
                self._open_part().push(word, is_last)
            self._sentence_words, self._given = self._sentence_words + 1, word.place
        if ends and not source and self._part is not None:
            self._part.end()
        if self._part is not None:
            self._part.sentence.words_waiting = waiting
        target += yield from self._decode(ends)
        self._intake.segmenter.note_answer(source, was_answered=bool(target) or ends)
        if ends and self.options.segmentation == "auto":
            self._close_sentence()
        return target

    def _close_sentence(self) -> None:
        self.sentence_start = self._given
        if self._sentence_words:
            self.finish_reason = "length" if self._was_cut_short else "eos"
            self._sentence_number, self._sentence_words, self._was_cut_short = self._sentence_number + 1, 0, False

    def _open_part(self) -> SentenceWords:
        backend, options = self.engine.backend, self.options
        prefix = [token for at, word in enumerate(self._said) for token in self.codec.target_ids(word, not at)]
        sentence, self._said = Sentence(backend, self.settings, Reader(backend.vocabulary), prefix), ()
        sentence.may_be_rewound = True
        if self.foresight:
            sentence.true_length = len(SourceWords.leading(self.codec, self.foresight[self._given :]).word_of_token) + 1
        self.engine.join(sentence)
        part = SentenceWords(self.codec, sentence, self._given, self._last_target_word, options.guards)
        self._review = Review(part, options.guards)
        return part

    def _decode(self, has_ended: bool) -> Work[list[Word]]:
        if (review := self._review) is None:
            return []
        part, delay, number = review.part, self.pushed - self.sentence_start, self._sentence_number
        review.read(self.options.glossary, is_open=not has_ended)
        part.sentence.source.context = Context(self._earlier, review.terms)
        new = yield from review.new_words(self.engine)
        self.notices += (Notice(kind, text, number) for kind, text in review.news())
        self._last_target_word = new[-1].text if new else self._last_target_word
        if part.is_finished:
            self._close_part(part, is_sound=not review.found)
        return [Word(word.text, delay, part.span(word), number, word.joined) for word in new]

    def _close_part(self, part: SentenceWords, is_sound: bool) -> None:
        self.engine.leave(part.sentence)
        self._review, self._was_cut_short = None, self._was_cut_short or part.sentence.finish_reason == "length"
        # Lines are independent. And a model that is shown its own fault tends to repeat it.
        if self.options.segmentation == "auto" and is_sound and part.delivered:
            self._earlier = (*self._earlier, (join_words(part.words), join_words(part.delivered)))[-_EARLIER_SENTENCES:]
        if self.on_part is not None:
            self.on_part(part)

    def _recover_missed_end(self) -> Work[list[Word]]:
        """End a sentence that the model has long finished, and translate the words since then as a new one."""
        segmenter = self._intake.segmenter
        rest = segmenter.after_missed_end(self._part is not None and self._part.sentence.proposed_end)
        if not rest:
            return []
        had_answer = len(rest) < self._sentence_words
        target = yield from self._translate([], True)
        if had_answer and segmenter.leaves_out(target):
            self.sentence_start = self._given = rest[0].place - 1
            self._shared = rest[-1].place
            for word in rest:
                target += yield from self._translate([word], False)
        return target
