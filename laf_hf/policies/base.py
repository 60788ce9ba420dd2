"""What a policy sees, and what it decides."""

from dataclasses import dataclass
from enum import Enum
from numbers import Integral, Real
from typing import ClassVar


class Action(Enum):
    """READ drops the draft and takes more source. WRITE commits the draft. DRAFT adds a unit to it."""

    READ = "read"
    WRITE = "write"
    DRAFT = "draft"


@dataclass(frozen=True)
class Unit:
    """A drafted word, or a token if the model counts in tokens.

    Args:
        probability: The model's probability of these tokens, and of the word ending there.
        attended: The latest source unit, counted from 1, at which the attention of one of its tokens peaks.
        repeats: How many dropped drafts in a row proposed the same, up to and including this unit.
    """

    tokens: tuple[int, ...]
    probability: float
    attended: int
    repeats: int


@dataclass(frozen=True)
class Progress:
    """Where a sentence stands.

    Args:
        read, written: The units read and committed.
        draft: The units proposed after those written.
    """

    read: int
    written: int
    draft: tuple[Unit, ...] = ()


class Policy:
    """Chooses READ or WRITE while the source is open. It holds settings only, so sentences can share it."""

    name: ClassVar[str] = "custom"

    def wants_source(self, progress: Progress) -> bool:
        """Asked before a draft is begun. True READs without running the model."""
        return False

    def decide(self, progress: Progress) -> Action:
        """Asked each time the draft has grown by a unit."""
        return Action.WRITE


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_number(name: str, value: float, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= value <= most:
        raise ValueError(f"{name} must be from 0 to {most}, not {value!r}")
