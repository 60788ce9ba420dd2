"""Save a pretrained translator as a laf-hf model."""

import logging
from pathlib import Path

from laf_hf.backends.base import Prompt
from laf_hf.cli.parser import Parser, add_languages, add_prompt
from laf_hf.errors import InputError
from laf_hf.hub.folder import holds_model
from laf_hf.loading.checkpoints import load_model
from laf_hf.loading.choice import locate
from laf_hf.outputs import writing_to
from laf_hf.translator import Translator

logger = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    parser = Parser("convert", __doc__)
    parser.add_argument("--model", required=True, help="a Marian, M2M100, NLLB, mBART-50 or T5 folder or Hub id")
    add_languages(parser)
    add_prompt(parser)
    parser.add_argument("--output-dir", required=True, type=Path, help="where the model goes")
    args = parser.parse_args(argv)

    with writing_to(args.output_dir):
        if holds_model(args.output_dir):
            raise InputError(f"{args.output_dir} already holds a model: choose another --output-dir")
        prompt = Prompt(args.source_lang, args.target_lang, args.prompt)
        loaded = load_model(locate(args.model, prompt, {}), prompt, native_for="laf convert")
        translator = Translator(loaded.model, loaded.tokenizer)
        loaded.complete(translator.runtime)
        translator.save_pretrained(args.output_dir)
    logger.info("Saved the model in %s", args.output_dir)
