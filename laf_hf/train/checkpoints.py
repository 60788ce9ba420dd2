"""The checkpoints in an output folder: finding, protecting and averaging them."""

import json
import logging
import math
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError, safe_open

from laf_hf.errors import InputError
from laf_hf.hub.folder import holds_model

logger = logging.getLogger(__name__)

_STATE = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")


def checkpoint_folders(output_dir: Path, up_to_step: float = math.inf) -> list[Path]:
    """Trainer's checkpoints, oldest first."""
    matches = (_CHECKPOINT.fullmatch(path.name) for path in output_dir.glob("checkpoint-*") if path.is_dir())
    found = sorted((int(match[1]), match[0]) for match in matches if match)
    return [output_dir / name for step, name in found if step <= up_to_step]


def saved_step(folder: Path) -> int | None:
    """Trainer writes its state last, so this is None for a checkpoint or a model that was cut short."""
    try:
        return int(json.loads((folder / _STATE).read_bytes())["global_step"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def damage(checkpoint: Path, to_resume: bool = True) -> str | None:
    """The first file that is missing or cut short, in words. Only a resume needs the optimiser's files."""
    if saved_step(checkpoint) is None:
        return f"{checkpoint / _STATE} is missing or damaged"
    if any(checkpoint.glob("global_step*")) or any(checkpoint.glob("*fsdp*")):
        return None  # DeepSpeed and FSDP have layouts of their own
    for path in list(checkpoint.glob("*.safetensors")) or [checkpoint / "model.safetensors"]:
        try:
            safe_open(path, "pt")
        except (OSError, SafetensorError):
            return f"{path} is missing or damaged"
    for path in [checkpoint / "optimizer.pt", checkpoint / "scheduler.pt", *checkpoint.glob("rng_state*.pth")]:
        if to_resume and not is_zipfile(path):  # torch writes a zip file, whose index comes last
            return f"{path} is missing or damaged"
    return None


def newest_sound(output_dir: Path) -> Path | None:
    for checkpoint in reversed(checkpoint_folders(output_dir)):
        if (fault := damage(checkpoint)) is None:
            return checkpoint
        logger.warning("%s, so that checkpoint is passed over", fault)
    return None


def resume_point(output_dir: Path, request: str | None) -> Path | None:
    """The checkpoint that `--resume-from-checkpoint` means: a folder, or `true` for the newest."""
    if request is None or request.lower() == "false":
        return None
    wants_newest = request.lower() == "true"
    if wants_newest and (newest := newest_sound(output_dir)):
        return newest
    candidates = checkpoint_folders(output_dir) if wants_newest else [Path(request)]
    fault = damage(candidates[-1]) if candidates else "it holds none"
    if fault is None:
        return candidates[-1]
    where = f"in {output_dir}" if wants_newest else f"at {request}"
    raise InputError(f"there is no checkpoint to resume from {where}: {fault}")


def refuse_overwrite(output_dir: Path) -> None:
    if checkpoint_folders(output_dir) or holds_model(output_dir):
        raise InputError(
            f"{output_dir} already holds a model: choose another --output-dir, "
            "or pass --resume-from-checkpoint true or --overwrite-output-dir"
        )


def remove_after(output_dir: Path, step: int) -> None:
    """Delete what a run from `step` on would rotate, average or leave behind as if it were its own."""
    for checkpoint in checkpoint_folders(output_dir)[len(checkpoint_folders(output_dir, up_to_step=step)) :]:
        shutil.rmtree(checkpoint)
    (output_dir / _STATE).unlink(missing_ok=True)  # it says that the folder's run has finished


@torch.no_grad()
def load_average(model: Any, checkpoints: Sequence[Path]) -> None:
    """Set each parameter of `model` to its mean over `checkpoints`."""
    for count, checkpoint in enumerate(checkpoints, start=1):
        saved = dict(type(model).from_pretrained(checkpoint).named_parameters())
        for name, parameter in model.named_parameters():
            parameter.lerp_(saved[name].to(parameter), 1 / count)
