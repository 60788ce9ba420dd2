"""What a speech recogniser must offer, and which one a name stands for."""

import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from timeit import repeat
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from laf_hf.loading.location import Location
from laf_hf.source.stream import Heard

logger = logging.getLogger(__name__)

RATE = 16_000  # samples a second
DEFAULT_ASR = "openai/whisper-small"
_FASTER_ASR = "openai/whisper-base"
_USUAL_BUFFER = 6  # seconds
_SLOWEST_PASS = 1.2  # seconds to encode that. A slower machine spends the whole time between two runs on it.
# Each class has `from_pretrained`. The first whose `accepts` says yes gets the name, and the last gets any other.
RECOGNISERS = [
    "laf_hf.speech.whisper:Whisper",
    "laf_hf.speech.pipeline:PipelineRecogniser",
]


class Listener(Protocol):
    def push(self, audio: np.ndarray, final: bool) -> Heard:
        """Take any number of float32 samples, mono at 16 kHz. With `final`, give every word that is held back."""


class Recogniser(Protocol):
    def listen(self, language: str | None, terms: Sequence[str]) -> Listener:
        """Begin a talk. `terms` are likely words and names. With no `language`, `Heard` must say it before any word."""


class ListenerState(NamedTuple):
    """Enough to go on from, given the audio from sample `start` again. `said` are the words given for that audio."""

    start: int = 0
    said: Sequence[str] = ()


@runtime_checkable
class ResumableListener(Listener, Protocol):
    """What a registered recogniser's `listen` gives, since a room outlives its connection and can learn terms."""

    def save(self) -> ListenerState: ...

    def restore(self, state: ListenerState) -> None:
        """Called before the first `push`, if at all."""

    def expect(self, terms: Sequence[str]) -> None:
        """These take the place of the terms so far."""


class RegisteredRecogniser(Protocol):
    def listen(self, language: str | None, terms: Sequence[str]) -> ResumableListener: ...


def load_recogniser(name_or_path: str | Path, device: str | None = None, **options: Any) -> RegisteredRecogniser:
    """`options` are as in Transformers: `revision`, `token`, `cache_dir` and `local_files_only`."""
    *others, last = map(resolve_name, RECOGNISERS)
    kind = next((kind for kind in others if kind.accepts(Location(name_or_path, options))), last)
    return kind.from_pretrained(name_or_path, device=device, **options)


def load_live_default(device: str | None = None) -> RegisteredRecogniser:
    """The most exact recogniser that keeps up with speech on this machine."""
    recogniser: Any = load_recogniser(DEFAULT_ASR, device)
    # Each try gets new audio, since the recogniser remembers the last.
    seconds = min(repeat(lambda: recogniser.detect(np.zeros(_USUAL_BUFFER * RATE, np.float32)), repeat=3, number=1))
    if seconds <= _SLOWEST_PASS:
        return recogniser
    try:
        faster = load_recogniser(_FASTER_ASR, device)
    except OSError:
        return recogniser  # late words are better than none
    message = "%s takes %.1f s a pass here, so the less exact %s is used; see --asr"
    logger.warning(message, DEFAULT_ASR, seconds, _FASTER_ASR)
    return faster


def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"speech needs {error.name}, which the `speech` extra installs") from error
