"""Translate a file, or standard input as it arrives. Each line is a sentence, unless ends are to be found."""

import io
import json
import os
import stat
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from laf_hf.cli.many_files import add_files, parse_with_files
from laf_hf.cli.parser import add_beams, add_options, add_policy, chosen_options, load_targets, model_parser
from laf_hf.cli.printing import warn, write
from laf_hf.cli.subtitling import file_translators, subtitles_of, translate_files
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.outputs import writing_to
from laf_hf.policies.selection import select_policy
from laf_hf.source.options import SEGMENTATIONS
from laf_hf.streaming.captions import Word
from laf_hf.streaming.lines import translate_lines
from laf_hf.streaming.stream import Stream
from laf_hf.subtitles.captioning import TIMINGS
from laf_hf.subtitles.cues import FORMATS
from laf_hf.subtitles.files import SUFFIXES
from laf_hf.subtitles.transcripts import read_transcript
from laf_hf.text.files import arriving_words, decoding, read_lines
from laf_hf.text.notices import Notice, as_field, of_one_line
from laf_hf.text.words import join_words
from laf_hf.translator import Translation, Translator

Arrivals = Iterable[tuple[str, bool]]


def run(argv: list[str]) -> None:
    args = _parse(argv)
    if args.output_dir:
        with writing_to(args.output_dir):
            translate_files(args)
        return
    [name] = args.files or ["-"]
    with (
        nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as opened,
        decoding(opened, "standard input" if name == "-" else name, args.source_lang) as encoding,
    ):
        source: Any = opened
        [translator] = load_targets(args)
        is_file = name != "-" and stat.S_ISREG(os.fstat(source.fileno()).st_mode)
        if args.subtitles:
            if is_file and not source.peek(1):
                raise InputError(f"{name} is empty")
            transcript = read_transcript(io.TextIOWrapper(source, encoding))
            [subtitler] = file_translators([translator], args)
            texts = subtitles_of(transcript, subtitler, args, is_quiet=sys.stdout.isatty() or not is_file)
        else:
            texts = _translated_text(translator, source, encoding, name if is_file else None, args)
        for text in texts:
            write(text)


def _translated_text(
    translator: Translator, source: Any, encoding: str, path: str | None, args: Namespace
) -> Iterable[str]:
    """`path` is given if the source is a regular file."""
    runtime = translator.runtime
    policy = select_policy(translator.config, args.policy, args.wait_k, args.threshold)
    options = chosen_options(args, translator, args.segmentation or "manual")
    stream = translator.stream(policy=policy, num_beams=args.num_beams, **vars(options))
    arrivals = arriving_words(iter(source.read1, b""), runtime.codec.split, encoding)
    progress = partial(tqdm, delay=5, disable=sys.stdout.isatty() or not path)
    if options.segmentation == "auto":
        yield from progress(_by_sentence(stream, arrivals, args.json), unit="word")
    elif path:
        # All of a file is there already, so its lines can share batches. The result is the same.
        settings = Settings.of(runtime, policy, num_beams=args.num_beams)
        with progress(unit="line") as bar:
            sources = read_lines(path, args.source_lang)
            lines = translate_lines(runtime, sources, settings, options, after_line=bar.update)
            yield from _whole_lines((line.translation for line in lines), args.json)
    else:
        yield from _by_line(stream, arrivals, args.json)


def _parse(argv: list[str]) -> Namespace:
    parser = model_parser("translate", __doc__, several_targets=True)
    add_policy(parser)
    add_beams(parser)
    add_options(parser, has_pauses=True, several_targets=True)
    add_files(parser, "text, subtitles or a recogniser's JSON (default: standard input)")
    parser.add_argument("--segmentation", choices=SEGMENTATIONS, help="auto finds sentence ends, as --subtitles does")
    parser.add_argument("--json", action="store_true", help="print a JSON object per line, or per word under auto")
    parser.add_argument(
        "--timing",
        choices=TIMINGS,
        help="show words as a live viewer saw them (default for printed JSON), or sentences while they are said",
    )
    args = parse_with_files(parser, argv)
    if args.output_dir:
        if not args.files or "-" in args.files:
            raise InputError("--output-dir needs files or folders of subtitles, and not standard input")
        return args
    if len(args.target_lang or ()) > 1:
        raise InputError("several languages need --output-dir")
    suffix = Path(args.files[0]).suffix.lower() if args.files else ""
    if suffix in SUFFIXES and args.json:
        raise InputError(f"{args.files[0]} holds subtitles, so --json does not apply")
    args.subtitles = args.subtitles or ([SUFFIXES[suffix]] if suffix in SUFFIXES else [])
    if not args.subtitles and (args.timing or suffix in (".json", ".jsonl")):
        raise InputError(f"{'--timing' if args.timing else 'a JSON file'} needs --subtitles {', '.join(FORMATS)}")
    return args


def _pushes(stream: Stream, arrivals: Arrivals) -> Iterator[tuple[str, bool, list[Word]]]:
    line = 1
    for word, ends_line in arrivals:
        try:
            yield word, ends_line, stream.push(word, final=ends_line)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        line += ends_line


def _whole_lines(results: Iterable[Translation], as_json: bool) -> Iterator[str]:
    for number, result in enumerate(results, start=1):
        yield (_as_json(result) if as_json else result.text) + "\n"
        warn(result.notices, number)


def _by_line(stream: Stream, arrivals: Arrivals, as_json: bool) -> Iterator[str]:
    source: list[str] = []
    target: list[Word] = []
    has_begun = False
    line = 1
    for word, ends_line, new in _pushes(stream, arrivals):
        if as_json:
            source.append(word)
            target += new
        else:
            for committed in new:
                yield " " * (has_begun and not committed.joined) + committed.text
                has_begun = True
        if ends_line:
            text = "".join(source)
            delays = [item.delay for item in target]
            reason = stream.finish_reason if text and stream.finish_reason else "eos"
            result = Translation(text, join_words(target), delays, reason, notices=of_one_line(stream.take_notices()))
            yield (_as_json(result) if as_json else "") + "\n"
            warn(result.notices, line)
            source = []
            target = []
            has_begun = False
            line = line + 1


def _by_sentence(stream: Stream, arrivals: Arrivals, as_json: bool) -> Iterator[str]:
    """A line of text for each sentence that is found, or of JSON for each word."""
    sentence = None  # that of the open line
    notices: list[Notice] = []  # those that wait for a word to go with, so that each JSON line is a word
    for _, ends_line, new in _pushes(stream, arrivals):
        notices += (latest := stream.take_notices())
        for word in new:
            if as_json:
                yield json.dumps(asdict(word) | as_field(notices), ensure_ascii=False) + "\n"
            else:
                gap = "" if sentence is None else "\n" if word.sentence != sentence else "" if word.joined else " "
                yield gap + word.text
                sentence = word.sentence
            notices = []
        if ends_line and sentence is not None:
            yield "\n"
            sentence = None
        warn(latest)


def _as_json(result: Translation) -> str:
    record = {
        "source": " ".join(result.source.split()),
        "prediction": result.text,
        "delays": result.delays,
        "finish_reason": result.finish_reason,
    }
    return json.dumps(record | as_field(result.notices), ensure_ascii=False)
