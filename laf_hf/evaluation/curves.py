"""Any logs as curves of quality against lag, compared at equal lag."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from laf_hf.errors import InputError
from laf_hf.evaluation.comparison import Curve, gain_at_equal_lag, resampled_bleu
from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.instances import Instance
from laf_hf.evaluation.logs import LOG_NAME

_SETTING = re.compile(r"(.+?)-(-?[\d.]+(?:e[+-]\d+)?)")  # as `setting_name` writes one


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
    rows: Sequence[dict[str, Any]], systems: Sequence[Sequence[Instance]], convention: Convention, baseline: str
) -> dict[str, dict[str, float] | None]:
    """For each other curve among the rows, what `gain_at_equal_lag` says of it. `systems` has each row's log."""
    metric, points = convention.bleu(), dict[str, list[tuple[float, np.ndarray]]]()
    for row, instances in zip(rows, systems, strict=True):
        if row.get("curve") is not None and row[convention.lag] is not None:
            points.setdefault(row["curve"], []).append((row[convention.lag], resampled_bleu(instances, metric)))
    curves = {name: Curve(*(np.array([side]) for side in zip(*found, strict=True))) for name, found in points.items()}
    if baseline not in curves:
        raise InputError(f"there is no curve {baseline!r} with a lag; choose a --baseline from {', '.join(curves)}")
    return {name: gain_at_equal_lag(curve, curves[baseline]) for name, curve in curves.items() if name != baseline}
