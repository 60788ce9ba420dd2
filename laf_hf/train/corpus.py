"""Parallel text, from files, tables or the Hub, as memory-mapped data sets with the columns `source` and `target`."""

import json
import logging
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from math import inf, isnan
from pathlib import Path
from typing import Any, NamedTuple

import datasets
from datasets import Dataset, Features, Value
from datasets.exceptions import DatasetGenerationError, DatasetsError

from laf_hf.errors import InputError, at_place
from laf_hf.text.files import read_lines, read_parallel
from laf_hf.text.languages import Languages, is_single_language, language_named
from laf_hf.text.tables import (
    HEAD_LINES,
    Layout,
    find_layout,
    line_rows,
    note_title,
    pair_columns,
    quoted_rows,
    refuse_lone_cr,
)
from laf_hf.train.arguments import DataArguments
from laf_hf.version import __version__

logger = logging.getLogger(__name__)

_FEATURES = Features({"source": Value("string"), "target": Value("string")})
_QUICK_BYTES = 10_000_000
_SEPARATORS = "\t;,|"
_TITLE_LINES = 3
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_COLUMN_NAME = re.compile(r"[a-z]{2,3}([-_][a-z]{2,4})?|source|target")
_LINE_BREAK = "a quoted cell seems to hold a line break: take that out, or save the table as CSV"
_ADVICE = "name the columns source and target, or give their names as --source-lang and --target-lang"


class Demand(NamedTuple):
    """Reading stops at so many pairs, or at so many words on their longer sides."""

    pairs: float = inf
    words: float = inf


def load_corpora(
    data: DataArguments, splits: Sequence[str] = ("train", "valid"), demand: Demand | None = None
) -> list[Any]:
    """The pairs of each of `splits`, or None where there are none. There must be training pairs if they are asked for.

    Args:
        demand: What the run can use of a stream's training pairs.
    """
    if not data.dataset_name and (data.dataset_config or data.streaming):
        raise InputError(f"{'--dataset-config' if data.dataset_config else '--streaming'} needs --dataset-name")
    languages = (data.source_lang, data.target_lang)
    named = _data_set(data, data.dataset_name) if data.dataset_name else {}
    most = {"train": data.max_train_samples, "valid": data.max_eval_samples, "test": data.max_predict_samples}
    found = []
    for split in splits:
        parts = _from_files(data, split, languages)
        name = "validation" if split == "valid" else split
        if split == "train" and data.dataset_name and name not in named:
            raise InputError(f"{data.dataset_name} has no train split, only {', '.join(named)}")
        if name in named and (split == "train" or not parts):
            is_open_ended = split == "train" and data.streaming and most[split] is None
            wanted = demand if is_open_ended and demand else Demand(pairs=most[split] or inf)
            read = partial(_read_records, named[name], languages, str(data.dataset_name), wanted)
            parts.append(_cached(data, read, str(data.dataset_name)))
        if split == "train" and not parts:
            raise InputError("no training data: give --train-source and --train-target, --train-file or --dataset-name")
        pairs = datasets.concatenate_datasets(parts) if parts else None
        found.append(pairs and pairs.take(min(len(pairs), most[split] or len(pairs))))
    return found


def _data_set(data: DataArguments, name: str) -> Mapping[str, Any]:
    """Its splits. A single saved `Dataset` is the training split."""
    with at_place(f"--dataset-name {name}", ValueError, DatasetsError):
        if not any(Path(name, mark).is_file() for mark in ("dataset_dict.json", "state.json")):
            options = {"streaming": data.streaming, "cache_dir": data.cache_dir, "token": data.token}
            return datasets.load_dataset(name, data.dataset_config, **options)
        if data.dataset_config:
            raise InputError("a saved data set has no configurations, so --dataset-config does not apply")
        saved = datasets.load_from_disk(name)
        return {"train": saved} if isinstance(saved, Dataset) else saved


def is_quick_to_prepare(data: DataArguments) -> bool:
    """Whether reading and tokenising take seconds, so that progress bars would only bury the messages."""
    paths = [Path(path) for paths in (data.train_source, data.train_target, data.train_file) for path in paths or []]
    return not data.dataset_name and sum(path.stat().st_size for path in paths) < _QUICK_BYTES


def _from_files(data: DataArguments, split: str, languages: Languages) -> list[Dataset]:
    sources, targets, tables = (getattr(data, f"{split}_{kind}") or [] for kind in ("source", "target", "file"))
    if len(sources) != len(targets):
        raise InputError(f"--{split}-source names {len(sources)} files but --{split}-target names {len(targets)}")
    parts = [_cached(data, partial(read_parallel, *paths), *paths) for paths in zip(sources, targets, strict=True)]
    readers = {".tsv": read_delimited, ".csv": read_delimited, ".parquet": _read_parquet}
    readers |= {".jsonl": read_json_lines, ".json": read_json_lines}
    for path in tables:
        suffix = Path(path).suffix.lower()
        if suffix not in readers:
            raise InputError(f"{path}: a table's name must end in one of {', '.join(readers)}")
        parts.append(_cached(data, partial(readers[suffix], path, languages), path))
    return parts


def _read_parquet(path: str, languages: Languages) -> Iterator[tuple[str, str]]:
    try:
        for record in datasets.IterableDataset.from_parquet(path):
            yield _record_pair(record, languages, path)
    except ValueError as error:
        raise InputError(str(error) if path in str(error) else f"{path}: {error}") from None


def _cached(data: DataArguments, read: Callable[[], Iterator[tuple[str, str]]], *paths: str) -> Dataset:
    """Copy the pairs into the `datasets` cache, under a key that changes whenever a file does."""
    files = [Path(path) for path in paths if path != data.dataset_name]
    if data.dataset_name in paths:
        files += sorted(filter(Path.is_file, Path(str(data.dataset_name)).rglob("*")))
    stats = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)]
    arguments = {"read": read, "stamp": repr((__version__, stats, data.overwrite_cache and uuid.uuid4()))}
    try:
        return Dataset.from_generator(_records, _FEATURES, data.cache_dir, gen_kwargs=arguments | {"path": paths[0]})
    except DatasetGenerationError as error:
        raise error.__cause__ or error from None


def _records(read: Callable[[], Iterator[tuple[str, str]]], stamp: str, path: str) -> Iterator[dict[str, str]]:
    empty = True
    for source, target in read():
        empty = False
        yield {"source": source, "target": target}
    if empty:
        raise InputError(f"{path} holds no sentences")


def _read_records(records: Iterable[Any], languages: Languages, name: str, demand: Demand) -> Iterator[tuple[str, str]]:
    words = 0
    for count, record in enumerate(records, start=1):
        pair = _record_pair(record, languages, name)
        yield pair
        words += max(len(side.split()) for side in pair)
        if count >= demand.pairs or words >= demand.words:
            return


def read_delimited(path: str, languages: Languages) -> Iterator[tuple[str, str]]:
    """The pairs below a header, or in a table of just two columns and no header."""
    head = list(islice(read_lines(path), HEAD_LINES))
    with at_place(path):
        layout = find_layout(head, _SEPARATORS, partial(pair_columns, languages))
        if not layout.header:
            layout = _below_title(head, "\t" if path.lower().endswith(".tsv") else layout.separator)
        is_quoted = _is_quoted(head, layout)
        rows = quoted_rows(read_lines(path), layout) if is_quoted else line_rows(read_lines(path), layout, _bare_cells)
        width = len(layout.header) or 2
        before: list[str] = []
        for number, cells in rows:
            if not before:
                _check_columns(path, layout, cells)
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                has_break = not is_quoted and any(map(_opens_quotes, before[-1:] + cells[-1:]))
                cause = f"; {_LINE_BREAK}" if has_break else ""
                raise InputError(f"line {number}: {len(cells)} columns where {width} were expected{cause}")
            before = cells
            yield cells[layout.columns[0]], cells[layout.columns[1]]


def _below_title(head: list[str], separator: str) -> Layout:
    """A few lines with no separator at the top are a title, if the rest has one."""
    first_row = next((place for place, line in enumerate(head) if separator in line), 0)
    title = [line for line in head[:first_row] if line.strip()]
    if len(title) > _TITLE_LINES or any(map(_opens_quotes, title)):
        return Layout(separator)
    note_title(title)
    return Layout(separator, first_row)


def _is_quoted(head: list[str], layout: Layout) -> bool:
    """Corpora in TSV leave quotation marks bare, unless they quote their header or every cell."""
    if layout.separator != "\t":
        return True
    if layout.header:
        return '"' in head[layout.skipped - 1]
    lines = [line for line in head[layout.skipped :] if line.strip()]
    return len(lines) > 1 and all(_QUOTED.fullmatch(cell) for line in lines for cell in line.split("\t") if cell)


def _bare_cells(line: str, separator: str) -> list[str]:
    """Only a spreadsheet's quoting is undone, which shows in doubled quotation marks."""
    cells = line.split(separator)
    return [cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell for cell in cells]


def _opens_quotes(cell: str) -> bool:
    return cell.startswith('"') and cell.count('"') % 2 == 1


def _check_columns(path: str, layout: Layout, first: list[str]) -> None:
    """Refuse a name that stands twice, and with no header, a `first` row that is no pair of sentences."""
    names = [name.strip().lower() for name in layout.header or first]
    if layout.header:
        is_clear = all(names.count(names[column]) == 1 for column in layout.columns)
    else:
        languages = {code for code in map(language_named, names[:2]) if code and is_single_language(code)}
        is_header = len(languages) == 2 or all(map(_COLUMN_NAME.fullmatch, names[:2]))
        is_clear = len(names) >= 2 and not any(names[2:]) and not is_header
    if not is_clear:
        shown = layout.separator.join(layout.header or first)[:60]
        advice = _LINE_BREAK if _opens_quotes(first[-1]) else _ADVICE
        raise InputError(f"cannot tell the source from the target in {shown!r}; {advice}")
    if not layout.header:
        logger.info("%s has no header: reading column 1 as the source and column 2 as the target", path)


def read_json_lines(path: str, languages: Languages) -> Iterator[tuple[str, str]]:
    head = list(islice(read_lines(path), HEAD_LINES))
    with at_place(path):
        refuse_lone_cr(head)
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{path}, line {number}: not one JSON object ({cause})") from None
            yield _record_pair(record, languages, f"{path}, line {number}")


def _record_pair(record: Any, languages: Languages, where: str) -> tuple[str, str]:
    """The pair in a row such as `{"translation": {"de": ..., "en": ...}}` or `{"source": ..., "target": ...}`."""
    if not isinstance(record, Mapping):
        raise InputError(f"{where}: expected an object with a source and a target")
    nested = [value for key, value in record.items() if key.lower() == "translation" and isinstance(value, Mapping)]
    record = nested[0] if nested else record
    columns = pair_columns(languages, tuple(record))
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
