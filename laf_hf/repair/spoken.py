"""A word on its way through the stages of repair, and what a stage is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple


class Spoken(NamedTuple):
    """A source word, which may stand for several that were pushed.

    Args:
        place: How many words had been pushed with the last of those.
        joined: No space comes before it.
        lacks_case, lacks_mark: Its case, and the punctuation after it, are yet to be restored.
        is_term: It is spelt as the glossary has it.
        ends: Whether its sentence ends with it, if repair has decided that.
    """

    text: str
    place: int
    joined: bool = False
    lacks_case: bool = False
    lacks_mark: bool = False
    is_term: bool = False
    ends: bool | None = None


class Stage(ABC):
    """Its attributes are replaced and never changed in place, so a shallow copy is a fork."""

    held: tuple[Spoken, ...] = ()

    @abstractmethod
    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        """The words that are now settled. `final` says that the sentence ends, and then nothing stays held."""
