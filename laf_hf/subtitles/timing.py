"""When each cue comes and goes: with its speech, but for a little time that it may lend to a neighbour or borrow."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from laf_hf.subtitles.style import GAP, LONGEST, SHORTEST

# In milliseconds.
_MOST_SHIFT = 500  # of a cue's start from its speech
_LATE_OPENING = 200  # the same for one that opens a sentence, unless the one before would be too short
_MOST_LEAD = 150  # by which a cue may come before speech that follows a silence
_SHIFTS = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1, 10)
LONG_ENOUGH = 1000  # for a word or two, if there is time
_LEAST_SHOWN = 250
_FLICKER = 500  # a shorter gap is closed
# Costs. A cue that is too fast in a translation costs 1.
_TOO_FAST_IN_THE_SOURCE = 3.0
_TOO_SHORT = 30.0
_EXCESS = 12.0  # times the square of the share by which it is too fast, so that no cue is sacrificed for the others
_A_SECOND_OF_SHIFT = 0.6
_OPENS_TOO_LATE = 15.0


class Speech(NamedTuple):
    """What one cue shows, in milliseconds.

    Args:
        sentence_start: That of its first word's sentence. No cue comes before it.
        reading: The time that it takes to read in each language, the source's first.
        follows_silence: A viewer then hears how early or late it is.
    """

    start: int
    end: int
    sentence_start: int
    opens_sentence: bool
    reading: Sequence[int]
    follows_silence: bool = False


def cue_times(cues: Sequence[Speech]) -> list[tuple[int, int]]:
    """Each stays until it has been said and read, or the next one comes."""
    starts = _starts(cues) if cues else []
    times = []
    for cue, start, following in zip(cues, starts, [*starts[1:], None], strict=False):
        end = max(cue.end, start + max(LONG_ENOUGH, *cue.reading))
        if following is not None and following - end < _FLICKER:
            end = following - GAP
        times.append((start, min(end, start + LONGEST)))
    return times


def _starts(cues: Sequence[Speech]) -> list[int]:
    """Those that cost least over the whole talk, so that a pause gives time to cues that are some way from it."""
    # Words with no time between them are spread out first, so that there always is a way.
    due = accumulate((cue.start for cue in cues), lambda last, start: max(start, last + _LEAST_SHOWN + GAP))
    choices = [start + _SHIFTS for start in due]
    totals = _cost_of_shift(cues[0], choices[0])
    best_before = []  # for each choice of a cue's start, that of the cue before
    for index in range(1, len(cues)):
        shown = choices[index] - choices[index - 1][:, None] - GAP
        ways = totals[:, None] + _cost_of_time(cues[index - 1], shown)
        best_before.append(ways.argmin(0))
        totals = ways.min(0) + _cost_of_shift(cues[index], choices[index])
    chosen = [int(totals.argmin())]
    for best in reversed(best_before):
        chosen.append(best[chosen[-1]])
    return [int(starts[at]) for starts, at in zip(choices, reversed(chosen), strict=True)]


def _cost_of_shift(cue: Speech, starts: np.ndarray) -> np.ndarray:
    late = starts - cue.start
    cost = _A_SECOND_OF_SHIFT * abs(late) / 1000 + _OPENS_TOO_LATE * (cue.opens_sentence & (late > _LATE_OPENING))
    cost += _OPENS_TOO_LATE * (cue.follows_silence & (late < -_MOST_LEAD))
    return np.where(starts < cue.sentence_start, np.inf, cost)


def _cost_of_time(cue: Speech, shown: np.ndarray) -> np.ndarray:
    cost = np.where(shown < _LEAST_SHOWN, np.inf, _TOO_SHORT * (shown < SHORTEST))
    for number, needed in enumerate(cue.reading):
        excess = np.maximum(0, min(needed, LONGEST) / np.maximum(shown, SHORTEST) - 1)
        cost += (excess > 0) * (1 if number else _TOO_FAST_IN_THE_SOURCE) + _EXCESS * np.minimum(excess, 1) ** 2
    return cost
