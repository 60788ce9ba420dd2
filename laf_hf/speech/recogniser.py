"""What a speech recogniser must offer."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np

RATE = 16_000  # samples a second


class TimedWord(NamedTuple):
    """`start` and `end` are seconds since the audio began."""

    text: str
    start: float
    end: float


class Heard(NamedTuple):
    """New words, which never change, and the seconds for which nobody has spoken since the last word given."""

    words: Sequence[TimedWord] = ()
    silence: float = 0.0


class Listener(Protocol):
    def push(self, audio: np.ndarray, final: bool) -> Heard:
        """Take any number of float32 samples, mono at 16 kHz. With `final`, give every word that is held back."""


class Recogniser(Protocol):
    def listen(self, language: str, terms: Sequence[str]) -> Listener:
        """Begin a talk. `terms` are words and names that are likely to come."""


def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"speech needs {error.name}, which the `speech` extra installs") from error
