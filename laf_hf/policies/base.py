"""What a policy sees, and what it decides."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from numbers import Integral, Real
from typing import Any, ClassVar

from laf_hf.errors import InputError

NEEDS = (
    "probability",
    "attended",
    "text",
    "distribution",
    "attention",
    "state",
    "predicted_length",
    "risk",
    "similarity",
)
_USUAL_NEEDS = ("probability", "attended")


class Action(Enum):
    """READ drops the draft and takes more source. WRITE commits the draft. DRAFT adds a unit to it.

    WRITE_FIRST commits only the draft's first unit, and adds a unit to the rest.
    """

    READ = "read"
    WRITE = "write"
    DRAFT = "draft"
    WRITE_FIRST = "write first"


@dataclass(frozen=True)
class Unit:
    """A drafted word of N tokens, or one token if the model counts in tokens.

    A field that has a name in `Policy.needs` is None unless the policy asks for it.

    Args:
        probability: The model's probability of these tokens, and of the word ending there.
        attended: The latest source unit, counted from 1, at which the attention of one of its tokens peaks.
        repeats: How many dropped drafts in a row proposed the same, up to and including this unit.
        distribution: [N, V], the probabilities from which each token was chosen.
        attention: [N, read], each token's attention on each source unit.
        state: [N, D], the decoder's state from which each token was chosen.
        risk: From 0 to 1, the harm that an adapted model expects from writing it now.
        similarity: The least cosine, over its tokens, between the next token's probabilities and those that the model
            gives if the source goes on with the policy's `ending` and stops.
    """

    tokens: tuple[int, ...]
    probability: float
    attended: int
    repeats: int
    text: Any = None
    distribution: Any = field(default=None, compare=False, repr=False)
    attention: Any = field(default=None, compare=False, repr=False)
    state: Any = field(default=None, compare=False, repr=False)
    risk: Any = None
    similarity: Any = None


@dataclass(frozen=True)
class Progress:
    """Where a sentence stands.

    Args:
        read, written: The units read and committed.
        draft: The units proposed after those written.
        source, target: The text read and committed, if the policy needs `"text"`.
        tokens_read: g(i), the source tokens read.
        predicted_length: L_i, the source tokens that the model expects in all, the end included, if the policy asks.
        memory: The policy's own notes on this sentence. It starts empty, and a fork gets a deep copy.
        lag: `read` less `written`. An adapted model scales `written` by its pair's usual ratio of lengths.
    """

    read: int
    written: int
    draft: tuple[Unit, ...] = ()
    source: Any = None
    target: Any = None
    tokens_read: int = 0
    predicted_length: Any = None
    memory: dict[str, Any] = field(default_factory=dict, compare=False)
    lag: float = field(default=0.0, compare=False)


class Policy:
    """Chooses READ or WRITE while the source is open.

    Sentences share one policy, so it holds settings only. What it learns of a sentence goes in `Progress.memory`.

    Attributes:
        needs: Which of `NEEDS` to compute. A class that does not say gets `"probability"` and `"attended"`, and
            whatever its parent needs.
        ending: The made-up rest of the source, for `"similarity"`.
    """

    name: ClassVar[str] = "custom"
    needs: Collection[str] = _USUAL_NEEDS
    ending: str = "..."
    _assumed_needs: Collection[str] = _USUAL_NEEDS  # those that no class has asked for

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "needs" in vars(cls):
            cls._assumed_needs = ()
        elif isinstance(cls.needs, tuple | list | set | frozenset):
            cls._assumed_needs = (*cls._assumed_needs, *(need for need in _USUAL_NEEDS if need not in cls.needs))
            cls.needs = tuple(dict.fromkeys((*cls.needs, *_USUAL_NEEDS)))

    def wants_source(self, progress: Progress) -> bool:
        """Asked after each READ and each WRITE, before a draft is begun. True READs without running the decoder."""
        return False

    def decide(self, progress: Progress) -> Action:
        """Asked each time the draft has grown by a unit."""
        return Action.WRITE


def stated_needs(policy: Policy) -> set[str]:
    """Those that it asks for itself. It may never look at the others, so a model that lacks them is not refused."""
    return set(policy.needs) - set(() if "needs" in vars(policy) else policy._assumed_needs)


class Lacking:
    """Stands in a `Unit` for a number that the model does not give. A policy that uses it is refused then."""

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal

    def __repr__(self) -> str:
        return "<not given>"

    def _refuse(self, *_: object) -> Any:
        raise InputError(self._refusal)

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __bool__ = __int__ = __float__ = __index__ = __round__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __neg__ = __abs__ = __format__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = _refuse


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_number(name: str, value: float, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= value <= most:
        raise InputError(f"{name} must be from 0 to {most}, not {value!r}")
