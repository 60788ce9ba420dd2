"""The files that sum up an evaluation's folder. They must never outlive the logs that they were made from."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from laf_hf.evaluation.logs import LOG_NAME
from laf_hf.outputs import write_whole

logger = logging.getLogger(__name__)

SCORES_NAME, TABLE_NAME, PLOT_NAME = "scores.json", "scores.tsv", "quality-lag.png"
_LOGS = (LOG_NAME, "hypothesis.jsonl")


def discard_scores(folder: Path) -> None:
    for name in (SCORES_NAME, TABLE_NAME, PLOT_NAME):
        (folder / name).unlink(missing_ok=True)


def write_scores(rows: Sequence[dict[str, Any]], folder: Path) -> None:
    write_whole(folder / SCORES_NAME, json.dumps(rows, indent=2) + "\n")


def name_other_logs(folder: Path, own: set[Path]) -> None:
    """They may have taken hours, so they stay. `own` holds the folders of this run's settings."""
    logs = (path for depth in ("*", "*/*") for name in _LOGS for path in folder.glob(f"{depth}/{name}"))
    if others := sorted(str(path.parent.relative_to(folder)) for path in logs if path.parent not in own):
        logger.warning("%s also holds earlier logs, which these scores leave out: %s", folder, ", ".join(others))
