"""What a stream tells its caller besides the words."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

Kind = Literal[
    "loop",
    "run-on",
    "copied",
    "untranslated",
    "resumed",
    "restored",
    "unit",
    "lost",
    "unspelt",
    "unplaced",
    "unheard",
    "music",
    "language",
    "skipped",
    "disfluency",
    "behind",
]
MEANINGS: dict[Kind, str] = {
    "loop": "the model began to repeat itself",
    "run-on": "the model wrote more than the source holds",
    "copied": "nothing was translated, so the source stands",
    "untranslated": "the model left this in the source language",
    "resumed": "the model stopped before this, so it was translated by itself",
    "restored": "put back as the source has it",
    "unit": "the model changed a number's unit, which was put back",
    "lost": "missing from the translation",
    "unspelt": "the model cannot spell this word",
    "unplaced": "this term could not be placed",
    "unheard": "no words were found in this speech",
    "music": "this was taken for music, and has no captions",
    "language": "the speech is not in the source language, and sounds like",
    "skipped": "the model cannot read this, so it was left out",
    "disfluency": "left out as a filler or a stutter",
    "behind": "the translation fell behind, because the model's server had to be asked again",
}
_MOST_KEPT = 1000


@dataclass(frozen=True)
class Notice:
    """Something was changed or left out on the way. docs/glossaries-and-guards.md explains each `kind`.

    Args:
        text: The words that it is about, or the times of speech that gave none.
        sentence: As in `Word`.
    """

    kind: Kind
    text: str
    sentence: int = 0


class Notices:
    """The latest ones that nobody has taken yet."""

    def __init__(self, notices: Iterable[Notice] = ()) -> None:
        self._notices = deque(notices, _MOST_KEPT)

    def add(self, kind: Kind, text: str, sentence: int) -> None:
        self._notices.append(Notice(kind, text, sentence))

    def take(self) -> list[Notice]:
        taken = list(self._notices)
        self._notices.clear()
        return taken

    def fork(self) -> "Notices":
        return Notices(self._notices)


def of_one_line(notices: Iterable[Notice]) -> list[Notice]:
    """A line's result must not depend on the lines before it."""
    return [replace(notice, sentence=0) for notice in notices]


def as_field(notices: Sequence[Notice]) -> dict[str, Any]:
    """For a JSON object, which has the field only if there is something to tell."""
    return {"notices": list(map(asdict, notices))} if notices else {}
