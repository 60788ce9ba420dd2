"""Score the quality and lag of one or more models, for one or more settings. An interrupted run resumes."""

import json
import logging
import re
from argparse import ArgumentTypeError, Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from laf_hf.cli.parser import add_convention, decoding_parser, load_translator
from laf_hf.decoding.engine import check_beams
from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.settings import choose_settings
from laf_hf.evaluation.simulation import Simulation
from laf_hf.evaluation.sweep import sweep
from laf_hf.evaluation.table import print_table, write_table
from laf_hf.policies.selection import POLICY_NAMES
from laf_hf.text.files import read_lines, read_references

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    args = _parse(argv)
    sources = list(read_lines(args.source))
    references = read_references(args.reference, args.source, len(sources))
    first_references = [row[0] for row in references]
    for path, lines in ((args.source, sources), (args.reference[0], first_references)):
        if not any(line.strip() for line in lines):
            raise ValueError(f"{path} holds no sentences")
    names = list(dict.fromkeys(args.model or [None]))
    # All at once, so that a mistake in the last costs no decoding.
    translators = [load_translator(name, args) for name in names]
    configs = [translator.config for translator in translators]
    settings = choose_settings(configs, args.policy or [], args.wait_k or [], args.threshold or [])
    language = args.target_lang or next((config.target_lang for config in configs if config.target_lang), None)
    convention = choose_convention(first_references, language, args.convention, args.latency_unit, args.tokenize)

    rows: list[dict[str, Any]] = []
    for label, translator, policies in zip(_labels(names), translators, settings, strict=True):
        simulation = Simulation(translator, sources, references, args.num_beams, args.speaking_rate)
        earlier, folder = rows, args.output_dir / label if len(names) > 1 else args.output_dir
        for so_far in sweep(simulation, policies, convention, folder):
            rows = earlier + [{"model": label} | row for row in so_far]
            (args.output_dir / "scores.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
    _report(rows, args.output_dir, several_models=len(names) > 1)


def _parse(argv: list[str]) -> Namespace:
    parser = decoding_parser("evaluate", __doc__, several_models=True)
    parser.add_argument("--source", required=True, help="source text, a sentence a line")
    parser.add_argument(
        "--reference", required=True, nargs="+", action="extend", metavar="F", help="its translations, line by line"
    )
    parser.add_argument("--output-dir", required=True, type=Path, help="where the scores, logs and plot go")
    parser.add_argument("--policy", nargs="+", choices=POLICY_NAMES, help="policies to score (default: the model's)")
    parser.add_argument("--wait-k", nargs="+", type=int, metavar="K", help="the values of k to score wait-k at")
    parser.add_argument(
        "--threshold",
        nargs="+",
        type=_dial,
        metavar="[POLICY=]T",
        help="the values of an adaptive policy's dial; name the policy if there are several, as in align-att=2",
    )
    add_convention(parser)
    parser.add_argument(
        "--speaking-rate",
        type=float,
        metavar="R",
        help="source words a second, such as 2.5: time each word, and add computation-aware lag",
    )
    args = parser.parse_args(argv)
    check_beams(args.num_beams)
    if args.speaking_rate is not None and not 0 < args.speaking_rate < float("inf"):
        raise ValueError(f"--speaking-rate must be a number above 0, not {args.speaking_rate}")
    return args


def _dial(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise ArgumentTypeError(f"expected a number, or POLICY=number, not {text!r}") from None


def _labels(names: list[str | None]) -> list[str]:
    """Each model's last name, in characters that mean nothing to a file system, a spreadsheet or a plot."""
    labels = [
        re.sub(r"[^\w.-]", "_", Path(name or "bundled").resolve().name).lstrip("_.-") or "model" for name in names
    ]
    if len({label.lower() for label in labels}) == len(labels):
        return labels
    return [f"{number}-{label}" for number, label in enumerate(labels, start=1)]


def _report(rows: list[dict[str, Any]], folder: Path, several_models: bool) -> None:
    write_table(rows, folder / "scores.tsv")
    print_table([f"{row['model']} " * several_models + row["setting"] for row in rows], rows, "Setting")
    print(f"k counts {' or '.join(sorted({row['policy_unit'] + 's' for row in rows}))}.")
    if find_spec("matplotlib") is None:
        logger.warning("No plot was drawn: it needs matplotlib, which the `plot` extra installs")
    else:
        from laf_hf.evaluation.plot import plot_curves

        plot_curves(rows, folder / "quality-lag.png")
