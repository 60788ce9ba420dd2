"""A room's captions to its meetings.

A line is stored with its number before it is posted, and a replica claims the meeting while it posts. So any replica
can do the work, and after a crash another sends the same line under the same number.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from laf_hf.errors import InputError
from laf_hf.meetings.addresses import Address
from laf_hf.meetings.lines import LineMaker, lines_of
from laf_hf.meetings.posting import LONGEST_POST, NotDelivered, Poster, pause_after
from laf_hf.serve.protocol import Refusal, Reply
from laf_hf.serve.rooms.languages import code_for
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.talk_log import TalkLog, TalkState
from laf_hf.serve.rooms.viewing import SOURCE, languages_in

logger = logging.getLogger(__name__)

_MEETINGS = "meetings"  # the name of the document
_MOST_MEETINGS = 8  # of a room
_MOST_REMEMBERED = 100
_POLL_SECONDS = 0.25  # for a line that is due, or a claim that has ended. With no words waiting, four times that
_SEARCH_SECONDS = 5  # for meetings that another replica has added
_LAST_SECONDS = 8  # for a post at shutdown. Talks have had 20 of the 30 after which orchestrators commonly kill
_THREADS = 64


class NewMeeting(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    url: str
    lang: Annotated[str, Field(max_length=40)] | None = None


class Meeting(BaseModel):
    """An address, and how far it has got.

    Args:
        talk, sentence, words: The first word that is in no line yet.
        lines, lines_lang: Those that are yet to arrive.
        number: That of the last line that has arrived, or None before the platform has been asked.
        tries: How often the next line has been posted.
        busy_until: No replica posts before then, since one is posting or the last try has failed.
    """

    url: str
    platform: str
    lang: str
    talk: int
    sentence: int
    words: int = 0
    lines: list[str] = []
    lines_lang: str = ""
    number: int | None = None
    tries: int = 0
    sent: int = 0
    busy_until: float = 0
    problem: str | None = None

    @property
    def spent_number(self) -> int | None:
        """The last that no other line may have, since a line that was tried may have arrived."""
        return None if self.number is None else self.number + bool(self.tries)

    def changed(self, **fields: Any) -> "Meeting":
        return self.model_copy(update=fields)


class Meetings(BaseModel):
    """Both are by the address's digest. `numbers` are the last of those that were removed, which may be added again."""

    meetings: dict[str, Meeting] = {}
    numbers: dict[str, int] = {}


class Forwarding:
    def __init__(self, rooms: Rooms) -> None:
        self._rooms = rooms
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "laf-meetings")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At the end, a line that is on its way gets the time to be noted."""
        searching = asyncio.create_task(self._search())
        try:
            yield
        finally:
            searching.cancel()
            if tasks := list(self._tasks.values()):
                await asyncio.wait(tasks, timeout=_LAST_SECONDS)
            for task in tasks:
                task.cancel()

    async def listed(self, room: str) -> list[Reply]:
        """Without their addresses."""
        found = (await self._rooms.documents.get(room, _MEETINGS, Meetings)).meetings
        shown = {"platform", "lang", "sent", "problem"}
        return [{"id": key} | meeting.model_dump(include=shown) for key, meeting in found.items()]

    async def add(self, room: str, asked: NewMeeting) -> Reply:
        """It gets the open sentence, and all that follow."""
        try:
            address = Address.checked(asked.url, self._rooms.options.meeting_hosts)
        except InputError as error:
            raise Refusal("invalid", str(error)) from None
        state = (await self._rooms.talk(room)).state
        lang = asked.lang or next(iter(state.info.target_langs), SOURCE)
        if lang != SOURCE and not languages_in(state.info, [lang := code_for(self._rooms.service, lang)]):
            raise Refusal("invalid", f"lang must be one of this talk's: {', '.join([SOURCE, *state.info.languages])}")
        place: dict[str, Any] = {"talk": state.info.talk, "sentence": state.position.sentence}
        meeting = Meeting(url=address.url.geturl(), platform=address.platform, lang=lang, **place)

        def add(old: Meetings) -> Meetings:
            if address.digest in old.meetings:
                raise Refusal("invalid", "this room sends to that address already, and a meeting takes one language")
            if len(old.meetings) >= _MOST_MEETINGS:
                raise Refusal("full", f"a room may send to {_MOST_MEETINGS} meetings")
            return Meetings(meetings=old.meetings | {address.digest: meeting}, numbers=old.numbers)

        await self._rooms.documents.change(room, _MEETINGS, Meetings, add)
        self._start(room, address.digest)
        return {"id": address.digest, "platform": address.platform, "lang": lang}

    async def remove(self, room: str, key: str) -> None:
        def remove(old: Meetings) -> Meetings:
            if (gone := old.meetings.get(key)) is None:
                raise Refusal("room", "this room has no such meeting")
            numbers = old.numbers
            if gone.spent_number is not None:
                numbers = dict([*numbers.items(), (key, gone.spent_number)][-_MOST_REMEMBERED:])
            return Meetings(meetings={name: one for name, one in old.meetings.items() if name != key}, numbers=numbers)

        await self._rooms.documents.change(room, _MEETINGS, Meetings, remove)

    async def _search(self) -> None:
        while True:
            rooms = []
            with suppress(Refusal):
                rooms = await self._rooms.store.having(_MEETINGS)
            for room in rooms:
                with suppress(Refusal):
                    for meeting in await self.listed(room):
                        self._start(room, meeting["id"])
            await asyncio.sleep(_SEARCH_SECONDS)

    def _start(self, room: str, key: str) -> None:
        if (room, key) not in self._tasks:
            task = self._tasks[room, key] = asyncio.create_task(_Sender(self._rooms, room, key, self._threads).run())
            task.add_done_callback(lambda _: self._tasks.pop((room, key)))


class _Sender:
    """One replica's work for one meeting."""

    def __init__(self, rooms: Rooms, room: str, key: str, threads: ThreadPoolExecutor) -> None:
        self._rooms = rooms
        self._room = room
        self._key = key
        self._threads = threads
        self._maker = LineMaker()
        self._poster: Poster | None = None
        self._log: TalkLog | None = None
        self._following = ExitStack()
        self._unnoted: tuple[Meeting, Meeting] | None = None  # how a post has ended, until the store has that

    async def run(self) -> None:
        with self._following:
            while not self._rooms.service.stopping.is_set() or self._unnoted:
                has_room = False
                try:
                    if self._unnoted:
                        await self._swap(*self._unnoted)
                        self._unnoted = None
                        continue
                    found = await self._rooms.documents.get(self._room, _MEETINGS, Meetings)
                    if (meeting := found.meetings.get(self._key)) is None:
                        return
                    has_room = True
                    await self._step(meeting, found.numbers.get(self._key, 0))
                except Refusal as refusal:
                    if refusal.reason == "room" and not has_room:
                        return
                    await asyncio.sleep(0.1 if refusal.reason == "room" else 1)  # the first is a talk being deleted

    async def _step(self, old: Meeting, last_number: int) -> None:
        if (pause := old.busy_until - time.time()) > 0:
            await asyncio.sleep(min(pause, _POLL_SECONDS))
            return
        if old.lines and await self._is_withdrawn(old):
            await self._swap(old, old.changed(lines=[], number=old.spent_number, tries=0, problem=None))
            return
        meeting = old
        if not old.lines:
            log = await self._follow(old.talk)
            meeting = self._advanced(old, log.state)
            if meeting == old:
                await log.news(_POLL_SECONDS if self._maker.has_waiting else 4 * _POLL_SECONDS)
            elif not meeting.lines:
                await self._swap(old, meeting)
        if meeting.lines:
            tries = meeting.tries + (meeting.number is not None)
            claimed = meeting.changed(busy_until=time.time() + LONGEST_POST, tries=tries)
            if await self._swap(old, claimed):
                outcome = await asyncio.wrap_future(self._threads.submit(self._deliver, claimed, last_number))
                self._unnoted = claimed, outcome

    async def _is_withdrawn(self, meeting: Meeting) -> bool:
        """Whether the sentence of the waiting lines is, or its talk has been deleted."""
        state = (await self._follow(meeting.talk)).state
        texts = state.corrections.get(meeting.sentence if meeting.words else meeting.sentence - 1)
        return state.info.talk != meeting.talk or (texts is not None and not any(texts.values()))

    def _deliver(self, meeting: Meeting, last_number: int) -> Meeting:
        try:
            address = Address.checked(meeting.url, self._rooms.options.meeting_hosts)  # the flags may have changed
            poster = self._poster = self._poster or Poster(address)
            if meeting.number is None:
                return meeting.changed(number=max(last_number, poster.last_number()), busy_until=0)
            poster.post(meeting.number + 1, meeting.lines[0], meeting.lines_lang, is_retry=meeting.tries > 1)
        except (NotDelivered, InputError) as error:
            if str(error) != meeting.problem:
                logger.warning("A meeting gets no captions: %s", error)
            return meeting.changed(problem=str(error), busy_until=time.time() + pause_after(meeting.tries or 3))
        arrived = {"lines": meeting.lines[1:], "number": meeting.number + 1, "sent": meeting.sent + 1}
        return meeting.changed(**arrived, tries=0, busy_until=0, problem=None)

    async def _follow(self, talk: int) -> TalkLog:
        """That talk, or the next that has not been deleted."""
        talks = (await self._rooms.find(self._room)).talks
        number = next((info.talk for info in talks if info.talk >= talk), None)
        log = await self._rooms.talk(self._room, number)
        if log is not self._log:
            self._following.close()
            self._following.enter_context(log.followed())
            self._log = log
        return log

    def _advanced(self, meeting: Meeting, state: TalkState) -> Meeting:
        """With the next lines that are due, or past a sentence or a talk that has no more."""
        info = state.info
        if info.talk != meeting.talk:
            return meeting.changed(talk=info.talk, sentence=0, words=0) if info.talk > meeting.talk else meeting
        if meeting.sentence > state.position.sentence and state.next is not None:
            return meeting.changed(talk=info.talk + 1, sentence=0, words=0)
        lang = min(languages_in(info, [meeting.lang]), default=info.source_lang or "")
        is_finished = state.is_finished(meeting.sentence)
        corrected = state.corrections.get(meeting.sentence, {}).get(lang)
        if corrected is not None and not (corrected and meeting.words):  # what has gone out cannot be mended
            lines, count = lines_of(corrected), 0
        else:
            words = state.sentences.get(lang, {}).get(meeting.sentence, [])
            lines, count = self._maker.take(words[meeting.words :], is_finished)
        place = {"sentence": meeting.sentence + 1, "words": 0} if is_finished else {"words": meeting.words + count}
        return meeting.changed(**place, lines=lines, lines_lang=lang if lines else meeting.lines_lang)

    async def _swap(self, old: Meeting, new: Meeting) -> bool:
        """False if another replica, or the organiser, has changed the meeting meanwhile."""

        def swap(found: Meetings) -> Meetings:
            if found.meetings.get(self._key) != old:
                return found
            return Meetings(meetings=found.meetings | {self._key: new}, numbers=found.numbers)

        now = await self._rooms.documents.change(self._room, _MEETINGS, Meetings, swap)
        return now.meetings.get(self._key) is new
