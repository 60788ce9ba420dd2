"""The checkpoints in an output folder: finding and averaging them, and whether a resume continues the same run."""

import hashlib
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
from datasets import Dataset
from safetensors import SafetensorError, safe_open
from transformers import TrainerCallback

from laf_hf.errors import InputError, at_place
from laf_hf.hub.folder import holds_model
from laf_hf.loading.adapters import save_run_base
from laf_hf.outputs import write_whole
from laf_hf.train.arguments import Arguments, flag

logger = logging.getLogger(__name__)

_STATE = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
RUN_NAME = "laf_run.json"
# The checkpoint supplies these, so a resume may leave them out. It may not ask for other values.
_RESTORED = "size vocab_size min_word_count muon learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon".split()
# These act as the resume's own flags say. The number of steps is not among them, so that a run can be made longer.
_IN_FORCE = (
    "seed data_seed optim lr_scheduler_type lr_scheduler_kwargs warmup_steps max_grad_norm batch_tokens "
    "per_device_train_batch_size latency_warmup_steps lora_rank recogniser_share max_target_length model_class"
).split()
_BATCHES = "batches_in_an_update"
_DATA = "data"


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


class Finished(Exception):
    """The checkpoint is at the run's last step. Trainer would take one more."""


class CheckpointKeeper(TrainerCallback):
    """Writes the run's settings into each checkpoint. With `resume`, it first holds them against that one's."""

    def __init__(self, arguments: Arguments, pairs: Dataset, resume: Path | None, resumes_in_place: bool) -> None:
        self._resumes_in_place = resumes_in_place
        self._lora_base = None if arguments.model.lora_rank is None else arguments.model.model
        self._revision = arguments.model.model_revision
        training = arguments.training
        settings = vars(arguments.data) | vars(arguments.model) | vars(arguments.run) | vars(training)
        self._run = json.loads(json.dumps({name: settings[name] for name in (*_RESTORED, *_IN_FORCE)}))
        self._run |= {_BATCHES: training.gradient_accumulation_steps * training.world_size, _DATA: _digest(pairs)}
        self._run["max_source_length"] = arguments.cuts[0]
        if resume is not None:
            earlier = {"muon": False} | _recorded(resume)
            for name in set(_RESTORED) - arguments.given:
                del self._run[name]
            for name, value in self._run.items():
                if earlier.get(name, value) != value:
                    raise InputError(_difference(name, value, earlier[name], resume))
            self._run |= earlier

    @property
    def muon(self) -> bool:
        return self._run["muon"]

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps:
            raise Finished
        # Another run's checkpoints go only now that the first step is due, so that a refused run has cost nothing.
        if args.should_save:
            remove_after(Path(args.output_dir), state.global_step if self._resumes_in_place else -1)

    def on_save(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if args.should_save and (folder := Path(args.output_dir, f"checkpoint-{state.global_step}")).is_dir():
            write_whole(folder / RUN_NAME, json.dumps(self._run, indent=2) + "\n")
            if self._lora_base is not None:  # so that the adapters load by themselves
                save_run_base(folder, self._lora_base, self._revision, model.config)


def check_unrecorded(resume: Path, arguments: Arguments, card: dict[str, Any], names: list[str], pieces: int) -> None:
    """Without a record, a checkpoint still shows its data's `names` in its card, and its tokenizer's `pieces`."""
    if (resume / RUN_NAME).exists():
        return
    if card.get("data", names) != names:
        raise InputError(f"the training data is {', '.join(names)}, but {resume} has {', '.join(card['data'])}")
    if "vocab_size" in arguments.given and (asked := arguments.model.vocab_size or 0) < pieces:
        raise InputError(_difference("vocab_size", asked, pieces, resume))


def _recorded(checkpoint: Path) -> dict[str, Any]:
    if (path := checkpoint / RUN_NAME).exists():
        with at_place(path, ValueError, TypeError):
            return dict(json.loads(path.read_bytes()))
    rates = torch.load(checkpoint / "scheduler.pt", weights_only=True).get("base_lrs")
    return {"learning_rate": rates[0]} if rates else {}


def _difference(name: str, asked: Any, recorded: Any, resume: Path) -> str:
    if name == _DATA:
        return f"the training data differs from that of {resume}; to go on with other data, pass that as --model"
    what = "--gradient-accumulation-steps times the number of processes" if name == _BATCHES else flag(name)
    return f"{what} is {asked}, but {resume} has {recorded}"


def _digest(pairs: Dataset) -> str:
    """Of the sentences, so that their files may be moved or saved in another form."""
    digest = hashlib.sha256()
    for batch in pairs.iter(10_000):
        digest.update(json.dumps([batch["source"], batch["target"]]).encode())
    return digest.hexdigest()
