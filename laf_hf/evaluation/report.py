"""Rows of scores for people and spreadsheets. Their files must never outlive the logs that they were made from."""

import csv
import json
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from laf_hf.evaluation.instances import LOG_NAME
from laf_hf.evaluation.scores import COMPUTATION_AWARE
from laf_hf.metrics.latency import LAG_NAMES
from laf_hf.outputs import replaced, write_whole

logger = logging.getLogger(__name__)

Cells = tuple[list[str], list[list[str]]]
SCORES_NAME = "scores.json"
TABLE_NAME = "scores.tsv"
LATEX_NAME = "scores.tex"
PLOT_FORMATS = (".png", ".pdf")
_PLOT_STEM = "quality-lag"
_LOGS = (LOG_NAME, "hypothesis.jsonl")
# A row's key, its heading and its format. A column that no row fills is left out.
_COLUMNS = [
    ("BLEU", "BLEU", ".2f"),
    ("BLEU_kept", "Kept", ".1%"),
    ("document_BLEU", "Document", ".2f"),
    ("document_BLEU_kept", "Kept", ".1%"),
    ("WER", "WER", ".1%"),
    ("BLEU_ci", "+/-", ".2f"),
    ("BLEU_p", "p", ".4f"),
    ("chrF", "chrF", ".2f"),
    ("chrF_ci", "+/-", ".2f"),
    ("chrF_p", "p", ".4f"),
    *((name, name, ".2f") for name in (*LAG_NAMES, *(f"{name}_CA" for name in COMPUTATION_AWARE))),
    ("word_ms_median", "ms/word", ".1f"),
    ("word_ms_p99", "p99", ".1f"),
    ("real_time_factor", "Busy", ".0%"),
    ("length_ratio", "Length", ".2f"),
    ("longest_silence", "Silence", "d"),
    ("empty_outputs", "Empty", "d"),
    ("loops", "Loops", "d"),
    ("lost_numbers", "Lost numbers", "d"),
    ("untranslated", "Untranslated", "d"),
    ("terms_used", "Terms", ".1%"),
]
_FIRST_LAG = [key for key, _, _ in _COLUMNS].index(LAG_NAMES[0])
_WIDE = 1000  # rich would cut digits off to fit the terminal


def discard_scores(folder: Path) -> None:
    plots = [path for stem in ("", ".*") for form in PLOT_FORMATS for path in folder.glob(_PLOT_STEM + stem + form)]
    for path in (folder / SCORES_NAME, folder / TABLE_NAME, folder / LATEX_NAME, *plots):
        path.unlink(missing_ok=True)


def plot_paths(folder: Path, quality: str, stem: str = _PLOT_STEM) -> list[Path]:
    """Those of the plot of one score, in each format."""
    return [folder / f"{stem}{f'.{quality}' * (quality != 'BLEU')}{form}" for form in PLOT_FORMATS]


def score_table(labels: Sequence[str], rows: Sequence[dict[str, Any]], heading: str, metrics: Sequence[str]) -> Cells:
    """Its headings and its rows. `metrics` are the labels of any extra ones."""
    extra = [(label, label, ".4g") for label in metrics]
    columns = [*_COLUMNS[:_FIRST_LAG], *extra, *_COLUMNS[_FIRST_LAG:]]
    columns = [column for column in columns if any(row.get(column[0]) is not None for row in rows)]
    return [heading, *(title for _, title, _ in columns)], [
        [label, *("-" if row.get(key) is None else format(row[key], how) for key, _, how in columns)]
        for label, row in zip(labels, rows, strict=True)
    ]


def gain_table(gains: dict[str, dict[str, float] | None], quality: str, lag: str) -> Cells:
    """The same for what `curves.gains` gives."""
    rows = [
        [name, *gain_cells(gain, quality), str(gain["settings_compared"])]
        if gain
        else [name, "not comparable", *[""] * 3]
        for name, gain in gains.items()
    ]
    return ["Curve", f"{quality} gain at equal {lag}", "95% interval", "p", "Settings compared"], rows


def gain_cells(gain: dict[str, float], quality: str) -> list[str]:
    """The gain, its interval and p."""
    form = "+" + score_format(quality)
    return [f"{gain['gain']:{form}}", f"{gain['gain_low']:{form}} to {gain['gain_high']:{form}}", f"{gain['p']:.3f}"]


def score_format(quality: str) -> str:
    """Extra metrics often run from 0 to 1."""
    return ".2f" if quality in ("BLEU", "chrF") else ".4f"


def write_scores(rows: Sequence[dict[str, Any]], folder: Path) -> None:
    write_whole(folder / SCORES_NAME, json.dumps(rows, indent=2) + "\n")


def name_other_logs(folder: Path, own: set[Path]) -> None:
    """They may have taken hours, so they stay. `own` holds the folders of this run's settings."""
    logs = (path for depth in ("*", "*/*") for name in _LOGS for path in folder.glob(f"{depth}/{name}"))
    if others := sorted(str(path.parent.relative_to(folder)) for path in logs if path.parent not in own):
        logger.warning("%s also holds earlier logs, which these scores leave out: %s", folder, ", ".join(others))


def print_scores(table: Cells, rows: Sequence[dict[str, Any]]) -> None:
    """Print their `score_table`, their signatures, and what should make a reader doubt them."""
    for (label, *_), row in zip(table[1], rows, strict=True):
        if row["length_limited"]:
            logger.warning("%s: the bound on output cut %d translations short", label, row["length_limited"])
        if notices := [f"{count} {key[8:]}" for key, count in row.items() if key.startswith("notices_")]:
            logger.info("%s: notices: %s", label, ", ".join(notices))
        if row["degenerate"]:
            found, expected = row["simultaneous_share"], row["expected_simultaneous_share"]
            logger.warning(
                "%s: the policy may be degenerate. It wrote %.1f%% before the source ended; its YAAL implies %.1f%%",
                *(label, 100 * found, 100 * expected),
            )
    print_table(table)
    print(*dict.fromkeys(row["signature"] for row in rows), sep="\n")


def print_table(cells: Cells) -> None:
    (heading, *others), rows = cells
    table = Table(heading, *(Column(title, justify="right") for title in others), box=None)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=_WIDE).print(table)


def write_table(rows: Sequence[dict[str, Any]], path: Path) -> None:
    with replaced(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), dialect="excel-tab")
        writer.writeheader()
        for row in rows:
            writer.writerow({key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()})


def can_plot() -> bool:
    """The scores stand without a plot, so this only warns."""
    if find_spec("matplotlib") is None:
        logger.warning("No plot was drawn: it needs matplotlib, which the `plot` extra installs")
        return False
    return True
