"""Sentence-level lag. d_i is the source read when target word i came out; X, H and R are the lengths of the
source, the hypothesis and the reference. These are SimulEval's conventions."""

from collections.abc import Sequence


def average_lagging(delays: Sequence[float], source_length: float, reference_length: int) -> float:
    """AL = mean over i <= tau of d_i - (i - 1) X / R, where tau is the first i with d_i >= X, or else H."""
    lags = []
    for index, delay in enumerate(delays):
        lags.append(delay - index * source_length / reference_length)
        if delay >= source_length:
            break
    return sum(lags) / len(lags)


def length_adaptive_average_lagging(delays: Sequence[float], source_length: float, reference_length: int) -> float:
    """LAAL = AL with max(H, R) in place of R, so that writing too much earns nothing."""
    return average_lagging(delays, source_length, max(len(delays), reference_length))


def average_proportion(delays: Sequence[float], source_length: float, reference_length: int) -> float:
    """AP = sum of d_i / (X R). It can pass 1 when H > R."""
    return sum(delays) / (source_length * reference_length)


def differentiable_average_lagging(delays: Sequence[float], source_length: float) -> float:
    """DAL = mean over all i of d'_i - (i - 1) X / H, where d'_i = max(d_i, d'_(i-1) + X / H)."""
    pace = source_length / len(delays)
    total, lag = 0.0, delays[0]
    for index, delay in enumerate(delays):
        lag = max(lag, delay - index * pace)
        total += lag
    return total / len(delays)
