"""Words in, and the same words out with the ends of their sentences."""

from collections.abc import Iterator, Sequence, Sized
from copy import copy
from dataclasses import dataclass, field, replace
from math import inf

from torch import Tensor

from laf_hf.talk.tagger import Tagger
from laf_hf.text.punctuation import ends_sentence, is_punctuated, may_open_sentence
from laf_hf.text.scripts import size_in_words
from laf_hf.text.words import SourceWord

Release = tuple[list[SourceWord], bool]  # words for the translator, and whether the sentence ends after them

SENTENCE_PAUSE = 1.0  # seconds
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
    """Decides where the sentences of a talk end. This one leaves that to the caller, as `"manual"` does."""

    def push(self, word: SourceWord, is_last: bool = False) -> list[Release]:
        """`is_last` says that the caller ends the sentence with this word."""
        return [([word], is_last)]

    def end(self) -> list[SourceWord]:
        """The caller has ended the sentence: give up what is held."""
        return []

    def ends_at_pause(self, seconds: float) -> bool:
        return False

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
    """Goes by punctuation where the stream has it, and otherwise by the tagger or by length.

    A pause ends a sentence too, and so does a model that has finished while the source goes on. A word is held back
    only while it is in doubt whether a sentence ended before it, which is for one word at most.
    """

    language: str | None
    tagger: Tagger | None
    _candidates: list[_Candidate] = field(default_factory=list)  # from the first whose end is in doubt
    _sentence: list[str] = field(default_factory=list)
    _since_punctuation: float | None = None
    _state: Tensor | None = None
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
        return held

    def ends_at_pause(self, seconds: float) -> bool:
        return seconds >= SENTENCE_PAUSE

    def note_answer(self, words: Sequence[SourceWord], was_answered: bool) -> None:
        self._unanswered = () if was_answered else (*self._unanswered, *words)

    def after_missed_end(self, model_has_finished: bool) -> list[SourceWord]:
        is_long = sum(size_in_words(word.text) for word in self._unanswered) >= _MOST_UNANSWERED
        return list(self._unanswered) if model_has_finished and is_long else []

    def fork(self) -> "AutoSegmenter":
        return replace(self, _candidates=list(map(copy, self._candidates)), _sentence=list(self._sentence))

    def _weigh(self, word: SourceWord) -> list[Release]:
        if self._since_punctuation is None:  # text that starts with a small letter is taken for a recogniser's
            self._since_punctuation = inf if word.text[0].islower() else 0
        size = size_in_words(word.text)
        self._since_punctuation = 0 if is_punctuated(word.text) else self._since_punctuation + size
        unpunctuated = self._since_punctuation > _UNPUNCTUATED_AFTER
        if unpunctuated and self.tagger is not None:
            self._candidates.append(_Candidate(word, None))
            self._estimate(self.tagger, word.text)
            return list(self._release(_LONGEST_TAGGED))
        for candidate in self._candidates:
            if candidate.ends is None:
                candidate.ends = not candidate.estimates and may_open_sentence(word.text)
        before = [] if self._candidates and self._candidates[-1].ends else self._sentence
        self._candidates.append(_Candidate(word, ends_sentence(before, word.text, self.language)))
        self._state = None
        return list(self._release(_LONGEST_BLIND if unpunctuated else _LONGEST_PUNCTUATED))

    def _estimate(self, tagger: Tagger, word: str) -> None:
        probabilities, self._state = tagger.step(word, self._state)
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
