"""The heaviest message of each kind that `laf serve` takes at its default limits, with its stream's query."""

import json
import random
from collections.abc import Iterable
from itertools import count, cycle
from typing import Any

_BYTES = 64_000
_WORDS = "the government has decided to raise taxes on imported cars while many people who live near old cities".split()
_UNGUARDED = "segmentation=manual&guards=false&repair=false"
_draws = random.Random(0)


def _most(items: Iterable[str], size: int = _BYTES, between: int = 1) -> list[str]:
    taken = []
    for item in items:
        if (size := size - len(json.dumps(item, ensure_ascii=False).encode()) + 2 - between) < 0:
            break
        taken.append(item)
    return taken


def _text(size: int = _BYTES) -> str:
    return " ".join(_most((_draws.choice(_WORDS) for _ in count()), size))


# A query of None stands for `POST /translate`.
HEAVY: dict[str, tuple[str | None, dict[str, Any]]] = {
    "bare-text": ("", {"text": _text()}),
    "endless-sentence": (f"{_UNGUARDED}&wait_k=1", {"text": _text()}),
    "chinese": (f"{_UNGUARDED}&policy=full", {"text": "".join(_most(cycle("我们今天讨论"), between=0))}),
    "dashes": (f"{_UNGUARDED}&wait_k=1", {"text": " ".join(_most(cycle(["-" * 200])))}),
    "numbers": ("segmentation=manual", {"text": " ".join(_most(f"x{number} {number}" for number in count(1000)))}),
    "fillers": ("", {"text": " ".join(_most(cycle(["um"])))}),
    "drafts": ("segmentation=manual", {"text": "The", "tentative": _text()}),
    "glossary": ("", {"text": _text(2000), "glossary": _most((_text(190) for _ in count()), _BYTES - 2000, 4)}),
    "request": (None, {"text": _most(cycle(["It is."]), between=4)}),
}
