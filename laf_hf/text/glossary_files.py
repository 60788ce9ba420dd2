"""Glossaries as callers give them: a mapping, a list, or a file of columns."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from typing import Any

import langcodes

from laf_hf.errors import InputError
from laf_hf.text.files import read_lines
from laf_hf.text.glossary import Glossary
from laf_hf.text.languages import base_code

Terms = Mapping[str, str | None] | Iterable[str | tuple[str, str]] | str | PathLike | Glossary | None
Languages = tuple[str | None, str | None]
Row = tuple[int, list[str]]  # a line's number, and its cells

_SEPARATORS = "\t;|,=→"
_ARROW = re.compile(r"\s*(->|=>)\s*")
_HEADER_LINES, _LONGEST_NAME = 20, 60
_NAMES = (r"source|src|term|original|from", r"target|tgt|translation|to")
_COLUMN = re.compile(rf"(?:({_NAMES[0]})|({_NAMES[1]}))(?:[ _](?:term|text|language))?(?: \(.*\))?", re.IGNORECASE)
_CODE = re.compile(r"[a-z]{2,3}([-_][a-z]{2,4})?", re.IGNORECASE)
_RULE = re.compile(r"[\s|:-]*")  # under the header of a Markdown table


def as_glossary(terms: Terms, languages: Languages = (None, None)) -> Glossary:
    """A term with no translation is kept as it is. `languages` name a file's columns."""
    if isinstance(terms, Glossary):
        return terms
    if isinstance(terms, str | PathLike):
        return _read(fspath(terms), languages)
    if not isinstance(terms, Iterable | None):
        raise InputError(f"a glossary must be a mapping, a list or a file's path, not {terms!r:.40}")
    return Glossary(map(_pair, terms.items() if isinstance(terms, Mapping) else terms or ()))


def _pair(item: Any) -> tuple[str, str]:
    if not isinstance(item, list | tuple):
        return item, item
    if len(item) != 2:
        raise InputError(f"a glossary's entry must be a term, or a term and its translation, not {item!r:.60}")
    return item[0], item[0] if item[1] in (None, "") else item[1]


def _read(path: str, languages: Languages) -> Glossary:
    lines, number = list(read_lines(path)), 0

    def pairs(rows: list[Row]) -> Iterator[tuple[str, str]]:
        nonlocal number
        for number, cells in rows:  # noqa: B007
            yield _pair(cells)

    try:
        if path.lower().endswith(".json"):
            terms = json.loads("\n".join(lines))
            glossary = as_glossary(terms if isinstance(terms, dict | list) else [terms])
        else:
            glossary = Glossary(pairs(_two_columns(_rows(lines, path.lower().endswith(".csv")), languages)))
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"{path}: {f'line {number}: ' * bool(number)}{error}") from None
    if not glossary:
        raise InputError(f"{path} holds no terms")
    return glossary


def _rows(lines: list[str], is_csv: bool) -> list[Row]:
    """By the separator that splits the most lines. Outside a CSV file, any tab decides for tabs."""
    lines = ["" if line.startswith(("# ", "sep=", "```")) or _RULE.fullmatch(line) else line for line in lines]

    def split(separator: str) -> list[Row]:
        texts = (_ARROW.sub("→", line) if separator == "→" else line for line in lines)
        texts = (text.strip().strip("|") if separator == "|" else text for text in texts)
        rows = ((number, [cell.strip() for cell in row]) for number, row in _cells(list(texts), separator))
        return [(number, row) for number, row in rows if any(row)]

    tables = {separator: split(separator) for separator in _SEPARATORS}
    counts = {separator: sum(len(cells) > 1 for _, cells in rows) for separator, rows in tables.items()}
    separator = "\t" if counts["\t"] and not is_csv else max(counts, key=counts.__getitem__)
    rows = tables[separator]
    if separator != "\t" and not is_csv and 0 < 2 * counts[separator] < len(rows):
        number = next(number for number, cells in rows if len(cells) > 1)
        raise InputError(f"line {number} may be one term or two columns: put it in quotes, or part columns by tabs")
    return rows


def _cells(lines: list[str], separator: str) -> list[Row]:
    """A quoted cell may hold line breaks. But a stray quotation mark must not swallow the terms after it."""
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    try:
        reader = read([f"{line}\n" for line in lines], strict=True)
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        return [(number, next(read([line]), [])) for number, line in enumerate(lines, start=1)]


def _two_columns(rows: list[Row], languages: Languages) -> list[Row]:
    for index, (_, cells) in enumerate(rows[:_HEADER_LINES]):
        if columns := _header(cells, languages):
            padded = ((number, row + [""] * len(cells)) for number, row in rows[index + 1 :])
            picked = ((number, [row[column] for column in columns]) for number, row in padded)
            return [(number, row) for number, row in picked if any(row)]
        if sum(map(bool, cells)) > 1:
            break  # only a title may stand above a header
    for number, cells in rows:
        if any(cells[2:]):
            raise InputError(f"line {number} has more than two columns: add a header that names source and target")
    has_title = bool(rows) and not any(rows[0][1][1:]) and _COLUMN.fullmatch(rows[0][1][0]) is not None
    return [(number, [*cells, ""][:2]) for number, cells in rows[has_title:]]


def _header(cells: list[str], languages: Languages) -> tuple[int, int] | None:
    """The columns of the source and the target, if these cells name them."""
    roles = [match.lastindex if (match := _COLUMN.fullmatch(cell)) else None for cell in cells]
    if 1 in roles and 2 in roles:
        return roles.index(1), roles.index(2)
    if len(cells) < 2 or not all(languages):
        return None
    found, (source, target) = list(map(_language, cells)), map(base_code, languages)
    if source in found and target in found and source != target:
        return found.index(source), found.index(target)
    if found[0] == source and found[1] not in (None, source) and len(cells[0]) == len(cells[1]) == 2:
        raise InputError(f"its columns are {', '.join(cells)}, and the model translates {source} to {target}")
    return None


def _language(name: str) -> str | None:
    if len(name) > _LONGEST_NAME:  # the search takes time quadratic in that
        return None
    with suppress(LookupError, ValueError):
        return base_code(name if _CODE.fullmatch(name) and langcodes.tag_is_valid(name) else str(langcodes.find(name)))
    return None
