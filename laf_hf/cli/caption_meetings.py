"""The output of `laf caption` that posts to Zoom, Teams and YouTube."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from threading import Condition, Thread

from huggingface_hub import cached_assets_path

from laf_hf.cli.caption_outputs import Output
from laf_hf.errors import InputError
from laf_hf.meetings.addresses import YOUTUBE, Address
from laf_hf.meetings.lines import LineMaker
from laf_hf.meetings.posting import NotDelivered, Poster, pause_after
from laf_hf.outputs import write_whole
from laf_hf.streaming.captions import Caption
from laf_hf.text.files import read_text
from laf_hf.text.languages import choose_language, language_tag

logger = logging.getLogger(__name__)

_LAST_WAIT = 15  # seconds without a line arriving, after which the end of a talk waits no longer


def add_meeting_hosts(parser: ArgumentParser) -> None:
    text = "let captions be posted there too, and not only to the hosts of Zoom, Teams and YouTube"
    parser.add_argument("--allow-meeting-host", action="append", default=[], metavar="HOST[:PORT]", help=text)


class Meetings(Output):
    """Each meeting has a thread, so that one which fails holds up nothing."""

    def __init__(self, args: Namespace, languages: Sequence[str]) -> None:
        super().__init__(args, languages)
        self._senders = [_Sender(address, _language(asked, languages)) for asked, address in _meetings(args)]

    @staticmethod
    def add_flags(parser: ArgumentParser) -> None:
        text = "post a language, or `source`, to a caption address of Zoom, Teams or YouTube, or to the one in a file"
        parser.add_argument("--meeting", nargs=2, action="append", default=[], metavar=("CODE", "ADDRESS"), help=text)
        add_meeting_hosts(parser)

    @staticmethod
    def is_wanted(args: Namespace) -> bool:
        return bool(args.meeting)

    @staticmethod
    def check(args: Namespace) -> None:
        found = _meetings(args)
        if len({address.digest for _, address in found}) < len(found):
            raise InputError("--meeting names an address twice, and a meeting takes one language")
        for asked in (asked for asked, _ in found if asked != "source"):
            try:
                language_tag("", asked)
                if args.source_lang and args.target_lang:
                    choose_language("", asked, [args.source_lang, *args.target_lang])
            except InputError:
                raise InputError("--meeting takes `source` or one of the languages, and then the address") from None

    def show(self, captions: list[Caption], finished: int) -> None:
        for sender in self._senders:
            sender.add(captions, finished)

    def complete(self) -> None:
        if problems := self._finish():
            raise OSError("; ".join(problems))

    def close(self) -> None:
        for problem in self._finish():
            logger.warning("%s", problem)

    def _finish(self) -> list[str]:
        senders = self._senders
        self._senders = []
        for sender in senders:
            sender.add([], None)
        return [problem for sender in senders if (problem := sender.finish())]


def _meetings(args: Namespace) -> list[tuple[str, Address]]:
    return [(asked, _address(given, args.allow_meeting_host)) for asked, given in args.meeting]


def _address(given: str, allowed_hosts: Sequence[str]) -> Address:
    """One in a file stays out of `ps` and the shell's history."""
    if "://" in given:
        return Address.checked(given, allowed_hosts)
    if not os.path.isfile(given):  # it is not quoted, since it may be part of an address
        raise InputError("--meeting takes a language, and then an address that begins with http, or a file that exists")
    text = read_text(given)
    try:
        return Address.checked(text, allowed_hosts)
    except InputError as error:
        raise InputError(f"{given}: {error}" if text.strip() else f"{given} is empty") from None


def _language(asked: str, languages: Sequence[str]) -> str:
    with suppress(InputError):
        return languages[0] if asked == "source" else choose_language("", asked, languages)
    logger.warning("There are no captions in %s, so the meeting gets those in %s", asked, languages[0])
    return languages[0]


class _Sender:
    def __init__(self, address: Address, lang: str) -> None:
        self._address = address
        self._lang = lang
        self._words: list[Caption] = []
        self._maker = LineMaker()
        self._lines = deque[str]()
        self._changed = Condition()
        self._poster = Poster(address)
        self._number: int | None = None  # of the last line that has arrived
        self._is_over = self._is_tried = False
        self._problem: str | None = None
        Thread(target=self._run, name="laf-meeting", daemon=True).start()

    def add(self, captions: list[Caption], finished: int | None) -> None:
        """With no `finished`, all sentences are."""
        words = self._words + [caption for caption in captions if caption.lang == self._lang]
        self._words = []
        for sentence, group in groupby(words, lambda word: word.sentence):
            lines, taken = self._maker.take(own := list(group), finished is None or sentence < finished)
            self._words += own[taken:]
            with self._changed:
                self._lines += lines
                self._changed.notify_all()

    def finish(self) -> str | None:
        """Wait while lines arrive. Returns what has gone wrong, if any is left."""
        with self._changed:
            while self._lines and self._changed.wait(_LAST_WAIT):
                pass
            self._is_over = True
            self._changed.notify_all()
            left = len(self._lines)
        return f"{left} lines have not reached the meeting ({self._problem or 'it is slow'})" if left else None

    def _run(self) -> None:
        failures = 0
        while self._wait(pause_after(failures) if failures else None):
            try:
                self._post_next()
            except NotDelivered as error:
                self._report(str(error))
                failures += 1
                continue
            self._report(None)
            failures = 0
            with self._changed:
                self._lines.popleft()
                self._changed.notify_all()

    def _post_next(self) -> None:
        """YouTube does not tell the last number, and would ignore a later run that counted anew. So a file has it."""
        is_youtube = self._address.platform == YOUTUBE
        if self._number is None:
            self._number = self._poster.last_number()
            with suppress(OSError, ValueError):
                self._number = int(self._counter().read_text()) if is_youtube else self._number
        is_retry = self._is_tried
        self._is_tried = True
        if is_youtube:
            with suppress(OSError):
                write_whole(self._counter(), str(self._number + 1))
        self._poster.post(self._number + 1, self._lines[0], self._lang, is_retry)
        self._number += 1
        self._is_tried = False

    def _counter(self) -> Path:
        return cached_assets_path("laf-hf", "meetings") / self._address.digest

    def _wait(self, seconds: float | None) -> bool:
        """So long, or with None for a line. Returns False once the talk is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or (seconds is None and self._lines), seconds)
            return not self._is_over

    def _report(self, problem: str | None) -> None:
        if problem != self._problem:
            logger.warning(
                f"{problem}. Trying again" if problem else f"{self._address.platform} takes the captions now"
            )
        self._problem = problem
