"""A replica's copy of one talk's log, which its speaker, its viewers and its corrections share."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from laf_hf.serve.protocol import Refusal
from laf_hf.serve.rooms.feed import Feed
from laf_hf.serve.rooms.log import LogEntry, StoredWord, TalkInfo
from laf_hf.serve.rooms.store import Store
from laf_hf.speech.recogniser import RATE
from laf_hf.streaming.captions import Caption

logger = logging.getLogger(__name__)

_AT_ONCE = 100  # records in a read, so that a long talk's start holds up nobody
_RETRY_SECONDS = 1


class TalkState:
    """What a talk's entries add up to.

    Attributes:
        speaker: The connection that may add words, if one is open.
        sentences: By language and number, the words as they were committed. `time` counts from the first connection.
        corrections: By sentence and language, the texts that take their place.
        texts: That of each numbered message.
        spoken_at: When the last word came, in seconds since 1970.
    """

    def __init__(self, info: TalkInfo) -> None:
        self.info = info
        self.position = info.opening
        self.feed = Feed(info.talk)
        self.records: list[bytes] = []
        self.size = self.terms_changes = 0
        self.speaker: str | None = None
        self.ending: TalkInfo | None = None
        self.next: TalkInfo | None = None
        self.sentences: dict[str, dict[int, list[Caption]]] = {}
        self.corrections: dict[int, dict[str, str]] = {}
        self.texts: dict[int, str] = {}
        self.has_speech = False
        self.spoken_at: float | None = None
        self._began: float | None = None

    def is_finished(self, sentence: int) -> bool:
        return sentence < self.position.sentence or self.next is not None

    def add(self, record: bytes) -> None:
        entry = LogEntry.model_validate_json(record)
        self.records.append(record)
        self.size += len(record)
        if entry.has_new_terms:
            self.terms_changes += 1
        elif entry.withdraws is not None:
            self.feed.add_withdrawal(*entry.withdraws)
        elif self._began is None:
            self._began = entry.time
        if entry.position is not None:
            text = entry.messages[-1].get("text", "") if entry.messages else ""
            if entry.position.last_id != self.position.last_id:
                self.texts[entry.position.last_id] = text
            self.position = entry.position
        if entry.joins or entry.leaves:
            self.speaker = entry.joins
        if entry.about is not None:
            self.info = entry.about
            self.feed.add_description(self.info.public())
        if entry.words:
            # Replicas' clocks may differ, and subtitles must not run backwards.
            self.spoken_at = max(entry.time, self.spoken_at or self._began or 0)
            for lang, words in entry.words.items():
                for word in words:
                    self._add_word(lang, word, round(self.spoken_at - (self._began or 0), 3))
        for sentence, texts in entry.corrections.items():
            self.corrections[sentence] = texts
            for lang, text in texts.items():
                self.feed.add_correction({"lang": lang, "text": text, "sentence": sentence, "talk": self.info.talk})
        self.ending = self.ending or entry.ending
        if entry.next is not None:
            self.next = entry.next
            self.feed.wake()

    def _add_word(self, lang: str, word: StoredWord, time: float) -> None:
        self.has_speech |= word.start is not None
        start, end = (self.position.audio_heard / RATE if at is None else at for at in (word.start, word.end))
        span = word.place - 1 if word.first is None else word.first, word.place
        caption = Caption(lang, word.text, time, word.sentence, word.joined, start, end, word.speaker, source_span=span)
        self.sentences.setdefault(lang, {}).setdefault(word.sentence, []).append(caption)
        fields = caption.as_json() | {"start": word.start, "end": word.end, "talk": self.info.talk}
        self.feed.add_word({name: value for name, value in fields.items() if value is not None})


class TalkLog:
    """It keeps the records, so if the store comes back without the latest ones, it writes them again.

    Attributes:
        state: It is replaced if the store has lost records, and another replica has put others in their place.
        used, is_written: When it was last asked for, and whether this replica has added to it.
    """

    def __init__(self, store: Store, room: str, info: TalkInfo) -> None:
        self.state = TalkState(info)
        self.is_gone = self.is_written = False
        self.followers = 0
        self.used = monotonic()
        self._store = store
        self._key = room, info.talk
        self._lock = asyncio.Lock()
        self._news = asyncio.Event()
        self._following: asyncio.Task[None] | None = None

    async def catch_up(self) -> None:
        async with self._lock:
            await self._catch_up()

    async def append(self, entry: LogEntry, check: Callable[[], object] = lambda: None) -> None:
        """`check` sees the state that the entry will follow, and may refuse."""
        record = entry.as_record()
        renews = bool(entry.words or entry.corrections or entry.next)
        async with self._lock:
            while True:
                if self.is_gone:
                    raise Refusal("room", "this talk, or its room, has been deleted")
                check()
                number = len(self.state.records)
                if await self._store.append(*self._key, number, record, renews):
                    self.state.add(record)
                    self._wake()
                    break
                await self._catch_up()
                if self.state.records[number : number + 1] == [record]:  # it was sent again, as its answer was lost
                    break
        self.is_written = True
        self.used = monotonic()

    async def tell(self, **change: object) -> None:
        await self.append(LogEntry.model_validate({"time": time.time(), **change}))

    async def news(self, seconds: float | None = None) -> bool:
        """Wait for the next change, and return whether one has come. Other replicas' need `followed`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._news.wait()
        return False

    @contextmanager
    def followed(self) -> Iterator[None]:
        self.followers += 1
        self._following = self._following or asyncio.create_task(self._follow())
        try:
            yield
        finally:
            self.followers -= 1
            self.used = monotonic()
            if not self.followers:
                self._following.cancel()
                self._following = None

    async def _follow(self) -> None:
        while not self.is_gone and self._following is asyncio.current_task():  # a client library may swallow a cancel
            try:
                await self._store.wait(*self._key, len(self.state.records))
                await self.catch_up()
            except Refusal:  # the viewers stay, and go on when the store is back
                await asyncio.sleep(_RETRY_SECONDS)

    async def _catch_up(self) -> None:
        """Each read begins with the last record that we have, which shows whether the store still has it."""
        while True:
            known = self.state.records[-1:]
            records = await self._store.read(*self._key, len(self.state.records) - len(known), _AT_ONCE)
            if self.is_gone != (records is None):
                self.is_gone = records is None
                self.state.feed.wake()
                self._wake()
            if records is None:
                return
            if records[: len(known)] != known:
                await self._mend()
                continue
            for record in records[len(known) :]:
                self.state.add(record)
                self._wake()
            if len(records) < _AT_ONCE:
                return

    async def _mend(self) -> None:
        ours = self.state.records
        if (stored := await self._store.read(*self._key, 0, len(ours))) is None:
            return
        if stored != ours[: len(stored)]:
            logger.error("The store has lost part of a talk, which has gone on differently since")
            old = self.state
            self.state = TalkState(old.info)
            old.feed.wake()
            self._wake()
            return
        logger.warning("The store has lost %d records of a talk, which are now written again", len(ours) - len(stored))
        for number in range(len(stored), len(ours)):
            if not await self._store.append(*self._key, number, ours[number], renews=True):
                return  # another replica is mending it too

    def _wake(self) -> None:
        news = self._news
        self._news = asyncio.Event()
        news.set()
