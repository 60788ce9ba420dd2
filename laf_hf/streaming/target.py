"""Passages of the source in, and one language's committed words out."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

from laf_hf.backends.base import Context
from laf_hf.backends.runtime import Runtime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.reader import Reader
from laf_hf.decoding.sentence import Sentence, Settings
from laf_hf.policies.builtin import Full
from laf_hf.source.ends import covers_unanswered, is_missed_end
from laf_hf.source.options import Options
from laf_hf.source.stream import Passage
from laf_hf.streaming.captions import Caption, caption_of
from laf_hf.streaming.part import Part, SourceWords
from laf_hf.streaming.review import Review
from laf_hf.streaming.work import Work
from laf_hf.text.glossary import Glossary
from laf_hf.text.notices import Notices
from laf_hf.text.words import SourceWord, join_words

_EARLIER_SENTENCES = 3


@dataclass(frozen=True)
class _OpenSentence:
    """What the model has done with the sentence so far.

    Args:
        words: How many source words it has got.
        unanswered: Those since it last wrote something.
        was_cut_short: The bound on output has ended one of its parts.
    """

    words: int = 0
    unanswered: tuple[SourceWord, ...] = ()
    was_cut_short: bool = False


@dataclass(eq=False)
class TargetStream:
    """Decodes a sentence in parts, each a `Sentence` of the engine: one, or more if it is too long for the model.

    Args:
        forced: Words with which the first part's translation must begin. They come out again.
        true_source: The paper's oracle. Given all the source words to come, the model is told J in place of its guess.
        after_part: Gets each part when it has finished, for those who count in tokens.

    Attributes:
        finish_reason: Why the last finished sentence ended.
    """

    runtime: Runtime
    engine: Engine
    settings: Settings
    options: Options
    forced: Sequence[str] = ()
    true_source: Sequence[SourceWord] = ()
    after_part: Callable[[Part], None] | None = None

    finish_reason: str | None = field(default=None, init=False)
    notices: Notices = field(default_factory=Notices, init=False)
    _review: Review | None = field(default=None, init=False)  # of the open part
    _sentence: _OpenSentence = field(default=_OpenSentence(), init=False)
    _given: int = field(default=0, init=False)  # the place of the last source word that the model has got
    _earlier: tuple[tuple[str, str], ...] = field(default=(), init=False)  # the last sentences, with their translations
    _last_word: str = field(default="", init=False)

    def __post_init__(self) -> None:
        self.lang = self.runtime.languages[1]

    @property
    def lengths(self) -> tuple[int, int]:
        """g(i) and L_i of the open sentence, in tokens."""
        return (self._part.sentence.source.tokens, self._part.sentence.length) if self._part else (0, 0)

    @property
    def has_missed_end(self) -> bool:
        """The model has long finished while its source went on, so it would leave the words since then out."""
        has_finished = self._part is not None and self._part.sentence.proposed_end
        return has_finished and not self.options.by_line and is_missed_end(self._sentence.unanswered)

    def translate(self, passage: Passage, may_break_off: bool = True) -> Work[list[Caption]]:
        """Give the model the words, and decode until it waits for more or has finished."""
        captions: list[Caption] = []
        self._given = max(self._given, passage.sentence_start)
        for number, word in enumerate(self._encoded(passage), start=1):
            is_last = passage.ends and number == len(passage.words)
            if self._part is not None and not self._part.push(word, is_last):
                self._part.end()
                captions += yield from self._decode(passage._replace(ends=True, waiting=0))
            if self._part is None:
                self._open_part(self._given).push(word, is_last)
            self._given = word.place
        if passage.ends and not passage.words and self._part is not None:
            self._part.end()
        if ahead := self._to_read_ahead(passage):
            captions += yield from self._decode(passage._replace(waiting=1))
            if self._part is not None:
                self._part.push(ahead, False)
        captions += yield from self._decode(passage, may_break_off)
        before = self._sentence
        unanswered = () if captions or passage.ends else (*before.unanswered, *passage.words)
        self._sentence = _OpenSentence(before.words + len(passage.words), unanswered, before.was_cut_short)
        if passage.closes and self._sentence.words:
            self.finish_reason = "length" if self._sentence.was_cut_short else "eos"
            self._sentence = _OpenSentence()
        return captions

    def finish_at_missed_end(self, end: Passage) -> Work[tuple[list[Caption], Sequence[SourceWord]]]:
        """The rest of the translation, and the source words that it leaves out. Those must be given again."""
        before = self._sentence
        captions = yield from self.translate(end, may_break_off=False)
        # A model that has answered none of the words would do no better on the same ones.
        if len(before.unanswered) == before.words or covers_unanswered(captions):
            return captions, ()
        self._given = before.unanswered[0].place - 1
        return captions, before.unanswered

    def add_terms(self, terms: Glossary) -> None:
        """They hold for the source words that the model has not got yet."""
        self.options = replace(self.options, glossary=self.options.glossary.plus(terms))

    def fork(self, engine: Engine) -> "TargetStream":
        """An independent copy that decodes in `engine`, which is this stream's or another for the same model."""
        fork = copy(self)
        fork.engine = engine
        fork.notices = self.notices.fork()
        if (review := self._review) is not None:
            fork._review = review.fork(review.part.fork(engine.fork(review.part.sentence, self.engine)))
        return fork

    def close(self) -> None:
        """Give the engine's slot back."""
        if self._part is not None:
            self.engine.leave(self._part.sentence)
            self._review = None

    @property
    def _part(self) -> Part | None:
        return None if self._review is None else self._review.part

    def _encoded(self, passage: Passage) -> list[SourceWord]:
        """A word that just fitted may have got a stop since, or have been measured by another language's model."""
        codec = self.runtime.codec
        room = codec.config.max_source_length - 1
        words = []
        for word, ids in zip(passage.words, codec.ids_of([word.text for word in passage.words]), strict=True):
            if len(ids) > room:
                self.notices.add("skipped", codec.decode(ids[room:])[:80], passage.sentence)
            words.append(word._replace(ids=ids[:room]))
        return words

    def _to_read_ahead(self, passage: Passage) -> SourceWord | None:
        """A word that waits for its mark costs no lag if the model can take it now, and the mark later."""
        word = passage.ahead
        codec = self.runtime.codec
        if word is None or word.joined or passage.ends or not codec.rereads_source:
            return None
        if self._part is None or self._part.words[-1].is_ahead:
            return None
        if is_missed_end([*self._sentence.unanswered, *passage.words]):
            return None  # the part may be ended before the word comes, which would then be translated twice
        return word._replace(ids=codec.ids_of([word.text])[0])

    def _open_part(self, first_word: int) -> Part:
        backend = self.engine.backend
        codec = self.runtime.codec
        prefix = [token for at, word in enumerate(self.forced) for token in codec.target_ids(word, not at)]
        self.forced = ()
        to_come = self.true_source[first_word:]
        true_length = len(SourceWords.leading(codec, to_come).word_of_token) + 1 if self.true_source else 0
        reader = Reader(backend.vocabulary)
        sentence = Sentence(backend, self.settings, reader, prefix, true_length=true_length, may_be_rewound=True)
        self.engine.join(sentence)
        part = Part(codec, sentence, first_word, self._last_word, self.options.guards)
        self._review = Review(part, self.options.guards)
        return part

    def _decode(self, passage: Passage, may_break_off: bool = True) -> Work[list[Caption]]:
        if (review := self._review) is None:
            return []
        part = review.part
        if type(self.settings.policy) is Full and not passage.ends and not part.sentence.read():
            return []  # nothing can have been written, so there is nothing to review
        review.read(self.options.glossary, is_open=not passage.ends)
        part.sentence.inform(Context(self._earlier, review.terms), passage.waiting, passage.came_together)
        new = yield from review.new_words(self.engine, may_break_off)
        for kind, text in review.news():
            self.notices.add(kind, text, passage.sentence)
        if setbacks := part.sentence.setbacks:
            self.notices.add("behind", setbacks[-1], passage.sentence)
            setbacks.clear()
        if new:
            self._last_word = new[-1].text
        if part.is_finished:
            self._close_part(part, is_sound=not review.found)
        captions = [
            caption_of(self.lang, word.text, word.joined, part.last_source_of(word), part.first_word, passage)
            for word in new
        ]
        if part.left_out:
            self._resume(part, passage.ends)
            captions += yield from self._decode(passage)
        return captions

    def _resume(self, broken: Part, ends: bool) -> None:
        """Give a new part the words that the last one has left out."""
        part = self._open_part(broken.words[-1].place)
        part.read_before = len(broken.left_out)
        for word in broken.left_out:
            part.push(word, ends and word is broken.left_out[-1])

    def _close_part(self, part: Part, is_sound: bool) -> None:
        self.close()
        if part.sentence.finish_reason == "length":
            self._sentence = replace(self._sentence, was_cut_short=True)
        # Lines are independent. And a model that is shown its own fault tends to repeat it.
        if not self.options.by_line and is_sound and part.delivered:
            self._earlier = (*self._earlier, (join_words(part.words), join_words(part.delivered)))[-_EARLIER_SENTENCES:]
        if self.after_part is not None:
            self.after_part(part)
