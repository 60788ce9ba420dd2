"""Translate a file, or standard input as it arrives. Each line is a sentence, unless ends are to be found."""

import io
import json
import logging
import os
import stat
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from laf_hf.cli.parser import add_beams, add_options, add_policy, chosen_options, load_translator, model_parser
from laf_hf.errors import InputError
from laf_hf.policies import Full
from laf_hf.policies.selection import select_policy
from laf_hf.stream import Notice, Stream, Word
from laf_hf.subtitles.cues import FORMATS, Cue, subtitles
from laf_hf.subtitles.entries import Entry
from laf_hf.subtitles.live import commits, live_cues
from laf_hf.subtitles.recording import kept_cues, new_cues, spoken_sentences
from laf_hf.subtitles.transcripts import read_transcript
from laf_hf.talk.notices import MEANINGS, as_field, of_one_line
from laf_hf.talk.options import SEGMENTATIONS, Options
from laf_hf.text.files import expecting_utf8, read_lines
from laf_hf.text.live import arriving_words
from laf_hf.text.words import join_words
from laf_hf.translator import Translation, Translator

logger = logging.getLogger(__name__)

Arrivals = Iterable[tuple[str, bool]]


def run(argv: list[str]) -> None:
    args = _parse(argv)
    from_stdin = args.file == "-"
    with nullcontext(sys.stdin.buffer) if from_stdin else open(args.file, "rb") as opened:
        source: Any = opened
        translator = load_translator(args.model, args)
        policy = select_policy(translator.config, args.policy, args.wait_k, args.threshold)
        options = chosen_options(args, translator, args.segmentation or ("auto" if args.subtitles else "manual"))
        stream = translator.stream(policy=policy, num_beams=args.num_beams, **vars(options))
        arrivals = arriving_words(iter(source.read1, b""), translator.runtime.codec.split)
        is_file = not from_stdin and stat.S_ISREG(os.fstat(source.fileno()).st_mode)
        if args.subtitles:
            shown = _cues(translator, stream, options, io.TextIOWrapper(source, encoding="utf-8-sig"), args)
            texts, unit = subtitles(shown, args.subtitles), "cue"
        elif options.segmentation == "auto":
            texts, unit = _by_sentence(stream, arrivals, args.json), "word"
        elif is_file:
            # All of a file is there already, so its lines can share batches. The result is the same.
            settings = translator.runtime.settings(policy, num_beams=args.num_beams)
            lines = translator.runtime.lines(read_lines(args.file), settings, options)
            texts, unit = _whole_lines((line.translation for line in lines), args.json), "line"
        else:
            texts, unit = _by_line(stream, arrivals, args.json), "word"
        with expecting_utf8("standard input" if from_stdin else args.file):
            for text in tqdm(texts, unit=unit, delay=5, disable=sys.stdout.isatty() or not is_file or unit == "cue"):
                _write(text)


def _cues(
    translator: Translator, stream: Stream, options: Options, lines: Iterable[str], args: Namespace
) -> Iterator[Cue]:
    codec = translator.runtime.codec
    entries, has_cues = read_transcript(lines, codec)
    if (args.timing or ("speech" if has_cues else "live")) == "live":
        is_quiet = sys.stdout.isatty() or args.file == "-"
        shown = tqdm(entries, "Translating", unit="entry", delay=5, disable=is_quiet)
        yield from live_cues(commits(stream, _warning_after_each(shown, stream), options.sentence_pause))
        _warn(stream.take_notices())
        return
    if (args.policy, args.wait_k, args.threshold) == (None, None, None):  # nobody waits for a recording's words
        stream = translator.stream(policy=Full(), num_beams=args.num_beams, **vars(options))
    shown = tqdm(list(entries), "Translating", unit="entry", delay=5)
    sentences = spoken_sentences(stream, codec, _warning_after_each(shown, stream))
    _warn(stream.take_notices())
    yield from (kept_cues if has_cues else new_cues)(sentences)


def _warning_after_each(entries: Iterable[Entry], stream: Stream) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        _warn(stream.take_notices())


def _warn(notices: Iterable[Notice], line: int | None = None) -> None:
    for notice in notices:
        place = f"sentence {notice.sentence + 1}" if line is None else f"line {line}"
        logger.warning("%s: %s: %s", place, MEANINGS[notice.kind], notice.text)


def _write(text: str) -> None:
    """UTF-8 whatever the locale, and at once."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _parse(argv: list[str]) -> Namespace:
    parser = model_parser("translate", __doc__)
    add_policy(parser)
    add_beams(parser)
    add_options(parser, has_pauses=True)
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="UTF-8 text (default: standard input)")
    parser.add_argument("--segmentation", choices=SEGMENTATIONS, help="auto finds sentence ends, as --subtitles does")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a JSON object per line, or per word under auto")
    form.add_argument("--subtitles", choices=FORMATS, help="read a recogniser's JSON, SRT or WebVTT; print subtitles")
    parser.add_argument(
        "--timing",
        choices=("live", "speech"),
        help="show words as a live viewer saw them (default for JSON), or sentences while they are said",
    )
    args = parser.parse_args(argv)
    suffix = Path(args.file).suffix.lower().removeprefix(".")
    if suffix in FORMATS and args.json:
        raise InputError(f"{args.file} holds subtitles, so --json does not apply")
    args.subtitles = args.subtitles or (suffix if suffix in FORMATS else None)
    if not args.subtitles and (args.timing or suffix in ("json", "jsonl")):
        raise InputError(f"{'--timing' if args.timing else 'a JSON file'} needs --subtitles vtt or --subtitles srt")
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
        _warn(result.notices, number)


def _by_line(stream: Stream, arrivals: Arrivals, as_json: bool) -> Iterator[str]:
    source: list[str] = []
    target: list[Word] = []
    has_begun, line = False, 1
    for word, ends_line, new in _pushes(stream, arrivals):
        if as_json:
            source.append(word)
            target += new
        else:
            for committed in new:
                yield " " * (has_begun and not committed.joined) + committed.text
                has_begun = True
        if ends_line:
            text, delays = "".join(source), [item.delay for item in target]
            reason = stream.finish_reason if text and stream.finish_reason else "eos"
            result = Translation(text, join_words(target), delays, reason, notices=of_one_line(stream.take_notices()))
            yield (_as_json(result) if as_json else "") + "\n"
            _warn(result.notices, line)
            source, target, has_begun, line = [], [], False, line + 1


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
        _warn(latest)


def _as_json(result: Translation) -> str:
    record = {
        "source": " ".join(result.source.split()),
        "prediction": result.text,
        "delays": result.delays,
        "finish_reason": result.finish_reason,
    }
    return json.dumps(record | as_field(result.notices), ensure_ascii=False)
