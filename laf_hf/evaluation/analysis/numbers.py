"""The numbers of each analysis, for one model. Where one does not apply, a sentence that says why stands for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from laf_hf.evaluation.analysis import measures
from laf_hf.evaluation.analysis.traces import Trace, trace
from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.instances import Instance
from laf_hf.evaluation.scores import score
from laf_hf.policies import Full, Policy, WaitK
from laf_hf.policies.selection import own_policy, setting_name
from laf_hf.translator import Translator

_LAGS = (1, 3, 5, 7, 9)
_THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
_FUTURE_STEPS = 20
_NO_HEAD = "it has no length head"
_NEVER_OPEN = "it wrote nothing before the source ended"


@dataclass(frozen=True)
class Corpus:
    """What all models are analysed on.

    Args:
        lines: Sources and references.
        inversions: For each line, or why there are none.
        example: The index of the line to draw. By default the first of the commonest length.
    """

    lines: Sequence[Instance]
    convention: Convention
    inversions: Sequence[int] | str
    example: int | None = None

    @cached_property
    def common_length(self) -> float:
        return Counter(line.source_length for line in self.lines).most_common(1)[0][0]

    def duplicates(self, texts: Sequence[str]) -> list[float | None]:
        return measures.duplicate_shares(texts, self.convention.bleu().tokenizer)


@dataclass
class Analysis:
    label: str
    translator: Translator
    corpus: Corpus
    _traces: dict[tuple[Policy, bool], list[Trace]] = field(default_factory=dict)

    def of_setting(self, policy: Policy) -> dict[str, Any]:
        traces = self._traced(policy)
        corpus = self.corpus
        degrees = list(map(measures.bias_degree, traces))
        alike = [item for item in traces if item.instance.source_length == corpus.common_length]
        example = next((item for item in traces if item.instance.index == corpus.example), alike[0])
        order = corpus.inversions
        return {
            "name": f"{self.label} {setting_name(policy)}",
            "model": self.label,
            "setting": setting_name(policy),
            "scores": self._scores(traces),
            "bias_degree": fmean(degrees),
            "even_bias_degree": fmean(1 / len(item.source_ids) for item in traces),
            "average_attention": np.mean(list(map(measures.average_attention_by_word, alike)), axis=0).tolist(),
            "by_bias_degree": self._parts(traces, degrees, 5),
            "mean_map": measures.mean_map(alike),
            "example": self._example(example),
            "length_by_words": self._length_by_words(traces),
            "duplicates": corpus.duplicates([item.instance.prediction for item in traces]),
            "by_inversions": order if isinstance(order, str) else self._parts(traces, order, 3),
            "future_attention": self._no_future or measures.future_share(traces, _FUTURE_STEPS),
            "true_length": self._no_length or self._scores(self._traced(policy, true_length=True)),
        }

    def length_by_lag(self) -> list[dict[str, Any]] | str:
        config = self.translator.config
        if not config.length_aware:
            return _NO_HEAD
        rows = []
        for policy in map(own_policy(config), _THRESHOLDS) if config.monotonic else map(WaitK, _LAGS):
            traces = self._traced(policy)
            if (steps := measures.guesses(traces)) and (lag := self._scores(traces)["LAAL"]) is not None:
                rows.append({"setting": setting_name(policy), "LAAL": lag} | measures.accuracy(steps))
        return rows or _NEVER_OPEN

    @property
    def _no_future(self) -> str | None:
        config = self.translator.config
        if config.attends_to_future:
            return None
        return "its hard heads attend to no future position" if config.length_aware else _NO_HEAD

    @property
    def _no_length(self) -> str | None:
        return self._no_future if self.translator.config.length_aware else _NO_HEAD

    def _length_by_words(self, traces: Sequence[Trace]) -> list[dict[str, Any]] | str:
        if not self.translator.config.length_aware:
            return _NO_HEAD
        return measures.accuracy_by_words(measures.guesses(traces)) or _NEVER_OPEN

    def _parts(self, traces: Sequence[Trace], values: Sequence[float], count: int) -> list[dict[str, Any]] | str:
        """BLEU in `count` even parts of the test set, from the lowest of `values` to the highest."""
        if len(traces) < count:
            return f"it needs at least {count} sentences"
        if min(values) == max(values):  # the parts would differ only in where their lines stand in the file
            return "it does not apply, since all sentences have the same value"
        whole = self._traced(Full())
        return [
            {
                "sentences": len(part),
                "mean": fmean(values[index] for index in part),
                "source_words": fmean(traces[index].instance.source_length for index in part),
                "BLEU": self._scores([traces[index] for index in part])["BLEU"],
                "whole_sentence_BLEU": self._scores([whole[index] for index in part])["BLEU"],
            }
            for part in measures.even_parts(values, count)
        ]

    def _example(self, item: Trace) -> dict[str, Any]:
        def pieces(ids: list[int]) -> list[str]:
            return [str(self.translator.tokenizer.decode([token])).strip() for token in ids]

        matrices = {name: getattr(item, name).round(5).tolist() for name in ("read", "future", "delays", "lengths")}
        texts = {"source": item.instance.source, "prediction": item.instance.prediction}
        tokens = {"source_tokens": pieces(item.source_ids), "target_tokens": pieces(item.target_ids)}
        return {"line": item.instance.index + 1} | texts | tokens | matrices

    def _scores(self, traces: Sequence[Trace]) -> dict[str, Any]:
        scores = score([item.instance for item in traces], self.corpus.convention)
        return {name: scores[name] for name in ("BLEU", "chrF", "AL", "LAAL", "DAL", "signature")}

    def _traced(self, policy: Policy, true_length: bool = False) -> list[Trace]:
        if (policy, true_length) not in self._traces:
            lines = self.corpus.lines
            name = f"{self.label} {setting_name(policy)}" + ", true length" * true_length
            traces = tqdm(trace(self.translator, lines, policy, true_length), name, total=len(lines), unit="line")
            self._traces[policy, true_length] = list(traces)
        return self._traces[policy, true_length]
