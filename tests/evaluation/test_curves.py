"""The gain at equal lag, by hand and against sacreBLEU."""

import numpy as np
import pytest
from helpers import toy
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import BLEU, CHRF
from sacrebleu.significance import PairedTest

from laf_hf.evaluation import curves
from laf_hf.evaluation.curves import RESAMPLES, Curve, gain_at_equal_lag, resampled_bleu, resampled_chrf
from laf_hf.evaluation.instances import Instance


def curve(*seeds):
    """Each seed's (lag, BLEU) points, with no noise from the sentences."""
    points = np.array(seeds, dtype=float)
    return Curve(points[..., 0], np.repeat(points[..., 1:], 1 + RESAMPLES, axis=-1))


def test_the_gain_is_read_at_equal_lag_by_hand():
    baseline = curve([(4, 30), (2, 20), (6, 32)])
    # The baseline has 19 at 1.8, 25 at 3, and 31 at 5. It does not reach 7.
    found = gain_at_equal_lag(curve([(1.8, 20), (3, 27), (5, 34), (7, 99)]), baseline)
    assert (found["gain"], found["settings_compared"]) == (pytest.approx(2), 3)
    assert gain_at_equal_lag(curve([(7, 40)]), baseline) is None
    assert gain_at_equal_lag(curve([(2, 40)]), curve([(2, 20)])) is None


@given(st.lists(st.floats(1, 9), min_size=1, max_size=4), st.floats(-3, 3))
def test_waiting_longer_along_the_baselines_curve_gains_nothing(lags, lift):
    points = [(1, 10), (2, 20), (5, 26), (9, 27)]
    system = [(lag, np.interp(lag, *zip(*points, strict=True)) + lift) for lag in lags]
    assert gain_at_equal_lag(curve(system), curve(points))["gain"] == pytest.approx(lift, abs=1e-9)


def test_seeds_that_disagree_widen_the_interval():
    baseline = curve([(1, 20), (3, 20)])
    steady = gain_at_equal_lag(curve(*[[(2, 21)]] * 3), baseline)
    lucky = gain_at_equal_lag(curve([(2, 19)], [(2, 19)], [(2, 25)]), baseline)
    assert steady["gain"] == lucky["gain"] == steady["gain_low"] == 1
    assert steady["p"] < 0.01 and lucky["p"] > 0.3 and lucky["gain_low"] == -1
    assert gain_at_equal_lag(baseline, baseline)["p"] == 1


def test_the_bootstrap_agrees_with_sacrebleus():
    random, references = np.random.default_rng(0), [target for _, target in toy.pairs(300, longest=12)]
    worse = [" ".join(word if random.random() > 0.2 else "x" for word in line.split()) for line in references]
    better = [
        right if index % 60 == 0 else line for index, (line, right) in enumerate(zip(worse, references, strict=True))
    ]
    scores = [
        resampled_bleu([Instance(0, a, [], 1, [b]) for a, b in zip(lines, references, strict=True)], BLEU())
        for lines in (worse, better)
    ]
    _, results = PairedTest([("a", worse), ("b", better)], {"BLEU": BLEU()}, [references], test_type="bs")()
    for ours, theirs in zip(scores, results["BLEU"], strict=True):
        assert ours[0] == pytest.approx(theirs.score)
        assert np.ptp(np.percentile(ours[1:], [2.5, 97.5])) / 2 == pytest.approx(theirs.ci, rel=0.15)
    found = gain_at_equal_lag(
        Curve(np.array([[2.0]]), scores[1][None, None]), Curve(np.array([[1.0, 3.0]]), np.array([[scores[0]] * 2]))
    )
    # No sentence got worse, so no paired resample can show a loss, though each score is far less sure than that.
    assert 0 <= found["gain_low"] < found["gain"] < results["BLEU"][0].ci / 2


def test_the_resampled_chrf_follows_sacrebleus_score_of_each_resample():
    """Long lines are the worse ones here, so an unweighted mean of the sentences would not."""
    random, references = np.random.default_rng(0), [target for _, target in toy.pairs(60, longest=12)]
    lines = [" ".join(line.split()[: random.integers(1, 6)]) for line in references]
    whole, *resamples = resampled_chrf([Instance(0, a, [], 1, [b]) for a, b in zip(lines, references, strict=True)])
    assert whole == pytest.approx(CHRF().corpus_score(lines, [references]).score)
    for draw, ours in zip(curves._draws(60)[:10], resamples, strict=False):
        drawn = [np.repeat(side, draw).tolist() for side in (lines, references)]
        assert ours == pytest.approx(CHRF().corpus_score(drawn[0], drawn[1:]).score, abs=np.std(resamples) / 4)
