"""Words in, and the same words out with the ends of their sentences."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from math import inf

from torch import Tensor

from laf_hf.segmentation.punctuation import ends_sentence, is_punctuated, may_open_sentence
from laf_hf.segmentation.tagger import Tagger
from laf_hf.text.scripts import size_in_words
from laf_hf.text.words import SourceWord

Release = tuple[list[SourceWord], bool]  # words for the translator, and whether the sentence ends after them

_UNPUNCTUATED_AFTER = 40  # words without a comma or a stop
_LONGEST_PUNCTUATED, _LONGEST_TAGGED, _LONGEST_BLIND = 100, 40, 20
# With 0, 1 and 2 later words seen: the probabilities below which a sentence goes on, and above which it ends.
_VERDICTS = ((0.03, 1.0), (0.03, 0.9), (0.5, 0.5))


@dataclass
class _Place:
    """A word, and what is known of whether a sentence ends after it."""

    word: SourceWord
    ends: bool | None
    estimates: int = 0  # by the tagger
    released: bool = False


@dataclass
class Segmenter:
    """Goes by punctuation where the stream has it, and otherwise by the tagger or by length.

    A word is held back only while it is in doubt whether a sentence ended before it, which is for one word at most.
    """

    language: str | None
    tagger: Tagger | None
    _places: list[_Place] = field(default_factory=list)  # from the first whose end is in doubt
    _sentence: list[str] = field(default_factory=list)
    _since_punctuation: float | None = None
    _state: Tensor | None = None

    def push(self, word: SourceWord) -> list[Release]:
        if self._since_punctuation is None:  # text that starts with a small letter is taken for a recogniser's
            self._since_punctuation = inf if word.text[0].islower() else 0
        size = size_in_words(word.text)
        self._since_punctuation = 0 if is_punctuated(word.text) else self._since_punctuation + size
        unpunctuated = self._since_punctuation > _UNPUNCTUATED_AFTER
        if unpunctuated and self.tagger is not None:
            self._places.append(_Place(word, None))
            self._estimate(self.tagger, word.text)
            return list(self._release(_LONGEST_TAGGED))
        for place in self._places:
            if place.ends is None:
                place.ends = not place.estimates and may_open_sentence(word.text)
        before = [] if self._places and self._places[-1].ends else self._sentence
        self._places.append(_Place(word, ends_sentence(before, word.text, self.language)))
        self._state = None
        return list(self._release(_LONGEST_BLIND if unpunctuated else _LONGEST_PUNCTUATED))

    def end(self) -> list[SourceWord]:
        """The caller has ended the sentence: give up what is held."""
        held = [place.word for place in self._places if not place.released]
        self._places, self._sentence, self._state = [], [], None
        return held

    def fork(self) -> "Segmenter":
        return replace(self, _places=list(map(copy, self._places)), _sentence=list(self._sentence))

    def _estimate(self, tagger: Tagger, word: str) -> None:
        probabilities, self._state = tagger.step(word, self._state)
        for place, probability, (low, high) in zip(reversed(self._places), probabilities, _VERDICTS, strict=False):
            place.estimates += 1
            if place.ends is None and not low < probability <= high:
                place.ends = probability > high

    def _release(self, longest: int) -> Iterator[Release]:
        while self._places:
            place = self._places[0]
            words, place.released = [] if place.released else [place.word], True
            self._sentence += [word.text for word in words]
            ends = place.ends or sum(map(size_in_words, self._sentence)) >= longest
            if words or ends:
                yield words, ends
            if ends:
                self._sentence = []
            elif place.ends is None:
                return
            del self._places[0]
