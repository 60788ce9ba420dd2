"""Translate a file, or standard input as it arrives. Each line is a sentence."""

import json
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from tqdm import tqdm

from laf_hf.cli.parser import add_beams, load_translator, model_parser
from laf_hf.decoding.utterance import MAX_WORD_CHARACTERS
from laf_hf.policies.selection import POLICY_NAMES, select_policy
from laf_hf.stream import Stream, Word
from laf_hf.text.files import expecting_utf8, read_lines
from laf_hf.text.live import arriving_words
from laf_hf.translator import Translation


def run(argv: list[str]) -> None:
    parser = model_parser("translate", __doc__)
    add_beams(parser)
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="UTF-8 text (default: standard input)")
    parser.add_argument("--policy", choices=POLICY_NAMES, help="when to write (default: the model's)")
    parser.add_argument("--wait-k", type=int, metavar="K", help="stay K words behind the source")
    parser.add_argument("--threshold", type=float, metavar="T", help="an adaptive policy's dial: higher waits longer")
    parser.add_argument("--json", action="store_true", help="print a JSON object per line, with the delays")
    args = parser.parse_args(argv)

    from_stdin = args.file == "-"
    with nullcontext(sys.stdin.buffer) if from_stdin else open(args.file, "rb") as source:
        translator = load_translator(args.model, args)
        policy = select_policy(translator.model.config, args.policy, args.wait_k, args.threshold)
        if not from_stdin and stat.S_ISREG(os.fstat(source.fileno()).st_mode):
            # All of a file is there already, so its lines can share batches. The result is the same.
            results = translator._translations(read_lines(args.file), policy, args.num_beams)
            for result in tqdm(results, unit="line", delay=5, disable=sys.stdout.isatty()):
                _write((_as_json(result) if args.json else result.text) + "\n")
        else:
            reader: Any = source
            words = arriving_words(iter(reader.read1, b""), MAX_WORD_CHARACTERS)
            with expecting_utf8("standard input" if from_stdin else args.file):
                stream = translator.stream(policy=policy, num_beams=args.num_beams, segmentation="manual")
                _translate_live(stream, words, args.json)


def _translate_live(stream: Stream, arrivals: Iterable[tuple[str, bool]], as_json: bool) -> None:
    source: list[str] = []
    target: list[Word] = []
    line = 1
    for word, ends_line in arrivals:
        source += word.split()
        try:
            new = stream.push(word, final=ends_line)
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        for committed in new:
            if not as_json:
                _write(f" {committed.text}" if target else committed.text)
            target.append(committed)
        if ends_line:
            reason = stream.finish_reason if source and stream.finish_reason else "eos"
            text, delays = " ".join(item.text for item in target), [item.delay for item in target]
            _write((_as_json(Translation(" ".join(source), text, delays, reason)) if as_json else "") + "\n")
            source, target, line = [], [], line + 1


def _as_json(result: Translation) -> str:
    record = {
        "source": " ".join(result.source.split()),
        "prediction": result.text,
        "delays": result.delays,
        "finish_reason": result.finish_reason,
    }
    return json.dumps(record, ensure_ascii=False)


def _write(text: str) -> None:
    """UTF-8 whatever the locale, and at once."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
