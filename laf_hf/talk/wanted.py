"""What a source obliges its translation to hold: a glossary's terms, and literals."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from laf_hf.talk.sentence_words import SentenceWords
from laf_hf.text.glossary import Glossary, uses
from laf_hf.text.literals import NUMBER, PICTOGRAPHS, edges, is_code, literal_uses, number_uses, value, with_separators
from laf_hf.text.words import join_words


class Wanted(NamedTuple):
    """`source` stands in the source words `start` to `stop`. Any of `forms` will do, and the first is put in.

    Args:
        is_in_a_word: It is a number with letters beside it.
    """

    kind: Literal["term", "number", "literal"]
    source: str
    forms: tuple[str, ...]
    start: int
    stop: int
    is_in_a_word: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        """The same for all that one stretch of the target could satisfy."""
        return (self.kind, value(self.source)) if self.kind == "number" else (self.kind, *self.forms)

    def uses(self, part: SentenceWords, target: str) -> list[tuple[int, int]]:
        """The stretches of `target` that satisfy it."""
        if self.kind == "number":
            return number_uses(self.source, join_words(part.words), target)
        return uses(self.forms, target) if self.kind == "term" else literal_uses(self.source, target)


def find_wanted(
    part: SentenceWords, first: int, glossary: Glossary, with_literals: bool, is_open: bool
) -> tuple[list[Wanted], int]:
    """In the source words from `first` on. Also returns the word from which they may be the start of a term."""
    matches, count = glossary.find([word.text for word in part.words[first:]], is_open)
    found = [Wanted("term", *match.term, first + match.start, first + match.stop) for match in matches]
    for index in range(first, first + count) if with_literals else ():
        if not any(match.start <= index - first < match.stop for match in matches):
            found += _literals(part, index)
    return sorted(found, key=lambda wanted: wanted.start), first + count


def _literals(part: SentenceWords, index: int) -> Iterator[Wanted]:
    word, config = part.words[index], part.codec.config
    core = edges(PICTOGRAPHS.sub("", word.text))[1]
    if is_code(core) or not part.codec.can_spell(word):
        yield Wanted("literal", core or word.text, (core or word.text,), index, index + 1)
    else:
        for number in NUMBER.findall(core):
            form = with_separators(number, config.source_lang, config.target_lang)
            yield Wanted("number", number, (form,), index, index + 1, any(map(str.isalpha, core)))
