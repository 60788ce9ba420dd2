"""Between the words that a caller counts and the ids that a model reads and writes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

from transformers import PreTrainedTokenizerBase

from laf_hf.configuration_laf import LafConfig
from laf_hf.configuration_stock import AnyConfig, StockConfig
from laf_hf.errors import InputError, at_place
from laf_hf.text.languages import Languages
from laf_hf.text.lexicon import UNKNOWN_MARK, is_common, with_lost_letters
from laf_hf.text.literals import PICTOGRAPHS
from laf_hf.text.punctuation import as_recognised
from laf_hf.text.scripts import CHARACTER, has_unspaced, split_joined, split_run
from laf_hf.text.tokenizer import encode, special_ids

# Far more than a token holds, so that a huge word is refused before it is tokenised.
MAX_WORD_CHARACTERS = 4096
_WORDS_KEPT = 4096
_CAPITALISED = re.compile(r"[▁Ġ]?([A-Z][a-z]|[А-Я][а-я]|[Α-Ω][α-ω])")


class TimedWord(NamedTuple):
    """A word as a recogniser or a file gives it. `start` and `end` are seconds since the audio began.

    Args:
        joined: It is the rest of the word before, such as its "'s" or its full stop.
    """

    text: str
    start: float
    end: float
    speaker: str | None = None
    joined: bool = False


def share_time(texts: Iterable[str], start: float, end: float) -> list[tuple[float, float]]:
    """A start and an end for each of some words that were timed only as a whole. Longer words get more."""
    bounds = list(accumulate((len(text) + 1 for text in texts), initial=0))
    return list(pairwise(start + (end - start) * bound / max(1, bounds[-1]) for bound in bounds))


class SourceWord(NamedTuple):
    """A word of the source, from the first stage to the model. After repair it may stand for several.

    Args:
        joined: No space comes before it.
        start, end, speaker: As in `TimedWord`. A typed word starts and ends where the audio stood, if there is any.
        place: How many words had been pushed with the last of those that it stands for.
        is_bare: Its text has no punctuation.
        lacks_case, lacks_mark: Its case, and the punctuation after it, are yet to be restored.
        is_term: It is spelt as the glossary has it.
        is_ahead: A model reads it before its case and its mark are settled.
        ends: Whether its sentence ends with it, if repair has decided that.
        ids: Those of the word alone, for the model that last read it.
    """

    text: str
    joined: bool = False
    start: float = 0.0
    end: float = 0.0
    speaker: str | None = None
    place: int = 0
    is_bare: bool = False
    lacks_case: bool = False
    lacks_mark: bool = False
    is_term: bool = False
    is_ahead: bool = False
    ends: bool | None = None
    ids: Sequence[int] = ()

    @property
    def spaced(self) -> str:
        return self.text if self.joined else f" {self.text}"


class Chunk(NamedTuple):
    """Source that arrives at once.

    Args:
        text: The word that `ids` add, with the space before it. Empty if the caller gave ids.
        replaces: Set if `ids` are one word whatever their marks say. They replace this many of the ids before them.
        final: The source ends with it.
    """

    ids: Sequence[int]
    text: str = ""
    replaces: int | None = None
    final: bool = False


class _Spaced(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def joined(self) -> bool: ...


def join_words(words: Iterable[_Spaced]) -> str:
    return "".join(word.text if word.joined else f" {word.text}" for word in words).lstrip()


class WordCodec(ABC):
    """A model's words are what spaces separate, and where it can take them, single characters of unspaced scripts."""

    attends_to_source = True  # the model has cross-attention, which shows what it has translated

    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: AnyConfig) -> None:
        self.tokenizer = tokenizer
        self.config = config
        self._special = special_ids(tokenizer)
        self._unknown = tokenizer.unk_token_id
        self._known: dict[str, list[int]] = {}

    @property
    def reads_characters(self) -> bool:
        return True

    @property
    def rereads_source(self) -> bool:
        """Whether the model encodes all its source anew at each READ, so that a word may still change."""
        return False

    @property
    def writes_characters(self) -> bool:
        return True

    @property
    def languages(self) -> Languages:
        return self.config.source_lang, self.config.target_lang

    def split(self, text: str, previous: str = " ") -> list[tuple[str, bool]]:
        """Each word, and whether it is joined to the one before. `previous` is the character before `text`."""
        junction = previous + text[:1]
        if not has_unspaced(previous + text) or not self.reads_characters:
            return [(word, False) for word in text.split()]
        words = split_joined(text)
        if words and has_unspaced(junction) and not any(map(str.isspace, junction)):
            words[0] = (words[0][0], True)
        return words

    def read(self, text: str, previous: str = " ", time: float = 0.0) -> list[SourceWord]:
        """Refuses a word that would not fit into a sentence by itself."""
        if not isinstance(text, str):
            raise TypeError(f"the source must be a string, not {type(text).__name__}")
        with at_place("the source", UnicodeEncodeError):
            text.encode()  # refuses a lone surrogate, for which the tokenizer's error is obscure
        split = self.split(text, previous)
        limit = self.config.max_source_length
        too_long = [word for word, _ in split if len(word) > MAX_WORD_CHARACTERS]
        if not too_long:
            encoded = self.ids_of([word for word, _ in split])
            words = [
                SourceWord(word, joined, time, time, ids=ids)
                for (word, joined), ids in zip(split, encoded, strict=True)
            ]
            too_long = [word.text for word in words if len(word.ids) >= limit]
        if too_long:
            raise InputError(
                f"the word {too_long[0][:20]!r}... ({len(too_long[0])} characters) is longer than a sentence may be "
                f"(max_source_length is {limit} tokens)"
            )
        return words

    def chunk(self, before: Sequence[SourceWord], word: SourceWord) -> Chunk:
        """What `word` adds to a sentence, so that its ids equal those of its text encoded at once."""
        junction = (before[-1].text[-1] if before else "") + word.text[0]
        if (word.joined or has_unspaced(junction)) and self.reads_characters:
            return self._chunk_beside_character(before, word)
        return Chunk(word.ids, word.spaced)

    def write(
        self, before: Sequence[int], ids: Sequence[int], shows_unknown: bool = False, opens: bool = False
    ) -> Iterator[tuple[str, bool]]:
        """The words that `ids` spell, as `split` gives them. `before` holds the ids since the last word began."""
        has_unknown = shows_unknown and self._unknown in ids
        text = self._with_unknown(ids, opens) if has_unknown else self._spell(before, ids)
        # Tokens can spell nothing but whitespace, or whitespace inside a word.
        for number, run in enumerate(text.split()):
            for index, word in enumerate(split_run(run) if has_unspaced(run) and self.writes_characters else [run]):
                yield word, index > 0 or (number == 0 and self._is_joined(before, ids, word))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=True)) if ids else ""

    def target_ids(self, word: str, is_first: bool) -> list[int]:
        """At least one id, with which the model could have written `word`."""
        return encode(self.tokenizer, [word], target=True, special=self._special)[0] or self.ids_of(["-"])[0]

    def in_mid_sentence(self, word: str) -> str:
        """Without the capital that opens a sentence. A German noun would take more tokens without it."""
        if not (word[1:].islower() and is_common(word, self.config.target_lang)):
            return word
        return min(word.lower(), word, key=lambda spelling: len(self.target_ids(spelling, False)))

    def can_spell(self, word: SourceWord) -> bool:
        """Whether the vocabulary has all its characters, apart from punctuation and pictographs."""
        if self._unknown not in word.ids:
            return True
        return self._unknown not in self.ids_of([as_recognised(PICTOGRAPHS.sub("", word.text), keep_case=True)])[0]

    def without_unknown_pictographs(self, word: SourceWord) -> SourceWord:
        """An unknown token makes a model invent a word for it, so the model does not get one for an emoji."""
        if self._unknown not in word.ids or not PICTOGRAPHS.search(word.text):
            return word
        return word._replace(ids=self.ids_of([PICTOGRAPHS.sub("", word.text)])[0])

    @cached_property
    def reads_case(self) -> bool:
        """Whether the model was trained on text with capitals. Then some of its longer tokens start with one."""
        return any(_CAPITALISED.match(piece) for piece in self.tokenizer.get_vocab())

    def _with_unknown(self, ids: Sequence[int], opens: bool) -> str:
        """Each unknown token shows as the letter that it must stand for, or else as a mark."""
        ends = [len(self.decode(ids[:at])) for at, token in enumerate(ids) if token == self._unknown]
        text = self.decode(ids)
        for end in reversed(ends):
            text = text[:end] + UNKNOWN_MARK + (text[end:] if text[:end].strip() else text[end:].lstrip())
        return with_lost_letters(text, self.config.target_lang, self._cannot_write, opens)

    def _cannot_write(self, letter: str) -> bool:
        return self._unknown in self.tokenizer(text_target=letter, add_special_tokens=False)["input_ids"]

    @abstractmethod
    def _chunk_beside_character(self, before: Sequence[SourceWord], word: SourceWord) -> Chunk:
        """`chunk`, where the word or the one before it is a character of an unspaced script."""

    def _encode(self, words: list[str]) -> list[list[int]]:
        return encode(self.tokenizer, words, special=self._special)

    def _spell(self, before: Sequence[int], ids: Sequence[int]) -> str:
        return self.decode(ids)

    def _may_join(self, junction: str) -> bool:
        return has_unspaced(junction)

    def _is_joined(self, before: Sequence[int], ids: Sequence[int], word: str) -> bool:
        last = self.decode(before).strip()
        if not last or not self._may_join(last[-1] + word[0]):
            return False
        return not self.decode([*before, *ids]).lstrip()[len(last) :][:1].isspace()

    def ids_of(self, words: list[str]) -> list[list[int]]:
        """A call of the tokenizer is slow, and most words come again."""
        if len(self._known) >= _WORDS_KEPT:
            self._known = {}
        known = self._known  # another thread may replace it
        if new := [word for word in dict.fromkeys(words) if word not in known]:
            known.update(zip(new, self._encode(new), strict=True))
        return [known[word] for word in words]


class OwnCodec(WordCodec):
    """For a tokenizer that we trained, where a word's last token holds the space after it."""

    @property
    def reads_characters(self) -> bool:
        return self._characters_per_token < 2

    @property
    def writes_characters(self) -> bool:
        return self.reads_characters

    def _chunk_beside_character(self, before: Sequence[SourceWord], word: SourceWord) -> Chunk:
        return Chunk([*(self._space_ids if before and not word.joined else ()), *word.ids], word.spaced)

    def _spell(self, before: Sequence[int], ids: Sequence[int]) -> str:
        text = self.decode(ids)
        if "\ufffd" in text and self._characters_per_token:
            return text.replace("\ufffd", "")  # bytes of a rare character, which the model did not finish
        return text

    @cached_property
    def _characters_per_token(self) -> int:
        """The most unspaced characters in a token. Several mean that the model was trained on longer words."""
        pieces = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
        return max(len(CHARACTER.findall(piece)) for piece in pieces)

    @cached_property
    def _space_ids(self) -> list[int]:
        alone, spaced = self._encode(["中", "中 中"])
        return spaced[len(alone) : -len(alone)]


class ConvertedCodec(WordCodec):
    """For SentencePiece. Its pieces span characters, so each new character may change the ids before it."""

    config: LafConfig

    @property
    def reads_characters(self) -> bool:
        return self.config.encoder == "bidirectional" and self.config.unit == "word"

    @property
    def rereads_source(self) -> bool:
        return self.reads_characters

    def _chunk_beside_character(self, before: Sequence[SourceWord], word: SourceWord) -> Chunk:
        if not before or not word.joined:
            return Chunk(word.ids, word.spaced, replaces=0)
        start = max((index for index, item in enumerate(before) if not item.joined), default=0)
        run = join_words(before[start:])
        old, new = self._encode([run, run + word.text])
        shared = [left == right for left, right in zip(old, new[:-1], strict=False)]
        kept = [*shared, False].index(False)
        return Chunk(new[kept:], word.spaced, replaces=len(old) - kept)


class StockCodec(WordCodec):
    """For a backend that tokenises the source's text together with its prompt. A word's ids here only count it."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: AnyConfig, end_ids: Collection[int]) -> None:
        super().__init__(tokenizer, config)
        self._end_ids = end_ids
        self._unknown = None if self._unknown in end_ids else self._unknown  # as in GPT-2, which knows every byte

    @property
    def rereads_source(self) -> bool:
        return not isinstance(self, LineCodec)

    def target_ids(self, word: str, is_first: bool) -> list[int]:
        text = word if is_first or has_unspaced(word[0]) else f" {word}"
        ids = self.tokenizer(text_target=text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return [token for token in ids if token not in {*self._special, *self._end_ids}] or self.ids_of(["-"])[0]

    def decode(self, ids: Sequence[int]) -> str:
        return super().decode([token for token in ids if token not in self._end_ids])

    def _chunk_beside_character(self, before: Sequence[SourceWord], word: SourceWord) -> Chunk:
        return Chunk(word.ids, word.spaced)

    def _encode(self, words: list[str]) -> list[list[int]]:
        spaced = [word if has_unspaced(word) else f" {word}" for word in words]  # the space may cost a token
        return self.tokenizer(spaced, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def _may_join(self, junction: str) -> bool:
        return True  # some tokenizers take punctuation for a word, and attach it when they decode


class LineCodec(StockCodec):
    """For an LLM, whose translation ends with its first line. The token that holds the line break may hold text too."""

    attends_to_source = False

    def _spell(self, before: Sequence[int], ids: Sequence[int]) -> str:
        text = self.decode(ids)
        return (text if self.decode(before).strip() else text.lstrip()).partition("\n")[0]


def native_codec(tokenizer: PreTrainedTokenizerBase, config: LafConfig) -> WordCodec:
    return (ConvertedCodec if config.is_converted else OwnCodec)(tokenizer, config)


class PlainCodec(WordCodec):
    """For captions that no model reads."""

    reads_case = True

    def __init__(self, language: str) -> None:
        self.config = StockConfig(language)

    def ids_of(self, words: list[str]) -> list[list[int]]:
        return [[] for _ in words]

    def _chunk_beside_character(self, before: Sequence[SourceWord], word: SourceWord) -> Chunk:
        return Chunk([], word.spaced)
