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
    if counts[0] != counts[1]:
        raise ValueError(f"{first} has {counts[0]} lines but {second} has {counts[1]}; they must be aligned")
