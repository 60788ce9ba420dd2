"""The user's own corrections of what a recogniser keeps mishearing: heard X, write Y."""

import unicodedata
from collections.abc import Iterator, Sequence

import regex

from laf_hf.errors import InputError
from laf_hf.source.stage import Stage
from laf_hf.text.glossary import Glossary, Terms, as_glossary
from laf_hf.text.punctuation import capitalised, ends_in_full_stop, is_punctuated
from laf_hf.text.scripts import UNSPACED, split_joined
from laf_hf.text.words import SourceWord, share_time

# A word stays whole at an apostrophe or a decimal mark, so "can" is not in "can't". A possessive is apart.
_UNIT = regex.compile(rf"[{UNSPACED}](?<=\w)|(?:[^\W{UNSPACED}]|(?<=\w)['’](?!s\b)(?=\w)|(?<=\d)[.,](?=\d))+[+#]*")
_HEADER = regex.compile(
    r"((mis)?heard|wrong|find|error)\t(write|written|right|correct(ion)?|replace(ment| with)?)", regex.IGNORECASE
)


def as_replacements(pairs: Terms) -> Glossary:
    """They are given as a glossary is, and a file may have a header such as `heard,write`."""
    terms = as_glossary(pairs).terms
    if terms and _HEADER.fullmatch(f"{terms[0].source}\t{terms[0].targets[0]}"):
        del terms[0]
    for source, (target, *others) in terms:
        if target == source:
            raise InputError(
                f"{source!r} replaces nothing: give what is heard and what to write, as in 'Pappi -> Papi'"
            )
        if others:
            raise InputError(
                f"{source!r} has two replacements, {target!r} and {others[0]!r}; case and marks do not count"
            )
    return Glossary((term.source, term.targets[0]) for term in terms)


def _symbols(text: str) -> tuple[str, str]:
    """Those before its first word and after its last, as in ".net" and "5%"."""
    units = list(_UNIT.finditer(text))
    return text[: units[0].start()].strip(), text[units[-1].end() :].strip()


def _key(text: str) -> tuple[str, ...]:
    return tuple(_UNIT.findall(unicodedata.normalize("NFC", text).casefold().replace("’", "'")))


class Replacing(Stage):
    """Whole words match, in any case, and the longest match wins. Words are held while they could begin one."""

    def __init__(self, replacements: Glossary, held: tuple[SourceWord, ...] = ()) -> None:
        self.held = held
        self._terms = {_key(term.source): term for term in replacements.terms}
        for key, term in list(self._terms.items()):
            written = _key(term.targets[0])
            # After "Ada -> Ada Lovelace", a whole name that was heard right must not get its surname again.
            if any(written[at : at + len(key)] == key for at in range(len(written))):
                self._terms.setdefault(written, term._replace(source=term.targets[0]))
        self._beginnings = {key[:size] for key in self._terms for size in range(1, len(key))}

    def push(self, words: Sequence[SourceWord], final: bool) -> list[SourceWord]:
        if not self._terms:
            return list(words)
        held = [*self.held, *words]
        units = [(at, match) for at, word in enumerate(held) for match in _UNIT.finditer(word.text)]
        keys = ["".join(_key(match[0])) for _, match in units]
        found = []
        count = len(held)
        first = 0
        while first < len(units):
            stop = first + 1
            while stop < len(units) and tuple(keys[first:stop]) in self._beginnings:
                stop += 1
            if not final and stop == len(units) and self._may_go_on(tuple(keys[first:]), held[-1]):
                count = units[first][0]
                break
            ends = (end for end in range(stop, first, -1) if tuple(keys[first:end]) in self._terms)
            end = next((end for end in ends if self._matches(held, units[first:end], keys[first:end])), None)
            found += [] if end is None else [(first, end)]
            first = end or first + 1
        while found and units[found[-1][1] - 1][0] >= count:  # it shares a word with what is held
            count = min(count, units[found.pop()[0]][0])
        self.held = tuple(held[count:])
        settled = held[:count]
        for first, end in reversed(found):
            (start, opening), (last, closing) = units[first], units[end - 1]
            term = self._terms[tuple(keys[first:end])]
            opens_sentence = opening[0].istitle() and term.source[0].islower() and term.targets[0].split()[0].islower()
            new = capitalised(term.targets[0]) if opens_sentence else term.targets[0]
            lead, trail = _symbols(term.source)
            before = settled[start].text[: opening.start() - len(lead)]
            after = settled[last].text[closing.end() + len(trail) :].removeprefix(_symbols(new)[1])
            settled[start : last + 1] = _spread(before + new + after, settled[start : last + 1])
        return settled

    def _may_go_on(self, key: tuple[str, ...], last: SourceWord) -> bool:
        return key in self._beginnings and (not ends_in_full_stop(last.text) or len(key[-1]) <= 3)  # as after "Dr."

    def _matches(self, words: list[SourceWord], units: Sequence[tuple[int, regex.Match]], key: list[str]) -> bool:
        """The words have the entry's symbols at their edges, and no sentence ends inside them that it lacks."""
        source = self._terms[tuple(key)].source
        (start, opening), (last, closing) = units[0], units[-1]
        lead, trail = _symbols(source)
        has_symbols = opening.string.endswith(lead, 0, opening.start()) and closing.string.startswith(
            trail, closing.end()
        )
        stops = (word.text for word in words[start:last] if ends_in_full_stop(word.text))
        return has_symbols and all(text.casefold() in source.casefold() for text in stops)


def _spread(text: str, said: list[SourceWord]) -> Iterator[SourceWord]:
    """The words of `text`, which share the time of those that were said. Repair leaves their spelling alone."""
    parts = split_joined(text)
    times = share_time((part for part, _ in parts), said[0].start, said[-1].end)
    for number, ((part, joined), (start, end)) in enumerate(zip(parts, times, strict=True)):
        word = said[-1] if number == len(parts) - 1 else said[min(number, len(said) - 1)]
        yield word._replace(
            text=part,
            joined=joined if number else said[0].joined,
            start=start,
            end=end,
            lacks_case=word.lacks_case and part.islower(),
            lacks_mark=word.lacks_mark and number == len(parts) - 1 and not is_punctuated(part),
            is_term=True,
        )
