"""A study's trained systems on a test set: their scores, and their gains at equal lag."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from laf_hf.errors import InputError
from laf_hf.evaluation.analysis.measures import Links, duplicate_shares, even_parts, inversions
from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.curves import Curve, gain_at_equal_lag, resamplers
from laf_hf.evaluation.instances import LOG_NAME, Instance
from laf_hf.evaluation.scores import length_ratio, score
from laf_hf.evaluation.simulation import Simulation
from laf_hf.evaluation.sweep import logged
from laf_hf.policies.selection import setting_name
from laf_hf.train.study.plan import System

_AVERAGED = ("AL", "LAAL", "DAL", "length_ratio", "duplicate_3grams")
_THIRDS = ("easy", "middle", "hard")


class _Scored(NamedTuple):
    """One log. `resampled` has each quality as `resamplers` gives it."""

    row: dict[str, Any]
    resampled: dict[str, np.ndarray]


_BySeed = dict[int | None, list[_Scored]]


def thirds(name: str, links: Sequence[Links]) -> dict[str, list[int]]:
    """As in the paper's table 2: from the lines whose `links` cross least often to those that cross most."""
    crossings = list(map(inversions, links))
    if len(crossings) < len(_THIRDS) or min(crossings) == max(crossings):
        raise InputError("its lines do not differ in their number of crossing links, so they have no thirds")
    parts = even_parts(crossings, len(_THIRDS))
    return {f"{name} ({third})": lines for third, lines in zip(_THIRDS, parts, strict=True)}


@dataclass(frozen=True)
class TestSet:
    """Keeps its logs under `folder`, and resumes from them.

    Args:
        parts: The indices of the lines that are scored together, by name: all of them, and any thirds.
    """

    sources: Sequence[str]
    references: Sequence[Sequence[str]]
    convention: Convention
    folder: Path
    device: str | None
    parts: Mapping[str, Sequence[int]]

    def results(self, systems: Sequence[System]) -> dict[str, dict[str, Any]]:
        """For each part, each system's scores, setting by setting and seed by seed, and its gain over its baseline."""
        scored: dict[str, dict[str, _BySeed]] = {part: {system.name: {} for system in systems} for part in self.parts}
        for system in systems:
            for head, instances in self._logs(system):
                for part, lines in self.parts.items():
                    of_seed = scored[part][system.name].setdefault(head["seed"], [])
                    of_seed.append(self._scored(head, [instances[line] for line in lines]))
        return {part: self._compared(systems, found) for part, found in scored.items()}

    def _logs(self, system: System) -> Iterator[tuple[dict[str, Any], list[Instance]]]:
        """Each of the system's logs, behind the first fields of its row."""
        for seed, variants in system.models.items():
            for variant, model in variants.items():
                translator = model.load(self.device)
                simulation = Simulation(
                    translator.runtime, self.sources, self.references, true_length=system.true_length
                )
                for policy in system.policies(translator.config):
                    setting = setting_name(policy)
                    folder = self.folder / model.name / (setting + "-true-length" * system.true_length)
                    folder.mkdir(parents=True, exist_ok=True)
                    head = {"variant": variant, "setting": setting, "seed": seed, "model": model.name}
                    yield head, logged(simulation, policy, self.convention, folder / LOG_NAME)

    def _scored(self, head: dict[str, Any], instances: list[Instance]) -> _Scored:
        duplicates = duplicate_shares((item.prediction for item in instances), self.convention.bleu().tokenizer)
        output = {"length_ratio": length_ratio(instances), "duplicate_3grams": duplicates[2]}
        return _Scored(
            head | score(instances, self.convention) | output,
            {quality: resample(instances) for quality, resample in resamplers(self.convention).items()},
        )

    def _compared(self, systems: Sequence[System], scored: dict[str, _BySeed]) -> dict[str, Any]:
        qualities = list(resamplers(self.convention))
        entries = []
        for system in systems:
            entry: dict[str, Any] = {"system": system.name, "seeds": list(system.models), "baseline": system.baseline}
            for quality in qualities:
                curve = self._curve(scored[system.name], quality)
                entry |= _spread(quality, curve.scores[..., 0].mean(1).tolist())
                if system.baseline in scored:
                    gain = gain_at_equal_lag(curve, self._curve(scored[system.baseline], quality))
                    entry |= (gain or {}) if quality == "BLEU" else {f"{quality}_gain_at_equal_lag": gain}
            settings = zip(*scored[system.name].values(), strict=True)
            entry["settings"] = [_over_seeds([log.row for log in logs], qualities) for logs in settings]
            entries.append(entry)
        return {
            "lag": self.convention.lag,
            "latency_unit": self.convention.unit,
            "metrics": [metric.label for metric in self.convention.metrics],
            "systems": entries,
        }

    def _curve(self, seeds: _BySeed, quality: str) -> Curve:
        return Curve(
            np.array([[log.row[self.convention.lag] for log in logs] for logs in seeds.values()], dtype=float),
            np.array([[log.resampled[quality] for log in logs] for logs in seeds.values()]),
        )


def _over_seeds(rows: Sequence[dict[str, Any]], qualities: list[str]) -> dict[str, Any]:
    columns = {name: [row[name] for row in rows] for name in _AVERAGED}
    means = {name: None if None in values else fmean(values) for name, values in columns.items()}
    for quality in qualities:
        means |= _spread(quality, [row[quality] for row in rows])
    return {name: rows[0][name] for name in ("variant", "setting")} | means | {"runs": rows}


def _spread(quality: str, scores: list[float]) -> dict[str, float | None]:
    return {quality: fmean(scores), f"{quality}_sd": stdev(scores) if len(scores) > 1 else None}
