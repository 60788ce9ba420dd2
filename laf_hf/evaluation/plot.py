"""The curves of quality against lag. Needs the `plot` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot_curves(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw BLEU against LAAL from the rows of `scores.json`: a curve for each policy, with its dial at each point."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    timed = [row for row in rows if row["LAAL"] is not None]
    for policy in dict.fromkeys(row["policy"] for row in timed):
        points = sorted((row for row in timed if row["policy"] == policy), key=lambda row: row["LAAL"])
        if policy == "full" and len(points) < len(timed):
            # Its lag is the sentence's length, which would squeeze the curves into a corner.
            axes.axhline(points[0]["BLEU"], color="grey", linestyle="--", label="whole sentences")
            continue
        [line] = axes.plot([row["LAAL"] for row in points], [row["BLEU"] for row in points], marker="o", label=policy)
        for row in points:
            dial = row["threshold"] if row["wait_k"] is None else row["wait_k"]
            style: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8, "color": line.get_color()}
            axes.annotate("" if dial is None else f"{dial:g}", (row["LAAL"], row["BLEU"]), (4, -10), **style)
    axes.set(xlabel="Lag (LAAL, source words)", ylabel="Quality (BLEU)")
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    if timed:
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
