"""What the recogniser asks of Whisper's network, whichever library runs it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

POSITIONS = 448  # of the decoder
COLUMNS = 3000  # of the spectrogram of 30 s, on which Whisper was trained. The encoder has a state for every two
BASE, SMALL = 512, 768  # the widths of whisper-base and whisper-small


class Alignment(NamedTuple):
    """Each token's probability [T], and the encoder's state at which each token and then the end starts, [T + 1]."""

    probabilities: np.ndarray
    starts: np.ndarray


class Network(Protocol):
    """It holds no talk's state. `audio` is what `encode` gave."""

    width: int
    is_multilingual: bool

    def encode(self, mel: np.ndarray) -> Any:
        """From a spectrogram [1, mels, columns] of up to 30 s, with no padding."""

    def detect(self, audio: Any) -> tuple[str, float]:
        """The likeliest language's token, such as `<|en|>`, and its probability."""

    def next_logits(self, audio: Any, prompt: list[int]) -> np.ndarray:
        """[V]."""

    def greedy(
        self, audio: Any, prompt: list[int], prefix: list[int], most: int, suppressed: Sequence[int]
    ) -> tuple[list[int], float]:
        """At most so many tokens after the forced `prefix`, and the probability that nobody speaks."""

    def align(self, audio: Any, start: list[int], tokens: list[int], columns: int) -> Alignment:
        """`start` is the prompt up to `<|notimestamps|>`. The spectrogram's first `columns` are no padding."""


def padded(mel: np.ndarray, columns: int) -> np.ndarray:
    """With silence, which is the lowest value that a spectrogram [1, mels, columns] can have."""
    missing = max(0, min(columns, COLUMNS) - mel.shape[-1])
    return np.pad(mel[..., :COLUMNS], ((0, 0), (0, 0), (0, missing)), constant_values=max(mel.max() - 2, -1.5))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
