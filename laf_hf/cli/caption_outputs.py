"""Where `laf caption` sends its captions."""

import json
import logging
import sys
from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count, product
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

from laf_hf.cli.many_files import translation_settings
from laf_hf.cli.printing import write
from laf_hf.streaming.captions import Caption
from laf_hf.subtitles.captioning import cues_of
from laf_hf.subtitles.cues import FORMATS, Cue
from laf_hf.subtitles.recording import shared_cues
from laf_hf.subtitles.results import Results, Translated
from laf_hf.subtitles.style import breaches
from laf_hf.text.words import join_words

logger = logging.getLogger(__name__)

_SHARE_FOR_WRITING = 0.02  # of the time, since a file is made anew each time

# Each that the flags ask for gets all the captions.
OUTPUTS = [
    "laf_hf.cli.caption_outputs:Terminal",
    "laf_hf.cli.caption_outputs:JsonLines",
    "laf_hf.cli.caption_outputs:Subtitles",
    "laf_hf.cli.caption_outputs:SubtitleFiles",
    "laf_hf.cli.caption_meetings:Meetings",
]


class Output(ABC):
    """`languages` holds the source's code, and then each target's."""

    def __init__(self, args: Namespace, languages: Sequence[str]) -> None:
        self.args = args
        self.languages = languages

    @staticmethod  # noqa: B027
    def add_flags(parser: ArgumentParser) -> None:
        """Those of its own."""

    @staticmethod  # noqa: B027
    def check(args: Namespace) -> None:
        """Refuse bad flags, before any model is loaded."""

    @staticmethod
    @abstractmethod
    def is_wanted(args: Namespace) -> bool: ...

    @abstractmethod
    def show(self, captions: list[Caption], finished: int) -> None:
        """Take the new words. All the sentences with a number below `finished` are whole."""

    def complete(self) -> None:  # noqa: B027
        """The audio has come to its end, and nothing has failed."""

    def close(self) -> None:  # noqa: B027
        """The talk is over, even if that is by a failure."""


class Terminal(Output):
    """A line for each sentence and language. A terminal shows the open sentence too, as it grows."""

    def __init__(self, args: Namespace, languages: Sequence[str]) -> None:
        super().__init__(args, languages)
        self._open: list[Caption] = []
        self._live = Live(console=Console(), auto_refresh=False, transient=True) if sys.stdout.isatty() else None
        if self._live is not None:
            self._live.start()

    @staticmethod
    def is_wanted(args: Namespace) -> bool:
        return not (args.json or args.subtitles)

    def show(self, captions: list[Caption], finished: int) -> None:
        words = self._open + captions
        whole = self._lines([word for word in words if word.sentence < finished])
        self._open = [word for word in words if word.sentence >= finished]
        if self._live is None:
            write(whole)
        elif captions or whole:
            self._live.update(Text(self._lines(self._open)), refresh=True)
            self._live.console.print(Text(whole), end="")

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
        write(self._lines(self._open))

    def _lines(self, words: list[Caption]) -> str:
        order = sorted({(word.sentence, self.languages.index(word.lang), word.lang) for word in words})
        return "".join(
            f"{lang}  {join_words(word for word in words if (word.sentence, word.lang) == (sentence, lang))}\n"
            for sentence, _, lang in order
        )


class JsonLines(Output):
    @staticmethod
    def is_wanted(args: Namespace) -> bool:
        return args.json

    def show(self, captions: list[Caption], finished: int) -> None:
        write("".join(json.dumps(caption.as_json(), ensure_ascii=False) + "\n" for caption in captions))


class Subtitles(Output):
    """The target's, on standard output once the talk is over."""

    def __init__(self, args: Namespace, languages: Sequence[str]) -> None:
        super().__init__(args, languages)
        self._captions: list[Caption] = []

    @staticmethod
    def is_wanted(args: Namespace) -> bool:
        return bool(args.subtitles and not args.output_dir)

    def show(self, captions: list[Caption], finished: int) -> None:
        self._captions += captions

    def close(self) -> None:
        [form] = self.args.subtitles
        timing = "speech" if form == "txt" else self.args.timing
        write("".join(FORMATS[form].write(cues_of(self._captions, self.languages[0], self.languages[-1], timing))))


class SubtitleFiles(Subtitles):
    """A file for each language and format. As the talk goes on, they are written under names that no other file has."""

    def __init__(self, args: Namespace, languages: Sequence[str]) -> None:
        super().__init__(args, languages)
        self._files: list[tuple[str, str]] = list(product(languages, args.subtitles))
        stem = "talk" if args.audio in (None, "-") else Path(args.audio).stem
        talks = (Results(args.output_dir / (stem if number == 1 else f"{stem}-{number}")) for number in count(1))
        self._results: Results = args.results or next(results for results in talks if self._is_free(results))
        marks = chain([""], (f".unfinished-{number}" for number in count(1)))
        self._mark = next(mark for mark in marks if self._is_free(self._results, mark))
        self._written = 0  # captions
        self._due = 0.0
        self._is_complete = False

    @staticmethod
    def is_wanted(args: Namespace) -> bool:
        return bool(args.output_dir)

    def show(self, captions: list[Caption], finished: int) -> None:
        super().show(captions, finished)
        if len(self._captions) > self._written and monotonic() >= self._due:
            began = monotonic()
            self._write_unfinished()
            self._due = began + (monotonic() - began) / _SHARE_FOR_WRITING

    def complete(self) -> None:
        self._is_complete = True

    def close(self) -> None:
        if self._is_complete or (self._captions and not self.args.results):  # a live talk is over when it is stopped
            self._write_whole()
        elif self._captions:
            self._write_unfinished()
            logger.info("The words so far are in %s", self._results.path(*self._files[0], self._mark))

    def _is_free(self, results: Results, mark: str = "") -> bool:
        return not any(results.path(lang, form, mark).exists() for lang, form in self._files)

    def _texts(self) -> tuple[dict[tuple[str, str], str], dict[str, list[Cue]]]:
        """By language and format. Also each language's cues, if they are timed to the speech."""
        spoken = shared_cues(self._captions, self.languages)
        texts = {}
        for lang, form in self._files:
            is_live = self.args.timing == "live" and form != "txt"
            cues = cues_of(self._captions, self.languages[0], lang, "live") if is_live else spoken[lang]
            texts[lang, form] = "".join(FORMATS[form].write(cues))
        return texts, spoken if self.args.timing == "speech" else {}

    def _write_unfinished(self) -> None:
        for (lang, form), text in self._texts()[0].items():
            self._results.write_unfinished(self._results.path(lang, form, self._mark), text)
        self._written = len(self._captions)

    def _write_whole(self) -> None:
        results = self._results
        texts, cues = self._texts()
        settings = translation_settings(self.args)
        for (lang, form), text in texts.items():
            results.write(lang, form, text)
            if cues and lang != self.languages[0] and form != "txt":
                made = Translated(source=texts[self.languages[0], form], settings=settings, text=text)
                results.record.translated[results.path(lang, form).name] = made
        results.finish(list(self.languages), self.args.subtitles)
        for lang, own in cues.items():
            broken = breaches(own, lang)
            if counts := Counter(chain.from_iterable(broken)):
                rules = ", ".join(f"{number} {rule}" for rule, number in counts.most_common())
                logger.info(
                    "%s: %d of %d cues break a rule of style: %s", lang, sum(map(bool, broken)), len(own), rules
                )
