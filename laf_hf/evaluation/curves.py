"""Logs as curves of quality against lag: what one gains over another at equal lag, and how sure that is."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sacrebleu import BLEU, CHRF

from laf_hf.errors import InputError
from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.extra_metrics import ExtraMetric
from laf_hf.evaluation.instances import LOG_NAME, Instance

Resampler = Callable[[Sequence[Instance]], np.ndarray]
_SETTING = re.compile(r"(.+?)-(-?[\d.]+(?:e[+-]\d+)?)")  # as `setting_name` writes one
RESAMPLES = 1000
_SEED = 12345
# Equal k gives slightly unequal lags, so a curve's end must reach a little further.
_REACH = 0.5


class Point(NamedTuple):
    """A log, and the name of the curve that it lies on, if it was given one."""

    path: Path
    curve: str | None = None

    @property
    def setting(self) -> tuple[str, str]:
        """The policy and its value, such as ("wait-k", "3"), by the name of the log's folder or of the log."""
        name = self.path.resolve().parent.name if self.path.name == LOG_NAME else self.path.stem
        policy, value = match.groups() if (match := _SETTING.fullmatch(name)) else (name, "")
        return "wait-k" if policy == "wait" else policy, value


def points_at(path: Path, curve: str | None = None) -> list[Point]:
    """A log, the log in a folder, or else all the logs that `laf evaluate` has written below that folder."""
    if not path.is_dir() or (path / LOG_NAME).exists():
        return [Point(path / LOG_NAME if path.is_dir() else path, curve)]
    if not (points := [Point(log) for log in path.rglob(LOG_NAME)]):
        raise InputError(f"there is no {LOG_NAME} in or below {path}")

    def place(point: Point) -> tuple[Any, ...]:
        policy, value = point.setting
        return point.path.parent.parent, policy != "wait-k", policy, float(value or 0)

    # Several models have a folder each, and each policy of each model is a curve.
    return [
        Point(point.path, curve or " ".join([*point.path.relative_to(path).parts[:-2], point.setting[0]]))
        for point in sorted(points, key=place)
    ]


def gains(
    rows: Sequence[dict[str, Any]], systems: Sequence[Sequence[Instance]], lag: str, resample: Resampler, baseline: str
) -> dict[str, dict[str, float] | None]:
    """For each other curve among the rows, what `gain_at_equal_lag` says of it. `systems` has each row's log."""
    points: dict[str, list[tuple[float, np.ndarray]]] = {}
    for row, instances in zip(rows, systems, strict=True):
        if row.get("curve") is not None and row[lag] is not None:
            points.setdefault(row["curve"], []).append((row[lag], resample(instances)))
    curves = {name: Curve(*(np.array([side]) for side in zip(*found, strict=True))) for name, found in points.items()}
    if baseline not in curves:
        raise InputError(f"there is no curve {baseline!r} with a lag; choose a --baseline from {', '.join(curves)}")
    return {name: gain_at_equal_lag(curve, curves[baseline]) for name, curve in curves.items() if name != baseline}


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
    order = metric.max_ngram_order
    sums = np.vstack((counts.sum(0), _draws(len(counts)) @ counts)).tolist()
    bleu = partial(BLEU.compute_bleu, smooth_method=metric.smooth_method)
    return np.array([bleu(row[:order], row[order:-2], row[-2], row[-1]).score for row in sums])


def resampled_chrf(instances: Sequence[Instance]) -> np.ndarray:
    """The same for chrF, whose counts sacreBLEU keeps private.

    It is mostly recall, so a resample moves it as it moves the sentences' mean, weighted by their references' lengths.
    """
    metric = CHRF()
    references = [item.references for item in instances]
    whole = metric.corpus_score([item.prediction for item in instances], list(zip(*references, strict=True))).score
    parts = np.array([metric.sentence_score(item.prediction, item.references).score for item in instances])
    return whole + _shifts(parts, np.array([max(1, len(first)) for first, *_ in references]))


def resampled_metric(instances: Sequence[Instance], metric: ExtraMetric) -> np.ndarray:
    """The same for any metric. Each resample moves the corpus's score as it moves the mean of the parts."""
    return metric.score(instances) + _shifts(metric.parts(instances))


def _shifts(parts: np.ndarray, weights: np.ndarray | int = 1) -> np.ndarray:
    """Zero, and then how far each resample moves the weighted mean of `parts`: [N] to [1 + RESAMPLES]."""
    counts = np.vstack((np.ones(len(parts)), _draws(len(parts)))) * weights
    means = counts @ parts / counts.sum(1)
    return means - means[0]


def resamplers(convention: Convention) -> dict[str, Resampler]:
    """For each score that curves are compared by, with BLEU first. chrF shows a gain that comes of writing less."""
    extra = {metric.label: partial(resampled_metric, metric=metric) for metric in convention.metrics}
    return {"BLEU": partial(resampled_bleu, metric=convention.bleu()), "chrF": resampled_chrf, **extra}


def _draws(size: int) -> np.ndarray:
    """How often each resample has each item, [RESAMPLES, size]."""
    return np.random.default_rng(_SEED).multinomial(size, np.full(size, 1 / size), RESAMPLES)


def gain_at_equal_lag(system: Curve, baseline: Curve) -> dict[str, float] | None:
    """The mean, over the system's settings that the baseline's curve spans, of its score above that curve.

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
    gain = ours[:, 0].mean() - theirs[:, 0].mean()
    resampled = _over_seeds(ours, random) - _over_seeds(theirs, random)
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
