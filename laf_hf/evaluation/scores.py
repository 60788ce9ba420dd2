"""Corpus scores for quality and lag."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sacrebleu import BLEU, CHRF

from laf_hf.metrics import latency
from laf_hf.translator import Translation
from laf_hf.version import __version__

LATENCY_METRICS = ("AL", "LAAL", "AP", "DAL")


def score(translations: Sequence[Translation], references: Sequence[str]) -> dict[str, Any]:
    """BLEU, chrF, the mean lags in words, and a signature that names how each was computed.

    A line with no output or a blank reference has no lag. If all are such, the lags are None.
    """
    hypotheses = [translation.text for translation in translations]
    bleu, chrf = BLEU(), CHRF()
    scores: dict[str, Any] = {
        "BLEU": bleu.corpus_score(hypotheses, [references]).score,
        "chrF": chrf.corpus_score(hypotheses, [references]).score,
    }
    lags = [
        _lags(translation.delays, len(translation.source.split()), len(reference.split()))
        for translation, reference in zip(translations, references, strict=True)
        if translation.delays and reference.split()
    ]
    scores |= {name: fmean(row[name] for row in lags) if lags else None for name in LATENCY_METRICS}
    return scores | {
        "sentences": len(translations),
        "empty_outputs": sum(not item.text and bool(item.source.split()) for item in translations),
        "length_limited": sum(item.finish_reason == "length" for item in translations),
        "latency_unit": "word",
        "signature": (
            f"BLEU[{bleu.get_signature()}] chrF[{chrf.get_signature()}] "
            f"lag[unit:word|length:reference|laf-hf:{__version__}]"
        ),
    }


def _lags(delays: list[int], source_length: int, reference_length: int) -> dict[str, float]:
    return {
        "AL": latency.average_lagging(delays, source_length, reference_length),
        "LAAL": latency.length_adaptive_average_lagging(delays, source_length, reference_length),
        "AP": latency.average_proportion(delays, source_length, reference_length),
        "DAL": latency.differentiable_average_lagging(delays, source_length),
    }
