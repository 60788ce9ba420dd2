"""Teach a translator to stream better at the same lag, from source text alone. The same command resumes a run."""

import logging
from argparse import Namespace
from contextlib import nullcontext
from math import inf
from pathlib import Path

from laf_hf.cli.parser import Parser, add_languages, add_prompt
from laf_hf.errors import InputError
from laf_hf.outputs import writing_to
from laf_hf.train.adapt.fitting import Fitter
from laf_hf.train.adapt.run import DEFAULT_STEPS, Adaptation, adapt
from laf_hf.translator import Translator


def run(argv: list[str]) -> None:
    parser = Parser("adapt", __doc__)
    parser.add_argument("--model", required=True, help="a folder or a Hub id")
    add_languages(parser)
    add_prompt(parser)
    parser.add_argument("--dtype", help="such as bfloat16, for an LLM (default: float32 on a CPU)")
    text = "text in the source language"
    parser.add_argument("--source", required=True, nargs="+", action="extend", type=Path, metavar="F", help=text)
    parser.add_argument("--output-dir", required=True, type=Path, help="where the model goes")
    parser.add_argument("--lag", type=float, metavar="N", help="make the default threshold one that gives this LAAL")
    text = "every stage grows with it (default: %(default)s)"
    parser.add_argument("--max-steps", type=int, default=DEFAULT_STEPS, metavar="N", help=text)
    parser.add_argument("--head-only", action="store_true", help="learn when to wait, and no future vectors")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--overwrite-output-dir", action="store_true", help="replace a model or a run that is there")
    args = parser.parse_args(argv)
    if args.max_steps < 1:
        raise InputError(f"--max-steps must be at least 1, not {args.max_steps}")
    if args.lag is not None and not 0 < args.lag < inf:
        raise InputError(f"--lag must be a number of words above 0, not {args.lag}")
    if not 0 <= args.seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {args.seed}")
    if Path(args.model).resolve() == args.output_dir.resolve():
        raise InputError("--output-dir is the folder of --model: choose another, so that a failed run loses nothing")
    job = Adaptation(
        args.source, args.output_dir, args.max_steps, args.lag, args.head_only, args.seed, args.overwrite_output_dir
    )
    for path in job.sources:  # before the model is fetched
        path.stat()
    fitter = Fitter(job.work_folder, job.seed)
    with writing_to(job.output_dir) if fitter.processes.is_main_process else nullcontext():
        job.check_folder()
        _adapt(args, job, fitter)


def _adapt(args: Namespace, job: Adaptation, fitter: Fitter) -> None:
    if not fitter.processes.is_main_process:
        logging.getLogger("laf_hf").setLevel(logging.ERROR)
    options = {name: getattr(args, name) for name in ("source_lang", "target_lang", "prompt", "dtype")}
    device = fitter.processes.device
    with fitter.processes.main_process_first():
        translator = Translator.from_pretrained(
            args.model, device=None if device.type == "cpu" else str(device), **options
        )
    adapt(translator, job, fitter)
