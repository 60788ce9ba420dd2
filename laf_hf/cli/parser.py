"""The flags that several commands share."""

import argparse
from typing import NoReturn

from laf_hf.evaluation.conventions import CONVENTIONS, TOKENIZERS
from laf_hf.evaluation.instances import UNITS
from laf_hf.policies.selection import POLICY_NAMES
from laf_hf.translator import QUANTIZATIONS, Translator


class Parser(argparse.ArgumentParser):
    """Raises on a mistake instead of printing its usage."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"laf {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_languages(parser: Parser) -> None:
    parser.add_argument("--source-lang", metavar="CODE", help="such as en; needed if the model knows several")
    parser.add_argument("--target-lang", metavar="CODE", help="such as de; likewise")


def add_policy(parser: Parser) -> None:
    parser.add_argument("--policy", choices=POLICY_NAMES, help="when to write (default: the model's)")
    parser.add_argument("--wait-k", type=int, metavar="K", help="stay K words behind the source")
    parser.add_argument("--threshold", type=float, metavar="T", help="an adaptive policy's dial: higher waits longer")


def add_beams(parser: Parser) -> None:
    parser.add_argument("--num-beams", type=int, default=1, metavar="N", help="search once the source has ended")


def add_convention(parser: Parser) -> None:
    parser.add_argument(
        "--convention",
        choices=CONVENTIONS,
        default="simuleval",
        help="paper: lag in tokens by the hypothesis's length, and lower-cased tokenised BLEU (default: simuleval)",
    )
    parser.add_argument("--latency-unit", choices=UNITS, help="what lag counts (default: the convention's)")
    parser.add_argument("--tokenize", choices=TOKENIZERS, help="BLEU's tokenizer (default: by the target language)")


def model_parser(command: str, description: str | None, several_models: bool = False) -> Parser:
    parser = Parser(command, description)
    parser.add_argument(
        "--model",
        nargs="+" if several_models else None,
        help="a folder or a Hub id (default: the bundled German-English model)",
    )
    add_languages(parser)
    parser.add_argument("--device", help="where to run, such as cuda (default: cpu)")
    parser.add_argument("--quantize", choices=QUANTIZATIONS, help="decode faster on a CPU, with the int8 extra")
    return parser


def load_translator(name: str | None, args: argparse.Namespace) -> Translator:
    return Translator.from_pretrained(
        name, source_lang=args.source_lang, target_lang=args.target_lang, device=args.device, quantize=args.quantize
    )
