"""A glossary's terms get their own spelling back."""

from collections.abc import Iterator, Sequence

from laf_hf.repair.spoken import Spoken, Stage
from laf_hf.text.glossary import Glossary, Match
from laf_hf.text.literals import edges
from laf_hf.text.scripts import has_unspaced


class Respelling(Stage):
    """Bare words are held while they could be the start of a term."""

    def __init__(self, glossary: Glossary) -> None:
        self.glossary = glossary

    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        held = [*self.held, *words]
        if not self.glossary or not any(word.lacks_case or word.lacks_mark for word in held):
            self.held = ()
            return held
        matches, count = self.glossary.find([word.text for word in held], is_open=not final)
        settled, self.held = held[:count], tuple(held[count:])
        for match in reversed(matches):
            if match.is_exact and not has_unspaced(match.term.source):
                settled[match.start : match.stop] = _spelt(match, held[match.start : match.stop])
        return settled


def _spelt(match: Match, said: list[Spoken]) -> Iterator[Spoken]:
    """No punctuation will be put inside the term, and a term that has capitals is given no others."""
    source = match.term.source
    *before, last = (edges(said[0].text)[0] + source + edges(said[-1].text)[2] * source[-1].isalnum()).split()
    lacks_case = said[0].lacks_case and source.islower()
    for text, word in zip(before, [*said[:-1], *said[-1:] * len(before)], strict=False):
        yield Spoken(text, word.place, lacks_case=lacks_case, ends=False, is_term=True)
    yield said[-1]._replace(text=last, lacks_case=lacks_case, is_term=True)
