"""Words out of a byte stream, each as soon as it is known to be whole."""

import codecs
import re
from collections.abc import Iterable, Iterator

# A CR at the very end may be half of a CRLF, so it closes no word yet.
_OPEN_WORD = re.compile(r"(?<!\S)\S*\r?\Z")


def arriving_words(chunks: Iterable[bytes], longest_word: int) -> Iterator[tuple[str, bool]]:
    """Yield (word, ends its line) from UTF-8 chunks. The word is "" if a line's end comes by itself."""
    pending, line_is_open = "", False
    for text in codecs.iterdecode(chunks, "utf-8-sig"):
        *lines, rest = (pending + text).split("\n")
        for line in lines:
            yield from _ending(line)
        line_is_open = bool(rest) or (line_is_open and not lines)
        match = _OPEN_WORD.search(rest)
        assert match is not None  # it matches the empty string
        pending = match[0]
        for word in rest[: match.start()].split():
            yield word, False
        if len(pending) > longest_word:
            raise ValueError(f"the word {pending[:20]!r}... is longer than {longest_word} characters")
    if line_is_open:
        yield from _ending(pending)


def _ending(line: str) -> Iterator[tuple[str, bool]]:
    *words, last = line.split() or [""]
    for word in words:
        yield word, False
    yield last, True
