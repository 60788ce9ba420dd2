"""Parallel text as memory-mapped data sets with the columns `source` and `target`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from datasets import Dataset, Features, Value
from datasets.exceptions import DatasetGenerationError, DatasetsError

from laf_hf.errors import InputError, at_place
from laf_hf.text.files import read_parallel
from laf_hf.train.arguments import DataArguments
from laf_hf.train.tables import Languages, read_delimited, read_json_lines, record_pair
from laf_hf.version import __version__

_FEATURES = Features({"source": Value("string"), "target": Value("string")})
_QUICK_BYTES = 10_000_000


def load_corpora(data: DataArguments) -> tuple[Dataset, Dataset | None]:
    """The training pairs, and the validation pairs if there are any."""
    languages = (data.source_lang, data.target_lang)
    train = _from_files("train", data.train_source, data.train_target, data.train_file, languages)
    valid = _from_files("valid", data.valid_source, data.valid_target, data.valid_file, languages)
    if data.dataset_name:
        with at_place(f"--dataset-name {data.dataset_name}", ValueError, DatasetsError):
            splits = datasets.load_dataset(data.dataset_name, data.dataset_config)
        if "train" not in splits:
            raise InputError(f"{data.dataset_name} has no train split, only {', '.join(splits)}")
        train.append(_from_records(splits["train"], languages, data.dataset_name))
        if not valid and "validation" in splits:
            valid.append(_from_records(splits["validation"], languages, data.dataset_name))
    elif data.dataset_config:
        raise InputError("--dataset-config needs --dataset-name")
    if not train:
        raise InputError("no training data: give --train-source and --train-target, --train-file or --dataset-name")
    return datasets.concatenate_datasets(train), datasets.concatenate_datasets(valid) if valid else None


def is_quick_to_prepare(data: DataArguments) -> bool:
    """Whether reading and tokenising take seconds, so that progress bars would only bury the messages."""
    paths = [Path(path) for paths in (data.train_source, data.train_target, data.train_file) for path in paths or []]
    return not data.dataset_name and sum(path.stat().st_size for path in paths) < _QUICK_BYTES


def _from_files(
    split: str, sources: list[str] | None, targets: list[str] | None, tables: list[str] | None, languages: Languages
) -> list[Dataset]:
    sources, targets = sources or [], targets or []
    if len(sources) != len(targets):
        raise InputError(f"--{split}-source names {len(sources)} files but --{split}-target names {len(targets)}")
    parts = [_cached(partial(read_parallel, *paths), *paths) for paths in zip(sources, targets, strict=True)]
    for path in tables or []:
        suffix = Path(path).suffix.lower()
        if suffix not in _TABLE_READERS:
            raise InputError(f"{path}: a table's name must end in one of {', '.join(_TABLE_READERS)}")
        parts.append(_cached(partial(_TABLE_READERS[suffix], path, languages), path))
    return parts


def _read_parquet(path: str, languages: Languages) -> Iterator[tuple[str, str]]:
    try:
        for record in datasets.IterableDataset.from_parquet(path):
            yield record_pair(record, languages, path)
    except ValueError as error:
        raise InputError(str(error) if path in str(error) else f"{path}: {error}") from None


_TABLE_READERS: dict[str, Callable[[str, Languages], Iterator[tuple[str, str]]]] = {
    ".tsv": read_delimited,
    ".csv": read_delimited,
    ".jsonl": read_json_lines,
    ".json": read_json_lines,
    ".parquet": _read_parquet,
}


def _cached(read: Callable[[], Iterator[tuple[str, str]]], *paths: str) -> Dataset:
    """Copy the pairs into the `datasets` cache, under a key that changes whenever a file does."""
    stats = [Path(path).stat() for path in paths]
    stamp = repr((__version__, [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]))
    try:
        return Dataset.from_generator(_records, _FEATURES, gen_kwargs={"read": read, "stamp": stamp, "path": paths[0]})
    except DatasetGenerationError as error:
        raise error.__cause__ or error from None


def _records(read: Callable[[], Iterator[tuple[str, str]]], stamp: str, path: str) -> Iterator[dict[str, str]]:
    empty = True
    for source, target in read():
        empty = False
        yield {"source": source, "target": target}
    if empty:
        raise InputError(f"{path} holds no sentences")


def _from_records(records: Dataset, languages: Languages, name: str) -> Dataset:
    def pair(record: Any) -> dict[str, str]:
        return dict(zip(_FEATURES, record_pair(dict(record), languages, name), strict=True))

    return records.map(pair, remove_columns=records.column_names, features=_FEATURES, desc="Reading pairs")
