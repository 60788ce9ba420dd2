"""Score instances.logs from any toolkit. Logs are compared by paired bootstrap, and curves at equal lag."""

import json
import logging
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from laf_hf.cli.parser import Parser
from laf_hf.cli.systems import add_convention
from laf_hf.errors import InputError
from laf_hf.evaluation.conventions import Convention, choose_convention
from laf_hf.evaluation.curves import Point, gains, points_at, resamplers
from laf_hf.evaluation.extra_metrics import load_metrics
from laf_hf.evaluation.instances import LOG_NAME, Instance, read_log
from laf_hf.evaluation.latex import tabular
from laf_hf.evaluation.report import Cells, gain_table, print_scores, print_table, score_table
from laf_hf.evaluation.scores import paired_bootstrap, score
from laf_hf.outputs import write_whole
from laf_hf.policies import Full
from laf_hf.text.files import read_references

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    args = _parse(argv)
    points = _points(args)
    systems = [_read(point.path, args.reference) for point in points]
    for point, system in zip(points[1:], systems[1:], strict=True):
        _check_paired(points[0].path, systems[0], point.path, system)
    unit = args.latency_unit or (None if args.convention == "paper" else systems[0][0].unit)
    references = [reference for instance in systems[0] for reference in instance.references]
    metrics = load_metrics(args.metrics)
    convention = choose_convention(references, args.target_lang, args.convention, unit, args.tokenize, metrics)
    rows = [{"log": str(point.path)} | score(item, convention) for point, item in zip(points, systems, strict=True)]
    if len(systems) > 1:
        rows = [row | test for row, test in zip(rows, paired_bootstrap(systems, convention), strict=True)]
    compared = _compare_curves(args, points, rows, systems, convention) if points[0].curve is not None else []
    table = score_table([row["log"] for row in rows], rows, "Log", [metric.label for metric in metrics])
    if args.latex:
        write_whole(args.latex, "\n".join(tabular(*cells) for cells in (table, *compared)))
    if args.json:
        print(json.dumps(rows, indent=2))
        return
    print_scores(table, rows)
    if len(systems) > 1:
        print(f"+/- spans 95%, and p is against the first log. bootstrap[{rows[0]['bootstrap']}]")
    for cells in compared:
        print_table(cells)
    if compared:
        baseline = args.baseline or points[0].curve
        print(f"The baseline is {baseline}. A setting is compared if two of the baseline's span its lag.")


def _parse(argv: list[str]) -> Namespace:
    parser = Parser("score", __doc__)
    parser.add_argument(
        "logs", nargs="*", type=Path, metavar="LOG", help=f"a log, a folder with an {LOG_NAME}, or one of laf evaluate"
    )
    parser.add_argument(
        "--curve", nargs="+", action="append", default=[], metavar=("NAME", "LOG"), help="name some logs as one curve"
    )
    parser.add_argument("--baseline", metavar="NAME", help="the curve to compare the others with (default: the first)")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the curves, as .png, .svg or .pdf")
    parser.add_argument("--latex", type=Path, metavar="FILE", help="write the tables as LaTeX")
    parser.add_argument("--reference", nargs="+", action="extend", metavar="F", help="use these in place of the log's")
    parser.add_argument("--target-lang", metavar="CODE", help="picks BLEU's tokenizer (default: by the script)")
    add_convention(parser)
    parser.add_argument("--json", action="store_true", help="print a list with a row of scores for each log")
    args = parser.parse_args(argv)
    if not args.logs and not args.curve:
        raise InputError("give a LOG, or --curve NAME LOG")
    if lone := [curve[0] for curve in args.curve if len(curve) < 2]:
        raise InputError(f"--curve takes a name and then its logs, and got only {lone[0]!r}")
    if args.plot and find_spec("matplotlib") is None:
        raise ImportError("--plot needs matplotlib, which the `plot` extra installs")
    return args


def _points(args: Namespace) -> list[Point]:
    """Either all lie on curves, or none does. A log that was given no curve lies on that of its policy."""
    found = [(path, points_at(path)) for path in args.logs]
    if sum(points[0].curve is not None for _, points in found) > 1:  # each folder may have the same policies
        found = [(path, [Point(log, name and f"{path} {name}") for log, name in points]) for path, points in found]
    points = [point for _, points in found for point in points]
    points += [point for name, *paths in args.curve for path in paths for point in points_at(Path(path), name)]
    if args.plot or args.baseline or any(point.curve is not None for point in points):
        return [Point(point.path, point.curve or point.setting[0]) for point in points]
    return points


def _compare_curves(
    args: Namespace, points: list[Point], rows: list[dict[str, Any]], systems: list[list[Instance]], scoring: Convention
) -> list[Cells]:
    """Add its curve and that curve's gains to each row, and draw any plots. Returns each score's table of gains."""
    if rows[0]["BLEU"] is None:
        raise InputError(f"{points[0].path} has no references: give --reference")
    if len({system[0].is_speech for system in systems}) > 1:
        raise InputError("some logs count lag in milliseconds and others in words, so they cannot share an axis")
    for point, row in zip(points, rows, strict=True):
        row["curve"] = point.curve
    baseline = args.baseline or str(points[0].curve)
    tables = []
    for quality, resample in resamplers(scoring).items():
        compared = gains(rows, systems, scoring.lag, resample, baseline)
        tables += [gain_table(compared, quality, scoring.lag)] * bool(compared)
        key = "gain_at_equal_lag" if quality == "BLEU" else f"{quality}_gain_at_equal_lag"
        for row in rows:
            if row["curve"] != baseline:
                gain = compared.get(row["curve"])
                row[key] = None if gain is None else {"baseline": baseline, **gain}
        if args.plot and quality != "chrF":
            from laf_hf.evaluation.plot import Mark, plot_curves

            marks = [
                Mark(row["curve"], point.setting[1], row[scoring.lag], row[quality], point.setting[0] == Full.name)
                for point, row in zip(points, rows, strict=True)
            ]
            unit = "ms" if systems[0][0].is_speech else "source tokens" if scoring.unit == "token" else "source words"
            path = args.plot if quality == "BLEU" else args.plot.with_stem(f"{args.plot.stem}.{quality}")
            plot_curves(marks, quality, scoring.lag, unit, [path])
    return tables


def _read(path: Path, reference_files: list[str] | None) -> list[Instance]:
    instances = read_log(path)
    if all(instance.prediction.endswith("</s>") for instance in instances):
        logger.warning("%s: each prediction ends in </s>, which is scored as text, as OmniSTEval does", path)
    if not reference_files:
        return instances
    references = read_references(reference_files, path, [instance.source_length > 0 for instance in instances])
    return [instance.with_references(given) for instance, given in zip(instances, references, strict=True)]


def _check_paired(first_path: Path, first: list[Instance], path: Path, other: list[Instance]) -> None:
    if len(first) != len(other):
        raise InputError(f"{first_path} has {len(first)} sentences but {path} has {len(other)}; they must be aligned")
    if not first[0].references:
        raise InputError(f"{first_path} has no references: give --reference")
    for left, right in zip(first, other, strict=True):
        if [text.split() for text in left.references] != [text.split() for text in right.references]:
            raise InputError(f"{first_path} and {path} have different references at index {left.index}")
