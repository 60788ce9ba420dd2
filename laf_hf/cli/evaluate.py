"""Score a model's quality and lag, for one or more settings."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from laf_hf.cli.parser import ModelParser
from laf_hf.configuration_laf import LafConfig
from laf_hf.evaluation.scores import LATENCY_METRICS
from laf_hf.evaluation.sweep import setting_name, sweep
from laf_hf.policies._base import Policy
from laf_hf.policies._selection import POLICY_NAMES, select_policy
from laf_hf.text.files import read_parallel
from laf_hf.translator import Translator

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    parser = ModelParser("evaluate", __doc__)
    parser.add_argument("--source", required=True, help="source text, a sentence a line")
    parser.add_argument("--reference", required=True, help="its translation, line by line")
    parser.add_argument("--output-dir", required=True, type=Path, help="where the scores, logs and plot go")
    parser.add_argument("--policy", nargs="+", choices=POLICY_NAMES, help="policies to score (default: the model's)")
    parser.add_argument("--wait-k", nargs="+", type=int, metavar="K", help="the values of k to score wait-k at")
    args = parser.parse_args(argv)

    pairs = list(read_parallel(args.source, args.reference))
    sources, references = [source for source, _ in pairs], [reference for _, reference in pairs]
    for path, lines in ((args.source, sources), (args.reference, references)):
        if not any(line.strip() for line in lines):
            raise ValueError(f"{path} holds no sentences")
    translator = Translator.from_pretrained(args.model, device=args.device)
    policies = _policies(translator.model.config, args.policy or [], args.wait_k or [])
    rows = sweep(translator, sources, references, policies, args.output_dir)
    _print_table(rows)
    if find_spec("matplotlib") is None:
        logger.warning("No plot was drawn: it needs matplotlib, which the `plot` extra installs")
    else:
        from laf_hf.evaluation.plot import plot_curve

        plot_curve(rows, args.output_dir / "quality-lag.png")


def _policies(config: LafConfig, names: list[str], lags: list[int]) -> list[Policy]:
    policies = [select_policy(config, wait_k=k) for k in lags]
    policies += [select_policy(config, name) for name in names if not (name == "wait-k" and lags)]
    return list(dict.fromkeys(policies)) or [select_policy(config)]


def _print_table(rows: list[dict[str, Any]]) -> None:
    metrics = ("BLEU", "chrF", *LATENCY_METRICS)
    table = Table("Setting", *(Column(name, justify="right") for name in metrics), box=None)
    for row in rows:
        cells = ("-" if row[name] is None else f"{row[name]:.2f}" for name in metrics)
        table.add_row(setting_name(row["policy"], row["wait_k"]), *cells)
    Console().print(table)
    print(f"k counts {rows[0]['policy_unit']}s. {rows[0]['signature']}")
