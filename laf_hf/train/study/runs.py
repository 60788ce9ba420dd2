"""A study's models: those that it is given, and its training runs, each in a process of its own."""

import hashlib
import inspect
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import yaml
from tqdm import tqdm

from laf_hf.loading.checkpoints import named_model_class
from laf_hf.outputs import write_whole
from laf_hf.train import checkpoints
from laf_hf.train.arguments import takes_muon
from laf_hf.translator import Translator
from laf_hf.user_code import users_classes

_CORPORA = ("train_source", "train_target", "train_file", "valid_source", "valid_target", "valid_file")
_POLL_SECONDS = 0.5
_TAIL_BYTES = 2000


@dataclass(frozen=True)
class Run:
    """Its folder is named after its settings, data and code, so equal runs are shared and changed ones are new."""

    folder: Path
    settings: dict[str, Any] = field(compare=False)

    @classmethod
    def under(cls, study_folder: Path, settings: dict[str, Any]) -> "Run":
        contents = {name: [_digest(Path(path)) for path in settings[name]] for name in _CORPORA if name in settings}
        if kind := named_model_class(settings.get("model_class")):
            files = {inspect.getfile(item) for item in users_classes(kind, kind.network_class)}
            contents["code"] = sorted(_digest(Path(path)) for path in files)
        # The optimiser counts even where it is a default, so that no study compares runs under two of them unawares.
        named = {name: value for name, value in settings.items() if name != "muon"} | contents
        named |= {"muon": True} if takes_muon(settings) else {}
        digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:10]
        return cls(study_folder / "models" / f"{settings.get('policy', 'model')}-{settings['seed']}-{digest}", settings)

    @property
    def name(self) -> str:
        return self.folder.name

    def load(self, device: str | None) -> Translator:
        kind = named_model_class(self.settings.get("model_class"))
        return Translator.from_pretrained(self.folder, device=device, model_class=kind)

    @property
    def is_trained(self) -> bool:
        return checkpoints.saved_step(self.folder) is not None

    @property
    def log(self) -> Path:
        return self.folder / "train.log"

    def write_recipe(self) -> Path:
        """A recipe with which `laf train` starts the run, or goes on from its last checkpoint."""
        resumes = checkpoints.newest_sound(self.folder) is not None
        how = "resume_from_checkpoint" if resumes else "overwrite_output_dir"
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "recipe.yaml"
        write_whole(path, yaml.safe_dump(self.settings | {"output_dir": str(self.folder), how: True}))
        return path


@dataclass(frozen=True)
class GivenModel:
    """A model that the study scores as it is: a folder or a Hub id. `settings` may hold its languages and class."""

    location: str
    settings: dict[str, Any] = field(compare=False)

    @property
    def name(self) -> str:
        """That of its logs' folder. Checkpoints of different runs often have the same last name."""
        last = re.sub(r"[^\w.-]", "_", Path(self.location).resolve().name)
        identity = repr((self.location, self.settings.get("model_class")))
        return f"{last}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"

    def load(self, device: str | None) -> Translator:
        languages = {name: self.settings.get(name) for name in ("source_lang", "target_lang")}
        kind = named_model_class(self.settings.get("model_class"))
        return Translator.from_pretrained(self.location, device=device, model_class=kind, **languages)


def train_all(runs: Sequence[Run], jobs: int, accelerate_config: Path | None) -> list[Run]:
    """Train `jobs` at a time. Returns those that failed, since one failure should not cost a night's other runs."""
    waiting = list(runs)
    failed = []
    running: dict[Run, subprocess.Popen] = {}
    with tqdm(desc="Training", total=len(runs), unit="run", disable=None) as bar:
        try:
            while waiting or running:
                while waiting and len(running) < jobs:
                    run = waiting.pop(0)
                    running[run] = _start(run, jobs, accelerate_config)
                    bar.write(f"Training, with its log in {run.log}", sys.stderr)
                time.sleep(_POLL_SECONDS)
                for run in [run for run, process in running.items() if process.poll() is not None]:
                    if running.pop(run).returncode:
                        failed.append(run)
                        bar.write(f"{run.folder.name} failed: {last_line(run.log)}", sys.stderr)
                    bar.update()
                bar.set_postfix_str("; ".join(share for run in running for share in _share_done(run)))
        finally:
            for process in running.values():
                process.terminate()
                process.wait()
    return failed


def last_line(log: Path) -> str:
    with open(log, "rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return "".join(file.read().decode(errors="replace").strip().splitlines()[-1:])


def _start(run: Run, jobs: int, accelerate_config: Path | None) -> subprocess.Popen:
    launcher = ["-m", "accelerate.commands.launch", f"--config_file={accelerate_config}"] if accelerate_config else []
    command = [sys.executable, *launcher, "-m", "laf_hf.cli", "train", str(run.write_recipe())]
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // jobs))} if jobs > 1 else {}
    with open(run.log, "ab") as log:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | threads)


def _share_done(run: Run) -> Iterator[str]:
    """The percentage on the run's own progress bar, if that is its latest output."""
    share, found, _ = last_line(run.log).partition("%|")
    if found:
        yield share.strip() + "%"


def _digest(path: Path) -> str:
    status = path.stat()
    return _read_digest(path.resolve(), status.st_mtime_ns, status.st_size)


@lru_cache
def _read_digest(path: Path, *_version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
