"""Run the paper's analyses of position bias and length prediction, and write them as one page."""

import json
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from laf_hf.backends.native.runtime import NativeRuntime
from laf_hf.cli.systems import System, load_systems, systems_parser, target_language
from laf_hf.errors import InputError, at_place
from laf_hf.evaluation.analysis.measures import align, inversions, read_links
from laf_hf.evaluation.analysis.numbers import Analysis, Corpus
from laf_hf.evaluation.analysis.traces import fits
from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.instances import Instance
from laf_hf.outputs import write_whole, writing_to
from laf_hf.text.files import read_test_set

_NO_ALIGNER = "it needs --alignment, or eflomal, which the `align` extra installs"
_NO_REORDERING = "it does not apply, since no line has any reordering"


def run(argv: list[str]) -> None:
    parser = systems_parser("analyze", __doc__)
    parser.add_argument("--alignment", type=Path, metavar="F", help="links such as 0-1 from source to reference words")
    parser.add_argument("--line", type=int, metavar="N", help="the line whose attention is drawn, counted from 1")
    args = parser.parse_args(argv)
    if args.quantize or args.base_url:
        flag = "--quantize" if args.quantize else "--base-url"
        raise InputError(f"laf analyze watches the exact attention, so {flag} does not apply")
    if find_spec("matplotlib") is None:
        raise ImportError("laf analyze needs matplotlib, which the `plot` extra installs")
    with writing_to(args.output_dir):
        _analyze(args)


def _analyze(args: Namespace) -> None:
    from laf_hf.evaluation.analysis.report import render

    sources, references = read_test_set(args.source, args.reference)
    firsts = [row[0] for row in references]
    links = read_links(args.alignment, sources, firsts) if args.alignment else None
    systems = load_systems(args)
    if stock := [system.label for system in systems if not isinstance(system.translator.runtime, NativeRuntime)]:
        raise InputError(f"laf analyze watches our own network, and {stock[0]} runs through its stock class")
    lines = _lines(args, systems, sources, references)
    alignment = args.alignment
    if links is None and find_spec("eflomal") is not None:
        align(sources, firsts, alignment := args.output_dir / "eflomal.align")
        links = read_links(alignment, sources, firsts)
    crossings = [] if links is None else [inversions(links[line.index]) for line in lines]
    corpus = Corpus(
        lines,
        choose_convention(firsts, target_language(args, systems)),
        _NO_ALIGNER if links is None else crossings if any(crossings) else _NO_REORDERING,
        None if args.line is None else args.line - 1,
    )
    numbers = {"source": Path(args.source).name, "alignment": alignment and alignment.name}
    numbers |= {"sentences": len(lines), "left_out": len(sources) - len(lines)} | _numbers(corpus, systems)
    write_whole(args.output_dir / "analysis.json", json.dumps(numbers) + "\n")
    write_whole(args.output_dir / "report.html", render(numbers, args.output_dir / "figures"))
    print(args.output_dir / "report.html")


def _lines(args: Namespace, systems: list[System], sources: list[str], references: list[list[str]]) -> list[Instance]:
    """The lines that every model takes as one sentence."""
    lines = []
    for index, (source, given) in enumerate(zip(sources, references, strict=True)):
        with at_place(f"line {index + 1}"):
            if given[0] and all(fits(system.translator, source) for system in systems):
                words = systems[0].translator.runtime.codec.split(source)
                lines.append(Instance(index, "", [], len(words), given, source))
    if not lines:
        raise InputError("every line is blank, or longer than a model's max_source_length")
    if args.line is not None and not any(line.index == args.line - 1 for line in lines):
        raise InputError(f"--line {args.line} is blank, too long, or not among the {len(sources)} lines")
    return lines


def _numbers(corpus: Corpus, systems: list[System]) -> dict[str, Any]:
    alike = sum(line.source_length == corpus.common_length for line in corpus.lines)
    numbers: dict[str, Any] = {
        "common_length": {"words": corpus.common_length, "sentences": alike},
        "reference_duplicates": corpus.duplicates([line.references[0] for line in corpus.lines]),
        "systems": [],
        "models": [],
    }
    for label, translator, policies in systems:
        analysis = Analysis(label, translator, corpus)
        numbers["systems"] += map(analysis.of_setting, policies)
        numbers["models"].append({"name": label, "length_by_lag": analysis.length_by_lag()})
    return numbers
