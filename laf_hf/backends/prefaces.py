"""What an LLM is told before its request: the last sentences, and the terms that the open one holds."""

from collections.abc import Callable

from laf_hf.backends.base import Context

_MOST_TERMS = 10


def preface(context: Context, fits: Callable[[str], bool]) -> str:
    """As much of it as fits. The oldest sentences go first, and then the earliest terms, which are placed by now."""
    earlier, terms = context.earlier, context.terms[-_MOST_TERMS:]
    while (text := _worded(earlier, terms)) and not fits(text):
        earlier, terms = earlier[1:], terms if earlier else terms[1:]
    return text


def _worded(earlier: tuple[tuple[str, str], ...], terms: tuple[tuple[str, str], ...]) -> str:
    """Terms come last, since they change within a sentence and the cache holds only up to a change."""
    parts = ("These sentences came before, and are translated already:", earlier), ("Use these terms:", terms)
    return "".join(
        "\n".join([heading, *(f"{source} => {target}" for source, target in pairs)]) + "\n\n"
        for heading, pairs in parts
        if pairs
    )
