"""Words in, and the same words out with the ends of their sentences."""

from collections.abc import Callable, Iterator, Sequence, Sized
from copy import copy
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from laf_hf.talk.tagger import Tagger
from laf_hf.text.punctuation import ends_in_full_stop, ends_sentence, is_punctuated, may_end_at_pause, opens_sentence
from laf_hf.text.scripts import size_in_words
from laf_hf.text.words import SourceWord

Release = tuple[list[SourceWord], bool]  # words for the translator, and whether the sentence ends after them

_MOST_UNANSWERED = 8  # source words after the model has finished
_UNPUNCTUATED_AFTER = 40  # words without a comma or a stop
_LONGEST_PUNCTUATED, _LONGEST_TAGGED, _LONGEST_BLIND = 100, 40, 20
# With 0, 1 and 2 later words seen: the probabilities below which a sentence goes on, and above which it ends.
_VERDICTS = ((0.03, 1.0), (0.03, 0.9), (0.5, 0.5))


@dataclass
class _Candidate:
    """A word, and what is known of whether a sentence ends after it."""

    word: SourceWord
    ends: bool | None
    estimates: int = 0  # by the tagger
    released: bool = False


class Segmenter:
    """Decides where the sentences of a talk end. This one leaves that to the caller."""

    def push(self, word: SourceWord, is_last: bool = False) -> list[Release]:
        """`is_last` says that the caller ends the sentence with this word."""
        return [([word], is_last)]

    def end(self) -> list[SourceWord]:
        """The caller has ended the sentence: give up what is held."""
        return []

    def chance_of_end(self, last_word: str, by_words: Callable[[], float | None]) -> float:
        """That the sentence has ended, before a pause is weighed in. `by_words` gives the punctuator's view."""
        return 0.0

    def note_answer(self, words: Sequence[SourceWord], was_answered: bool) -> None:
        """The translator has been given `words`, and has or has not committed something."""

    def after_missed_end(self, model_has_finished: bool) -> list[SourceWord]:
        """The words that came after an end that was missed, if there seems to be one."""
        return []

    def leaves_out(self, rest_of_translation: Sized) -> bool:
        """Whether what was written on ending the sentence is too short to cover the words after the missed end."""
        return len(rest_of_translation) < _MOST_UNANSWERED // 2

    def fork(self) -> "Segmenter":
        return self


@dataclass
class AutoSegmenter(Segmenter):
    """Goes by punctuation where the stream has it or repair has added it, and otherwise by the tagger or by length.

    A model that has finished while the source goes on ends a sentence too. A word is held back only while it is in
    doubt whether a sentence ended before it, which is for one word at most.

    Args:
        is_repaired: Bare text has been punctuated on its way here.
        by_line: The caller ends each line, and most lines are one sentence. So only a sure end or a long line is cut.
    """

    language: str | None
    tagger: Tagger | None
    is_repaired: bool = False
    by_line: bool = False
    _candidates: list[_Candidate] = field(default_factory=list)  # from the first whose end is in doubt
    _sentence: list[str] = field(default_factory=list)
    _since_punctuation: float | None = None
    _state: np.ndarray | None = None
    _chance: float | None = None  # by the tagger, of an end after the last word
    _has_stops: bool = False  # of the stream's own
    _unanswered: tuple[SourceWord, ...] = ()  # given to the translator since its last word

    def push(self, word: SourceWord, is_last: bool = False) -> list[Release]:
        releases = self._weigh(word)
        if is_last and releases:
            # The model is trained to see the end together with the last word.
            (words, ends), held = releases.pop(), self.end()
            releases += [(words, True), (held, True)] if ends else [([*words, *held], True)]
        return releases

    def end(self) -> list[SourceWord]:
        held = [candidate.word for candidate in self._candidates if not candidate.released]
        self._candidates, self._sentence, self._state = [], [], None
        self._since_punctuation = None if self.by_line else self._since_punctuation
        return held

    def chance_of_end(self, last_word: str, by_words: Callable[[], float | None]) -> float:
        if is_punctuated(last_word):
            return float(may_end_at_pause(last_word, self.language))
        if self._has_stops and not self._is_unpunctuated:
            return 0.0  # the recogniser would have written a stop
        chance = by_words() if self._chance is None else self._chance
        return float(self._is_unpunctuated) if chance is None else chance

    def note_answer(self, words: Sequence[SourceWord], was_answered: bool) -> None:
        self._unanswered = () if was_answered else (*self._unanswered, *words)

    def after_missed_end(self, model_has_finished: bool) -> list[SourceWord]:
        is_long = sum(size_in_words(word.text) for word in self._unanswered) >= _MOST_UNANSWERED
        return list(self._unanswered) if model_has_finished and is_long and not self.by_line else []

    def fork(self) -> "AutoSegmenter":
        return replace(self, _candidates=list(map(copy, self._candidates)), _sentence=list(self._sentence))

    @property
    def _is_unpunctuated(self) -> bool:
        return not self.is_repaired and (self._since_punctuation or 0) > _UNPUNCTUATED_AFTER

    def _weigh(self, word: SourceWord) -> list[Release]:
        if self._since_punctuation is None:  # text that starts with a small letter is taken for a recogniser's
            self._since_punctuation = inf if word.text[0].islower() and not self.by_line else 0
        size = size_in_words(word.text)
        self._since_punctuation = 0 if is_punctuated(word.text) else self._since_punctuation + size
        self._has_stops = word.ends is None and (self._has_stops or ends_in_full_stop(word.text))
        if self._is_unpunctuated and self.tagger is not None:
            self._candidates.append(_Candidate(word, None))
            self._estimate(self.tagger, word.text)
            return list(self._release(_LONGEST_TAGGED))
        for candidate in self._candidates:
            if candidate.ends is None:
                candidate.ends = not candidate.estimates and opens_sentence(
                    candidate.word.text, word.text, self.language
                )
        before = [] if self._candidates and self._candidates[-1].ends else self._sentence
        ends = ends_sentence(before, word.text, self.language) if word.ends is None else word.ends
        self._candidates.append(_Candidate(word, ends))
        self._state = self._chance = None
        is_blind = self._is_unpunctuated and not self.by_line
        return list(self._release(_LONGEST_BLIND if is_blind else _LONGEST_PUNCTUATED))

    def _estimate(self, tagger: Tagger, word: str) -> None:
        probabilities, self._state = tagger.step(word, self._state)
        self._chance = probabilities[0]
        for candidate, probability, (low, high) in zip(
            reversed(self._candidates), probabilities, _VERDICTS, strict=False
        ):
            candidate.estimates += 1
            if candidate.ends is None and not low < probability <= high:
                candidate.ends = probability > high

    def _release(self, longest: int) -> Iterator[Release]:
        while self._candidates:
            candidate = self._candidates[0]
            words, candidate.released = [] if candidate.released else [candidate.word], True
            self._sentence += [word.text for word in words]
            ends = candidate.ends or sum(map(size_in_words, self._sentence)) >= longest
            if words or ends:
                yield words, ends
            if ends:
                self._sentence = []
            elif candidate.ends is None:
                return
            del self._candidates[0]
