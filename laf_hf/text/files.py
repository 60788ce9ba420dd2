"""Reading text: UTF-8, with lines that end at LF and nowhere else."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path


@contextmanager
def expecting_utf8(name: str | Path) -> Iterator[None]:
    """Put the file's name on a decoding error."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def read_lines(path: str | Path) -> Iterator[str]:
    """Each line without its LF or CRLF. A lone CR or U+2028 stays inside its line."""
    with expecting_utf8(path), open(path, encoding="utf-8-sig", newline="\n") as file:
        for line in file:
            yield line.removesuffix("\n").removesuffix("\r")


def read_parallel(first: str | Path, second: str | Path) -> Iterator[tuple[str, str]]:
    """The aligned lines of two files. Raises when they turn out to differ in length."""
    counts = [0, 0]
    for left, right in zip_longest(read_lines(first), read_lines(second)):
        counts[0] += left is not None
        counts[1] += right is not None
        if left is not None and right is not None:
            yield left, right
    _check_aligned(first, counts[0], second, counts[1])


def read_references(paths: list[str], aligned_with: str | Path, count: int) -> list[list[str]]:
    """For each of the `count` sentences of `aligned_with`, its line in each of the files."""
    files = [[line.strip() for line in read_lines(path)] for path in paths]
    for path, lines in zip(paths, files, strict=True):
        _check_aligned(aligned_with, count, path, len(lines))
    return [list(row) for row in zip(*files, strict=True)]


def read_test_set(source: str, reference_files: list[str]) -> tuple[list[str], list[list[str]]]:
    """The sources, and the references of each."""
    sources = list(read_lines(source))
    references = read_references(reference_files, source, len(sources))
    for path, lines in ((source, sources), (reference_files[0], [row[0] for row in references])):
        if not any(line.strip() for line in lines):
            raise ValueError(f"{path} holds no sentences")
    return sources, references


def _check_aligned(first: str | Path, first_count: int, second: str | Path, second_count: int) -> None:
    if first_count != second_count:
        raise ValueError(f"{first} has {first_count} lines but {second} has {second_count}; they must be aligned")
