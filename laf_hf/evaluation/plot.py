"""The curves of quality against lag. Needs the `plot` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot_curves(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw BLEU against LAAL from the rows of `scores.json`: a curve for each model and policy, with its dials."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    timed = [row for row in rows if row["LAAL"] is not None]
    several_models = len({row["model"] for row in rows}) > 1
    for number, (model, policy) in enumerate(dict.fromkeys((row["model"], row["policy"]) for row in timed)):
        points = [row for row in timed if (row["model"], row["policy"]) == (model, policy)]
        points.sort(key=lambda row: row["LAAL"])
        prefix, color = f"{model}: " * several_models, f"C{number}"
        if policy == "full" and any(row["policy"] != "full" for row in timed):
            # Its lag is the sentence's length, which would squeeze the curves into a corner.
            axes.axhline(points[0]["BLEU"], color=color, linestyle="--", label=f"{prefix}whole sentences")
            continue
        lags, scores = [row["LAAL"] for row in points], [row["BLEU"] for row in points]
        axes.plot(lags, scores, marker="o", color=color, label=prefix + policy)
        for row in points:
            dial = row["threshold"] if row["wait_k"] is None else row["wait_k"]
            style: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8, "color": color}
            axes.annotate("" if dial is None else f"{dial:g}", (row["LAAL"], row["BLEU"]), (4, -10), **style)
    unit = "tokens" if rows[0]["latency_unit"] == "token" else "words"
    axes.set(xlabel=f"Lag (LAAL, source {unit})", ylabel="Quality (BLEU)")
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    if timed:
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
