"""The numbers of a text, in digits or in words, each with the measures after it."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from text_to_num import alpha2digit

from laf_hf.text.languages import Languages, base_code
from laf_hf.text.literals import NUMBER, value
from laf_hf.text.units import SCALES, are_rivals, measure_at, unit_in_place_of

LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")  # whose number words text2num knows
_PIECE = re.compile(
    rf"[$€£¥]|\d{{1,3}}(?:\s\d{{3}})+(?![\d.,]\d|\d)|{NUMBER.pattern}|°?[^\W\d][\w/]*|[^\w\s-]",
)
_SIGNS = "$€£¥"
_LONGEST = 8  # words of a number


class Measure(NamedTuple):
    """The characters from `start` to `stop` name any of `units`."""

    units: frozenset[str]
    start: int
    stop: int


class Amount(NamedTuple):
    """A number in the characters from `start` to `stop`. `value` is as `literals.value` gives it."""

    value: str
    start: int
    stop: int
    measures: tuple[Measure, ...]

    @property
    def total(self) -> Decimal | None:
        """The same for "1.5 million" and "1,500,000". A date has none."""
        if self.value.count(".") > 1:
            return None
        scales = [int(unit) for measure in self.measures for unit in measure.units if unit in SCALES]
        return Decimal(self.value) * max(scales, default=1)


@lru_cache(maxsize=16384)
def in_digits(text: str, language: str) -> str:
    return alpha2digit(text, language, threshold=0)


def is_number(word: str, language: str | None) -> bool:
    """Whether it is a cardinal or an ordinal in letters."""
    return language in LANGUAGES and not word[:1].isdigit() and in_digits(word, language)[:1].isdigit()


@lru_cache(maxsize=256)
def amounts(text: str, language: str | None) -> tuple[Amount, ...]:
    language = base_code(language)
    pieces = list(_PIECE.finditer(text))
    words = [piece[0].lower() for piece in pieces]
    found = []
    start = 0
    while start < len(words):
        stop, number = _number_at(words, start, language)
        if number is not None:
            has_sign = start > 0 and words[start - 1] in _SIGNS and pieces[start - 1].end() == pieces[start].start()
            signs = list(_measures(pieces[start - 1 : start], language)) if has_sign else []
            measures = (*signs, *_measures(pieces[stop : stop + 6], language))
            found.append(Amount(number, pieces[start].start(), pieces[stop - 1].end(), measures))
        start = stop
    return tuple(found)


def changed_measures(source: str, target: str, languages: Languages) -> Iterator[tuple[Measure, str]]:
    """Where `target` has a number of the source with another unit or scale, and the name that is right there."""
    said = amounts(source, languages[0])
    written = amounts(target, languages[1]) if any(amount.measures for amount in said) else ()
    for amount in written:
        for measure in amount.measures:
            meant = _meant(measure, _alike(measure, amount.value, said), _alike(measure, amount.value, written))
            if meant and (name := unit_in_place_of(measure.units, meant.units, languages[1], amount.value)):
                yield measure, name


def guessed_measures(source: str, target: str, languages: Languages) -> Iterator[Measure]:
    """Those of `target` that cannot be judged while the source is open, in their order."""
    said = amounts(source, languages[0])
    if not said:
        return
    written = amounts(target, languages[1])
    last = said[-1]
    rest = source[max([last.stop, *(measure.stop for measure in last.measures)]) :]
    may_get_measure = re.fullmatch(r"([\s-]\w+)?", rest)  # as "900 square" may
    for amount in written:
        for measure in amount.measures:
            given, shown = _alike(measure, amount.value, said), _alike(measure, amount.value, written)
            is_unsaid = may_get_measure and amount.value == last.value and not _alike(measure, last.value, [last])
            # Its place gives it another unit, but the next such number may show that the two have changed places.
            is_out_of_place = len(shown) < len(given) and are_rivals(given[shown.index(measure)].units, measure.units)
            if is_unsaid or (is_out_of_place and not _is_one_unit(given)):
                yield measure


def _alike(measure: Measure, number: str, found: Sequence[Amount]) -> list[Measure]:
    """The measures of the same quantity that stand after this number."""
    own = (other for amount in found if amount.value == number for other in amount.measures)
    return [other for other in own if are_rivals(other.units, measure.units, or_same=True)]


def _is_one_unit(measures: Sequence[Measure]) -> bool:
    return not any(are_rivals(one.units, other.units) for one, other in combinations(measures, 2))


def _meant(measure: Measure, given: Sequence[Measure], shown: Sequence[Measure]) -> Measure | None:
    """The source's measure in whose place this one wrongly stands. `given` and `shown` are each side's `_alike`."""

    def surplus(unit: Measure) -> int:
        ours, theirs = (sum(not are_rivals(other.units, unit.units) for other in side) for side in (shown, given))
        return ours - theirs

    if given and _is_one_unit(given):
        return given[0] if all(are_rivals(other.units, measure.units) for other in given) else None
    if len(given) != len(shown):
        return None
    # A number that comes with several units is matched by its place, unless they have only changed places.
    meant = given[shown.index(measure)]
    return meant if surplus(measure) > 0 > surplus(meant) else None


def _number_at(words: Sequence[str], start: int, language: str | None) -> tuple[int, str | None]:
    """The word after the longest number that begins here, and its value."""
    if NUMBER.match(words[start]):
        return start + 1, value(" ".join(words[start].split()))
    stop = start
    while stop < min(len(words), start + _LONGEST) and is_number(words[stop], language):
        if measure_at(words[stop : stop + 3], language):
            break  # "million"
        stop += 1
    for end in range(stop, start, -1):
        if (digits := in_digits(" ".join(words[start:end]), str(language))).isdigit():
            return end, value(digits)
    return start + 1, None


def _measures(pieces: Sequence[re.Match], language: str | None) -> Iterator[Measure]:
    """A unit, or a scale and then a unit."""
    if found := measure_at([piece[0] for piece in pieces], language):
        units, size = found
        yield Measure(units, pieces[0].start(), pieces[size - 1].end())
        if not units.isdisjoint(SCALES):
            rest = pieces[size:]
            yield from _measures(rest[1:] if rest and rest[0][0] in (".", "de", "di") else rest, language)
