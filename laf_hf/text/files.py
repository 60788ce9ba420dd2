"""Reading text, from files or as it arrives. A line ends at LF and nowhere else."""

import codecs
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

import chardet

from laf_hf.errors import InputError
from laf_hf.text.languages import base_code
from laf_hf.text.words import MAX_WORD_CHARACTERS

logger = logging.getLogger(__name__)


LONE_CR = "its lines end in a lone CR; save it with LF or CRLF line ends"
Split = Callable[[str, str], list[tuple[str, bool]]]

_UNICODE = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32".split()
# What Windows saves for each language. A short file fits several code pages, so only those of its languages are tried.
_CODE_PAGES = {
    "cp1252": "af ca da de en es eu fi fr ga gl id is it ms nb nl nn no pt sv sw tl",
    "cp1250": "bs cs hr hu pl ro sk sl sq sr",
    "cp1251": "be bg kk mk ru sr uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp874": "th",
    "cp932 shift_jis": "ja",
    "cp949 euc-kr": "ko",
    "gb18030 big5": "zh",
}
# A CR at the very end may be half of a CRLF, so it closes no word yet.
_OPEN_WORD = re.compile(r"\S(\r?)\Z")


@contextmanager
def decoding(file: BinaryIO, name: str | Path, *languages: str | None) -> Iterator[str]:
    """Gives the file's encoding, and puts its name on a decoding error. A pipe cannot be read twice, so it is UTF-8."""
    head = b""
    if file.seekable():
        head = file.read(chardet.DEFAULT_MAX_BYTES)
        file.seek(-len(head), io.SEEK_CUR)
    pages = [page for page, codes in _CODE_PAGES.items() if {*codes.split()} & {*map(base_code, languages)}]
    encodings = [*_UNICODE, *" ".join(pages if pages and all(languages) else _CODE_PAGES).split()]
    found = chardet.detect(head, include_encodings=encodings, no_match_encoding=None)["encoding"]
    encoding = "utf-8-sig" if found in (None, "ascii", "utf-8") else str(found)  # ASCII may go on as UTF-8
    if not encoding.lower().startswith("utf"):
        # A few words can fit several code pages, and so can UTF-8 with a stray byte. Only the user can tell.
        words = [word[:30] for word in head.decode(encoding, "replace").split() if not word.isascii()]
        _warn_once(
            f"{name} is not valid UTF-8, and is read as {encoding}. If {' '.join(words[:3])!r} is misspelt, "
            "the file has another encoding or mixes two; save all of it as UTF-8"
        )
    try:
        yield encoding
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise InputError(
            f"{name} is not {encoding.upper().removesuffix('-SIG')} text ({reason}); save it as UTF-8"
        ) from None


@lru_cache(maxsize=16)  # a corpus is opened several times
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def read_text(path: str | Path, *languages: str | None) -> str:
    """With LF for each kind of line end."""
    with (
        open(path, "rb") as data,
        decoding(data, path, *languages) as encoding,
        io.TextIOWrapper(data, encoding) as file,
    ):
        return file.read()


def read_lines(path: str | Path, *languages: str | None) -> Iterator[str]:
    """Each line without its LF or CRLF. A lone CR or U+2028 stays inside its line, unless the file has no LF."""
    with (
        open(path, "rb") as data,
        decoding(data, path, *languages) as encoding,
        io.TextIOWrapper(data, encoding, newline="\n") as file,
    ):
        for number, line in enumerate(file):
            if not number and not line.endswith("\n") and "\r" in line.strip():
                raise InputError(f"{path}: {LONE_CR}")
            yield line.removesuffix("\n").removesuffix("\r")


def read_parallel(first: str | Path, second: str | Path) -> Iterator[tuple[str, str]]:
    """The aligned lines of two files. Raises when they turn out to differ in length."""
    extents = _Extent(first), _Extent(second)
    for left, right in zip_longest(*(extent.read() for extent in extents)):
        if left is not None and right is not None:
            yield left, right
    extents[0].check(extents[1])


def read_references(paths: list[str], aligned_with: str | Path, has_text: Sequence[bool]) -> list[list[str]]:
    """For each sentence of `aligned_with`, its line in each of the files. `has_text` tells which are not blank."""
    filled = max((number for number, full in enumerate(has_text, start=1) if full), default=0)
    rows = _rows(paths, _Extent(aligned_with, len(has_text), filled))
    return rows + [[""] * len(paths) for _ in has_text[len(rows) :]]


def read_test_set(source: str, reference_files: list[str]) -> tuple[list[str], list[list[str]]]:
    """The sources, and the references of each."""
    extent = _Extent(source)
    sources = list(extent.read())
    references = _rows(reference_files, extent)
    for path, lines in ((source, sources), (reference_files[0], [row[0] for row in references])):
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} holds no sentences")
    return sources[: len(references)], references


@dataclass
class _Extent:
    """A file's lines, and those up to the last that is not blank."""

    path: str | Path
    lines: int = 0
    filled: int = 0

    def read(self) -> Iterator[str]:
        for line in read_lines(self.path):
            self.lines += 1
            if line.strip():
                self.filled = self.lines
            yield line

    def check(self, other: "_Extent") -> None:
        """Editors leave blank lines at the end, which cannot shift a sentence."""
        if self.lines != other.lines and self.filled != other.filled:
            counts = f"{self.path} has {self.lines} lines but {other.path} has {other.lines}"
            raise InputError(f"{counts}; they must be aligned")


def _rows(paths: list[str], leading: _Extent) -> list[list[str]]:
    files = []
    for extent in map(_Extent, paths):
        files.append([line.strip() for line in extent.read()][: leading.lines])
        leading.check(extent)
    return [list(row) for row in zip(*files, strict=False)]


def arriving_words(chunks: Iterable[bytes], split: Split, encoding: str = "utf-8-sig") -> Iterator[tuple[str, bool]]:
    """Yield (word, ends its line), by `WordCodec.split`.

    A word starts with a space unless it is joined to the one before. It is "" if a line's end comes by itself.
    """
    pending = ""
    previous = " "
    line_is_open = False
    has_lf = has_cr = False

    def words_of(text: str) -> list[str]:
        return [word if joined else f" {word}" for word, joined in split(text, previous)]

    for text in codecs.iterdecode(chunks, encoding):
        has_lf, has_cr = has_lf or "\n" in text, has_cr or "\r" in text
        *lines, rest = (pending + text).split("\n")
        for line in lines:
            yield from _ending(words_of(line))
            previous = " "
        line_is_open = bool(rest) or (line_is_open and not lines)
        words = words_of(rest)
        match = _OPEN_WORD.search(rest[-2:])
        pending = words.pop() + match[1] if match else rest[-1:]
        for word in words:
            yield word, False
            previous = word[-1]
        if len(pending.strip()) > MAX_WORD_CHARACTERS:
            raise InputError(f"the word {pending.strip()[:20]!r}... is longer than {MAX_WORD_CHARACTERS} characters")
    if line_is_open:
        yield from _ending(words_of(pending))
    if has_cr and not has_lf:
        # Only the end can tell, and by then the words are out.
        logger.warning("The input was read as one line: %s", LONE_CR)


def _ending(words: list[str]) -> Iterator[tuple[str, bool]]:
    *before, last = words or [""]
    for word in before:
        yield word, False
    yield last, True
