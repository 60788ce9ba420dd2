"""From a study's file to the runs that it needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from transformers import TrainingArguments

from laf_hf.configuration_laf import LafConfig
from laf_hf.configuration_stock import AnyConfig
from laf_hf.errors import InputError, at_place
from laf_hf.evaluation.conventions import CONVENTIONS
from laf_hf.evaluation.sweep import choose_settings
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import named_policy
from laf_hf.train.arguments import checked_keys, complete_arguments, parse_recipe, read_recipe, read_yaml
from laf_hf.train.starting_point import check_monotonic_flags, config_settings
from laf_hf.train.study.runs import GivenModel, Run

_STUDY_KEYS = ("output_dir", "recipe", "tests", "convention", "latency_unit", "seeds", "systems")
_TRAINING_KEYS = ("recipe", "vary", "seeds")
_SYSTEM_KEYS = (
    *_TRAINING_KEYS,
    "checkpoints",
    "model_class",
    "policy",
    "wait_k",
    "threshold",
    "true_length",
    "baseline",
)
_SET_BY_STUDY = ("output_dir", "resume_from_checkpoint", "overwrite_output_dir")
# A name becomes a folder, a cell and a legend, so it holds nothing that one of those would interpret.
_NAME = re.compile(r"[^\W_][\w .,+()'=-]{0,79}")

Models = Mapping[int | None, Mapping[str, Run | GivenModel]]


@dataclass(frozen=True)
class System:
    """One curve of quality against lag.

    Args:
        models: For each seed, the model of each variant, by the variant's label. None is a seed that is not known.
        policy_names, lags, thresholds: The settings to score at, as `laf evaluate` takes them.
    """

    name: str
    models: Models
    policy_names: list[str]
    lags: list[int]
    thresholds: list[float]
    true_length: bool
    baseline: str | None

    @property
    def all_models(self) -> list[Run | GivenModel]:
        return [model for variants in self.models.values() for model in variants.values()]

    @property
    def all_runs(self) -> list[Run]:
        return [model for model in self.all_models if isinstance(model, Run)]

    def policies(self, config: AnyConfig) -> list[Policy]:
        if self.true_length and not (config.attends_to_future and config.length_aware):
            raise InputError("true_length needs a model that attends to future positions up to a predicted length")
        return choose_settings([config], self.policy_names, self.lags, [("", value) for value in self.thresholds])[0]


class TestFiles(NamedTuple):
    source: str
    references: list[str]
    alignment: str | None


@dataclass(frozen=True)
class Study:
    folder: Path
    tests: dict[str, TestFiles]
    convention: str
    latency_unit: str | None
    systems: list[System]


def read_study(
    path: Path,
    folder: Path | None,
    flags: dict[str, Any],
    policies: Sequence[str] = (),
    thresholds: Sequence[float] = (),
) -> Study:
    """Read and check all of it, before any training. `flags` beat the shared recipe, and a system's own beats both.

    Args:
        policies, thresholds: If given, every system is scored at these, in place of its own settings.
    """
    settings = {"policy": list(policies), "wait_k": [], "threshold": list(thresholds)} if policies else {}
    with at_place(f"in {path}"):
        entries = checked_keys(read_yaml(path), _STUDY_KEYS)
        if folder is None and "output_dir" not in entries:
            raise InputError("give an output_dir, or --output-dir")
        folder = folder or Path(str(entries["output_dir"]))
        if (convention := entries.get("convention", CONVENTIONS[0])) not in CONVENTIONS:
            raise InputError(f"convention must be one of {', '.join(CONVENTIONS)}, not {convention!r}")
        tests = {name: _test_set(name, entry) for name, entry in _named(entries, "tests").items()}
        shared = _recipe(entries) | flags
        seeds = [flags["seed"]] if "seed" in flags else _listed(entries, "seeds", int)
        systems = []
        named = _named(entries, "systems")
        for name, entry in named.items():
            with at_place(f"in the system {name!r}"):
                systems.append(system := _system(name, entry, settings, shared, seeds, folder))
                if system.baseline is not None and system.baseline not in named.keys() - {name}:
                    raise InputError(f"the baseline {system.baseline!r} is not another of the study's systems")
        return Study(folder, tests, convention, entries.get("latency_unit"), systems)


def _test_set(name: str, entry: Any) -> TestFiles:
    with at_place(f"in the test set {name!r}"):
        entries = checked_keys(entry, ("source", "reference", "alignment"))
        sources, references = _listed(entries, "source", str), _listed(entries, "reference", str)
        if len(sources) != 1 or not references:
            raise InputError("it needs one source and at least one reference")
        return TestFiles(sources[0], references, str(entries["alignment"]) if "alignment" in entries else None)


def _system(
    name: str, entry: Any, overrides: dict[str, Any], shared: dict[str, Any], seeds: list[int], folder: Path
) -> System:
    entries = checked_keys({} if entry is None else entry, _SYSTEM_KEYS) | overrides
    if "model_class" in entries:
        shared = shared | {"model_class": str(entries["model_class"])}
    system = System(
        name,
        _given(entries, shared) if "checkpoints" in entries else _runs(entries, shared, seeds, folder),
        _listed(entries, "policy", str),
        _listed(entries, "wait_k", int),
        _listed(entries, "threshold", float, int),
        _listed(entries, "true_length", bool) == [True],
        str(entries["baseline"]) if "baseline" in entries else None,
    )
    for policy in system.policy_names:
        named_policy(policy)
    for run in system.all_runs:
        arguments = complete_arguments(run.settings | {"output_dir": str(run.folder)})
        config = LafConfig.from_size(arguments.model.size, **config_settings(arguments))
        if arguments.model.model is None:  # otherwise the config comes with that model
            check_monotonic_flags(arguments, config)
            system.policies(config)
    for model in system.all_models:
        if isinstance(model, GivenModel):
            system.policies(model.load(None).config)
    return system


def _runs(entries: dict[str, Any], shared: dict[str, Any], seeds: list[int], folder: Path) -> Models:
    settings = {key: value for key, value in (shared | _recipe(entries)).items() if key not in _SET_BY_STUDY}
    variants = _variants(entries.get("vary", {}))
    return {
        seed: {label: Run.under(folder, settings | changes | {"seed": seed}) for label, changes in variants.items()}
        for seed in _listed(entries, "seeds", int) or seeds or [settings.get("seed", TrainingArguments.seed)]
    }


def _given(entries: dict[str, Any], shared: dict[str, Any]) -> Models:
    """One model, a list of those on one curve, or either of these for each seed."""
    if clashes := [key for key in _TRAINING_KEYS if key in entries]:
        raise InputError(f"checkpoints are scored as they are, so {clashes[0]} does not apply")
    given = entries["checkpoints"]
    by_seed = given if isinstance(given, dict) else {None: given}
    names = {seed: _listed({"checkpoints": value}, "checkpoints", str) for seed, value in by_seed.items()}
    sizes = set(map(len, names.values()))
    if len(sizes) != 1 or 0 in sizes or not all(seed is None or type(seed) is int for seed in names):
        raise InputError("checkpoints takes a model, a list of models, or for each seed as many, as in {1: a, 2: b}")
    labels = [" + ".join(dict.fromkeys(seeds)) for seeds in zip(*names.values(), strict=True)]  # a row is their mean
    return {
        seed: {label: GivenModel(name, shared) for label, name in zip(labels, listed, strict=True)}
        for seed, listed in names.items()
    }


def _recipe(entries: dict[str, Any]) -> dict[str, Any]:
    """A recipe's path, its settings, or a list of both in which the later wins."""
    settings: dict[str, Any] = {}
    for layer in _listed(entries, "recipe", str, dict):
        settings |= read_recipe(Path(layer)) if isinstance(layer, str) else parse_recipe(layer)
    return settings


def _variants(vary: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(vary, dict) or not all(isinstance(values, list) and values for values in vary.values()):
        raise InputError("vary takes a setting and its values, as in {wait_k: [1, 3, 5]}")
    variants = [parse_recipe(dict(zip(vary, values, strict=True))) for values in product(*vary.values())]
    if fixed := variants[0].keys() & {"seed", *_SET_BY_STUDY}:
        raise InputError(f"{min(fixed)} cannot be varied" + ": list the seeds under `seeds`" * ("seed" in fixed))
    return {" ".join(f"{name}={value}" for name, value in changes.items()): changes for changes in variants}


def _named(entries: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(entries.get(key), dict) or not entries[key]:
        raise InputError(f"{key} needs at least one entry of the form `name: {{...}}`")
    named = {str(name): entry for name, entry in entries[key].items()}
    if odd := [name for name in named if not _NAME.fullmatch(name)]:
        raise InputError(f"the name {odd[0]!r} must start with a letter or digit, and have only those and _ .,+()'=-")
    if len({name.lower() for name in named}) < len(named):
        raise InputError(f"two names under {key} differ only in letter case")
    return named


def _listed(entries: dict[str, Any], key: str, *kinds: type) -> list[Any]:
    """One value or several, without repeats."""
    values = entries.get(key, [])
    values = values if isinstance(values, list) else [values]
    if odd := [value for value in values if type(value) not in kinds]:
        raise InputError(f"{key} takes {' or '.join(kind.__name__ for kind in kinds)}, not {odd[0]!r}")
    return [value for index, value in enumerate(values) if value not in values[:index]]
