"""Where a buffer of audio may be cut. `voice` is each frame's probability of speech, [N], and a cut is a frame."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from laf_hf.speech.guesses import Guess, is_stretched, longest_to_say
from laf_hf.speech.voice import FRAME_SECONDS, GOES_ON, LEAST_SPEECH, SHORT_PAUSE, STARTS, frames_in
from laf_hf.text.punctuation import ends_in_full_stop

# In seconds.
_NEAR = 0.25  # how far a word's time may be off
_LONGEST_WORD = 1.0  # the alignment stretches a word over speech that was not transcribed
_LEAST_MISSED = 0.5  # of speech beside words, whose times are not exact
# Committed words that stay after a cut in mid-sentence. It may be a word off. The model is forced to begin with these,
# so it neither writes a word again whose end is left, nor gives up on one that has lost its start.
_ANCHORS = 3


class Cut(NamedTuple):
    """One after so many `words`. Of two, the greater is the better."""

    is_at_stop: bool
    is_in_gap: bool
    frame: int
    words: int


def cuts_after_words(voice: np.ndarray, guesses: Sequence[Guess], committed: int) -> Iterator[Cut]:
    for count in range(1, min(committed, len(guesses) - 1) + 1):
        word, following = guesses[count - 1 : count + 1]
        if (frame := weakest_frame(voice, max(0, following.start - _NEAR), following.start + _NEAR)) is not None:
            is_gap = voice[frame] < GOES_ON
            frame = frame if is_gap else frames_in(following.start)
            is_at_stop = is_gap and ends_in_full_stop(word.text)
            if is_at_stop or committed - count >= _ANCHORS:
                yield Cut(is_at_stop, is_gap, frame, count)


def cut_at_missed_speech(voice: np.ndarray, guesses: Sequence[Guess], committed: int, until: float) -> int | None:
    """Whisper often hears alone what it skips beside other speech. This parts the two, if that is needed.

    Args:
        until: Speech that starts after this second may yet get its words.
    """
    if not guesses:
        return None
    earliest = max((guess.start for guess in guesses[:committed]), default=0.0)
    for start, end in without_words(voice, guesses):
        if not earliest <= start <= until:
            continue
        if start > guesses[0].end:
            return weakest_frame(voice, max(earliest + _NEAR, start - _LONGEST_WORD - _NEAR), start)
        # The first words are stretched back over it, so it may go on until shortly before their end.
        end = max([end, *(word.end - _LONGEST_WORD for word in takewhile(is_stretched, guesses))])
        return weakest_frame(voice, end, end + _LONGEST_WORD + _NEAR)
    # A short phrase that is skipped may leave no gap between the words, but only a word that lasts too long.
    for word in guesses[max(0, committed - 1) :]:
        if (voice[frames_in(word.start) : frames_in(word.end)] >= STARTS).sum() > frames_in(longest_to_say(word.text)):
            frame = weakest_frame(voice, word.start + 2 * _NEAR, word.end - 2 * _NEAR)
            if frame and voice[frame] < STARTS:
                return frame
    return None


def weakest_frame(voice: np.ndarray, start: float, end: float) -> int | None:
    """Between those seconds."""
    first = frames_in(start)
    return first + int(near.argmin()) if len(near := voice[first : frames_in(end)]) else None


def without_words(voice: np.ndarray, words: Sequence[Guess]) -> list[tuple[float, float]]:
    """The stretches of speech that none of the words accounts for, in seconds."""
    times = np.flatnonzero(voice >= STARTS) * FRAME_SECONDS
    for word in words:
        is_inside = (word.start - _NEAR <= times) & (times <= word.end + _NEAR)
        is_at_edge = (times <= word.start + _LONGEST_WORD) | (times >= word.end - _LONGEST_WORD)
        times = times[~(is_inside & is_at_edge)]
    stretches = np.split(times, np.flatnonzero(np.diff(times) > SHORT_PAUSE) + 1)
    least = (_LEAST_MISSED if words else LEAST_SPEECH) / FRAME_SECONDS
    return [(float(run[0]), float(run[-1]) + FRAME_SECONDS) for run in stretches if len(run) >= least]
