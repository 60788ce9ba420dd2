"""Tables as people save them: with any usual separator, a header or none, a title above it, and empty rows.

Glossaries, corpora and the times of a recording are all read here. `csv.Sniffer` and CleverCSV do not choose the
separator, since both take the commas of `Ja, gut;Yes, fine` for it.
"""

import csv
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from laf_hf.errors import InputError
from laf_hf.text.files import LONE_CR
from laf_hf.text.languages import Languages, base_code, language_named

logger = logging.getLogger(__name__)

Columns = tuple[int, int]
Row = tuple[int, list[str]]  # a line's number, and its cells

HEAD_LINES = 20  # in which to look for a header


class Layout(NamedTuple):
    """How a table is written.

    Args:
        skipped: The lines of its title and its header.
        header: Its names, up to the last that is not empty. There are none if it has no header.
        columns: The two that are wanted.
    """

    separator: str
    skipped: int = 0
    header: Sequence[str] = ()
    columns: Columns = (0, 1)


def find_layout(
    lines: Sequence[str],
    separators: str,
    find_columns: Callable[[tuple[str, ...]], Columns | None],
    is_row: Callable[[str], object] = bool,
) -> Layout:
    """By the header, or else by the separator that splits the most lines. Of two such, the earlier one wins.

    Args:
        lines: All, or the first few.
        find_columns: Gives the two columns if a line's cells are a header that names them.
        is_row: Tells the lines that count, where a title can be told from the rest.
    """
    refuse_lone_cr(lines)
    rows = list(filter(is_row, lines))
    likeliest = sorted(separators, key=lambda mark: -sum(len(cells_of(row, mark)) > 1 for row in rows if mark in row))
    for separator in likeliest:
        for number, line in enumerate(lines[:HEAD_LINES], start=1):
            names = cells_of(line, separator)
            # A name holds no tab, so such a line is a row of a TSV file, and its commas are text.
            if "\t" not in "".join(names) and (columns := find_columns(tuple(names))):
                note_title(lines[: number - 1])
                width = max(place for place, name in enumerate(names, start=1) if name)
                return Layout(separator, number, names[:width], columns)
    return Layout(likeliest[0])


def refuse_lone_cr(lines: Sequence[str]) -> None:
    """Unlike plain text, a table is refused for lone CRs even if its last line ends in LF."""
    if len(lines) == 1 and "\r" in lines[0].strip():
        raise InputError(LONE_CR)


def note_title(lines: Sequence[str]) -> None:
    if title := " ".join(lines).strip():
        logger.info("%r is taken for a table's title", title[:60])


def cells_of(line: str, separator: str) -> list[str]:
    """Those of one line by itself, without their quotation marks and the spaces around them."""
    try:
        cells = next(csv.reader([line.strip(" \r")], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a lone CR, or a cell above csv's limit
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def line_rows(lines: Iterable[str], layout: Layout, split: Callable[[str, str], list[str]] = cells_of) -> Iterator[Row]:
    """The rows that hold any text, one for each line. So a stray quotation mark cannot swallow the lines after it."""
    for number, line in islice(enumerate(lines, start=1), layout.skipped, None):
        if any(map(str.strip, cells := split(line, layout.separator))):
            yield number, cells


def quoted_rows(lines: Iterable[str], layout: Layout, skip_spaces: bool = False) -> Iterator[Row]:
    """The rows that hold any text, where a quoted cell may hold line breaks."""
    texts = (line.replace("\r", " ") + "\n" for line in islice(lines, layout.skipped, None))
    reader = csv.reader(texts, delimiter=layout.separator, skipinitialspace=skip_spaces, strict=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield layout.skipped + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {layout.skipped + reader.line_num}: {error}; check the quotation marks") from None


@lru_cache(maxsize=256)  # each record of a corpus has the same names
def pair_columns(languages: Languages, names: tuple[str, ...]) -> Columns | None:
    """The source's and the target's, if `names` has the two `languages` in any spelling, or `source` and `target`."""
    folded = [name.strip().lower() for name in names]
    ways: list[tuple[Callable[[str], str | None], Iterable[str | None]]] = [
        (str, (code and code.lower() for code in languages)),
        (str, ("source", "target")),
        (language_named, map(base_code, languages)),
    ]
    for meaning, (source, target) in ways:
        if source and target and source != target:
            # "English" beats "English notes", and else the first column wins. So those are entered last.
            places = sorted(range(len(folded)), key=lambda place: (folded[place].count(" "), place), reverse=True)
            found = {meaning(folded[place]): place for place in places}
            if source in found and target in found:
                return found[source], found[target]
    return None
