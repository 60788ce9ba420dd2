"""The first stage: invisible characters go, capitals are lowered, and each word learns whether its text is bare."""

import unicodedata
from collections.abc import Iterator, Sequence
from math import inf

import regex

from laf_hf.repair.spoken import Spoken, Stage
from laf_hf.text.punctuation import ends_in_full_stop, is_abbreviation, is_punctuated
from laf_hf.text.scripts import size_in_words

# Joiners stay where they mean something: in Persian, in Indian scripts and in emoji.
_INVISIBLE = regex.compile(
    r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\p{Cc}]"
    r"|(?<=^|[\p{Latin}\p{Cyrillic}\p{Greek}\p{P}\d])[\u200c\u200d]+"
)
_IN_CAPITALS = regex.compile(r"""["“„«]?\p{Lu}+(['’-]\p{Lu}+)*[.,!?:;"”“»]*""")
_SHOUTED = 3  # words in capitals that open a sentence. Fewer may be "NATO HQ".
# Words without punctuation after which a text is bare: if it has no capitals, if it has had no punctuation, or else.
_BARE_IF_UNCASED, _BARE_IF_UNMARKED, _BARE = 20, 40, 60


class Cleaning(Stage):
    """It holds only words in capitals that open a sentence, until it can tell acronyms from shouting.

    Args:
        reads_case: False for a model that was trained on lower-case text, where small letters tell nothing.
        recases_bare_text: Otherwise only words that came in capitals get their case restored.
        expects_marks: Be as slow to take the text for bare as if it had shown punctuation.
    """

    def __init__(self, language: str | None, reads_case: bool, recases_bare_text: bool, expects_marks: bool) -> None:
        self._language, self._reads_case, self._recases = language, reads_case, recases_bare_text
        self._has_marks = expects_marks
        self._since_mark: float | None = None  # None before the first word
        self._is_uncased = self._is_shouted = False
        self._capitals: int | None = 0  # words in capitals with which the sentence opens. None once others have come.

    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        settled: list[Spoken] = []
        for word in words:
            if text := unicodedata.normalize("NFC", _INVISIBLE.sub("", word.text)):
                settled += self._weigh_capitals(word._replace(text=text))
        if final:
            self._is_shouted |= (self._capitals or 0) >= _SHOUTED - 1
            settled += self._release()
            self._capitals = 0
        return settled

    def _weigh_capitals(self, word: Spoken) -> Iterator[Spoken]:
        text, ends = word.text, ends_in_full_stop(word.text)
        self._is_shouted &= text == text.upper()
        self.held += (word,)
        if not self._is_shouted and self._capitals is not None and _IN_CAPITALS.fullmatch(text):
            self._capitals += not text.endswith(",")  # a list of acronyms has commas
            self._is_shouted = self._capitals + ends >= _SHOUTED
            # "I" and "A" are right either way.
            if not (self._is_shouted or ends or len(self.held) == len(text) == 1):
                return
        elif not (self.held[1:] and text[0].isdigit() and text == text.upper() and not ends):
            self._capitals = None
        else:
            return  # a number has no case to go by
        yield from self._release()
        self._capitals = 0 if ends else self._capitals

    def _release(self) -> list[Spoken]:
        held, self.held = self.held, ()
        return [self._told(word._replace(text=word.text.lower()) if self._is_shouted else word) for word in held]

    def _told(self, word: Spoken) -> Spoken:
        text = word.text
        if self._since_mark is None:
            self._is_uncased = self._reads_case and text.islower() and text[0].isalpha()
            self._since_mark = inf if self._is_uncased else 0
        if is_punctuated(text) and not is_abbreviation(text, self._language):
            self._since_mark, self._has_marks = 0, True
        else:
            self._since_mark += size_in_words(text)
        limit = _BARE_IF_UNCASED if self._is_uncased else _BARE if self._has_marks else _BARE_IF_UNMARKED
        is_bare = self._since_mark > limit
        self._is_uncased = self._reads_case and (is_bare or self._is_shouted or self._is_uncased and _is_small(text))
        lacks_mark = is_bare and (text[-1].isalnum() or not unicodedata.category(text[-1]).startswith("P"))
        lacks_case = self._is_uncased and text.islower() and (self._recases or self._is_shouted)
        return word._replace(lacks_case=lacks_case, lacks_mark=lacks_mark)


def _is_small(text: str) -> bool:
    return text == text.lower()
