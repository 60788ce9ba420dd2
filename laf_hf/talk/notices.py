"""What a talk tells its caller besides the words."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

Kind = Literal["loop", "run-on", "copied", "untranslated", "restored", "lost", "unspelt", "unplaced"]
MEANINGS: dict[Kind, str] = {
    "loop": "the model began to repeat itself",
    "run-on": "the model wrote more than the source holds",
    "copied": "nothing was translated, so the source stands",
    "untranslated": "the model left this in the source language",
    "restored": "put back as the source has it",
    "lost": "missing from the translation",
    "unspelt": "the model cannot spell this word",
    "unplaced": "this term could not be placed",
}


@dataclass(frozen=True)
class Notice:
    """A guard fired, or a term could not be placed. docs/guards.md says what is done about each `kind`.

    Args:
        text: The words that it is about.
        sentence: As in `Word`.
    """

    kind: Kind
    text: str
    sentence: int = 0


def of_one_line(notices: Iterable[Notice]) -> list[Notice]:
    """A line's result must not depend on the lines before it."""
    return [replace(notice, sentence=0) for notice in notices]


def as_field(notices: Sequence[Notice]) -> dict[str, Any]:
    """For a JSON object, which has the field only if there is something to tell."""
    return {"notices": list(map(asdict, notices))} if notices else {}
