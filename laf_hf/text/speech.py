"""Text as a speech recogniser gives it."""

import re
import unicodedata

_INSIDE_WORD = re.compile(r"(?<=\w)['’-](?=\w)|(?<=\d)[.,:](?=\d)")


def as_recognised(text: str, keep_case: bool = False) -> str:
    """Lower-case `text` and drop its punctuation, except inside a word or number ("geht's", "3,50")."""
    kept = {match.start() for match in _INSIDE_WORD.finditer(text)}
    characters = (
        " " if unicodedata.category(character).startswith("P") and index not in kept else character
        for index, character in enumerate(text)
    )
    bare = " ".join("".join(characters).split())
    return bare if keep_case else bare.lower()


def capitalised(word: str) -> str:
    """Unlike `str.capitalize`, this leaves the other letters as they are."""
    return word[:1].title() + word[1:]
