"""What the commands that score have in common: a test set, models with their settings, and a convention."""

from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import NamedTuple

from laf_hf.cli.parser import POLICIES, Parser, load_translator, model_parser
from laf_hf.errors import InputError
from laf_hf.evaluation.conventions import CONVENTIONS, TOKENIZERS
from laf_hf.evaluation.instances import UNITS
from laf_hf.evaluation.sweep import choose_settings, model_label
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import named_policy
from laf_hf.translator import Translator


class System(NamedTuple):
    label: str
    translator: Translator
    policies: list[Policy]


def systems_parser(command: str, description: str | None) -> Parser:
    parser = model_parser(command, description, several_models=True)
    parser.add_argument("--source", required=True, help="source text, a sentence a line")
    parser.add_argument(
        "--reference", required=True, nargs="+", action="extend", metavar="F", help="its translations, line by line"
    )
    parser.add_argument("--output-dir", required=True, type=Path, help="where the results go")
    parser.add_argument("--policy", nargs="+", metavar="P", help=f"each of {POLICIES} (default: the model's)")
    parser.add_argument("--wait-k", nargs="+", type=int, metavar="K", help="the values of k to run wait-k at")
    parser.add_argument(
        "--threshold",
        nargs="+",
        type=_threshold,
        metavar="[POLICY=]T",
        help="the thresholds to run an adaptive policy at; name the policy if there are several, as in align-att=2",
    )
    return parser


def add_convention(parser: Parser) -> None:
    parser.add_argument(
        "--convention",
        choices=CONVENTIONS,
        default="simuleval",
        help="paper: lag in tokens by the hypothesis's length, and lower-cased tokenised BLEU (default: simuleval)",
    )
    parser.add_argument("--latency-unit", choices=UNITS, help="what lag counts (default: the convention's)")
    parser.add_argument("--tokenize", choices=TOKENIZERS, help="BLEU's tokenizer (default: by the target language)")
    add_metrics(parser)


def add_metrics(parser: Parser) -> None:
    text = "more quality metrics, as evaluate.load names them, such as comet; NAME:FIELD,OPTION=VALUE chooses more"
    parser.add_argument("--metrics", nargs="+", action="extend", default=[], metavar="NAME", help=text)


def load_systems(args: Namespace) -> list[System]:
    """All at once, so that a mistake in the last costs no decoding."""
    for policy in args.policy or ():
        named_policy(policy)  # before any model is loaded
    names = args.model or [None]
    kinds = args.model_class or [None]
    if len(kinds) not in (1, len(names)):
        raise InputError(f"name one --model-class, or one for each model, not {len(kinds)} for {len(names)}")
    models = dict.fromkeys(zip(names, kinds * len(names), strict=False))
    translators = [load_translator(name, args, model_class=kind) for name, kind in models]
    if args.base_url and len({item.runtime.model.server.model for item in translators}) < len(translators):
        raise InputError("the server would run the same model for two of these: name each as the server does")
    configs = [translator.config for translator in translators]
    settings = choose_settings(configs, args.policy or [], args.wait_k or [], args.threshold or [])
    return list(map(System, _labels(translators), translators, settings))


def target_language(args: Namespace, systems: list[System]) -> str | None:
    return args.target_lang or next(filter(None, (system.translator.config.target_lang for system in systems)), None)


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise ArgumentTypeError(f"expected a number, or POLICY=number, not {text!r}") from None


def _labels(translators: list[Translator]) -> list[str]:
    labels = [model_label(translator.runtime) for translator in translators]
    if len({label.lower() for label in labels}) == len(labels):
        return labels
    return [f"{number}-{label}" for number, label in enumerate(labels, start=1)]
