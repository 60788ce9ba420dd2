"""Guessing a capital letter that a vocabulary lacks."""

from collections.abc import Collection

_LEAST_LETTERS = 2


class LostCapitals:
    """A model writes its unknown token for such a letter, and then the rest of the word.

    The same letters also stand inside other words, in small type: "Ärzte" in "tierärztlich". So the letter is the one
    with which the word's start goes on longest in some token.
    """

    def __init__(self, pieces: Collection[str]) -> None:
        self._pieces = "\n".join(pieces)
        letters = set(self._pieces)
        self._letters = sorted(letter for letter in letters if letter.islower() and letter.upper()[0] not in letters)

    def likeliest(self, rest: str) -> str | None:
        """The capital before `rest`. None if two fit equally well."""
        rest = rest.rstrip(".,;:!?")
        for size in range(len(rest), min(len(rest), _LEAST_LETTERS) - 1, -1):
            if found := [letter for letter in self._letters if letter + rest[:size] in self._pieces]:
                return found[0].upper() if len(found) == 1 else None
        return None
