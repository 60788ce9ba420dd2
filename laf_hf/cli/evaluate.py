"""Score a model's quality and lag, for one or more settings."""

import logging
from argparse import ArgumentTypeError
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from laf_hf.cli.parser import decoding_parser, load_translator
from laf_hf.configuration_laf import LafConfig
from laf_hf.decoding.engine import check_beams
from laf_hf.evaluation.scores import LATENCY_METRICS
from laf_hf.evaluation.sweep import sweep
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import ADAPTIVE, POLICY_NAMES, select_policy
from laf_hf.text.files import read_parallel

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    parser = decoding_parser("evaluate", __doc__)
    parser.add_argument("--source", required=True, help="source text, a sentence a line")
    parser.add_argument("--reference", required=True, help="its translation, line by line")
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
    args = parser.parse_args(argv)
    check_beams(args.num_beams)

    pairs = list(read_parallel(args.source, args.reference))
    sources, references = [source for source, _ in pairs], [reference for _, reference in pairs]
    for path, lines in ((args.source, sources), (args.reference, references)):
        if not any(line.strip() for line in lines):
            raise ValueError(f"{path} holds no sentences")
    translator = load_translator(args)
    policies = _policies(translator.model.config, args.policy or [], args.wait_k or [], args.threshold or [])
    rows = sweep(translator, sources, references, policies, args.output_dir, args.num_beams)
    _print_table(rows)
    if find_spec("matplotlib") is None:
        logger.warning("No plot was drawn: it needs matplotlib, which the `plot` extra installs")
    else:
        from laf_hf.evaluation.plot import plot_curves

        plot_curves(rows, args.output_dir / "quality-lag.png")


def _dial(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise ArgumentTypeError(f"expected a number, or POLICY=number, not {text!r}") from None


def _policies(config: LafConfig, names: list[str], lags: list[int], dials: list[tuple[str, float]]) -> list[Policy]:
    adaptive = [name for name in dict.fromkeys(names) if name in ADAPTIVE]
    if len(adaptive) > 1 and not all(name for name, _ in dials):
        raise ValueError(f"each policy's dial has its own scale: write --threshold {adaptive[0]}=T {adaptive[1]}=T")
    implied = next(iter(adaptive or names), None)
    policies = [select_policy(config, wait_k=k) for k in lags]
    policies += [select_policy(config, name or implied, threshold=value) for name, value in dials]
    dialled = {policy.name for policy in policies}
    policies += [select_policy(config, name) for name in names if name not in dialled]
    return list(dict.fromkeys(policies)) or [select_policy(config)]


def _print_table(rows: list[dict[str, Any]]) -> None:
    metrics = ("BLEU", "chrF", *LATENCY_METRICS)
    table = Table("Setting", *(Column(name, justify="right") for name in metrics), box=None)
    for row in rows:
        cells = ("-" if row[name] is None else f"{row[name]:.2f}" for name in metrics)
        table.add_row(row["setting"], *cells)
    Console().print(table)
    print(f"k counts {rows[0]['policy_unit']}s. {rows[0]['signature']}")
