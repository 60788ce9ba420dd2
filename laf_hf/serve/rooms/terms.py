"""A room's names, terms and replacements. They hold for all its talks."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from laf_hf.errors import InputError
from laf_hf.serve.protocol import MOST_ADDED_TERMS, Terms
from laf_hf.source.replacing import as_replacements
from laf_hf.streaming.talk import Talk
from laf_hf.text.glossary import Glossary, as_glossary, atoms
from laf_hf.text.languages import choose_language, short_code

TERMS = "terms"  # the name of the document


class RoomTerms(BaseModel):
    """`names` stay as they are in every language. `glossaries` are by target. `replace` is what to write for what."""

    model_config = ConfigDict(extra="forbid", strict=True)
    names: list[str] = []
    glossaries: dict[str, dict[str, str]] = {}
    replace: dict[str, str] = {}

    @classmethod
    def of_message(
        cls, glossary: Terms | None, glossaries: Mapping[str, Terms] | None, targets: Sequence[str]
    ) -> "RoomTerms":
        """`glossary` is the first target's, and its names hold for all."""
        pairs = _pairs(as_glossary(glossary))
        translated = {source: target for source, target in pairs.items() if source != target}
        if not targets and (translated or glossaries):
            raise InputError("this talk has no translation, so it takes only names")
        found = {targets[0]: translated} if translated else {}
        for code, terms in (glossaries or {}).items():
            code = choose_language("the glossary's language", code, targets)
            found[code] = found.get(code, {}) | _pairs(as_glossary(terms))
        return cls(names=[name for name in pairs if name not in translated], glossaries=found)

    @property
    def size(self) -> int:
        return len(self.names) + len(self.replace) + sum(map(len, self.glossaries.values()))

    def checked(self) -> "RoomTerms":
        """As they will be used. Terms that could not be are refused."""
        replace = _pairs(as_replacements(self.replace))
        if len(replace) < len(self.replace):
            raise InputError("a replacement is given twice, or reads like the header of a table")
        glossaries = {code: _pairs(as_glossary(terms)) for code, terms in self.glossaries.items()}
        return RoomTerms(names=list(_pairs(as_glossary(self.names))), glossaries=glossaries, replace=replace)

    def plus(self, other: "RoomTerms") -> "RoomTerms":
        """The other's take the place of ours for the same words."""
        codes = dict.fromkeys([*self.glossaries, *other.glossaries])
        overruled = {code: dict.fromkeys([*other.names, *other.glossaries.get(code, ())], "") for code in codes}
        rest = self.minus(RoomTerms(names=other.names, glossaries=overruled, replace=other.replace))
        both = {code: rest.glossaries.get(code, {}) | other.glossaries.get(code, {}) for code in codes}
        glossaries = {code: terms for code, terms in both.items() if terms}
        return RoomTerms(names=rest.names + other.names, glossaries=glossaries, replace=rest.replace | other.replace)

    def minus(self, other: "RoomTerms") -> "RoomTerms":
        """Without our terms for the same words, whatever their translations."""
        rest = {code: _without(terms, other.glossaries.get(code, ())) for code, terms in self.glossaries.items()}
        return RoomTerms(
            names=list(_without(dict.fromkeys(self.names, ""), other.names)),
            glossaries={code: terms for code, terms in rest.items() if terms},
            replace=_without(self.replace, other.replace),
        )

    def changed(self, add: "RoomTerms", remove: "RoomTerms") -> "RoomTerms":
        terms = self.minus(remove).plus(add)
        if terms.size > max(MOST_ADDED_TERMS, self.size):
            raise InputError(f"a room may have {MOST_ADDED_TERMS} terms; give the server more with --glossary")
        return terms

    def renamed(self, rename: Callable[[str], str]) -> "RoomTerms":
        """With other codes for the glossaries' languages."""
        glossaries: dict[str, dict[str, str]] = {}
        for code, terms in self.glossaries.items():
            glossaries.setdefault(rename(code), {}).update(terms)
        return self.model_copy(update={"glossaries": glossaries})

    def give_to(self, talk: Talk) -> None:
        """Its names and terms. Which replacements hold depends on the text, so the caller gives those."""
        names = as_glossary(self.names)
        glossaries = self.renamed(short_code).glossaries
        talk.source.add_terms(names)
        talk.add_terms({lang: names.plus(as_glossary(glossaries.get(short_code(lang)))) for lang in talk.targets})


class TermChanges(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    add: RoomTerms = RoomTerms()
    remove: RoomTerms = RoomTerms()


def _pairs(glossary: Glossary) -> dict[str, str]:
    return {term.source: term.targets[0] for term in glossary.terms}


def _without(terms: dict[str, str], others: Iterable[str]) -> dict[str, str]:
    keys = set(map(atoms, others))
    return {source: target for source, target in terms.items() if not keys or atoms(source) not in keys}
