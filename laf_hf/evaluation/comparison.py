"""The BLEU that one curve gains over another at equal lag, and how sure that is."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sacrebleu import BLEU

from laf_hf.evaluation.instances import Instance

RESAMPLES = 1000
_SEED = 12345
# Equal k gives slightly unequal lags, so a curve's end must reach a little further.
_REACH = 0.5


class Curve(NamedTuple):
    """S seeds at P settings.

    Args:
        lags: [S, P].
        scores: [S, P, 1 + RESAMPLES], as `resampled_bleu` gives them.
    """

    lags: np.ndarray
    scores: np.ndarray


def resampled_bleu(instances: Sequence[Instance], metric: BLEU) -> np.ndarray:
    """The corpus's BLEU, and then that of each resample. Every system gets the same draws, which pairs them."""
    sentences = [metric.corpus_score([item.prediction], [[text] for text in item.references]) for item in instances]
    counts = np.array([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in sentences])
    size, order = len(counts), metric.max_ngram_order
    draws = np.random.default_rng(_SEED).multinomial(size, np.full(size, 1 / size), RESAMPLES)
    sums = np.vstack((counts.sum(0), draws @ counts)).tolist()
    bleu = partial(BLEU.compute_bleu, smooth_method=metric.smooth_method)
    return np.array([bleu(row[:order], row[order:-2], row[-2], row[-1]).score for row in sums])


def gain_at_equal_lag(system: Curve, baseline: Curve) -> dict[str, float] | None:
    """The mean, over the system's settings that the baseline's curve spans, of its BLEU above that curve.

    The interval and the p-value come from resampling the sentences, paired, and each side's seeds.
    None if no setting is spanned.
    """
    lags, baseline_lags = system.lags.mean(0), baseline.lags.mean(0)
    spanned = (lags >= baseline_lags.min() - _REACH) & (lags <= baseline_lags.max() + _REACH)
    if not spanned.any() or any(len(set(row)) < 2 for row in baseline.lags):
        return None
    ours = system.scores[:, spanned].mean(1)
    theirs = np.array([np.mean([_at(lag, *seed) for lag in lags[spanned]], 0) for seed in zip(*baseline, strict=True)])
    random = np.random.default_rng(_SEED)
    gain, resampled = ours[:, 0].mean() - theirs[:, 0].mean(), _over_seeds(ours, random) - _over_seeds(theirs, random)
    low, high = np.percentile(resampled, [2.5, 97.5])
    as_large = (abs(resampled - resampled.mean()) >= abs(gain) - 1e-9).sum()
    found = {"gain": gain, "gain_low": low, "gain_high": high, "p": (as_large + 1) / (RESAMPLES + 1)}
    return {"settings_compared": int(spanned.sum())} | {name: float(value) for name, value in found.items()}


def _at(lag: float, lags: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """One seed's scores [P, N] at `lag`, on the line through the two nearest settings around it, [N]."""
    lags, order = np.unique(lags, return_index=True)
    right = int(np.clip(np.searchsorted(lags, lag), 1, len(lags) - 1))
    share = (lag - lags[right - 1]) / (lags[right] - lags[right - 1])
    return (1 - share) * scores[order[right - 1]] + share * scores[order[right]]


def _over_seeds(scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each resample's mean over a draw of the seeds: [S, 1 + RESAMPLES] to [RESAMPLES]."""
    drawn = random.integers(len(scores), size=(len(scores), RESAMPLES))
    return np.take_along_axis(scores[:, 1:], drawn, 0).mean(0)
