"""Where to break a sentence: between lines, and between cues that somebody else has timed."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import inf
from typing import NamedTuple, Protocol

import regex
from rich.cells import cell_len

from laf_hf.subtitles.style import COLUMNS, is_article
from laf_hf.text.languages import base_code
from laf_hf.text.punctuation import ends_in_full_stop, is_abbreviation, is_punctuated

# All costs are in one unit, so that they can be weighed against each other. A break in no special place costs 8.
BREACH = 60.0
TOO_FAST = 14.0  # less, since a fast speaker leaves no choice
_EXCESS = 150.0  # times the square of the share by which it is too fast, so that no cue is sacrificed for the others
_UNEVEN = 0.007  # times the square of the columns by which two lines differ
_STRANDED = 5.0  # for a break that parts a clause from its first or last word
_TOO_WIDE = 2.0  # for each column
_ADRIFT = 0.4  # for each column by which a share ends away from where its source does
_ALIKE = 6.0  # what it is worth that a share begins or ends as its source does
_PARTED_NAME = 20.0  # which the source has in one place
_ALIGNED = 60.0  # what it is worth that the words in italics, say, translate those that were
_STANDS_FOR = 0.7  # of the highest attention on them, from which a word does
_REACH = 8  # words by which a share's end may be adrift

_CONJUNCTIONS = {
    "en": "and but or so because although while if when where which who that whether unless as",
    "de": "und aber oder sondern denn weil dass wenn ob obwohl während als wie wo um",
    "fr": "et mais ou donc car parce que qui quand si où lorsque comme",
    "es": "y pero o porque que cuando si donde aunque mientras como",
    "it": "e ma o perché che quando se dove mentre come",
    "pt": "e mas ou porque que quando se onde embora enquanto como",
    "nl": "en maar of want omdat dat als wanneer waar terwijl",
}
_PREPOSITIONS = {
    "en": "to in on at by for from with without into about between during through over under after before than of",
    "de": "in an auf aus bei mit nach von vor zu für durch gegen ohne über unter zwischen seit",
    "fr": "à de dans sur sous avec sans pour par en chez entre vers",
    "es": "a de en con sin para por sobre entre desde hasta",
    "it": "a di da in con su per tra fra senza",
    "pt": "de em com sem para por sobre entre desde até",
    "nl": "in op aan bij met naar van voor door over onder tussen te",
}
# Subject pronouns, possessives, auxiliaries and negations, which belong with the next word.
_LEANING = {
    "en": "i we he she they my our your his their its these those this each every some no not very is are was were am "
    "be been have has had will would can could should may might must do does did i'm we're it's i'll we'll don't",
    "de": "ich wir er du mein meine unser unsere unseren unserer unserem sein seine ihre diese dieser dieses diesem "
    "diesen kein keine jede jeder sehr",
    "fr": "je tu il elle nous vous ils elles on ne se mon ma mes notre nos votre vos son sa ses leur ce cette ces très",
    "es": "yo se no me te mi mis tu su sus nuestro nuestra este esta estos estas muy ha han he",
    "it": "io si non mi ti mio mia suo sua nostro nostra questo questa molto ha hanno ho",
    "pt": "eu não meu minha seu sua nosso nossa este esta esse essa muito",
    "nl": "ik wij we hij zij mijn onze ons jouw hun deze dit geen heel",
}
_ADJECTIVES = ("ic", "ive", "ous", "ful", "able", "ial", "ical", "onal", "rent")  # their endings, in English
_CLOSING = regex.compile(r"[\p{Pe}\p{Pf},.;:!?%…、。，；：！？ー]+")
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}¿¡]+")
_PAUSE = regex.compile(r"[;:；：–—)]\Z")


class Spaced(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def joined(self) -> bool: ...


def _is_in(words: dict[str, str], word: str, lang: str) -> bool:
    return word.lower().replace("’", "'") in words.get(base_code(lang), "").split()


def needs_next_word(word: str, lang: str) -> bool:
    """No phrase ends with it."""
    return is_article(word, lang) or any(_is_in(kind, word, lang) for kind in (_CONJUNCTIONS, _PREPOSITIONS, _LEANING))


def break_cost(before: str, after: str, lang: str) -> float:
    if is_article(before, lang) or _CLOSING.fullmatch(after) or _OPENING.fullmatch(before):
        return BREACH
    if ends_in_full_stop(before):
        return 18 if is_abbreviation(before, lang) or before[:-1].isdigit() else -5
    if is_punctuated(before) or _PAUSE.search(before):
        return -5  # better than none
    if needs_next_word(before, lang):
        return 15
    if _is_in(_CONJUNCTIONS, after, lang) or after[0] == "(":
        return 3
    if _is_in(_PREPOSITIONS, after, lang):
        return 7 if after in ("of", "de", "di", "von", "van") else 4
    if before[-1].isdigit() or before[0].isupper() and after[0].isupper():  # a unit, or the rest of a name
        return 14
    if is_article(after, lang):
        return 6
    is_before_noun = (
        after[0].isupper() if base_code(lang) == "de" else base_code(lang) == "en" and before.endswith(_ADJECTIVES)
    )
    return 13 if is_before_noun else 8


class Layout:
    """The widths and breaks of a run of words. `start` and `stop` slice it.

    Attributes:
        costs: Of a break before each word, and after the last.
    """

    def __init__(self, words: Sequence[Spaced], lang: str) -> None:
        self.costs = [0.0, *(break_cost(first.text, second.text, lang) for first, second in pairwise(words)), 0.0]
        stops = [False, *(is_punctuated(word.text) for word in words)]  # before each word
        for at in range(1, len(words)):
            self.costs[at] += _STRANDED * (not stops[at] and (stops[at - 1] or stops[at + 1]))
        self._spaces = [not word.joined for word in words]
        self._ends = list(accumulate((cell_len(word.text) + (not word.joined) for word in words), initial=0))

    def width(self, start: int, stop: int) -> int:
        return self._ends[stop] - self._ends[start] - self._spaces[start] if start < stop else 0

    def line_break(self, start: int, stop: int) -> tuple[float, int]:
        """The cost of showing these words on two lines at most, and where the first line stops."""
        if self.width(start, stop) <= COLUMNS or stop - start == 1:  # a word is never cut
            return 0.0, stop
        best = inf, stop
        for at in range(start + 1, stop):
            upper, lower = self.width(start, at), self.width(at, stop)
            best = min(best, (self.costs[at] + _UNEVEN * (upper - lower) ** 2 + _overflow(max(upper, lower)), at))
        return best


def _overflow(width: int) -> float:
    return BREACH + _TOO_WIDE * (width - COLUMNS) if width > COLUMNS else 0.0


class Place(NamedTuple):
    """Where some of a source sentence stood.

    Args:
        lines: How many it may fill. It is 0 for a part of a line.
        ends_line: Otherwise only a tag parts it from the next place.
        readable: The columns that can be read while it is shown.
        attention: For each word of the translation, the share of its attention that lies here, if that is known.
    """

    words: Sequence[str]
    lines: int
    ends_line: bool = True
    readable: float = inf
    attention: Sequence[float] = ()


def shares(words: Sequence[Spaced], places: Sequence[Place], lang: str) -> list[slice]:
    """Which words of a translation go to each place: about as many as its source had, up to the end of a phrase."""
    layout = Layout(words, lang)
    count = len(words)
    sizes = list(accumulate(sum(cell_len(word) + 1 for word in place.words) for place in places))
    pairs = (pair for place in places for pair in pairwise(place.words) if not is_punctuated(pair[0]))
    names = {(_letters(first), _letters(second)) for first, second in pairs if first.istitle() and second.istitle()}
    best: dict[int, tuple[float, list[int]]] = {0: (0.0, [0])}  # by where the places so far stop
    for place, following, size in zip(places, [*places[1:], None], sizes, strict=True):
        wanted = layout.width(0, count) * size / sizes[-1]
        near = min(range(count + 1), key=lambda stop: abs(layout.width(0, stop) - wanted))
        reached = {}
        for stop in range(max(1, near - _REACH), min(count, near + _REACH) + 1) if following else [count]:
            cost = _ADRIFT * abs(layout.width(0, stop) - wanted)
            if following and stop < count:
                cost += layout.costs[stop] if place.ends_line else 0.0
                cost += _PARTED_NAME * ((_letters(words[stop - 1].text), _letters(words[stop].text)) in names)
                cost -= _ALIKE * _likeness(words[stop - 1].text, words[stop].text, place.words[-1], following.words[0])
            ways = [
                (so_far + _fit(layout, at, stop, place), stops) for at, (so_far, stops) in best.items() if at <= stop
            ]
            if ways:
                so_far, stops = min(ways)
                reached[stop] = so_far + cost, [*stops, stop]
        best = reached
    return [slice(start, stop) for start, stop in pairwise(best[count][1])]


def _fit(layout: Layout, start: int, stop: int, place: Place) -> float:
    if start == stop:
        return 3 * BREACH if place.ends_line else _ALIKE
    if place.lines == 2:
        excess = max(0.0, layout.width(start, stop) / place.readable - 1)
        return layout.line_break(start, stop)[0] + TOO_FAST * (excess > 0) + _EXCESS * min(excess, 1) ** 2
    if place.lines:
        return _overflow(layout.width(start, stop)) / 3
    peak = max(place.attention, default=0) or 1
    least = _STANDS_FOR / len(place.words) ** 0.5  # of several words, an article gets less attention than its noun
    return -_ALIGNED * sum(share / peak - least for share in place.attention[start:stop]) / len(place.words)


def _likeness(before: str, after: str, source_before: str, source_after: str) -> int:
    """Punctuation, names and numbers come through a translation, and so show where its parts belong."""
    same = (_letters(ours) == _letters(theirs) for ours, theirs in ((before, source_before), (after, source_after)))
    return 2 * sum(same) + (is_punctuated(before) and is_punctuated(source_before))


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word)) or word
