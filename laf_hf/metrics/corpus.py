"""Lag over many sentences."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from laf_hf.errors import InputError
from laf_hf.metrics import latency

LAG_NAMES = ("AL", "LAAL", "AP", "DAL", "ATD", "YAAL", "CW")
_DEGENERATE_GAP = 0.2


class Timing(NamedTuple):
    """One sentence's d_i, X and R."""

    delays: Sequence[float]
    source_length: float
    reference_length: int

    def check(self) -> None:
        if any(not 0 <= value < float("inf") for value in (*self.delays, self.source_length, self.reference_length)):
            raise InputError("delays and lengths must be finite and not negative")
        if any(earlier > later for earlier, later in pairwise(self.delays)):
            raise InputError("the delays go down")
        if self.delays and not self.source_length:
            raise InputError("there are delays, but the source's length is 0")


def mean_lags(timings: Iterable[Timing]) -> dict[str, float | None]:
    """Each lag's mean over the sentences that have it, or None. One with no output or no reference has none."""
    rows = [_lags(*timing) for timing in _scorable(timings)]
    columns = ([row[name] for row in rows if row[name] is not None] for name in LAG_NAMES)
    return {name: fmean(values) if values else None for name, values in zip(LAG_NAMES, columns, strict=True)}  # type: ignore[arg-type]


def degeneracy(timings: Iterable[Timing]) -> dict[str, float | bool | None]:
    """OmniSTEval's test for a policy that writes a few words early, and so looks fast, and the rest at the end.

    It sets the share of units written before the source ends against sum(max(0, X - YAAL)) / sum(X).
    """
    timings = _scorable(timings)
    yaals = ((timing.source_length, latency.yet_another_average_lagging(*timing)) for timing in timings)
    early = [(length, yaal) for length, yaal in yaals if yaal is not None]
    if not early:
        return dict.fromkeys(("simultaneous_share", "expected_simultaneous_share", "degenerate"))
    found = fmean(delay < length for delays, length, _ in timings for delay in delays)
    expected = sum(max(0, length - yaal) for length, yaal in early) / sum(length for length, _ in early)
    return {
        "simultaneous_share": found,
        "expected_simultaneous_share": expected,
        "degenerate": abs(expected - found) > _DEGENERATE_GAP,
    }


def _scorable(timings: Iterable[Timing]) -> list[Timing]:
    return [timing for timing in timings if timing.delays and timing.reference_length]


def _lags(delays: Sequence[float], source_length: float, reference_length: int) -> dict[str, float | None]:
    return {
        "AL": latency.average_lagging(delays, source_length, reference_length),
        "LAAL": latency.length_adaptive_average_lagging(delays, source_length, reference_length),
        "AP": latency.average_proportion(delays, source_length, reference_length),
        "DAL": latency.differentiable_average_lagging(delays, source_length),
        "ATD": latency.average_token_delay(delays),
        "YAAL": latency.yet_another_average_lagging(delays, source_length, reference_length),
        "CW": latency.consecutive_wait(delays, source_length),
    }
