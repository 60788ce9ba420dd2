"""The flags that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from laf_hf.backends.onnx.float_graph import QUANTIZATIONS
from laf_hf.errors import InputError
from laf_hf.loading.checkpoints import named_model_class
from laf_hf.policies.selection import POLICY_NAMES, named_policy
from laf_hf.source.ends import SENTENCE_PAUSE
from laf_hf.source.options import Options
from laf_hf.translator import Translator, load_translators

POLICIES = f"{', '.join(POLICY_NAMES)}, or your own as module:Class"


class Parser(argparse.ArgumentParser):
    """Raises on a mistake instead of printing its usage."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"laf {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def add_languages(parser: Parser, several_targets: bool = False) -> None:
    parser.add_argument("--source-lang", metavar="CODE", help="such as en; needed if the model knows several")
    several: Any = {"nargs": "+", "action": "extend"} if several_targets else {}
    parser.add_argument("--target-lang", metavar="CODE", help="such as de; likewise", **several)


def add_asr(parser: Parser, default: str = "none") -> None:
    text = f"a recogniser for audio, such as Whisper or wav2vec2: a folder or a Hub id (default: {default})"
    parser.add_argument("--asr", metavar="MODEL", help=text)
    parser.add_argument("--hints", metavar="FILE", help="names and terms that the recogniser should expect, one a line")
    parser.add_argument("--replace", metavar="FILE", help="two columns: what is misheard, and what to write for it")


def add_prompt(parser: Parser) -> None:
    parser.add_argument("--prompt", metavar="TEXT", help="an LLM's request or a T5's task, with {source} for the text")


def add_policy(parser: Parser) -> None:
    parser.add_argument(
        "--policy", type=_imported(named_policy), metavar="P", help=f"when to write: {POLICIES} (default: the model's)"
    )
    parser.add_argument("--wait-k", type=int, metavar="K", help="stay K words behind the source")
    parser.add_argument("--threshold", type=float, metavar="T", help="of an adaptive policy: higher waits longer")


def add_beams(parser: Parser) -> None:
    parser.add_argument("--num-beams", type=int, default=1, metavar="N", help="search once the source has ended")


def add_options(parser: Parser, has_pauses: bool = False, several_targets: bool = False) -> None:
    parser.add_argument("--glossary", metavar="FILE", help="terms and their translations, or names to keep")
    if several_targets:
        text = "terms for one target; --glossary is the first target's, and its names hold for all"
        parser.add_argument("--glossary-for", nargs=2, action="append", default=[], metavar=("CODE", "FILE"), help=text)
    parser.add_argument("--no-repair", dest="repair", action="store_false", help="give the model the source as it is")
    parser.add_argument("--no-guards", dest="guards", action="store_false", help="show whatever the model writes")
    parser.set_defaults(sentence_pause=SENTENCE_PAUSE)
    if has_pauses:
        text = "from which a pause speaks for a sentence's end (default: %(default)s)"
        parser.add_argument("--sentence-pause", type=float, metavar="SECONDS", help=text)


def chosen_options(args: argparse.Namespace, translator: Translator, segmentation: str = "manual") -> Options:
    glossary = translator.runtime.glossary(args.glossary)
    return Options(segmentation, args.repair, args.guards, glossary, args.sentence_pause)


def model_parser(
    command: str, description: str | None, several_models: bool = False, several_targets: bool = False
) -> Parser:
    parser = Parser(command, description)
    parser.add_argument(
        "--model",
        nargs="+" if several_models or several_targets else None,
        help="a folder, a Hub id, or auto to choose by the languages (default: auto, or with no pair the bundled one)"
        + "; or one for each target language" * several_targets,
    )
    parser.add_argument(
        "--model-class",
        nargs="+" if several_models else None,
        type=_imported(named_model_class),
        metavar="module:Class",
        help="your own subclass of the model" + "; or one for each model" * several_models,
    )
    add_languages(parser, several_targets)
    add_prompt(parser)
    parser.add_argument("--dtype", help="such as bfloat16 (default: float32 on a CPU)")
    parser.add_argument("--device", help="where to run, such as cuda (default: cpu)")
    parser.add_argument("--quantize", choices=QUANTIZATIONS, help="decode faster on a CPU, with the int8 extra")
    text = "a server that runs the model, such as vLLM or Ollama; its key is taken from LAF_SERVED_API_KEY"
    parser.add_argument("--base-url", metavar="URL", help=text)
    parser.add_argument("--served-model", metavar="NAME", help="that server's name for the model, if it has several")
    parser.add_argument("--retry-seconds", type=float, metavar="N", help="how long to try that server (default: 120)")
    return parser


def load_translator(name: str | None, args: argparse.Namespace, **changes: Any) -> Translator:
    options = loading_options(args) | changes
    return Translator.from_pretrained(name, source_lang=args.source_lang, target_lang=args.target_lang, **options)


def load_targets(args: argparse.Namespace) -> list[Translator]:
    return load_translators(args.model, args.source_lang, args.target_lang or [], **loading_options(args))


def loading_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {flag: getattr(args, flag) for flag in ("prompt", "dtype", "device", "quantize", "model_class")}
    # Only if they are given, since an output folder's record holds a digest of these options.
    serving = {flag: getattr(args, flag) for flag in ("base_url", "served_model", "retry_seconds")}
    return options | {flag: value for flag, value in serving.items() if value is not None}


def _imported(find: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(name: str) -> Any:
        try:
            return find(name)
        except InputError as error:  # argparse would replace its message
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert
