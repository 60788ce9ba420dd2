"""Terms with their translations: finding them in a source and in a target, and reading them as callers give them."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from os import PathLike, fspath
from typing import Any, NamedTuple

import regex

from laf_hf.errors import InputError, at_place
from laf_hf.text.files import read_lines
from laf_hf.text.languages import Languages, base_code, language_named
from laf_hf.text.lexicon import is_common
from laf_hf.text.punctuation import ends_in_full_stop
from laf_hf.text.scripts import UNSPACED, has_unspaced
from laf_hf.text.tables import Columns, Layout, Row, find_layout, line_rows, pair_columns, quoted_rows

MAX_TERM_CHARACTERS = 200
_MOST_TARGETS = 64  # of one term
_ATOM = regex.compile(rf"[{UNSPACED}](?<=\w)|[^\W{UNSPACED}]+[+#]*")  # C++ is not C
_PLAIN_ONCE_IN = 100_000  # words
_QUOTES = '"“„«'
_PLURALS = ("s", "es")
_SHORTEST_STEM = 4  # letters
_SHORTEST_IN_COMPOUND = 5

Atoms = tuple[str, ...]
_SEPARATORS = "\t;|,→="
_ARROW = re.compile(r"\s*(->|=>)\s*")
_SOURCE_HEADINGS = (
    "source src term original from begriff fachbegriff benennung quelle quell ausgangs terme término termino termine "
    "termo termin origen origem originale bron термин термін оригинал 术语 術語 用語 原文 용어 원문 مصطلح"
)
_TARGET_HEADINGS = (
    "target tgt translation to übersetzung uebersetzung ziel traduction cible traducción traduccion destino traduzione "
    "tradução vertaling doel översättning oversættelse oversettelse tłumaczenie překlad çeviri traducere перевод "
    "переклад 翻译 翻譯 译文 譯文 訳 訳語 翻訳 번역 ترجمة"
)
_ROLE = re.compile(
    rf"(?:(?P<source>{'|'.join(_SOURCE_HEADINGS.split())})|(?P<target>{'|'.join(_TARGET_HEADINGS.split())}))"
    r"(?:(?<=\w{4})(?:s|e|en)|[ _-]?(?:term|text|language|begriff|sprache))?(?: \(.*\))?",
    re.IGNORECASE,
)
_RULE = re.compile(r"[\s|:-]*")  # under the header of a Markdown table


class Term(NamedTuple):
    """Any of `targets` will do, and the first is the one that is put in."""

    source: str
    targets: tuple[str, ...]


class Match(NamedTuple):
    """A term in the words `start` to `stop`. `is_exact` says that they hold nothing else, not even a plural ending."""

    term: Term
    start: int
    stop: int
    is_exact: bool


class Case(NamedTuple):
    """What the capitals of a text can tell.

    Args:
        is_cased: It has any.
        opens: Its first word opens a sentence, and so has a capital in any sense.
    """

    language: str | None = None
    is_cased: bool = False
    opens: bool = False


@lru_cache(maxsize=4096)
def atoms(text: str) -> Atoms:
    """The runs of letters and digits, in no case. So `Pull-Request` and `pull request` are the same."""
    return tuple(_ATOM.findall(unicodedata.normalize("NFC", text).casefold()))


class Glossary:
    """It never changes, so streams and their forks can share one. A look-up costs about the same at any size."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        terms: dict[Atoms, Term] = {}
        for source, target in pairs:
            source, target = _checked(source), _checked(target)
            old = terms.get(atoms(source), Term(source, ()))
            terms[atoms(source)] = old._replace(targets=tuple(dict.fromkeys([*old.targets, target]))[:_MOST_TARGETS])
        # Both have two layers: what has come by `plus`, and then the first terms.
        self._terms = ChainMap({}, terms)
        self._phrases: tuple[list[Atoms], list[Atoms]] = [], sorted(key for key in terms if len(key) > 1)

    def __bool__(self) -> bool:
        return bool(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    @property
    def terms(self) -> list[Term]:
        return list(self._terms.values())

    @property
    def names(self) -> "Glossary":
        """The terms that are kept as they are, which holds for any target language."""
        return Glossary((term.source, term.source) for term in self.terms if term.targets == (term.source,))

    @property
    def added(self) -> int:
        """How many terms have come by `plus`."""
        return len(self._terms.maps[0])

    def plus(self, other: "Glossary") -> "Glossary":
        """With the other's terms in the place of any that both have. Our first terms, often many, are not copied."""
        both = Glossary()
        (added, first) = self._terms.maps
        both._terms = ChainMap({**added, **other._terms}, first)
        new = [key for phrases in other._phrases for key in phrases if key not in added]
        both._phrases = sorted(self._phrases[0] + new), self._phrases[1]
        return both

    def find(self, words: Sequence[str], is_open: bool, case: Case | None = None) -> tuple[list[Match], int]:
        """The longest terms from left to right, and how many words are settled.

        While more words may come, the last ones are not settled if they could be the start of a longer term.
        With `case`, a name is not found in an ordinary word that has the same letters.
        """
        if not self:
            return [], len(words)
        keys = [atom for word in words for atom in atoms(word)]
        owners = [index for index, word in enumerate(words) for _ in atoms(word)]
        matches: list[Match] = []
        first = 0
        while first < len(keys):
            found = None
            stop = first
            while stop == first or (stop < len(keys) and self._begins_a_term(tuple(keys[first:stop]))):
                stop += 1
                longer = self._match(keys, owners, first, stop)
                if longer and (case is None or _is_meant(longer[0], words, case)):
                    found = longer
            if is_open and stop == len(keys) and self._begins_a_term(tuple(keys[first:])):
                settled = min([owners[first], *(match.start for match in matches if match.stop > owners[first])])
                return [match for match in matches if match.stop <= settled], settled
            matches += [found[0]] if found else []
            first = found[1] if found else first + 1
        return matches, len(words)

    def _begins_a_term(self, start: Atoms) -> bool:
        """In sorted order, the longer terms that begin so come right after `start`."""
        following = (phrases[at] for phrases in self._phrases if (at := bisect_right(phrases, start)) < len(phrases))
        return any(key[: len(start)] == start for key in following)

    def _match(self, keys: list[str], owners: list[int], first: int, stop: int) -> tuple[Match, int] | None:
        *before, last = keys[first:stop]
        singulars = [last.removesuffix(ending) for ending in _PLURALS if len(last) - len(ending) >= _SHORTEST_STEM]
        for form in (last, *singulars):
            if term := self._terms.get((*before, form)):
                start, end = owners[first], owners[stop - 1]
                is_whole = owners[first - 1 : first] != [start] and owners[stop : stop + 1] != [end]
                return Match(term, start, end + 1, is_whole and form == last), stop
        return None


def _is_meant(match: Match, words: Sequence[str], case: Case) -> bool:
    """Whether the words are the term, and not "us" for "US" or "will" for "Will"."""
    term = match.term
    listed = _ATOM.findall(term.source)
    # A phrase with a translation is no name, even if its list gives every word a capital.
    if not any(atom[0].isupper() for atom in listed) or (listed[1:] and term.targets != (term.source,)):
        return True
    is_ordinary = all(is_common(atom, case.language) for atom in listed)
    if not case.is_cased:
        # A name that is left out here is still found if the punctuator gives it a capital.
        may_be_plain = term.targets == (term.source,) and is_common(listed[0], case.language, _PLAIN_ONCE_IN)
        return len(listed) > 1 or not (is_ordinary or may_be_plain)
    written = _ATOM.findall(unicodedata.normalize("NFC", " ".join(words[match.start : match.stop])))
    start = next((at for at, atom in enumerate(written) if atom.casefold().startswith(listed[0].casefold())), 0)
    for own, found in zip(listed, written[start:], strict=False):
        size = len(own) if is_ordinary and own.isupper() else own[0].isupper()
        if found[:size] != found[:size].upper():
            return False
    before = words[match.start - 1] if match.start else "." * case.opens
    opens = ends_in_full_stop(before) or before.endswith(":") or words[match.start][0] in _QUOTES
    return not (opens and is_ordinary and len(listed) == 1 and term.source.istitle())


def uses(targets: tuple[str, ...], text: str) -> list[tuple[int, int]]:
    """Where a term's translations stand in `text`: as they are, with another ending, or inside a compound."""
    return [match.span() for match in _pattern(targets).finditer(text)]


@lru_cache(maxsize=1024)
def _pattern(targets: tuple[str, ...]) -> regex.Pattern[str]:
    """`re` would take milliseconds for each word, to fold the case of every Chinese character."""
    spellings = (r"[\s-]*".join(map(_inflected, target.split())) for target in targets)
    return regex.compile("|".join(spellings), regex.IGNORECASE)


def _inflected(word: str) -> str:
    whole = re.escape(word).replace(r"\-", r"[\s-]?")
    if has_unspaced(word) or not word[-1].isalpha():
        return whole + r"(?!\d)" * word[-1].isdigit()
    if len(word) < _SHORTEST_IN_COMPOUND:  # "alt" is in "halten"
        return rf"(?<![^\W{UNSPACED}]){whole}[^\W\d]{{0,{len(word) - 1}}}(?![^\W{UNSPACED}])"
    stem = re.escape(word[: max(_SHORTEST_STEM, len(word) - 2)])
    return rf"(?:{whole}[^\W\d]{{0,3}}|\b{stem}[^\W\d]{{1,3}}\b)"


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"a glossary's terms must be strings, not {text!r:.40}")
    if len(text) > MAX_TERM_CHARACTERS:
        raise InputError(f"the term {text[:20]!r}... is longer than {MAX_TERM_CHARACTERS} characters")
    with at_place("a term", UnicodeEncodeError):
        text.encode()  # refuses a lone surrogate
    if not atoms(text):
        raise InputError(f"the term {text!r} has no letter or digit")
    return " ".join(regex.sub(r"\p{Cc}", " ", unicodedata.normalize("NFC", text)).split())


Terms = Mapping[str, str | None] | Iterable[str | tuple[str, str]] | str | PathLike | Glossary | None


def as_glossary(terms: Terms, languages: Languages = (None, None)) -> Glossary:
    """A term with no translation is kept as it is. `languages` name a file's columns."""
    if isinstance(terms, Glossary):
        return terms
    if isinstance(terms, str | PathLike):
        return _read(fspath(terms), languages)
    if not isinstance(terms, Iterable | None):
        raise InputError(f"a glossary must be a mapping, a list or a file's path, not {terms!r:.40}")
    return Glossary(map(_pair, terms.items() if isinstance(terms, Mapping) else terms or ()))


def as_hints(terms: Terms) -> Glossary:
    """Terms with no translations, so each cell of a file is one."""
    if not isinstance(terms, str | PathLike) or fspath(terms).lower().endswith(".json"):
        return as_glossary(terms)
    lines = (line for line in read_lines(fspath(terms)) if not line.startswith(("# ", "sep=")))
    cells = (cell.strip(' "') for line in lines for cell in re.split(r"[\t\r;|]|,(?!\d{3})", line))
    with at_place(fspath(terms), ValueError):
        if not (hints := as_glossary(list(filter(atoms, cells)))):
            raise InputError("it holds no terms")
    return hints


def _pair(item: Any) -> tuple[str, str]:
    if not isinstance(item, list | tuple):
        return item, item
    if len(item) != 2:
        raise InputError(f"a glossary's entry must be a term, or a term and its translation, not {item!r:.60}")
    return item[0], item[0] if item[1] in (None, "") else item[1]


def _read(path: str, languages: Languages) -> Glossary:
    lines = list(read_lines(path, *languages))
    with at_place(path, ValueError, RecursionError):
        if path.lower().endswith(".json"):
            terms = json.loads("\n".join(lines))
            glossary = as_glossary(terms if isinstance(terms, dict | list) else [terms])
        else:
            glossary = Glossary(_pairs_in(lines, languages, is_csv=path.lower().endswith(".csv")))
    if not glossary:
        raise InputError(f"{path} holds no terms")
    return glossary


def _pairs_in(lines: list[str], languages: Languages, is_csv: bool) -> Iterator[tuple[str, str]]:
    """Outside a CSV file, any tab decides for tabs."""
    lines = ["" if line.startswith(("# ", "sep=", "```")) or _RULE.fullmatch(line) else line for line in lines]
    lines = [line.lstrip(" ").removeprefix("|") for line in lines]
    with_arrows = [_ARROW.sub("→", line) for line in lines]
    separators = "\t" if not is_csv and any("\t" in line for line in lines) else _SEPARATORS
    layout = find_layout(with_arrows, separators, partial(_term_columns, languages))
    lines = with_arrows if layout.separator == "→" else lines
    for number, cells in line_rows(lines[: max(0, layout.skipped - 1)], Layout(layout.separator)):
        if len(cells) == len(layout.header) and all(cells):
            raise InputError(f"line {number} may be a term or a title: move it below the header, or start it with '# '")
    try:
        rows = [(number, list(map(str.strip, cells))) for number, cells in quoted_rows(lines, layout, skip_spaces=True)]
    except InputError:  # a stray quotation mark
        rows = list(line_rows(lines, layout))
    if rows and not layout.header:
        _check_headless(rows, languages, may_be_list=layout.separator != "\t" and not is_csv)
        if _ROLE.fullmatch(rows[0][1][0]) and not any(rows[0][1][1:]):  # the heading of a single column
            del rows[0]
    for number, cells in rows:
        source, target = (cells[column] if column < len(cells) else "" for column in layout.columns)
        if source or target:
            try:
                yield _checked(source), _checked(target or source)
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None


def _role(name: str) -> str | None:
    return match.lastgroup if (match := _ROLE.fullmatch(name)) else None


def _term_columns(languages: Languages, names: tuple[str, ...]) -> Columns | None:
    """Term bases also have names such as `Source term` or `Translation (German)`."""
    roles = list(map(_role, names))
    if "source" in roles and "target" in roles:
        return roles.index("source"), roles.index("target")
    return pair_columns(languages, names)


def _check_headless(rows: list[Row], languages: Languages, may_be_list: bool) -> None:
    """Refuse rows that could be read in two ways."""
    split = [number for number, cells in rows if len(cells) > 1]
    if may_be_list and 0 < 2 * len(split) < len(rows):
        raise InputError(f"line {split[0]} may be one term or two columns: put it in quotes, or part columns by tabs")
    first = next((cells for _, cells in rows if any(cells[1:])), [])
    source, target = map(base_code, languages)
    if source and target and list(map(len, first[:2])) == [2, 2]:
        named, other = map(language_named, first[:2])
        if named == source and other not in (None, source):
            raise InputError(f"its columns are {', '.join(first)}, and the model translates {source} to {target}")
    if first[1:] and first[1].casefold() in ("translation", "übersetzung", "traduction") and not _role(first[0]):
        raise InputError(f"{', '.join(first)} may be a header or a term: start the file with the header source, target")
    for number, cells in rows:
        if any(cells[2:]):
            raise InputError(f"line {number} has more than two columns: add a header that names source and target")
