"""Scoring a model at one setting or several, with logs from which an interrupted run resumes."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from laf_hf.backends.runtime import Runtime
from laf_hf.configuration_stock import AnyConfig
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.evaluation.conventions import Convention, choose_convention
from laf_hf.evaluation.extra_metrics import load_metrics
from laf_hf.evaluation.instances import LOG_NAME, Instance, from_line, to_line
from laf_hf.evaluation.report import discard_scores
from laf_hf.evaluation.scores import score
from laf_hf.evaluation.simulation import Simulation
from laf_hf.loading.choice import BUNDLED
from laf_hf.outputs import naming_failures, write_whole, writing_to
from laf_hf.policies import Full, Policy, WaitK
from laf_hf.policies.selection import (
    PolicyChoice,
    named_policy,
    policy_name,
    select_policy,
    setting_name,
    takes_threshold,
    threshold_of,
)
from laf_hf.source.options import Options
from laf_hf.text.glossary import Terms
from laf_hf.translator import Translator

logger = logging.getLogger(__name__)

_WHOLE_SENTENCES = "whole-sentences.log"


def evaluate(
    translator: Translator,
    sources: Iterable[str],
    references: Iterable[str | Sequence[str]],
    *,
    policy: PolicyChoice = None,
    wait_k: int | None = None,
    threshold: float | None = None,
    num_beams: int = 1,
    glossary: Terms = None,
    repair: bool = True,
    guards: bool = True,
    convention: str = "simuleval",
    latency_unit: str | None = None,
    tokenize: str | None = None,
    metrics: Sequence[str] = (),
    output_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Quality and lag on a test set, as a row of `scores.json`. The keywords are the flags of `laf evaluate`.

    Args:
        references: For each source, its reference or a list of them.
        output_dir: Where to keep the logs. A later call resumes from them, and `laf score` can draw them.
    """
    settings = Settings.of(translator.runtime, policy, wait_k, threshold, num_beams)
    lines, rows = _test_set(sources, references)
    firsts = [row[0] for row in rows]
    language = translator.config.target_lang
    extra = load_metrics([metrics] if isinstance(metrics, str) else metrics)
    scoring = choose_convention(firsts, language, convention, latency_unit, tokenize, extra)
    options = Options("manual", repair, guards, translator.runtime.glossary(glossary))
    simulation = Simulation(translator.runtime, lines, rows, num_beams, options=options)
    place = TemporaryDirectory() if output_dir is None else nullcontext(str(output_dir))
    with place as folder, writing_to(Path(folder)):
        *_, [row] = sweep(simulation, [settings.policy], scoring, Path(folder))
    return {"model": model_label(translator.runtime)} | row


def _test_set(sources: Iterable[str], references: Iterable[str | Sequence[str]]) -> tuple[list[str], list[list[str]]]:
    if isinstance(sources, str | Path) or isinstance(references, str | Path):
        raise InputError("sources and references must be lists of sentences, not a path or one string")
    lines = list(sources)
    rows: list[list[Any]] = [list(row) if isinstance(row, list | tuple) else [row] for row in references]
    if len(lines) != len(rows):
        raise InputError(f"there are {len(lines)} sources but references for {len(rows)}; they must be aligned")
    for number, (line, row) in enumerate(zip(lines, rows, strict=True), start=1):
        if not all(isinstance(text, str) for text in (line, *row)):
            raise InputError(f"sentence {number}: a source or a reference is not a string")
        if not row or len(row) != len(rows[0]):
            raise InputError(f"sentence {number} has {len(row)} references; each needs the same number, at least one")
    if not any(line.strip() for line in lines):
        raise InputError("sources holds no sentences")
    return [line.rstrip("\r\n") for line in lines], [[text.strip() for text in row] for row in rows]


def choose_settings(
    configs: Sequence[AnyConfig], names: list[str], lags: list[int], thresholds: list[tuple[str, float]]
) -> list[list[Policy]]:
    """Each model gets the settings that fit it, or else its default. One that fits no model is refused.

    Args:
        names: Our policies' names, or `module:Class`.
        thresholds: Each with its policy's name or an empty one.
    """
    choices = {name: named_policy(name) for name in names}
    adaptive = [name for name, choice in choices.items() if takes_threshold(choice)]
    if len(adaptive) > 1 and not all(name for name, _ in thresholds):
        raise InputError(f"each threshold has its own scale: write --threshold {adaptive[0]}=T {adaptive[1]}=T")
    implied = choices[(adaptive or names)[0]] if names else None
    known = {policy_name(choice): choice for choice in choices.values()}
    asked: list[tuple[PolicyChoice, int | None, float | None]] = [(None, k, None) for k in lags]
    asked += [(known.get(name) or named_policy(name) if name else implied, None, value) for name, value in thresholds]
    asked += [(choice, None, None) for choice in choices.values()]
    settings: list[dict[str, Policy]] = [{} for _ in configs]
    for choice, k, threshold in asked:
        refusals = []
        for config, policies in zip(configs, settings, strict=True):
            if k is None and threshold is None and any(_is_kind(policy, choice) for policy in policies.values()):
                continue
            try:
                policy = select_policy(config, choice, k, threshold)
            except InputError as refusal:
                refusals.append(refusal)
                continue
            if type(policies.setdefault(setting_name(policy), policy)) is not type(policy):
                raise InputError(f"two policies are called {setting_name(policy)}: give one another `name`")
        if len(refusals) == len(configs):
            raise refusals[0]
    return [list(found.values()) or [select_policy(config)] for config, found in zip(configs, settings, strict=True)]


def _is_kind(policy: Policy, choice: PolicyChoice) -> bool:
    return policy_name(policy) == choice or type(policy) is choice


def sweep(
    simulation: Simulation, policies: Sequence[Policy], convention: Convention, folder: Path
) -> Iterator[list[dict[str, Any]]]:
    """Write `<setting>/instances.log` for each policy. Yields the rows of scores so far, whenever they change."""
    rows: list[dict[str, Any]] = []
    for policy in policies:
        setting = begin_setting(simulation, policy, folder)
        path = folder / setting_name(policy) / LOG_NAME
        rows.append(setting | score(logged(simulation, policy, convention, path), convention))
        yield rows
    if Full() in policies:
        whole = rows[policies.index(Full())]["BLEU"]
    else:
        untimed = replace(simulation, speaking_rate=None) if simulation.speaking_rate else simulation
        instances = logged(untimed, Full(), convention, folder / _WHOLE_SENTENCES)
        whole = score(instances, replace(convention, metrics=()))["BLEU"]
    yield [row | {"whole_sentence_BLEU": whole, "BLEU_kept": row["BLEU"] / whole if whole else None} for row in rows]


def model_label(runtime: Runtime) -> str:
    """The model's last name, in characters that mean nothing to a file system, a spreadsheet or a plot."""
    name = runtime.name or runtime.model.config.name_or_path or "model"
    if Path(name) == BUNDLED:
        return "bundled"
    return re.sub(r"[^\w.-]", "_", Path(name).resolve().name).lstrip("_.-") or "model"


def begin_setting(simulation: Simulation, policy: Policy, folder: Path) -> dict[str, Any]:
    """Make the setting's folder, and return the first fields of its row."""
    name = setting_name(policy)
    (folder / name).mkdir(parents=True, exist_ok=True)
    # `simuleval --score-only` reads this.
    write_whole(folder / name / "config.yaml", "source_type: text\ntarget_type: text\n")
    return setting_fields(policy, simulation.num_beams, simulation.runtime.config.unit)


def setting_fields(policy: Policy, num_beams: int, unit: str) -> dict[str, Any]:
    return {
        "setting": setting_name(policy),
        "policy": policy_name(policy),
        "wait_k": policy.k if isinstance(policy, WaitK) else None,
        "threshold": threshold_of(policy),
        "num_beams": num_beams,
        "policy_unit": unit,
    }


def logged(simulation: Simulation, policy: Policy, convention: Convention, path: Path) -> list[Instance]:
    """Every line's result. Those that `path` does not hold yet are added to it as they finish."""
    run = simulation.fingerprint(policy)
    instances, size = _finished(simulation, run, convention.log_unit, path)
    done, total = len(instances), len(simulation.sources)
    if done:
        logger.info("%s already holds %d of the %d lines", path, done, total)
    elif path.exists() and path.stat().st_size:
        logger.warning("%s was made with another model, setting or text, and is replaced", path)
        discard_scores(path.parent if path.name == _WHOLE_SENTENCES else path.parent.parent)
    bar = tqdm(desc=setting_name(policy), total=total, initial=done, unit="line")
    with bar, naming_failures(path), open(path, "ab") as log:
        log.truncate(size)
        for result in simulation.instances(policy, done, bar.update):
            instances.append(replace(result.in_unit(convention.log_unit), run=run))
            log.write(to_line(instances[-1]).encode())
            log.flush()
    return instances


def _finished(simulation: Simulation, run: str, unit: str, path: Path) -> tuple[list[Instance], int]:
    """The leading lines of the log that this very run would write, and their size in bytes."""
    instances = []
    size = 0
    with suppress(FileNotFoundError, ValueError), open(path, "rb") as log:
        for index, (line, source, references) in enumerate(
            zip(log, simulation.sources, simulation.references, strict=False)
        ):
            found = from_line(line.decode(), index)
            expected = replace(found, index=index, source=source, references=list(references), unit=unit, run=run)
            if found != expected or not line.endswith(b"\n"):
                break
            instances.append(found)
            size += len(line)
    return instances, size
