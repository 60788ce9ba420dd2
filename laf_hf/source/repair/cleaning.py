"""The first stage: invisible characters go, and text in capitals is lowered."""

import unicodedata
from collections.abc import Iterator, Sequence

import regex

from laf_hf.source.stage import Stage
from laf_hf.text.punctuation import ends_in_full_stop
from laf_hf.text.words import SourceWord

# Joiners stay where they mean something: in Persian, in Indian scripts and in emoji.
_INVISIBLE = regex.compile(
    r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\p{Cc}]"
    r"|(?<=^|[\p{Latin}\p{Cyrillic}\p{Greek}\p{P}\d])[\u200c\u200d]+"
)
_IN_CAPITALS = regex.compile(r"""["“„«]?\p{Lu}+(['’-]\p{Lu}+)*[.,!?:;"”“»]*""")
_SHOUTED = 3  # words in capitals that open a sentence. Fewer may be "NATO HQ".


class Cleaning(Stage):
    """It holds only words in capitals that open a sentence, until it can tell acronyms from shouting."""

    def __init__(self) -> None:
        self._is_shouted = False
        self._capitals: int | None = 0  # words in capitals with which the sentence opens. None once others have come.

    def push(self, words: Sequence[SourceWord], final: bool) -> list[SourceWord]:
        settled: list[SourceWord] = []
        for word in words:
            if text := unicodedata.normalize("NFC", _INVISIBLE.sub("", word.text)):
                settled += self._weigh_capitals(word if text == word.text else word._replace(text=text))
        if final:
            self._is_shouted |= (self._capitals or 0) >= _SHOUTED - 1
            settled += self._release()
            self._capitals = 0
        return settled

    def _weigh_capitals(self, word: SourceWord) -> Iterator[SourceWord]:
        text = word.text
        ends = ends_in_full_stop(text)
        self._is_shouted &= text == text.upper()
        self.held += (word,)
        if not self._is_shouted and self._capitals is not None and _IN_CAPITALS.fullmatch(text):
            self._capitals += not text.endswith(",")  # a list of acronyms has commas
            self._is_shouted = self._capitals + ends >= _SHOUTED
            # "I" and "A" are right either way.
            if not (self._is_shouted or ends or len(self.held) == len(text) == 1):
                return
        elif self.held[1:] and text[0].isdigit() and text == text.upper() and not ends:
            return  # a number has no case to go by
        else:
            self._capitals = None
        yield from self._release()
        if ends:
            self._capitals = 0

    def _release(self) -> list[SourceWord]:
        held = self.held
        self.held = ()
        return [word._replace(text=word.text.lower(), lacks_case=True) if self._is_shouted else word for word in held]
