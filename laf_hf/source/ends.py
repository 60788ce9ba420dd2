"""Where sentences end. Every rule about bare text, pauses and lengths is here.

Punctuated text ends at its stops. In bare text, a *scorer* says how likely an end is. The punctuator is one: its words
are held until their marks are settled, and from then on are punctuated text. The segmenter is the other: it changes no
word, so a word goes on at once and the end may follow it.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence, Sized
from copy import copy
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
import regex

from laf_hf.source.punctuator import (
    CONTEXT,
    MARKS,
    PUNCTUATOR_NAME,
    Cache,
    Estimate,
    Punctuator,
    Reading,
    bundled_punctuator,
)
from laf_hf.source.repair.disfluencies import is_filler
from laf_hf.source.repair.restoring import is_case_in_doubt, with_case, with_mark
from laf_hf.source.segmenter import SEGMENTER_NAME, Segmenter
from laf_hf.source.stage import Stage
from laf_hf.text.languages import base_code
from laf_hf.text.punctuation import (
    capitalised,
    ends_in_full_stop,
    ends_sentence,
    is_abbreviation,
    is_punctuated,
    may_end_at_pause,
    opens_sentence,
)
from laf_hf.text.scripts import size_in_words
from laf_hf.text.words import SourceWord, TimedWord, WordCodec

SENTENCE_PAUSE = 1.0  # seconds, by default
LONG_SILENCE = 3  # times the sentence pause. It always ends the sentence.
_LONGEST_HESITATION = 5.0  # seconds
# By how much a sentence pause raises the odds of an end: at once, and when the next words are known.
_ODDS_AT_ONCE, _ODDS_LATER = 10, 4

# Words without punctuation after which text is bare: if it has no capitals, if it has had no punctuation, or else.
_BARE_IF_UNCASED, _BARE_IF_UNMARKED, _BARE = 20, 40, 60
# The most words in a sentence: by its own stops, by the punctuator, by the segmenter, and with nothing to go by.
_LONGEST_PUNCTUATED, _LONGEST_RESTORED, _LONGEST_SEGMENTED, _LONGEST_BLIND = 100, 60, 40, 20
_LONG_RESTORED = 30  # words, from which the punctuator ends a sentence on ever less evidence
_SHORTEST_IN_A_LINE = 25  # words. A line is most likely one sentence, so the punctuator cuts only a long one.
_CACHED_WORDS = 24  # its cache starts anew at each multiple, so a resumed stream gets the estimates that the first did
_MOST_UNANSWERED = 8  # source words after the model has finished
_PLAIN_WORD = regex.compile(r"[\p{Lu}\p{Ll}][\p{Ll}'’-]*")

# With 0, 1 and 2 later words seen: the probabilities of an end between which a word waits for the next.
_SEGMENTER_DOUBTS = ((0.03, 1.0), (0.03, 0.9), (0.5, 0.5))


class _Thresholds(NamedTuple):
    """For a punctuator's probabilities.

    Args:
        doubts: As `_SEGMENTER_DOUBTS`.
        end: Above it, a word that waits no longer ends its sentence.
        comma: Above it, a comma makes the newest word wait for the next.
    """

    doubts: Sequence[tuple[float, float]]
    end: float
    comma: float


# By the format of the punctuator's file. They were chosen on the validation talks.
_THRESHOLDS = {
    1: _Thresholds(((0.12, 1.0), (0.15, 0.85), (0.25, 0.7)), end=0.5, comma=0.5),
    2: _Thresholds(((0.01, 1.0), (0.08, 0.7), (0.15, 0.6), (0.22, 0.5)), end=0.36, comma=0.1),
}


class Release(NamedTuple):
    """Words for the translator, and whether their sentence ends after them."""

    words: list[SourceWord]
    ends: bool


@dataclass(frozen=True)
class Scorers:
    """What there is to find the ends in one model's source with.

    Args:
        language: A code such as `en`, with no region.
        reads_case: The model was trained on text with capitals.
        punctuates: Bare text is the punctuator's. If it is the segmenter's, the punctuator serves text in capitals.
    """

    language: str | None
    reads_case: bool = True
    punctuator: Punctuator | None = None
    segmenter: Segmenter | None = None
    punctuates: bool = True

    @classmethod
    def of(cls, codec: WordCodec, sidecars: Mapping[str, Any], repair: bool) -> "Scorers":
        """What came with the model knows its domain, so it goes before the bundled punctuator."""
        language = base_code(codec.config.source_lang)
        segmenter = sidecars.get(SEGMENTER_NAME)
        if not repair:
            return cls(language, codec.reads_case, segmenter=segmenter, punctuates=False)
        own = sidecars.get(PUNCTUATOR_NAME)
        punctuator = own or (bundled_punctuator(language) if codec.reads_case else None)
        return cls(language, codec.reads_case, punctuator, segmenter, punctuates=own is not None or segmenter is None)

    @property
    def adds_marks(self) -> bool:
        return self.punctuates and self.punctuator is not None


class Bareness(Stage):
    """Tells each word whether its text is bare, and whether its case and punctuation are to be restored.

    Args:
        by_line: The text is one line, so it is as slow to count as bare as if it had shown punctuation.
    """

    def __init__(self, scorers: Scorers, by_line: bool) -> None:
        self._scorers = scorers
        self._by_line = by_line
        self._has_marks = by_line
        self._since_mark: float | None = None  # None before the first word
        self._is_uncased = self._opens_bare = False

    def push(self, words: Sequence[SourceWord], final: bool) -> list[SourceWord]:
        return list(map(self._judged, words))

    def _judged(self, word: SourceWord) -> SourceWord:
        text = word.text
        scorers = self._scorers
        was_lowered = word.lacks_case
        if self._since_mark is None:
            starts_small = text.islower() and text[0].isalpha()
            self._is_uncased = scorers.reads_case and starts_small
            self._since_mark = inf if self._is_uncased else 0
            # For a lower-case model that proves too little to rewrite words by, but its talks need ends all the same.
            self._opens_bare = starts_small and not self._by_line
        if is_punctuated(text) and not is_abbreviation(text, scorers.language):
            self._since_mark = 0
            self._has_marks = True
        else:
            self._since_mark += size_in_words(text)
        limit = _BARE_IF_UNCASED if self._is_uncased else _BARE if self._has_marks else _BARE_IF_UNMARKED
        is_surely_bare = self._since_mark > limit
        stays_uncased = self._is_uncased and text == text.lower()
        self._is_uncased = scorers.reads_case and (is_surely_bare or was_lowered or stays_uncased)
        return word._replace(
            is_bare=is_surely_bare or (self._opens_bare and not self._has_marks),
            lacks_case=self._is_uncased and text.islower() and (scorers.punctuates or was_lowered),
            lacks_mark=is_surely_bare and not unicodedata.category(text[-1]).startswith("P"),
        )


class Punctuating(Stage):
    """Holds a word until its case and the mark after it are settled. With no punctuator it adds only first capitals."""

    def __init__(self, scorers: Scorers, by_line: bool) -> None:
        self._scorers = scorers
        self._thresholds = _THRESHOLDS[(scorers.punctuator or Punctuator).format_version]
        self._shortest = _SHORTEST_IN_A_LINE if by_line else 1
        self._context: tuple[str, ...] = ()
        self._cache: Cache = None
        self._stretch = 0  # of `_CACHED_WORDS` words, to which the cache belongs
        self._prepared: Reading | None = None
        self._estimates: Sequence[Estimate] = ()  # one for each held word
        self._length = 0  # of the open sentence
        self._odds_after: dict[int, float] = {}  # the place of the word before the latest pause, and that pause's odds

    @property
    def ahead(self) -> SourceWord | None:
        """The first held word, if its case is clear. Whatever its mark will be, it belongs to the open sentence."""
        if not self.held or self._scorers.punctuator is None or is_case_in_doubt(self._estimates[0]):
            return None
        word = self._cased(self.held[0], self._scorers.punctuator)
        # The guards would hold the translation to the spelling of a code or an acronym, which may yet change.
        return word._replace(is_ahead=True) if _PLAIN_WORD.fullmatch(word.text) else None

    def note_pause(self, place: int, odds: float) -> None:
        self._odds_after = {place: odds}

    def prepare(self, word: SourceWord) -> Reading | None:
        """The pass that this word needs, if any. It must be the next to be pushed."""
        self._prepared = self._reading(word)
        return self._prepared

    def push(self, words: Sequence[SourceWord], final: bool) -> list[SourceWord]:
        settled: list[SourceWord] = []
        for number, word in enumerate(words, start=1):
            reading = self._prepared or self._reading(word)
            self._prepared = None
            self._context = (*self._context[-CONTEXT:], word.text)
            if self._must_hold(word):
                self.held += (word,)
                if reading is not None:
                    estimates, self._cache = reading.result()
                    self._estimates = estimates[-len(self.held) :]
                    self._stretch = word.place // _CACHED_WORDS
                settled += self._release(final and number == len(words))
            else:
                self._cache = None  # it lacks this word
                settled.append(self._counted(word))
        if final:
            settled += self._release(True)
            self._length = 0
        return settled

    def _must_hold(self, word: SourceWord) -> bool:
        return bool(self.held) or word.lacks_case or self._needs_mark(word)

    def _reading(self, word: SourceWord) -> Reading | None:
        if self._scorers.punctuator is None or not self._must_hold(word):
            return None
        cache = self._cache if word.place // _CACHED_WORDS == self._stretch else None
        return Reading(self._scorers.punctuator, (*self._context, word.text), cache)

    def _needs_mark(self, word: SourceWord) -> bool:
        return self._scorers.adds_marks and word.lacks_mark

    def _release(self, final: bool) -> list[SourceWord]:
        settled = []
        punctuator = self._scorers.punctuator
        while self.held:
            word = self.held[0]
            later = len(self.held) - 1
            if punctuator is None:
                if word.lacks_case and not self._length:
                    word = word._replace(text=capitalised(word.text))
            elif final or not self._is_in_doubt(word, self._estimates[0], later):
                word = self._restored(word, punctuator, is_last=final and not later)
            else:
                break
            settled.append(self._counted(word))
            self.held = self.held[1:]
            self._estimates = self._estimates[1:]
        return settled

    def _is_in_doubt(self, word: SourceWord, estimate: Estimate, later: int) -> bool:
        if not later and word.lacks_case and self._length and is_case_in_doubt(estimate):
            return ends_sentence([], word.text, self._scorers.language) is not True
        if not self._needs_mark(word) or later >= len(self._thresholds.doubts):
            return False
        low, high = self._thresholds.doubts[later]
        may_have_comma = not later and estimate.marks[MARKS.index(",")] > self._thresholds.comma
        return may_have_comma or low < self._chance_of_end(word, estimate) <= high

    def _chance_of_end(self, word: SourceWord, estimate: Estimate) -> float:
        """The punctuator's, with a pause and the sentence's length weighed in."""
        odds = self._odds_after.get(word.place, 1.0) * 2 ** (max(0, self._length - _LONG_RESTORED) / 5)
        return estimate.end * odds / (estimate.end * odds + 1 - estimate.end)

    def _cased(self, word: SourceWord, punctuator: Punctuator) -> SourceWord:
        if not word.lacks_case:
            return word
        return with_case(word, self._estimates[0], punctuator.spellings, opens=not self._length)

    def _restored(self, word: SourceWord, punctuator: Punctuator, is_last: bool) -> SourceWord:
        estimate = self._estimates[0]
        cased = self._cased(word, punctuator)
        if not self._needs_mark(word):
            return cased
        length = self._length + 1
        is_likely = self._chance_of_end(word, estimate) > self._thresholds.end and length >= self._shortest
        return with_mark(cased, estimate, ends=is_last or is_likely or length >= _LONGEST_RESTORED)

    def _counted(self, word: SourceWord) -> SourceWord:
        ends = ends_sentence([], word.text, self._scorers.language) if word.ends is None else word.ends
        self._length = 0 if ends else self._length + 1
        return word


@dataclass
class _Candidate:
    """A word, and what is known of whether a sentence ends after it."""

    word: SourceWord
    ends: bool | None
    is_scored: bool = False
    is_released: bool = False


class SentenceEnds:
    """Repaired words in, and the same words out with the ends of their sentences.

    Args:
        repair: Restore case and punctuation.
        by_line: The text is one line, and most lines are one sentence. So only a sure end or a long line is cut.
        cuts: With False, only the caller ends a sentence.
    """

    def __init__(self, scorers: Scorers, repair: bool = True, by_line: bool = False, cuts: bool = True) -> None:
        self._scorers = scorers
        self._by_line = by_line
        self._cuts = cuts
        self._punctuating = Punctuating(scorers, by_line) if repair else None
        self._candidates: list[_Candidate] = []  # from the first whose end is in doubt
        self._sentence: list[str] = []
        self._since_stop = 0 if by_line else inf  # words, since any comma or stop, or since the line began
        self._is_bare = False  # the latest word was, and got no marks
        self._has_stops = False  # of the text's own
        self._segmenter_state: np.ndarray | None = None
        self._segmenter_chance: float | None = None  # of an end after the latest word
        self._has_capitals = False
        self._speaker: str | None = None
        self.spoken_until: float | None = None

    @property
    def ahead(self) -> SourceWord | None:
        """The next word of the open sentence, if it only waits for its case and its mark."""
        return None if self._punctuating is None or self._candidates else self._punctuating.ahead

    def prepare(self, words: Sequence[SourceWord]) -> Reading | None:
        """The punctuator's first pass for the words that will be pushed next, if they need one."""
        return self._punctuating.prepare(words[0]) if self._punctuating and words else None

    def push(self, words: Sequence[SourceWord], final: bool) -> list[list[Release]]:
        """For each word that is now settled, what it releases. A word in doubt releases nothing, and the next both."""
        settled = words if self._punctuating is None else self._punctuating.push(words, final)
        return [self._released_by(word, final and number == len(settled)) for number, word in enumerate(settled, 1)]

    def end(self) -> list[SourceWord]:
        """The caller has ended the sentence: give up what is held."""
        held = [candidate.word for candidate in self._candidates if not candidate.is_released]
        self._candidates = []
        self._sentence = []
        self._segmenter_state = None
        return held

    def pause_before(self, word: TimedWord) -> float:
        """The seconds since anyone spoke. Another speaker's turn counts as an endless pause."""
        gap = 0.0 if self.spoken_until is None else max(0.0, word.start - self.spoken_until)
        first = word.text.lstrip()[:1]
        # Where the text has capitals, a small letter shows that the speaker only hesitated.
        hesitates = self._has_capitals and first.islower() and gap < _LONGEST_HESITATION
        is_new_turn = None not in (word.speaker, self._speaker) and word.speaker != self._speaker
        self._has_capitals |= first.isupper()
        self.spoken_until = max(word.end, self.spoken_until or 0.0)
        self._speaker = word.speaker or self._speaker
        return inf if is_new_turn else 0.0 if hesitates else gap

    def ends_at_pause(self, length: float, recent: Sequence[str], place: int) -> bool:
        """A pause that ends nothing now still counts when the next words have come.

        Args:
            length: In sentence pauses.
            recent, place: The latest words as they were pushed, and the place of the last.
        """
        if length >= LONG_SILENCE:
            return True
        if self._punctuating is not None:
            self._punctuating.note_pause(place, _ODDS_LATER * length)
        chance = self._chance_of_end(recent) if recent else 0.0
        return chance * _ODDS_AT_ONCE * length >= 1 - chance

    def fork(self) -> "SentenceEnds":
        fork = copy(self)
        fork._punctuating = copy(self._punctuating)
        fork._candidates = [replace(candidate) for candidate in self._candidates]
        fork._sentence = list(self._sentence)
        return fork

    def _chance_of_end(self, recent: Sequence[str]) -> float:
        """After the last of these words, by the words alone."""
        scorers = self._scorers
        if is_punctuated(recent[-1]):
            return float(may_end_at_pause(recent[-1], scorers.language))
        if self._has_stops and not self._is_bare:
            return 0.0  # the recogniser would have written a stop
        if self._segmenter_chance is not None:
            return self._segmenter_chance
        if self._punctuating is not None and is_filler(recent[-1], scorers.language):
            return 0.0
        return float(self._is_bare) if scorers.punctuator is None else scorers.punctuator.estimate(recent, 1)[0].end

    def _released_by(self, word: SourceWord, is_last: bool) -> list[Release]:
        if not self._cuts:
            return [Release([word], is_last)]
        releases = list(self._release(self._weigh(word)))
        if is_last and releases:
            # The model is trained to see the end together with the last word.
            words, ends = releases.pop()
            held = self.end()
            releases += [Release(words, True), Release(held, True)] if ends else [Release([*words, *held], True)]
        return releases

    def _weigh(self, word: SourceWord) -> int:
        """Add the word to the candidates, and settle what it shows. Returns the most words that a sentence may have."""
        language = self._scorers.language
        segmenter = self._scorers.segmenter
        self._since_stop = 0 if is_punctuated(word.text) else self._since_stop + size_in_words(word.text)
        # The segmenter has never seen a stop, not even that of "dr.". So the text's own marks go first for a while.
        self._is_bare = word.is_bare and not self._scorers.adds_marks and self._since_stop > _LONGEST_SEGMENTED
        self._has_stops = word.ends is None and (self._has_stops or ends_in_full_stop(word.text))
        if self._is_bare and segmenter is not None:
            self._candidates.append(_Candidate(word, word.ends))
            self._score(segmenter, word.text)
            return _LONGEST_SEGMENTED
        for candidate in self._candidates:
            if candidate.ends is None:
                candidate.ends = not candidate.is_scored and opens_sentence(candidate.word.text, word.text, language)
        before = [] if self._candidates and self._candidates[-1].ends else self._sentence
        ends = ends_sentence(before, word.text, language) if word.ends is None else word.ends
        self._candidates.append(_Candidate(word, ends))
        self._segmenter_state = self._segmenter_chance = None
        return _LONGEST_BLIND if self._is_bare and not self._by_line else _LONGEST_PUNCTUATED

    def _score(self, segmenter: Segmenter, word: str) -> None:
        chances, self._segmenter_state = segmenter.step(word, self._segmenter_state)
        self._segmenter_chance = chances[0]
        for candidate, chance, (low, high) in zip(reversed(self._candidates), chances, _SEGMENTER_DOUBTS, strict=False):
            candidate.is_scored = True
            if candidate.ends is None and not low < chance <= high:
                candidate.ends = chance > high

    def _release(self, longest: int) -> Iterator[Release]:
        while self._candidates:
            candidate = self._candidates[0]
            words = [] if candidate.is_released else [candidate.word]
            candidate.is_released = True
            self._sentence += [word.text for word in words]
            ends = candidate.ends or sum(map(size_in_words, self._sentence)) >= longest
            if words or ends:
                yield Release(words, ends)
            if ends:
                self._sentence = []
            elif candidate.ends is None:
                return
            del self._candidates[0]


def is_missed_end(unanswered: Sequence[SourceWord]) -> bool:
    """Whether an end came before these words, which a model that had finished has read and not answered."""
    return sum(size_in_words(word.text) for word in unanswered) >= _MOST_UNANSWERED


def covers_unanswered(rest_of_translation: Sized) -> bool:
    """Whether what the model wrote, once it was told of that end, is long enough to stand for those words."""
    return len(rest_of_translation) >= _MOST_UNANSWERED // 2
