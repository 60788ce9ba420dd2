"""Score an instances.log from any toolkit. Several logs are compared with the first by paired bootstrap."""

import json
import logging
from pathlib import Path

from laf_hf.cli.parser import Parser, add_convention
from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.instances import Instance
from laf_hf.evaluation.logs import LOG_NAME, read_log
from laf_hf.evaluation.scores import paired_bootstrap, score
from laf_hf.evaluation.table import print_table
from laf_hf.text.files import read_references

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    parser = Parser("score", __doc__)
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help=f"a log, or a folder with an {LOG_NAME}")
    parser.add_argument("--reference", nargs="+", action="extend", metavar="F", help="use these in place of the log's")
    parser.add_argument("--target-lang", metavar="CODE", help="picks BLEU's tokenizer (default: by the script)")
    add_convention(parser)
    parser.add_argument("--json", action="store_true", help="print a list with a row of scores for each log")
    args = parser.parse_args(argv)

    paths = [path / LOG_NAME if path.is_dir() else path for path in args.logs]
    systems = [_read(path, args.reference) for path in paths]
    for path, system in zip(paths[1:], systems[1:], strict=True):
        _check_paired(paths[0], systems[0], path, system)
    unit = args.latency_unit or (None if args.convention == "paper" else systems[0][0].unit)
    references = [reference for instance in systems[0] for reference in instance.references]
    convention = choose_convention(references, args.target_lang, args.convention, unit, args.tokenize)
    rows = [{"log": str(path)} | score(system, convention) for path, system in zip(paths, systems, strict=True)]
    if len(systems) > 1:
        rows = [row | test for row, test in zip(rows, paired_bootstrap(systems, convention), strict=True)]
    if args.json:
        print(json.dumps(rows, indent=2))
        return
    print_table([row["log"] for row in rows], rows, "Log")
    if len(systems) > 1:
        print(f"+/- spans 95%, and p is against the first log. bootstrap[{rows[0]['bootstrap']}]")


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
        raise ValueError(f"{first_path} has {len(first)} sentences but {path} has {len(other)}; they must be aligned")
    if not first[0].references:
        raise ValueError(f"{first_path} has no references: give --reference")
    for left, right in zip(first, other, strict=True):
        if [text.split() for text in left.references] != [text.split() for text in right.references]:
            raise ValueError(f"{first_path} and {path} have different references at index {left.index}")
