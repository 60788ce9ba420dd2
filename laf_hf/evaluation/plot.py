"""The curves of quality against lag. Needs the `plot` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from laf_hf.outputs import replaced


class Mark(NamedTuple):
    """One setting on a plot. `note` stands beside it, and `is_whole` says that it waits for whole sentences."""

    curve: str
    note: str
    lag: float | None
    bleu: float
    is_whole: bool = False


def plot_curves(marks: Sequence[Mark], lag_name: str, unit: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    timed: list[Any] = sorted((mark for mark in marks if mark.lag is not None), key=lambda mark: mark.lag or 0)
    names, lines = list(dict.fromkeys(mark.curve for mark in marks if mark.lag is not None)), []
    for number, name in enumerate(names):
        curve, color = [mark for mark in timed if mark.curve == name], f"C{number}"
        if all(mark.is_whole for mark in curve) and not all(mark.is_whole for mark in timed):
            # Its lag is the sentence's length, which would squeeze the curves into a corner.
            lines.append(axes.axhline(curve[0].bleu, color=color, linestyle="--"))
            continue
        lines += axes.plot([mark.lag for mark in curve], [mark.bleu for mark in curve], marker="o", color=color)
        for mark in curve:
            axes.annotate(mark.note, (mark.lag, mark.bleu), (4, -10), textcoords="offset points", size=8, color=color)
    axes.set(xlabel=f"Lag ({lag_name}, {unit})", ylabel="Quality (BLEU)")
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    if lines:
        for text in axes.legend(lines, names, loc="lower right").get_texts():
            text.set_parse_math(False)  # a name is the user's text
    with replaced(path) as partial:
        figure.savefig(partial, dpi=120)
