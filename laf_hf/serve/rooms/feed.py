"""A room's words for its viewers. A replica reads the log once, however many watch."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Iterator
from itertools import groupby
from time import monotonic
from typing import NamedTuple

from laf_hf.serve.protocol import Refusal
from laf_hf.serve.rooms.log import Entry, StoredWord
from laf_hf.serve.rooms.store import Store
from laf_hf.subtitles.cues import subtitles
from laf_hf.subtitles.live import live_cues
from laf_hf.talk.talk import Word
from laf_hf.text.words import join_words

_AT_ONCE = 200  # records in a read, and words in a write, so that a long talk's start holds up nobody
_SIGN_OF_LIFE = 10  # seconds
_RETRY_SECONDS = 1


class Event(NamedTuple):
    """`time` is in seconds since the speaker first connected, and `data` is the event as a viewer gets it."""

    lang: str
    time: float
    word: StoredWord
    data: bytes


class Feed:
    """An event's id is its place in `events`, from 1. So it is the same on every replica."""

    def __init__(self, store: Store, room: str) -> None:
        self._store, self._room = store, room
        self.events: list[Event] = []
        self.viewers = 0
        self.is_over = False
        self._records, self._began = 1, 0.0
        self._news, self._reading = asyncio.Event(), asyncio.Lock()
        self._task = asyncio.create_task(self._follow())

    def close(self) -> None:
        self.is_over = True
        self._task.cancel()
        self._news.set()

    async def catch_up(self) -> None:
        async with self._reading:
            while records := await self._store.read(self._room, self._records, _AT_ONCE):
                for record in records:
                    self._add(Entry.model_validate_json(record))
                self._records += len(records)
                self._wake()
                if len(records) < _AT_ONCE:
                    break
            self.is_over = self.is_over or records is None

    async def chunks(self, languages: Collection[str], after: int) -> AsyncIterator[bytes]:
        """Server-sent events. A viewer has only its place in the shared list, so a stalled one costs no memory."""
        last_sent = monotonic()
        while not self.is_over:
            news, events = self._news, self.events[after : after + _AT_ONCE]
            after += len(events)
            chunk = b"".join(event.data for event in events if event.lang in languages)
            if chunk or monotonic() - last_sent >= _SIGN_OF_LIFE:
                yield chunk or b":\n\n"
                last_sent = monotonic()
            await (news.wait() if len(events) < _AT_ONCE else asyncio.sleep(0))

    async def _follow(self) -> None:
        try:
            last_woken = monotonic()
            while not self.is_over:
                try:
                    await self.catch_up()
                    await self._store.wait(self._room, self._records)
                except Refusal:  # the viewers stay, and go on when the store is back
                    await asyncio.sleep(_RETRY_SECONDS)
                if monotonic() - last_woken >= _SIGN_OF_LIFE / 2:
                    last_woken = monotonic()
                    self._wake()
        finally:
            self.is_over = True
            self._wake()

    def _wake(self) -> None:
        news, self._news = self._news, asyncio.Event()
        news.set()

    def _add(self, entry: Entry) -> None:
        self._began = self._began or entry.time
        # Replicas' clocks may differ, and subtitles must not run backwards.
        time = max(round(entry.time - self._began, 3), self.events[-1].time if self.events else 0)
        for lang, words in entry.words.items():
            for word in words:
                fields = {"lang": lang, "text": word.text, "time": time, "sentence": word.sentence}
                # ASCII, since some readers would end a line at U+2028.
                data = f"id: {len(self.events) + 1}\ndata: {json.dumps(fields | {'joined': word.joined})}\n\n"
                self.events.append(Event(lang, time, word, data.encode()))


def transcript(events: list[Event], lang: str, form: str) -> Iterator[str]:
    """A line for each sentence, or subtitles as a live viewer saw them."""
    timed = [
        (time, Word(word.text, 0, (0, 0), word.sentence, word.joined)) for at, time, word, _ in events if at == lang
    ]
    if form == "txt":
        sentences = groupby((word for _, word in timed), lambda word: word.sentence)
        return (join_words(words) + "\n" for _, words in sentences)
    commits = ((time, [word for _, word in group]) for time, group in groupby(timed, lambda item: item[0]))
    return subtitles(live_cues(commits), form)
