"""Train and score a set of recipes, and compare them at equal lag. An interrupted study resumes.

Any flag of `laf train` changes the study's shared recipe.
"""

import json
import logging
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from laf_hf.cli.parser import Parser
from laf_hf.cli.systems import add_metrics
from laf_hf.errors import InputError, at_place
from laf_hf.evaluation.analysis.measures import read_links
from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.extra_metrics import load_metrics
from laf_hf.evaluation.report import can_plot, plot_paths
from laf_hf.outputs import write_whole, writing_to
from laf_hf.text.files import read_test_set
from laf_hf.train.arguments import parse_flags
from laf_hf.train.study.plan import Study, System, read_study
from laf_hf.train.study.results import TestSet, thirds
from laf_hf.train.study.runs import last_line, train_all
from laf_hf.train.study.tables import latex, markdown

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    args, flags = _parse(argv)
    study = read_study(args.study, args.output_dir, parse_flags(flags), args.own_policies, args.threshold or ())
    chosen = _chosen(study, args.only)
    test_sets = _test_sets(study, args.device, args.metrics)
    untrained = list(dict.fromkeys(item for system in chosen for item in system.all_runs if not item.is_trained))
    if args.plan:
        for item in untrained:
            print(item.write_recipe())
        return
    with writing_to(study.folder):
        _discard_results(study.folder)
        failed = train_all(untrained, args.jobs, args.accelerate_config)
        if ready := [system for system in study.systems if all(item.is_trained for item in system.all_runs)]:
            _report({part: found for item in test_sets for part, found in item.results(ready).items()}, study.folder)
    if absent := [system.name for system in study.systems if system not in ready]:
        logger.warning("Not trained yet, and so not in the table: %s", "; ".join(absent))
    if failed:
        raise InputError(f"{len(failed)} of the runs failed. {failed[0].log} ends: {last_line(failed[0].log)}")


def _parse(argv: list[str]) -> tuple[Namespace, list[str]]:
    parser = Parser("study", __doc__)
    parser.add_argument("study", type=Path, metavar="STUDY.yaml")
    parser.add_argument("--output-dir", type=Path, help="where models and results go (default: the study's output_dir)")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="runs to train at once on a CPU")
    parser.add_argument("--only", nargs="+", metavar="SYSTEM", help="train no other systems than these")
    parser.add_argument("--plan", action="store_true", help="write and list the untrained runs' recipes, and stop")
    parser.add_argument("--accelerate-config", type=Path, metavar="F", help="train by `accelerate launch` with it")
    parser.add_argument("--device", help="where to score, such as cuda (default: cpu)")
    own = "module:Class to score every system under; any other value is the flag of laf train"
    parser.add_argument("--policy", action="append", default=[], metavar="P", help=own)
    parser.add_argument("--threshold", nargs="+", type=float, metavar="T", help="the values to score module:Class at")
    add_metrics(parser)
    args, flags = parser.parse_known_args(argv)
    args.own_policies = [name for name in args.policy if ":" in name]
    flags += [f"--policy={name}" for name in args.policy if ":" not in name]
    if args.threshold and not args.own_policies:
        raise InputError("--threshold needs --policy module:Class; other thresholds go in the study's file")
    if args.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {args.jobs}")
    if args.accelerate_config and args.jobs > 1:
        raise InputError("--accelerate-config gives each run all of its devices, so --jobs must be 1")
    return args, flags


def _chosen(study: Study, names: list[str] | None) -> list[System]:
    systems = {system.name: system for system in study.systems}
    if unknown := [name for name in names or () if name not in systems]:
        raise InputError(f"the study has no system {unknown[0]!r}; choose from {'; '.join(systems)}")
    return [systems[name] for name in names or systems]


def _test_sets(study: Study, device: str | None, requests: list[str]) -> list[TestSet]:
    """Made before any training, so that a faulty test set costs nothing."""
    language = study.systems[0].all_models[0].settings.get("target_lang")
    metrics = load_metrics(requests)
    test_sets = []
    for name, files in study.tests.items():
        sources, references = read_test_set(files.source, files.references)
        firsts = [row[0] for row in references]
        convention = choose_convention(firsts, language, study.convention, study.latency_unit, metrics=metrics)
        parts = {name: list(range(len(sources)))}
        if files.alignment is not None:
            links = read_links(Path(files.alignment), sources, firsts)
            with at_place(files.alignment):
                parts |= thirds(name, links)
            if taken := (parts.keys() - {name}) & study.tests.keys():
                raise InputError(f"the test set {min(taken)!r} needs another name, since a third of {name!r} gets that")
        test_sets.append(TestSet(sources, references, convention, study.folder / "logs" / name, device, parts))
    return test_sets


def _discard_results(folder: Path) -> None:
    """They are made again from the logs. Each test set has a folder of those, and its plots."""
    tests = {}
    with suppress(OSError, ValueError):
        tests = json.loads((folder / "results.json").read_bytes())
    paths = [folder / f"results.{form}" for form in ("json", "md", "tex")]
    for name in {*tests, *(path.name for path in folder.glob("logs/*"))}:
        for quality in ("BLEU", *tests.get(name, {}).get("metrics", ())):
            paths += plot_paths(folder, quality, name)
    for path in paths:
        path.unlink(missing_ok=True)


def _report(results: dict[str, Any], folder: Path) -> None:
    table = markdown(results)
    write_whole(folder / "results.json", json.dumps(results, indent=2) + "\n")
    write_whole(folder / "results.md", table)
    write_whole(folder / "results.tex", latex(results))
    print(table)
    if can_plot():
        from laf_hf.evaluation.plot import plot_study

        for name, test in results.items():
            for quality in ("BLEU", *test["metrics"]):
                plot_study(test, quality, plot_paths(folder, quality, name))
