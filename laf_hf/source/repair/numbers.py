"""Numbers in bare text become digits, where their words can be read in only one way.

A speaker often says two numbers in a row, as in "two point six two point seven percent", and bare text has no comma
to part them. So a run of number words is taken whole or not at all. Words that stay as they are state nothing new.
A comma or a stop among them would choose a reading too, so they are kept from the punctuator.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from laf_hf.source.stage import Stage
from laf_hf.text.amounts import in_digits, is_number
from laf_hf.text.literals import edges
from laf_hf.text.units import is_unit
from laf_hf.text.words import SourceWord

# Words that are no number by themselves, but may stand inside one.
_AND = frozenset("and und et y e en og".split())
_POINTS = frozenset("point komma virgule coma vírgula virgola".split())
_LINKS = _AND | _POINTS | {"oh"}
# After these, "point" is no noun, as it is in "at this point five percent".
_BEFORE_A_FRACTION = frozenset(
    "of to by at with about around only just than under over or and plus minus is are was were be me you him her it "
    "them take takes give add inject use need needs oh nought".split()
)
_AS_ONE_WORD = ("de", "it", "nl")  # so "zwei hundert Milligramm" may be twice a hundred
_BETWEEN = frozenset("between zwischen tussen mellem".split())
_TO = _AND | frozenset("to or bis oder à ou a o tot of til eller".split())
_PER = frozenset("pour por per".split())
_CENT = frozenset("cent ciento cien cento".split())
_ARTICLES = {"de": ("ein", "eine"), "nl": ("een",), "da": ("en", "et")}  # in a number, these are joined to the rest
# Alone, these are as often vague, as in "a few hundred".
_SCALES = _CENT | frozenset("hundred thousand hundert tausend mille mil cem honderd duizend hundrede tusind".split())
_LARGE = re.compile(r"[mb]il[lj]?[ih]?[oóãõa]\w*|trillions?")  # written as a word after digits: "2.5 billion"
_DECADE = re.compile(r"(twen|thir|for|fif|six|seven|eigh|nine)t(ies|y['’]s)|tee?ns|hundreds|thousands")
# text2num drops endings, and so finds numbers in "tens of thousands", "miles de personas" and nautical "milles".
_NO_NUMBER = {
    "en": re.compile(r".*s"),
    "es": re.compile("cientos|miles"),
    "fr": re.compile("milles"),
    "pt": re.compile("mil[ao]"),
}
_DIGITS = re.compile(r"(0|[1-9]\d*)([.,]\d+)?")
_HUNDREDS = re.compile(r"1[1-9]00|\d*[2-9]00")
_PAIR = re.compile(r"([1-9]\d?) (?:oh (\d)|([1-9]\d))")
_CENTURIES = range(15, 21)
_PERIODS = frozenset(
    "year quarter spring summer autumn fall winter january february march april may june july august september october "
    "november december".split()
)
_BEFORE_ONLY_A_YEAR = _PERIODS | frozenset("in during throughout fiscal calendar fy early late mid".split())
_PARTS_OF_A_YEAR = _PERIODS | frozenset("beginning start middle end half rest remainder months quarters".split())
_BEFORE_NO_PRICE = frozenset("since until till before after".split())
_BEFORE_A_DATE = _BEFORE_NO_PRICE | {"from", "to", "between"}
_BEFORE_NO_TIME = frozenset("for of the our their its a versus over with".split())
_AFTER_A_TIME = frozenset(
    "tonight today tomorrow yesterday this sharp hours pm local utc gmt cet train flight bus ferry show".split()
)
_PRICE_ENDINGS = (49, 50, 95, 99)
_BEFORE_AN_AMOUNT = frozenset("cost costs costing pay pays paying paid price score won lost room number".split())
_ROUGHLY = frozenset("about around roughly approximately maybe like some probably was is".split())
_PLURAL = re.compile(r"\w{2,}[^sui'’]s|people|men|women|children|million|billion|basis")
_SMALL = 10  # below which a number of one word stays a word, as in "no one"
_LONGEST = 16  # words


class Numbers(Stage):
    """Bare words are held for as long as they could be part of one number."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._before = ("", "")  # the words before those that are held
        self._is_cut = False  # the run began before them

    def push(self, words: Sequence[SourceWord], final: bool) -> list[SourceWord]:
        settled: list[SourceWord] = []
        for word in words:
            core = edges(word.text)[1]
            if self.held and (word.is_term or not self._goes_on(core)):
                settled += self._release(core)
            elif len(self.held) >= _LONGEST or self._counts(core):
                settled += self._release(core, goes_on=True)
            if self.held or self._opens(word, core):
                self.held += (word,)
                settled += self._release("") if core != word.text else []
            else:
                settled.append(word)
                self._before = self._before[1], core.lower()
                self._is_cut = False
        if final:
            settled += self._release("")
            self._before = ("", "")
        return settled

    def _is_number(self, word: str) -> bool:
        lookalikes = _NO_NUMBER.get(self._language)
        return is_number(word, self._language) and not (lookalikes and lookalikes.fullmatch(word))

    def _opens(self, word: SourceWord, core: str) -> bool:
        if not (word.lacks_mark or word.lacks_case) or word.is_term or not word.text.startswith(core):
            return False
        amount, last = self._before
        if core in _CENT and last in _PER and (amount[:1].isdigit() or self._is_number(amount)):
            return False  # "vingt pour cent"
        return self._is_number(core) or core in _POINTS or (core, self._language) == ("a", "en")

    def _counts(self, word: str) -> bool:
        """Counting would otherwise be held to its end."""
        held = [item.text for item in self.held]
        pair = (in_digits(text, self._language) for text in (*held[-1:], word))
        return bool(held) and _LINKS.isdisjoint(held) and all(len(digits) == 1 and digits.isdigit() for digits in pair)

    def _goes_on(self, word: str) -> bool:
        held = [item.text for item in self.held]
        if held == ["a"]:
            return word in ("hundred", "thousand")
        if word in _LINKS:
            return held[-1] not in _LINKS or (held[-1], word) == ("point", "oh")
        return self._is_number(word) or _LARGE.fullmatch(word) is not None

    def _release(self, following: str, goes_on: bool = False) -> list[SourceWord]:
        """With `goes_on`, `following` belongs to the run, all of which then stays in words."""
        words = list(self.held)
        cores = [edges(word.text)[1] for word in words]
        is_cut = self._is_cut or goes_on or _DECADE.fullmatch(following)
        for start, stop, digits in reversed([] if is_cut else list(self._numbers(cores, following))):
            first, _, digits = digits.rpartition(" ")
            halves = [words[start]._replace(text=first, lacks_case=False)] if first else []
            last = words[stop - 1]
            text = digits + edges(last.text)[2]
            last = last._replace(text=text, start=words[start + len(halves)].start, lacks_case=False)
            words[start:stop] = [*halves, last]
        *_, second_last, last_said = *self._before, *cores
        self._before = second_last, last_said
        self.held = ()
        self._is_cut = goes_on
        return _bound(words, [following] * goes_on)

    def _numbers(self, run: list[str], following: str) -> Iterator[tuple[int, int, str]]:
        """The words that become digits, from a start to a stop. "Million" and the like part a run, and stay words."""
        said = [*self._before, *run, following]
        first, end = len(self._before), len(said) - 1
        if run[:1] == ["point"] and said[first - 1] in _BEFORE_A_FRACTION and is_unit(following):
            fraction = in_digits(" ".join("zero" if word == "oh" else word for word in ("oh", *run)), self._language)
            yield from [(0, len(run), fraction)] if _DIGITS.fullmatch(fraction) else []
            return
        large = [at for at in range(first, end) if _LARGE.fullmatch(said[at])]
        if large[:1] == [first] and self._number(said, first + 1, end):
            return  # the article of "a million two hundred thousand" has gone out
        if len(large) == 1 and (whole := self._number(said, first, end)) and whole.isdigit():
            rest = self._number(said, large[0] + 1, end) or ""
            if len(rest) > 3:  # "one million two hundred thousand", but not "93 million, 56 percent"
                yield 0, len(run), whole
                return
        for start, stop in pairwise([first - 1, *large, end]):
            start += 1
            while start < stop and said[start] in _AND | _POINTS and not self._is_number(said[start]):
                start += 1
            while start < stop and said[stop - 1] in _LINKS:
                stop -= 1
            for begin, finish, digits in self._only_reading(said, start, stop):
                if not self._stays(said, begin, finish, digits):
                    yield begin - first, finish - first, digits

    def _only_reading(self, said: list[str], start: int, stop: int) -> list[tuple[int, int, str]]:
        """One number, or else two with "and" between them, if there is just one such way to read the words."""
        if start == stop:
            return []
        readings = []
        for at in range(start + 1, stop - 1):
            one = self._number(said, start, at) if said[at] in _AND else None
            if one and (other := self._number(said, at + 1, stop, after_year=_is_year_in_digits(one))):
                readings.append([(start, at, one), (at + 1, stop, other)])
        if whole := self._number(said, start, stop):
            is_range = readings and said[start - 1] in _BETWEEN  # "between two hundred and fifty thousand"
            return [] if is_range else [(start, stop, whole)]
        # The "and" of "one hundred and thirty one hundred and thirty five" is inside a number.
        readings = [pair for pair in readings if not _may_be_inside(said[pair[0][1] - 1], pair[0][2], pair[1][2])]
        return readings[0] if len(readings) == 1 else []

    def _number(self, said: list[str], start: int, stop: int, after_year: bool = False) -> str | None:
        words = said[start:stop]
        if not words or _LARGE.fullmatch(words[-1]) or any(map(_DECADE.fullmatch, words)):
            return None
        if words[1:] and words[-1] in _ARTICLES.get(self._language, ()):
            return None
        if self._language != "en":
            text = in_digits(" ".join(words), self._language)
            if words[-1] == "cents" and not _HUNDREDS.fullmatch(text):  # the coin, as in "cinquante cents"
                return None
            return text if _DIGITS.fullmatch(text) else None
        if any(word == "and" and not (last in _SCALES or _LARGE.fullmatch(last)) for last, word in pairwise(words)):
            return None  # text2num makes 28 of "twenty and eight"
        if words[0] == "a" and words[1:]:
            words = ["one", *words[1:]]
        text = _with_fraction(words, said[stop]) if words.count("point") == 1 else in_digits(" ".join(words), "en")
        if (pair := _PAIR.fullmatch(text)) and pair[1] == in_digits(words[0], "en") and _SCALES.isdisjoint(words):
            # A year, a time, a price, a range or a count and a size. Two numbers are true as any of them, and words
            # are not enough: t5-small makes "21 Jahre" of "twenty twenty one".
            first, second = int(pair[1]), int(pair[2] or pair[3])
            before = ("", "in") if after_year else said[start - 2 : start]
            return f"{first}{'' if _is_year(first, second, before, said[stop]) else ' '}{second:02}"
        return text if _DIGITS.fullmatch(text) else None

    def _stays(self, said: list[str], start: int, stop: int, digits: str) -> bool:
        """Whether words that spell one number are better left as they are."""
        words = said[start:stop]
        if (digits.isdigit() and int(digits) < _SMALL) or (len(words) == 1 and words[0] in _SCALES):
            return True
        if said[start - 1] in _POINTS or words[0] in ("hundred", "thousand") and said[start - 1] in ("few", "several"):
            return True
        if self._language in _AS_ONE_WORD and words[1:] and words[1] not in _POINTS:
            return True
        if said[start - 1 : start + 2] == ["at", "one", "point"]:  # "at one point twenty people came"
            return not (is_unit(said[stop]) or _LARGE.fullmatch(said[stop]))
        # In "fifteen to twenty thousand" the scale belongs to both, which "15 to 20000" would hide.
        lower = in_digits(said[start - 2], self._language)
        return said[start - 1] in _TO and digits.endswith("00") and lower.isdigit() and len(lower) < len(digits) - 1


def _with_fraction(words: list[str], after: str) -> str:
    """English words with a "point" among them. text2num knows neither "point oh five" nor "point twenty five"."""
    at = words.index("point")
    decimals = ["zero" if word == "oh" else word for word in words[at + 1 :]]
    together = in_digits(" ".join(decimals), "en")
    if re.fullmatch(r"[1-9]\d", together) and (is_unit(after) or _LARGE.fullmatch(after)):
        return f"{in_digits(' '.join(words[:at]), 'en')}.{together}"
    return in_digits(" ".join([*words[: at + 1], *decimals]), "en")


def _bound(words: list[SourceWord], following: list[str]) -> list[SourceWord]:
    """A run with no mark inside, but where one changes no reading: after "million", and between digits and "and"."""
    texts = [*(word.text for word in words), *following]
    while texts and texts[-1] in _LINKS:
        texts.pop()
    for at, (text, after) in enumerate(pairwise(texts)):
        if words[at].lacks_mark and not _LARGE.fullmatch(text) and not (text[0].isdigit() and after in _AND):
            words[at] = words[at]._replace(lacks_mark=False, ends=False)
    return words


def _is_year(first: int, second: int, before: Sequence[str], after: str) -> bool:
    """Whether two English numbers in a row are a year. `before` has two words.

    Nearly all are, from 1921 on. So there it takes a sign of a time, a price or a range to keep them apart.
    """
    if first not in _CENTURIES or is_unit(after) or _LARGE.fullmatch(after):
        return False
    is_rough = second == first + 1 < 20 or (first < second <= 3 * first and not second % 5)
    if is_rough and (first < 19 or _PLURAL.fullmatch(after)):
        return False
    if before[1] in _BEFORE_ONLY_A_YEAR or (before[1] == "of" and before[0] in _PARTS_OF_A_YEAR):
        return True
    if before[1] in _BEFORE_NO_PRICE and second >= 60:
        return True
    is_round = not second % 5
    may_be_time = second < 60 and (after in _AFTER_A_TIME or (is_round and before[1] not in _BEFORE_NO_TIME))
    may_be_price = second in _PRICE_ENDINGS or not _BEFORE_AN_AMOUNT.isdisjoint(before) or before[1] == "at"
    may_be_range = 0 < second - first <= 2 and (first < 20 or before[1] in _ROUGHLY)
    is_likely = (first, second) > (19, 20) or (first == 19 and before[1] in _BEFORE_A_DATE)
    return is_likely and not (may_be_time or may_be_price or may_be_range)


def _may_be_inside(last: str, one: str, other: str) -> bool:
    """Whether the "and" between two numbers may belong to a third. `last` is the word before it."""
    if last == "hundred":
        return not len(one) == len(other) == len("100")
    return one.isdigit() and one.endswith("00") and len(other) > len(one) and not other.endswith("00")


def _is_year_in_digits(digits: str) -> bool:
    return digits.isdigit() and len(digits) == 4 and "1900" < digits < "2100"
