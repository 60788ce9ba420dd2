"""From cross-attention to the tokens' times, by dynamic time warping, as Whisper's authors do it."""

import numpy as np

_SMOOTHED = 7  # states in the median filter


def token_starts(weights: np.ndarray, rows: slice) -> np.ndarray:
    """Attention [heads, tokens, J] to the state at which each token in `rows` starts."""
    weights = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-12)
    padded = np.pad(weights[:, rows], ((0, 0), (0, 0), (_SMOOTHED // 2,) * 2), mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHED, axis=-1)
    return cheapest_path(-np.sort(windows)[..., _SMOOTHED // 2].mean(0, dtype=np.float64))


def cheapest_path(costs: np.ndarray) -> np.ndarray:
    """The column at which it enters each row of costs [T, J]. It goes from corner to corner: right, down or both."""
    totals = np.cumsum(costs, 1)
    cheapest = [totals[0]]  # for each row, the cost of the best path to each column
    entries = []  # the same for a path that enters the row there, less the row's costs to the left
    for row, total in zip(costs[1:], totals[1:], strict=True):
        above = np.minimum(cheapest[-1], np.append(np.inf, cheapest[-1][:-1]))
        entries.append(above - (total - row))
        cheapest.append(np.minimum.accumulate(entries[-1]) + total)
    starts = np.zeros(len(costs), int)
    column = costs.shape[1] - 1
    for row in range(len(costs) - 1, 0, -1):
        column = starts[row] = entries[row - 1][: column + 1].argmin()
        if column and cheapest[row - 1][column - 1] < cheapest[row - 1][column]:
            column -= 1
    return starts
