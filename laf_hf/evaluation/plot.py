"""The curves of quality against lag. Needs the `plot` extra."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from laf_hf.outputs import replaced

_MARKERS = "osD^v"
_COLUMNS = 3


class Mark(NamedTuple):
    """One setting on a plot. `note` stands beside it, and `is_whole` says that it waits for whole sentences."""

    curve: str
    note: str
    lag: float | None
    score: float
    is_whole: bool = False


def plot_curves(marks: Sequence[Mark], quality: str, lag_name: str, unit: str, paths: Sequence[Path]) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    timed: list[Any] = sorted((mark for mark in marks if mark.lag is not None), key=lambda mark: mark.lag or 0)
    names = list(dict.fromkeys(mark.curve for mark in marks if mark.lag is not None))
    lines = []
    for number, name in enumerate(names):
        curve = [mark for mark in timed if mark.curve == name]
        color = f"C{number}"
        if all(mark.is_whole for mark in curve) and not all(mark.is_whole for mark in timed):
            # Its lag is the sentence's length, which would squeeze the curves into a corner.
            lines.append(axes.axhline(curve[0].score, color=color, linestyle="--"))
            continue
        lines += axes.plot([mark.lag for mark in curve], [mark.score for mark in curve], marker="o", color=color)
        for mark in curve:
            axes.annotate(mark.note, (mark.lag, mark.score), (4, -10), textcoords="offset points", size=8, color=color)
    axes.set(xlabel=f"Lag ({lag_name}, {unit})", ylabel=f"Quality ({quality})")
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    if lines:
        for text in axes.legend(lines, names, loc="lower right").get_texts():
            text.set_parse_math(False)  # a name is the user's text
    save_figure(figure, paths)


def plot_study(test: dict[str, Any], quality: str, paths: Sequence[Path]) -> None:
    """A score against lag: a panel for each baseline, with the systems that are compared with it."""
    systems = {item["system"]: item for item in test["systems"]}
    lag = test["lag"]
    unit = "tokens" if test["latency_unit"] == "token" else "words"
    panels: dict[str | None, list[str]] = {}
    for name, item in systems.items():
        if item["baseline"] in systems:
            panels.setdefault(item["baseline"], [item["baseline"]]).append(name)
    if rest := [name for name in systems if not any(name in names for names in panels.values())]:
        panels.setdefault(next(iter(panels), None), []).extend(rest)
    columns, rows = min(_COLUMNS, len(panels)), -(-len(panels) // _COLUMNS)
    figure = Figure(figsize=(1 + 4 * columns, 4.6 * rows), layout="constrained")
    for number, names in enumerate(panels.values(), start=1):
        axes = figure.add_subplot(rows, columns, number)
        for index, name in enumerate(names):
            points = sorted((row for row in systems[name]["settings"] if row[lag] is not None), key=itemgetter(lag))
            style: dict[str, Any] = {"color": f"C{index}", "label": name}
            if [row["setting"] for row in points] == ["full"]:  # its lag would squeeze the curves into a corner
                axes.axhline(points[0][quality], linestyle="--", **style)
                continue
            lags, scores = ([row[key] for row in points] for key in (lag, quality))
            spread = [row[f"{quality}_sd"] or 0 for row in points]
            axes.errorbar(lags, scores, spread, marker=_MARKERS[index % len(_MARKERS)], markersize=4, **style)
        axes.set(xlabel=f"Lag ({lag}, source {unit})", ylabel=f"Quality ({quality})")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize=8, frameon=False)
    save_figure(figure, paths)


def save_figure(figure: Figure, paths: Sequence[Path]) -> None:
    for path in paths:
        # Publishers refuse the Type 3 fonts that a PDF would get by default.
        with replaced(path) as partial, rc_context({"pdf.fonttype": 42}):
            figure.savefig(partial, dpi=120)
        figure.set_layout_engine("none")  # it holds for the next format, and takes most of the time
