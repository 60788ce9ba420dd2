"""Spoken numbers to digits, by text2num."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from text_to_num import alpha2digit

from laf_hf.repair.spoken import Spoken, Stage
from laf_hf.text.literals import edges

LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")
# Words that are no number by themselves, but may stand inside one.
_LINKS = frozenset("and point oh und komma et virgule y coma e vírgula virgola en og".split())
_LARGE = re.compile(r"[mb]il[lj]?[ih]?[oóãõa]\w*|trillions?")  # written as a word after digits: "2.5 billion"
_DIGITS = re.compile(r"\d+([.,]\d+)?")
_YEAR = re.compile(r"(1[5-9]|20) (?:oh (\d)|(\d\d))")
_SMALL = 10  # below which a number of one word stays a word, as in "no one"
_LONGEST = 16  # words


@lru_cache(maxsize=4096)
def _converted(text: str, language: str) -> str:
    return alpha2digit(text, language, threshold=0)


class Numbers(Stage):
    """Bare words are held for as long as they could be part of one number."""

    def __init__(self, language: str) -> None:
        self._language = language

    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        settled: list[Spoken] = []
        for word in words:
            core = edges(word.text)[1]
            if not self._goes_on(core) or len(self.held) >= _LONGEST:
                settled += self._release()
            is_bare = (word.lacks_mark or word.lacks_case) and not word.is_term and word.text.startswith(core)
            may_open = self._is_number(core) or (core, self._language) == ("a", "en")
            if (self.held and not word.is_term) or (is_bare and may_open):
                self.held += (word,)
                settled += self._release() if core != word.text else []
            else:
                settled += [*self._release(), word]
        return settled + self._release() if final else settled

    def _is_number(self, word: str) -> bool:
        return not word[:1].isdigit() and _converted(word, self._language)[:1].isdigit()

    def _goes_on(self, word: str) -> bool:
        if [item.text for item in self.held] == ["a"]:
            return word in ("hundred", "thousand")
        if self.held and _LINKS.isdisjoint(item.text for item in self.held):
            pair = (_converted(text, self._language) for text in (self.held[-1].text, word))
            if all(len(digits) == 1 and digits.isdigit() for digits in pair):
                return False  # counting, which would otherwise be held to its end
        return self._is_number(word) or (word in _LINKS and bool(self.held) and self.held[-1].text not in _LINKS)

    def _release(self) -> list[Spoken]:
        held, self.held = self.held, ()
        return list(self._in_digits(held))

    def _in_digits(self, words: Sequence[Spoken]) -> Iterator[Spoken]:
        """Take the longest run that is one number, again and again."""
        cores = [edges(word.text)[1] for word in words]
        start = 0
        while start < len(words):
            found = ((stop, self._number(cores[start:stop])) for stop in range(len(words), start, -1))
            stop, digits = next(((stop, digits) for stop, digits in found if digits), (start + 1, None))
            last = words[stop - 1]
            yield last if digits is None else last._replace(text=digits + edges(last.text)[2], lacks_case=False)
            start = stop

    def _number(self, words: list[str]) -> str | None:
        if _LARGE.fullmatch(words[-1]) or _LARGE.fullmatch(words[0]):
            return None
        if words[0] == "a" and words[1:]:
            words = ["one", *words[1:]]
        text = _converted(" ".join(words), self._language)
        if self._language == "en" and (year := _YEAR.fullmatch(text)):
            return year[1] + (year[3] or f"0{year[2]}")
        return text if _DIGITS.fullmatch(text) and not (text.isdigit() and int(text) < _SMALL) else None
