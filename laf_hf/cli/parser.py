"""The flags that several commands share."""

import argparse
from typing import NoReturn

from laf_hf.translator import Translator


class Parser(argparse.ArgumentParser):
    """Raises on a mistake instead of printing its usage."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"laf {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_languages(parser: Parser) -> None:
    parser.add_argument("--source-lang", metavar="CODE", help="such as en; needed if the model knows several")
    parser.add_argument("--target-lang", metavar="CODE", help="such as de; likewise")


def decoding_parser(command: str, description: str | None) -> Parser:
    parser = Parser(command, description)
    parser.add_argument("--model", help="a folder or a Hub id (default: the bundled German-English model)")
    add_languages(parser)
    parser.add_argument("--device", help="where to run, such as cuda (default: cpu)")
    parser.add_argument("--num-beams", type=int, default=1, metavar="N", help="search once the source has ended")
    return parser


def load_translator(args: argparse.Namespace) -> Translator:
    return Translator.from_pretrained(
        args.model, source_lang=args.source_lang, target_lang=args.target_lang, device=args.device
    )
