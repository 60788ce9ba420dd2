"""A study's trained systems on each test set: their scores, and those as Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from laf_hf.errors import InputError
from laf_hf.evaluation.analysis.measures import Links, duplicate_shares, even_parts, inversions
from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.curves import Curve, gain_at_equal_lag, resamplers
from laf_hf.evaluation.instances import LOG_NAME
from laf_hf.evaluation.latex import tabular
from laf_hf.evaluation.report import Cells, gain_cells
from laf_hf.evaluation.scores import score
from laf_hf.evaluation.simulation import Simulation
from laf_hf.evaluation.sweep import logged
from laf_hf.policies.selection import setting_name
from laf_hf.train.study.plan import System

_AVERAGED = ("BLEU", "chrF", "AL", "LAAL", "DAL", "duplicate_3grams")
_THIRDS = ("easy", "middle", "hard")


@dataclass(frozen=True)
class TestSet:
    """Keeps its logs under `folder`, and resumes from them. With `lines`, only those indices are scored."""

    sources: Sequence[str]
    references: Sequence[Sequence[str]]
    convention: Convention
    folder: Path
    device: str | None
    lines: Sequence[int] | None = None

    def thirds(self, links: Sequence[Links]) -> dict[str, "TestSet"]:
        """As in the paper's table 2: from the lines whose `links` cross least often to those that cross most."""
        crossings = list(map(inversions, links))
        if len(crossings) < len(_THIRDS) or min(crossings) == max(crossings):
            raise InputError("its lines do not differ in their number of crossing links, so they have no thirds")
        parts = even_parts(crossings, len(_THIRDS))
        return {name: replace(self, lines=part) for name, part in zip(_THIRDS, parts, strict=True)}

    def results(self, systems: Sequence[System]) -> dict[str, Any]:
        """Each system's scores, setting by setting and seed by seed, and its gain over its baseline."""
        scored = {system.name: self._scored(system) for system in systems}
        metrics = [metric.label for metric in self.convention.metrics]
        entries = []
        for system in systems:
            rows, curves = scored[system.name]
            entry: dict[str, Any] = {"system": system.name, "seeds": list(system.models), "baseline": system.baseline}
            for quality, curve in curves.items():
                entry |= _spread(quality, curve.scores[..., 0].mean(1).tolist())
                if system.baseline in scored:
                    gain = gain_at_equal_lag(curve, scored[system.baseline][1][quality])
                    entry |= (gain or {}) if quality == "BLEU" else {f"{quality}_gain_at_equal_lag": gain}
            entries.append(entry | {"settings": [_over_seeds(seeds, metrics) for seeds in zip(*rows, strict=True)]})
        return {
            "lag": self.convention.lag,
            "latency_unit": self.convention.unit,
            "metrics": metrics,
            "systems": entries,
        }

    def _scored(self, system: System) -> tuple[list[list[dict[str, Any]]], dict[str, Curve]]:
        rows: list[list[dict[str, Any]]] = []
        resample = resamplers(self.convention)
        scores: dict[str, list[np.ndarray]] = {quality: [] for quality in resample}
        metric = self.convention.bleu()
        for seed, variants in system.models.items():
            rows.append([])
            for variant, model in variants.items():
                translator = model.load(self.device)
                simulation = Simulation(
                    translator.runtime, self.sources, self.references, true_length=system.true_length
                )
                for policy in system.policies(translator.config):
                    setting = setting_name(policy)
                    folder = self.folder / model.name / (setting + "-true-length" * system.true_length)
                    folder.mkdir(parents=True, exist_ok=True)
                    instances = logged(simulation, policy, self.convention, folder / LOG_NAME)
                    if self.lines is not None:
                        instances = [instances[line] for line in self.lines]
                    duplicates = duplicate_shares((item.prediction for item in instances), metric.tokenizer)
                    row = {"variant": variant, "setting": setting, "seed": seed, "model": model.name}
                    rows[-1].append(row | score(instances, self.convention) | {"duplicate_3grams": duplicates[2]})
                    for quality, found in scores.items():
                        found.append(resample[quality](instances))
        lags = np.array([[row[self.convention.lag] for row in seed] for seed in rows], dtype=float)
        return rows, {quality: Curve(lags, np.reshape(found, (*lags.shape, -1))) for quality, found in scores.items()}


def _over_seeds(rows: Sequence[dict[str, Any]], metrics: list[str]) -> dict[str, Any]:
    columns = {name: [row[name] for row in rows] for name in (*_AVERAGED, *metrics)}
    means = {name: None if None in values else fmean(values) for name, values in columns.items()}
    for quality in ("BLEU", *metrics):
        means |= _spread(quality, columns[quality])
    return {name: rows[0][name] for name in ("variant", "setting")} | means | {"runs": rows}


def _spread(quality: str, scores: list[float]) -> dict[str, float | None]:
    return {quality: fmean(scores), f"{quality}_sd": stdev(scores) if len(scores) > 1 else None}


def markdown(results: dict[str, Any]) -> str:
    """For each test set, the systems against their baselines, and then each setting."""
    return "\n".join(line for name, test in results.items() for line in _section(name, test))


def latex(results: dict[str, Any]) -> str:
    """The same tables, each under a comment with its test set's name."""
    return "\n".join(f"% {name}\n{tabular(*cells)}" for name, test in results.items() for cells in _tables(test))


def _section(name: str, test: dict[str, Any]) -> Iterator[str]:
    yield f"## {name}\n"
    for headings, rows in _tables(test):
        yield from _table(headings, [[cell.replace("|", "\\|") for cell in row] for row in rows])
    signatures = (run["signature"] for item in test["systems"] for row in item["settings"] for run in row["runs"])
    yield from (f"`{signature}`\n" for signature in dict.fromkeys(signatures))


def _tables(test: dict[str, Any]) -> Iterator[Cells]:
    systems = test["systems"]
    qualities = ["BLEU", *test["metrics"]]
    for quality in qualities:
        headings = [
            "System",
            "Seeds",
            f"Mean {quality}",
            "Baseline",
            f"Gain at equal {test['lag']}",
            "95% interval",
            "p",
        ]
        rows = [
            [
                item["system"],
                str(len(item["seeds"])),
                _mean(item, quality),
                item["baseline"] or "",
                *_gain(item, quality),
            ]
            for item in systems
        ]
        yield headings, rows
    rows = [
        [
            item["system"],
            f"{row['variant']} {row['setting']}".strip(),
            *(_mean(row, quality) for quality in qualities),
            *(_number(row[key], ".2f") for key in ("chrF", "AL", "LAAL", "DAL")),
            _number(row["duplicate_3grams"], ".1%"),
        ]
        for item in systems
        for row in item["settings"]
    ]
    yield ["System", "Setting", *qualities, "chrF", "AL", "LAAL", "DAL", "Duplicate 3-grams"], rows


def _gain(item: dict[str, Any], quality: str) -> list[str]:
    found = item if quality == "BLEU" else item.get(f"{quality}_gain_at_equal_lag") or {}
    if "gain" not in found:
        return ["not comparable" if item["baseline"] else "", "", ""]
    compared = found["settings_compared"]
    settings = len(item["settings"])
    gain, *rest = gain_cells(found, quality)
    return [gain + f" ({compared} of {settings} settings)" * (compared < settings), *rest]


def _mean(row: dict[str, Any], quality: str) -> str:
    form = ".2f" if quality == "BLEU" else ".4f"
    spread = row[f"{quality}_sd"]
    return f"{row[quality]:{form}}" + ("" if spread is None else f" ± {spread:{form}}")


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _table(headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, ["-" * width for width in widths], *rows):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"
    yield ""
