"""Caption recordings, raw audio on standard input, or a microphone, in several languages at once."""

import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from tqdm import tqdm

from laf_hf.cli.caption_outputs import OUTPUTS, Output
from laf_hf.cli.many_files import (
    add_files,
    digest_of,
    distinct,
    for_each,
    listed,
    parse_with_files,
    stopping_all,
    translation_settings,
)
from laf_hf.cli.parser import add_asr, add_options, add_policy, loading_options, model_parser
from laf_hf.cli.printing import warn
from laf_hf.cli.subtitling import file_translators, follow
from laf_hf.errors import InputError
from laf_hf.outputs import writing_to
from laf_hf.source.replacing import as_replacements
from laf_hf.speech import Caption, Captioner, audio
from laf_hf.speech.captioner import Translators, translators_for
from laf_hf.speech.recogniser import DEFAULT_ASR, RATE, Recogniser, load_live_default, load_recogniser
from laf_hf.speech.samples import RATES
from laf_hf.subtitles.captioning import TIMINGS
from laf_hf.subtitles.files import SubtitleFile
from laf_hf.subtitles.results import Results
from laf_hf.text.files import read_text
from laf_hf.text.glossary import as_hints
from laf_hf.text.languages import is_same_language, language_name
from laf_hf.translator import Translator

logger = logging.getLogger(__name__)

# What is taken from a folder. A file that is named may have any ending.
_SUFFIXES = (
    ".3gp .aac .ac3 .aif .aiff .amr .asf .avi .caf .flac .flv .m2ts .m4a .m4b .m4v .mka .mkv .mov .mp2 .mp3 .mp4 .mpeg "
    ".mpg .mts .mxf .oga .ogg .ogv .opus .ts .wav .webm .wma .wmv"
).split()


def run(argv: list[str]) -> None:
    args = _parse(argv)
    models = _Models(args)
    with writing_to(args.output_dir) if args.output_dir else nullcontext():
        if args.output_dir and args.files and all(map(_can_be_read_twice, args.files)):
            found = listed(args.files, _SUFFIXES)
            bases = {path: args.output_dir / subfolder / path.stem for path, subfolder in found.items()}
            for_each(distinct(bases), partial(_bring_up_to_date, args, models))
        elif args.files[1:]:
            raise InputError("standard input or a pipe must be the only input")
        else:
            _caption(args, models)


def _can_be_read_twice(name: str) -> bool:
    """A missing file counts, since it fails like any other bad one."""
    path = Path(name)
    return name != "-" and (path.is_file() or path.is_dir() or not path.exists())


class _Models:
    """Each is loaded once, when it is first needed."""

    def __init__(self, args: Namespace) -> None:
        self._args = args

    @cached_property
    def translators(self) -> Translators | Callable[[str], Translators]:
        args = self._args
        with stopping_all():
            found = translators_for(args.model, args.source_lang, args.target_lang or [], loading_options(args))
        return cache(found) if callable(found) else found

    @cached_property
    def recogniser(self) -> Recogniser:
        args = self._args
        with stopping_all():
            if args.asr or any(Path(name).is_file() or Path(name).is_dir() for name in args.files):
                return load_recogniser(args.asr or DEFAULT_ASR, device=args.device)
            return load_live_default(args.device)


def _bring_up_to_date(args: Namespace, models: _Models, path: Path, results: Results) -> None:
    """A recording is heard once. From then on the other languages follow the source's subtitles, edited or not."""
    record = results.record
    settings = translation_settings(args)
    flags = [args.asr or DEFAULT_ASR, args.audio_track, args.timing, args.repair, args.sentence_pause]
    can_follow = args.timing == "speech" and bool({*args.subtitles, *record.forms} - {"txt"})
    hearing = digest_of(flags if can_follow else [*flags, settings, args.target_lang], [path, args.hints, args.replace])
    source_lang = next(iter(record.languages), None)
    if record.heard == hearing and (not source_lang or is_same_language(source_lang, args.source_lang or source_lang)):
        if source_lang is None:  # it has no speech
            return
        if can_follow and (source := results.leading(source_lang)):
            given = models.translators
            found = given(source_lang) if callable(given) else given
            translators = file_translators([found] if isinstance(found, Translator) else found, args)
            file = SubtitleFile.parse(read_text(source, source_lang))
            follow(source, file, results, source_lang, translators, args.subtitles, settings)
            return
        if all(results.path(lang, form).exists() for lang in record.languages for form in args.subtitles):
            return
    results.begin(hearing)
    _caption(Namespace(**vars(args) | {"audio": str(path), "results": results}), models)
    if record.heard != hearing:  # there was no speech, and so no file
        results.finish([], [])


def _caption(args: Namespace, models: _Models) -> None:
    is_recording = args.audio not in (None, "-") and Path(args.audio).is_file()
    pieces, seconds = _source(args, is_recording)  # before the models are fetched
    settings = {name: getattr(args, name) for name in ("policy", "wait_k", "threshold")}
    if args.timing == "speech" and not any(value is not None for value in settings.values()):
        settings["policy"] = "full"
    settings |= {name: getattr(args, name) for name in ("glossary", "repair", "guards", "sentence_pause")}
    with stopping_all():
        settings |= {"hints": as_hints(args.hints), "replace": as_replacements(args.replace)}
    translators = models.translators  # they are the quicker to refuse
    captioner = Captioner(
        models.recogniser, translators, source_lang=args.source_lang, glossaries=dict(args.glossary_for), **settings
    )
    if args.audio is None:
        logger.info("Listening. Ctrl-C ends the talk.")
    is_shown = is_recording and (args.subtitles or not sys.stdout.isatty())
    with ExitStack() as stack:
        outputs: list[Output] = []
        has_words = False
        total = seconds and round(seconds)
        bar = stack.enter_context(tqdm(desc="Captioning", total=total, unit="s", delay=2, disable=not is_shown))
        for captions in _steps(captioner, pieces if is_recording else audio.as_it_arrives(pieces), bar):
            has_words |= bool(captions)
            if captioner.languages and not outputs:
                outputs = _opened(args, captioner.languages, stack)
            for output in outputs:
                output.show(captions, captioner.sentence)
            for lang, notices in captioner.take_notices().items():
                warn(notices, lang=lang)
        bar.close()  # or messages would go on in its line
        if not has_words:
            logger.warning("No speech was heard")
        for output in outputs:
            output.complete()


def _opened(args: Namespace, languages: list[str], stack: ExitStack) -> list[Output]:
    if args.source_lang is None:
        logger.info("The source language is %s; --source-lang sets another", language_name(languages[0]))
    outputs = [kind(args, languages) for kind in map(resolve_name, OUTPUTS) if kind.is_wanted(args)]
    for output in outputs:
        stack.callback(output.close)
    return outputs


def _source(args: Namespace, is_recording: bool) -> tuple[Iterator[np.ndarray], float | None]:
    if args.audio is None:
        return audio.microphone(args.microphone), None
    if args.audio == "-":
        pipe: Any = sys.stdin.buffer
        return audio.piped(pipe, args.sample_rate, args.audio_track), None
    if not is_recording:  # a pipe can be read only once
        Path(args.audio).stat()
        return audio.read_audio(args.audio, track=args.audio_track), None
    step = audio.WHOLE_WINDOWS if args.timing == "speech" else audio.STEP
    return audio.read_audio(args.audio, step, args.audio_track), audio.duration(args.audio, args.audio_track)


def _steps(captioner: Captioner, pieces: Iterable[np.ndarray], bar: tqdm) -> Iterator[list[Caption]]:
    """If the audio fails, or Ctrl-C or SIGTERM comes, the words so far are still given."""
    samples = 0
    waiting = iter(pieces)
    with _interrupts_between_steps() as was_interrupted:
        while not was_interrupted():
            try:
                piece = next(waiting, None)
            except (ValueError, OSError):
                yield captioner.flush()
                raise
            if piece is None:
                break
            yield captioner.push(piece)
            samples += len(piece)
            bar.update(round(samples / RATE) - bar.n)
        yield captioner.flush()
        if was_interrupted():
            raise KeyboardInterrupt


@contextmanager
def _interrupts_between_steps() -> Iterator[Callable[[], bool]]:
    """A step that is stopped half way loses words. So the first signal to stop is only noted, and a second one acts."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        noted.append(number)
        signal.signal(number, usual[number])

    stopping = (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
    # Under nohup, a closed terminal is no reason to stop.
    usual = {number: signal.signal(number, note) for number in stopping if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield lambda: bool(noted)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _parse(argv: list[str]) -> Namespace:
    parser = model_parser("caption", __doc__, several_targets=True)
    add_files(parser, "audio or video, or - for standard input")
    parser.add_argument("--microphone", nargs="?", const="", metavar="DEVICE", help="listen, in place of a file")
    parser.add_argument(
        "--sample-rate", type=int, default=RATE, metavar="HZ", help="of raw 16-bit mono on standard input"
    )
    parser.add_argument("--audio-track", type=int, metavar="N", help="counted from 0 (default: a player's choice)")
    add_asr(parser, f"{DEFAULT_ASR}, or live a smaller one if that cannot keep up")
    add_policy(parser)
    add_options(parser, has_pauses=True, several_targets=True)
    parser.add_argument("--json", action="store_true", help="print a JSON object for each word")
    parser.add_argument(
        "--timing",
        choices=TIMINGS,
        help="words as a live viewer gets them, or whole sentences while they are said (default for subtitles)",
    )
    for kind in map(resolve_name, OUTPUTS):
        kind.add_flags(parser)
    args = parse_with_files(parser, argv)
    args.audio = next(iter(args.files), None)
    args.results = None
    args.subtitles = args.subtitles or (["srt", "txt"] if args.output_dir else [])
    args.timing = args.timing or ("speech" if args.subtitles else "live")
    if (args.audio is None) == (args.microphone is None):
        raise InputError("give either AUDIO, as a file or a folder, or --microphone")
    if args.subtitles and len(args.target_lang or ()) > 1 and not args.output_dir:
        raise InputError("subtitles in several languages need --output-dir")
    if args.sample_rate not in RATES:
        raise InputError(f"--sample-rate must be from {RATES[0]} to {RATES[-1]}, not {args.sample_rate}")
    for kind in map(resolve_name, OUTPUTS):
        kind.check(args)
    return args
