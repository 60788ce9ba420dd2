"""Corpus scores for quality and lag, and counts of faults."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sacrebleu import CHRF
from sacrebleu.significance import PairedTest

from laf_hf.errors import InputError
from laf_hf.evaluation.conventions import Convention, choose_convention
from laf_hf.evaluation.instances import Instance, instance_of
from laf_hf.metrics.latency import Timing, degeneracy, mean_lags
from laf_hf.text.faults import is_untranslated, loop_start
from laf_hf.text.glossary import Case, Glossary, uses
from laf_hf.text.literals import lost_numbers
from laf_hf.text.scripts import split_words
from laf_hf.translator import Translation, Translator
from laf_hf.version import __version__

COMPUTATION_AWARE = ("AL", "LAAL", "AP", "DAL", "YAAL")
_HEADLINE = ("BLEU", "chrF", "AL", "LAAL", "AP", "DAL")


def score(instances: Sequence[Instance], convention: Convention) -> dict[str, Any]:
    """BLEU, chrF, the mean lags, and a signature that names how each was computed. What cannot be had is None."""
    scores: dict[str, Any] = {"BLEU": None, "chrF": None}
    signatures = []
    if instances[0].references:
        for name, metric in _quality_metrics(convention).items():
            scores[name] = metric.corpus_score(_hypotheses(instances), _references(instances)).score
            signatures.append(f"{name}[{metric.get_signature()}]")
    lags, terms = _lags([instance.in_unit(convention.unit) for instance in instances], convention)
    signatures.append(f"lag[{'|'.join(f'{name}:{value}' for name, value in terms.items() if value)}]")
    if instances[0].options:
        signatures.append(f"talk[{instances[0].options}]")
    scores |= lags | _count_faults(instances)
    if times := [time for instance in instances for time in instance.word_ms]:
        scores["word_ms_median"], scores["word_ms_p99"] = np.percentile(times, [50, 99]).tolist()
    extra = {item.label: item.score(instances) if instances[0].references else None for item in convention.metrics}
    if taken := extra.keys() & scores.keys():
        raise InputError(f"a row has {min(taken)} already, so that metric needs another name")
    return (scores | extra) | {
        "sentences": len(instances),
        "empty_outputs": sum(item.source_length > 0 and not item.prediction.strip() for item in instances),
        "length_limited": sum(instance.finish_reason == "length" for instance in instances),
        "latency_unit": convention.unit,
        "signature": " ".join(signatures),
    }


def length_ratio(instances: Sequence[Instance]) -> float:
    """The words written, over those of the first references."""
    written = sum(len(split_words(item.prediction)) for item in instances)
    return written / max(1, sum(len(split_words(item.references[0])) for item in instances))


def headline_scores(
    translations: Sequence[Translation], references: Sequence[str], translator: Translator
) -> dict[str, float]:
    """The scores that training logs and a model card shows, under the default convention."""
    instances = [
        instance_of(index, item, len(translator.runtime.codec.split(item.source)), [reference.strip()])
        for index, (item, reference) in enumerate(zip(translations, references, strict=True))
    ]
    scores = score(instances, choose_convention(references, translator.config.target_lang))
    return {name: scores[name] for name in _HEADLINE if scores[name] is not None}


def paired_bootstrap(systems: Sequence[Sequence[Instance]], convention: Convention) -> list[dict[str, Any]]:
    """For each system, half of each score's 95% interval, and the p-value of its difference from the first."""
    texts = [_hypotheses(system) for system in systems]
    metrics = _quality_metrics(convention)
    named: Any = [(str(number), hypotheses) for number, hypotheses in enumerate(texts)]
    signatures, results = PairedTest(named, metrics, _references(systems[0]), test_type="bs")()
    rows: list[dict[str, Any]] = [{} for _ in systems]
    for name, (their_name, signature) in zip(metrics, signatures.items(), strict=True):
        column: Any = results[their_name]
        for number, (row, result) in enumerate(zip(rows, column, strict=True)):
            # sacreBLEU counts only strictly larger differences, so it would call no difference significant.
            tied = number > 0 and result.score == column[0].score
            row |= {f"{name}_ci": float(result.ci), f"{name}_p": 1.0 if tied else result.p_value}
            row["bootstrap"] = f"resamples:{signature.info['bs']}|seed:{signature.info['seed']}"
    return rows


def _lags(instances: Sequence[Instance], convention: Convention) -> tuple[dict[str, Any], dict[str, Any]]:
    """The lags, and the terms for their signature."""
    first = instances[0]
    by_reference = convention.name != "paper" and all(item.reference_length is not None for item in instances)
    timings = [
        Timing(item.delays, item.source_length, (item.reference_length or 0) if by_reference else len(item.delays))
        for item in instances
    ]
    lags = mean_lags(timings)
    if first.is_speech:
        lags["ATD"] = None  # ours is the formula for text
    lags |= degeneracy(timings)
    if any(item.elapsed for item in instances):
        aware = mean_lags(timing._replace(delays=item.elapsed) for timing, item in zip(timings, instances, strict=True))
        lags |= {f"{name}_CA": aware[name] for name in COMPUTATION_AWARE}
    return lags, {
        "unit": convention.unit,
        "length": "reference" if by_reference else "hypothesis",
        "source": "ms" if first.is_speech else None,
        "convention": convention.name,
        "words/s": first.speaking_rate,
        "laf-hf": __version__,
    }


def _quality_metrics(convention: Convention) -> dict[str, Any]:
    return {"BLEU": convention.bleu(), "chrF": CHRF()}


def _hypotheses(instances: Sequence[Instance]) -> list[str]:
    return [instance.prediction for instance in instances]


def _references(instances: Sequence[Instance]) -> list[Sequence[str]]:
    return list(zip(*(instance.references for instance in instances), strict=True))


def _count_faults(instances: Sequence[Instance]) -> dict[str, Any]:
    """What BLEU hides: loops, lost numbers, untranslated sentences, and a glossary's terms.

    They are read off the texts, so they compare with any toolkit's. A log of speech has no text to go by.
    """
    counts: dict[str, Any] = {}
    pairs = [(item.prediction, item.source) for item in instances if isinstance(item.source, str)]
    if len(pairs) == len(instances) and not instances[0].is_speech:
        words = [(split_words(target), split_words(source)) for target, source in pairs]
        counts["loops"] = sum(loop_start(*pair) is not None for pair in words)
        counts["lost_numbers"] = sum(lost_numbers(source, target) for target, source in pairs)
        counts["untranslated"] = sum(is_untranslated(*pair) for pair in words)
    counts |= term_scores(item.terms for item in instances)
    return counts | notice_counts(kind for item in instances for kind in item.notices)


def notice_counts(kinds: Iterable[str]) -> dict[str, int]:
    return {f"notices_{kind}": count for kind, count in sorted(Counter(kinds).items())}


def terms_used(glossary: Glossary, source: str, target: str) -> Sequence[int]:
    """How many of the source's terms the target holds, and how many there are. Empty if there are none."""
    matches, _ = glossary.find(split_words(source), False, Case(is_cased=source != source.lower()))
    asked = Counter(match.term.targets for match in matches)
    used = sum(min(count, len(uses(targets, target))) for targets, count in asked.items())
    return [used, asked.total()] if asked else ()


def term_scores(counts: Iterable[Sequence[int]]) -> dict[str, Any]:
    """From what `terms_used` gives."""
    used, asked = map(sum, zip((0, 0), *filter(None, counts), strict=True))
    return {"terms": asked, "terms_used": used / asked} if asked else {}
