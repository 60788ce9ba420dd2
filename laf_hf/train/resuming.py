"""Telling whether a resume would continue the same run. Each checkpoint records what its run was."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback

from laf_hf.errors import InputError, at_place
from laf_hf.outputs import write_whole
from laf_hf.train.arguments import Arguments, flag

RUN_NAME = "laf_run.json"
# The checkpoint supplies these, so a resume may leave them out. It may not ask for other values.
_RESTORED = "size vocab_size min_word_count learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon".split()
# These act as the resume's own flags say. The number of steps is not among them, so that a run can be made longer.
_IN_FORCE = (
    "seed data_seed optim lr_scheduler_type lr_scheduler_kwargs warmup_steps max_grad_norm batch_tokens "
    "per_device_train_batch_size latency_warmup_steps lora_rank recogniser_share"
).split()
_BATCHES, _DATA = "batches_in_an_update", "data"


class Finished(Exception):
    """The checkpoint is at the run's last step. Trainer would take one more."""


class RunRecord(TrainerCallback):
    """Writes the run's settings into each checkpoint. With `resume`, it first holds them against that one's."""

    def __init__(self, arguments: Arguments, pairs: Dataset, resume: Path | None) -> None:
        training = arguments.training
        settings = vars(arguments.data) | vars(arguments.model) | vars(arguments.run) | vars(training)
        self._run = json.loads(json.dumps({name: settings[name] for name in (*_RESTORED, *_IN_FORCE)}))
        self._run |= {_BATCHES: training.gradient_accumulation_steps * training.world_size, _DATA: _digest(pairs)}
        if resume is not None:
            earlier = _recorded(resume)
            for name in set(_RESTORED) - arguments.given:
                del self._run[name]
            for name, value in self._run.items():
                if earlier.get(name, value) != value:
                    raise InputError(_difference(name, value, earlier[name], resume))
            self._run |= earlier

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps:
            raise Finished

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.should_save and (folder := Path(args.output_dir, f"checkpoint-{state.global_step}")).is_dir():
            write_whole(folder / RUN_NAME, json.dumps(self._run, indent=2) + "\n")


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
