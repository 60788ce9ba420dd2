"""Sentence pairs out of tables: TSV, CSV, JSON Lines, and the rows of a data set."""

import csv
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from math import isnan
from typing import Any

from laf_hf.errors import InputError, at_place
from laf_hf.text.files import LONE_CR, read_lines
from laf_hf.text.languages import base_code, language_named

logger = logging.getLogger(__name__)
Languages = tuple[str | None, str | None]

_SEPARATORS = "\t,;|"
_PREAMBLE = 20  # lines in which to look for a header
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_COLUMN_NAME = re.compile(r"[a-z]{2,3}([-_][a-z]{2,4})?|source|target")
_LINE_BREAK = "; a quoted cell seems to hold a line break: take that out, or save the table as CSV"
_TITLE_LINES = 3
_ADVICE = "name the columns source and target, or give their names as --source-lang and --target-lang"


def record_pair(record: Any, languages: Languages, where: str) -> tuple[str, str]:
    """The pair in a row such as `{"translation": {"de": ..., "en": ...}}` or `{"source": ..., "target": ...}`."""
    if not isinstance(record, Mapping):
        raise InputError(f"{where}: expected an object with a source and a target")
    nested = [value for key, value in record.items() if key.lower() == "translation" and isinstance(value, Mapping)]
    record = nested[0] if nested else record
    columns = _find_columns(record.keys(), languages)
    if columns is None:
        raise InputError(f"{where}: found the columns {', '.join(record)}; {_ADVICE}")
    values = list(record.values())
    source, target = ("" if _is_missing(values[column]) else values[column] for column in columns)
    if isinstance(source, list | Mapping) or isinstance(target, list | Mapping):
        raise InputError(f"{where}: the source and the target must be text")
    with at_place(where, UnicodeEncodeError):
        f"{source}{target}".encode()  # JSON can spell a lone surrogate
    return str(source), str(target)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and isnan(value))  # pandas writes NaN for an empty cell


def read_json_lines(path: str, languages: Languages) -> Iterator[tuple[str, str]]:
    _preamble(path)
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{path}, line {number}: not one JSON object ({cause})") from None
            yield record_pair(record, languages, f"{path}, line {number}")


def read_delimited(path: str, languages: Languages) -> Iterator[tuple[str, str]]:
    """The pairs below a header, or in a table of just two columns and no header."""
    separator, quoting, header_line, width, columns = _layout(path, languages)
    before: list[str] = []
    for number, cells in _rows(path, separator, quoting, header_line):
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            cause = _LINE_BREAK * (not quoting and any(map(_opens_quotes, before[-1:] + cells[-1:])))
            raise InputError(f"{path}, line {number}: {len(cells)} columns where {width} were expected{cause}")
        before = cells
        yield cells[columns[0]], cells[columns[1]]


def _opens_quotes(cell: str) -> bool:
    return cell.startswith('"') and cell.count('"') % 2 == 1


def _find_columns(names: Iterable[str], languages: Languages) -> tuple[int, int] | None:
    folded = [name.strip().lower() for name in names]
    for source, target in (languages, ("source", "target")):
        if source and target and folded.count(source.lower()) == folded.count(target.lower()) == 1:
            return folded.index(source.lower()), folded.index(target.lower())
    named, wanted = list(map(language_named, folded)), list(map(base_code, languages))
    if all(wanted) and wanted[0] != wanted[1] and named.count(wanted[0]) == named.count(wanted[1]) == 1:
        return named.index(wanted[0]), named.index(wanted[1])
    return None


def _preamble(path: str) -> list[str]:
    """The first lines of a table. Unlike plain text, it is refused for lone CRs even if its last line ends in LF."""
    lines = list(islice(read_lines(path), _PREAMBLE))
    if len(lines) == 1 and "\r" in lines[0]:
        raise InputError(f"{path}: {LONE_CR}")
    return lines


def _layout(path: str, languages: Languages) -> tuple[str, bool, int, int, tuple[int, int]]:
    """The separator, whether cells are quoted, the header's line (0 if none), the width, and our two columns."""
    preamble = _preamble(path)
    for number, line in enumerate(preamble, start=1):
        for separator in _SEPARATORS:
            names = [name.strip().strip('"') for name in line.split(separator)]
            if columns := _find_columns(names, languages):
                width = max(index for index, name in enumerate(names, start=1) if name)
                return separator, separator != "\t" or '"' in line, number, width, columns

    # Lines with no separator at the top are a title, if the rest has one.
    marks = "\t" if path.lower().endswith(".tsv") else "\t,;"
    first_row = next((at for at, line in enumerate(preamble) if any(mark in line for mark in marks)), 0)
    title = [line for line in preamble[:first_row] if line.strip()]
    skipped = first_row if len(title) <= _TITLE_LINES and not any(map(_opens_quotes, title)) else 0
    filled = [line for line in preamble[skipped:] if line.strip()]
    separator = "\t" if marks == "\t" or all("\t" in line for line in filled) else ","
    if separator == "," and filled and all(";" in line for line in filled):
        separator = ";"
    cells = [cell for line in filled for cell in line.split("\t") if cell]
    quoting = separator != "\t" or (len(filled) > 1 and all(map(_QUOTED.fullmatch, cells)))
    _, first = next(_rows(path, separator, quoting, skipped), (0, ["", ""]))
    has_two, names = len(first) >= 2 and not "".join(first[2:]).strip(), [cell.strip().lower() for cell in first[:2]]
    if not has_two or all(map(_COLUMN_NAME.fullmatch, names)) or len(set(map(language_named, names)) - {None}) == 2:
        advice = _LINE_BREAK if _opens_quotes(first[-1]) else f"; {_ADVICE}"
        raise InputError(f"{path}: cannot tell the source from the target in {separator.join(first)[:60]!r}{advice}")
    if skipped and title:
        logger.info("%s: %r is taken for a title", path, " ".join(title)[:60])
    logger.info("%s has no header: reading column 1 as the source and column 2 as the target", path)
    return separator, quoting, skipped, 2, (0, 1)


def _rows(path: str, separator: str, quoting: bool, skip: int) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that holds any text."""
    lines = islice(read_lines(path), skip, None)
    if not quoting:
        # Corpora in TSV leave quotation marks bare, where a CSV reader would swallow lines.
        for number, line in enumerate(lines, start=skip + 1):
            if line.strip():
                yield number, [_unquoted(cell) for cell in line.split(separator)]
        return
    reader = csv.reader((line.replace("\r", " ") + "\n" for line in lines), delimiter=separator, strict=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield skip + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {skip + reader.line_num}: {error}; check the quotation marks") from None


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting, which shows in doubled quotation marks."""
    return cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell
