"""The curve of quality against lag. Needs the `plot` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from laf_hf.evaluation.sweep import setting_name


def plot_curve(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw BLEU against LAAL, a point for each row of `scores.json` that has a lag."""
    points = sorted((row for row in rows if row["LAAL"] is not None), key=lambda row: row["LAAL"])
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([row["LAAL"] for row in points], [row["BLEU"] for row in points], marker="o")
    for row in points:
        label = setting_name(row["policy"], row["wait_k"])
        axes.annotate(label, (row["LAAL"], row["BLEU"]), xytext=(4, -12), textcoords="offset points")
    axes.set(xlabel="Lag (LAAL, source words)", ylabel="Quality (BLEU)")
    axes.margins(0.12)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)
