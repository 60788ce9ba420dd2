"""The checkpoints in an output folder: finding, protecting and averaging them."""

import math
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from laf_hf.hub.folder import holds_model

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")


def checkpoint_folders(output_dir: Path, up_to_step: float = math.inf) -> list[Path]:
    """Trainer's checkpoints, oldest first."""
    matches = (_CHECKPOINT.fullmatch(path.name) for path in output_dir.glob("checkpoint-*") if path.is_dir())
    found = sorted((int(match[1]), match[0]) for match in matches if match)
    return [output_dir / name for step, name in found if step <= up_to_step]


def is_complete(checkpoint: Path) -> bool:
    """Trainer writes its state last, so a checkpoint that was cut short lacks it."""
    return (checkpoint / "trainer_state.json").is_file()


def resume_point(output_dir: Path, request: str | None) -> Path | None:
    """The checkpoint that `--resume-from-checkpoint` means: a folder, or `true` for the newest."""
    if request is None or request.lower() == "false":
        return None
    candidates = checkpoint_folders(output_dir) if request.lower() == "true" else [Path(request)]
    if complete := list(filter(is_complete, candidates)):
        return complete[-1]
    where = f"in {output_dir}" if request.lower() == "true" else f"at {request}"
    raise ValueError(f"there is no checkpoint to resume from {where}")


def refuse_overwrite(output_dir: Path) -> None:
    if checkpoint_folders(output_dir) or holds_model(output_dir):
        raise ValueError(
            f"{output_dir} already holds a model: choose another --output-dir, "
            "or pass --resume-from-checkpoint true or --overwrite-output-dir"
        )


def remove_earlier_run(output_dir: Path) -> None:
    """Delete what a new run would rotate, average or leave behind as if it were its own."""
    for checkpoint in checkpoint_folders(output_dir):
        shutil.rmtree(checkpoint)
    (output_dir / "eval_results.json").unlink(missing_ok=True)


@torch.no_grad()
def load_average(model: Any, checkpoints: Sequence[Path]) -> None:
    """Set each parameter of `model` to its mean over `checkpoints`."""
    for count, checkpoint in enumerate(checkpoints, start=1):
        saved = dict(type(model).from_pretrained(checkpoint).named_parameters())
        for name, parameter in model.named_parameters():
            parameter.lerp_(saved[name].to(parameter), 1 / count)
