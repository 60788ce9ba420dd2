"""Making, finding and deleting rooms and their talks."""

import asyncio
import re
import secrets
import string
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from laf_hf.errors import InputError
from laf_hf.serve.protocol import NewRoom, Refusal, Reply
from laf_hf.serve.rooms.audience import Audience
from laf_hf.serve.rooms.documents import Documents, no_such_room
from laf_hf.serve.rooms.languages import source_for, targets_for
from laf_hf.serve.rooms.log import HALL, Hall, TalkInfo, Withdrawal, hash_of
from laf_hf.serve.rooms.store import Store
from laf_hf.serve.rooms.talk_log import TalkLog
from laf_hf.serve.rooms.terms import TERMS, RoomTerms
from laf_hf.serve.service import Service

Result = TypeVar("Result")

DAY = 24 * 3600
# 130 random bits. A link that ended in punctuation would be cut short by messengers.
_LETTERS = string.ascii_letters + string.digits
_LENGTH = 22
_NAME = re.compile(f"[{_LETTERS}]{{{_LENGTH}}}")
_SWEEP_SECONDS = 20
_KEPT_SECONDS = 1800  # what this replica has written, in case the store loses it


class RoomOptions(NamedTuple):
    """What a room has unless it asks for something else.

    Args:
        source_lang: None is detected.
        keep_days: Also the most that a room may ask for.
        public_url: The server's address for viewers, if the speaker reaches it by another.
        meeting_hosts: Those that captions may be posted to, besides the platforms' own.
    """

    source_lang: str | None
    target_langs: list[str]
    keep_days: float = 7
    public_url: str | None = None
    meeting_hosts: Sequence[str] = ()


class Rooms:
    def __init__(self, service: Service, store: Store, options: RoomOptions) -> None:
        self.service = service
        self.store = store
        self.options = options
        self.documents = Documents(store)
        self.audience = Audience(service)
        self._logs: dict[tuple[str, int], TalkLog] = {}
        self._turns = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._drawing = ThreadPoolExecutor(1, "laf-downloads")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """For the server's lifetime."""
        tasks = [asyncio.create_task(self._keep_house()), asyncio.create_task(self._keep_viewers())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self.store.close()

    async def create(self, asked: NewRoom) -> Reply:
        service = self.service
        if (days := asked.keep_days or self.options.keep_days) > self.options.keep_days:
            raise Refusal("invalid", f"this server keeps a room for at most {self.options.keep_days:g} days")
        if asked.source_lang is not None:
            source = source_for(service, asked.source_lang)
        else:  # with no translation, no model's language is a reason to expect that one
            source = None if asked.target_langs == [] and service.recogniser else self.options.source_lang
        wanted = self.options.target_langs if asked.target_langs is None else asked.target_langs
        targets = await targets_for(service, source, wanted, is_strict=asked.target_langs is not None)
        title = tidied(asked.title)
        talk = TalkInfo(talk=0, title=title, started=time.time(), source_lang=source, **targets._asdict())
        name = "".join(secrets.choice(_LETTERS) for _ in range(_LENGTH))
        token = secrets.token_urlsafe(32)
        usual = targets.target_langs + targets.untranslated
        hall = Hall(token_hash=hash_of(token), source_lang=source, target_langs=usual, talks=[talk])
        most = service.limits.max_rooms
        if not await self.store.create(name, hall.model_dump_json().encode(), days * DAY, most):
            raise Refusal("full", f"the store has its {most} rooms: delete one, or raise --max-rooms")
        return {"room": name, "speaker_token": token, "keep_days": days} | talk.public()

    async def find(self, name: str) -> Hall:
        if not _NAME.fullmatch(name):
            raise no_such_room()
        return await self.documents.get(name, HALL, Hall)

    async def delete(self, name: str) -> None:
        await self.store.delete(name)
        await self._drop_logs(lambda key: key[0] == name)

    async def talk(self, name: str, number: int | None = None) -> TalkLog:
        """Up to date, and by default the open one."""
        hall = await self.find(name)
        if (info := hall.talks[-1] if number is None else hall.find(number)) is None:
            raise Refusal("room", f"this room has no talk {number}")
        log = self._logs.get((name, info.talk)) or TalkLog(self.store, name, info)
        self._logs[name, info.talk] = log
        log.used = time.monotonic()
        await log.catch_up()
        # The log is written first, so the list may be behind it, as after a crash.
        if log.state.info != info:
            await self.list_talk(name, log.state.info)
        if number is None and log.state.next is not None:
            await self.list_talk(name, log.state.next)
            return await self.talk(name)
        return log

    async def list_talk(self, name: str, info: TalkInfo) -> None:
        """Note a new talk, or the language of one that had none."""

        def change(hall: Hall) -> Hall:
            talks = [info if old.talk == info.talk and old.source_lang is None else old for old in hall.talks]
            return hall.model_copy(update={"talks": talks + [info] * (info.talk > talks[-1].talk)})

        await self.documents.change(name, HALL, Hall, change)

    async def delete_talk(self, name: str, number: int) -> None:
        """It must be over."""

        def change(hall: Hall) -> Hall:
            return hall.model_copy(update={"talks": [info for info in hall.talks if info.talk != number]})

        await self.store.erase(name, number)  # first, so that a failure leaves no words that nothing lists
        await self.documents.change(name, HALL, Hall, change)
        await self._drop_logs(lambda key: key == (name, number))
        await self.take_off_screens(name, Withdrawal(number))

    async def take_off_screens(self, name: str, earlier: Withdrawal) -> None:
        await (await self.talk(name)).tell(withdraws=earlier)

    async def terms(self, name: str) -> RoomTerms:
        return await self.documents.get(name, TERMS, RoomTerms)

    async def change_terms(self, name: str, add: RoomTerms, remove: RoomTerms | None = None) -> RoomTerms:
        """A speaker, on any replica, uses them from its next message."""
        try:
            add = await asyncio.to_thread(add.checked)
            terms = await self.documents.change(
                name, TERMS, RoomTerms, lambda old: old.changed(add, remove or RoomTerms())
            )
        except InputError as error:
            raise Refusal("invalid", str(error)) from None
        await (await self.talk(name)).tell(has_new_terms=True, replaces=list(add.replace))
        return terms

    def turn(self, name: str, kind: str) -> asyncio.Lock:
        """A room has one costly request of a kind in hand at a time, so that it cannot hold up other rooms'."""
        return self._turns.setdefault((name, kind), asyncio.Lock())

    async def make_file(self, name: str, make: Callable[..., Result], *arguments: Any) -> Result:
        async with self.turn(name, "files"):
            return await asyncio.wrap_future(self._drawing.submit(make, *arguments))

    async def _drop_logs(self, is_meant: Callable[[tuple[str, int]], bool]) -> None:
        for log in [self._logs.pop(key) for key in list(self._logs) if is_meant(key)]:
            await log.catch_up()  # which tells whoever still holds it

    async def _keep_house(self) -> None:
        while True:
            self.documents.forget(_KEPT_SECONDS)
            with suppress(Refusal):
                await self.store.forget_old()
            for key, log in list(self._logs.items()):
                if log.followers:
                    continue
                if log.is_gone or time.monotonic() - log.used > (_KEPT_SECONDS if log.is_written else _SWEEP_SECONDS):
                    self._logs.pop(key, None)
                elif log.is_written:
                    with suppress(Refusal):
                        await log.catch_up()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _keep_viewers(self) -> None:
        while not self.service.stopping.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.service.stopping.wait()
            self.audience.look_after()


def tidied(title: str | None) -> str:
    return " ".join((title or "").split())
