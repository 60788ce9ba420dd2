"""Cutting the translation of a talk where its references' sentences end, by least word error (Matusov et al., 2005)."""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import accumulate

from laf_hf.errors import InputError
from laf_hf.text.scripts import split_words
from laf_hf.text.speech import as_recognised

_MOST_CELLS = 150_000_000  # sentences x words, at about 12 bytes each


def check_size(references: Sequence[str]) -> None:
    if find_spec("mweralign") is None:
        raise ImportError("scoring a stream needs mweralign, which the `resegment` extra installs")
    words = sum(len(split_words(reference)) for reference in references)
    if len(references) * words > _MOST_CELLS:
        raise InputError(
            f"a talk of {len(references)} sentences and {words} words is too long to align "
            f"(their product may be {_MOST_CELLS:,}): end shorter talks with blank lines"
        )


def sentence_ends(words: Sequence[str], references: Sequence[str]) -> list[int]:
    """For each reference, the index in `words` after its translation."""
    from mweralign import align_texts

    names: dict[str, int] = {}

    def coded(text: Sequence[str]) -> str:
        """The aligner has words of its own, such as ###, so it gets a name for each of ours."""
        return " ".join(f"w{names.setdefault(as_recognised(word) or word, len(names))}" for word in text)

    if not words:
        return [0] * len(references)
    lines = align_texts("\n".join(coded(split_words(line) or [""]) for line in references), coded(words)).split("\n")
    ends = list(accumulate(len(line.split()) for line in lines))
    return [*ends, *[len(words)] * len(references)][: len(references) - 1] + [len(words)]
