"""Score the quality and lag of one or more models, for one or more settings. An interrupted run resumes."""

import json
import logging
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from laf_hf.cli.parser import add_beams, add_convention, add_options, chosen_options
from laf_hf.cli.systems import load_systems, systems_parser, target_language
from laf_hf.decoding.sentence import check_beams
from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.simulation import Simulation
from laf_hf.evaluation.sweep import sweep
from laf_hf.evaluation.table import print_table, write_table
from laf_hf.evaluation.talks import sweep_talks
from laf_hf.policies import Full
from laf_hf.text.files import read_test_set
from laf_hf.text.speech import as_recognised

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    args = _parse(argv)
    sources, references = read_test_set(args.source, args.reference)
    if args.recognised:
        sources = [as_recognised(source) or source for source in sources]
    systems = load_systems(args)
    firsts, language = [row[0] for row in references], target_language(args, systems)
    convention = choose_convention(firsts, language, args.convention, args.latency_unit, args.tokenize)
    if args.stream and convention.unit == "token":
        raise ValueError("--stream counts lag in words or characters: pass --latency-unit word")
    rows: list[dict[str, Any]] = []
    chosen = [chosen_options(args, system.translator) for system in systems]
    for (label, translator, policies), options in zip(systems, chosen, strict=True):
        runtime = translator.runtime
        simulation = Simulation(runtime, sources, references, args.num_beams, args.speaking_rate, options=options)
        earlier, folder = rows, args.output_dir / label if len(systems) > 1 else args.output_dir
        for so_far in (sweep_talks if args.stream else sweep)(simulation, policies, convention, folder):
            rows = earlier + [{"model": label} | row for row in so_far]
            (args.output_dir / "scores.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
    _report(rows, args.output_dir, several_models=len(systems) > 1)


def _parse(argv: list[str]) -> Namespace:
    parser = systems_parser("evaluate", __doc__)
    add_beams(parser)
    add_options(parser)
    add_convention(parser)
    parser.add_argument("--recognised", action="store_true", help="drop the source's case and punctuation first")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--stream", action="store_true", help="join the lines, and let the stream find their ends")
    mode.add_argument(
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


def _report(rows: list[dict[str, Any]], folder: Path, several_models: bool) -> None:
    write_table(rows, folder / "scores.tsv")
    print_table([f"{row['model']} " * several_models + row["setting"] for row in rows], rows, "Setting")
    print(f"k counts {' or '.join(sorted({row['policy_unit'] + 's' for row in rows}))}.")
    if find_spec("matplotlib") is None:
        logger.warning("No plot was drawn: it needs matplotlib, which the `plot` extra installs")
    else:
        from laf_hf.evaluation.plot import Mark, plot_curves

        marks = []
        for row in rows:
            is_whole, value = row["policy"] == Full.name, row["threshold"] if row["wait_k"] is None else row["wait_k"]
            curve = f"{row['model']}: " * several_models + ("whole sentences" if is_whole else row["policy"])
            marks.append(Mark(curve, "" if value is None else f"{value:g}", row["LAAL"], row["BLEU"], is_whole))
        unit = "source tokens" if rows[0]["latency_unit"] == "token" else "source words"
        plot_curves(marks, "LAAL", unit, folder / "quality-lag.png")
