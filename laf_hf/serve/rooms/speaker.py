"""A room's speaker: text or audio in, and each word stored before anyone sees it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np

from laf_hf.errors import InputError
from laf_hf.serve.protocol import (
    IsLate,
    Recognised,
    Refusal,
    Reply,
    RoomMessage,
    StreamSettings,
    answering,
    checked_terms,
    parse,
)
from laf_hf.serve.rooms.log import Entry, Position, Room, StoredWord, as_record
from laf_hf.serve.rooms.resuming import Words, resumed
from laf_hf.serve.rooms.store import Store
from laf_hf.serve.service import Service
from laf_hf.speech.audio import from_pcm
from laf_hf.speech.listener import WhisperListener
from laf_hf.talk.multi import MultiTalk
from laf_hf.talk.talk import Word
from laf_hf.talk.work import Work, at_once
from laf_hf.targets import glossaries_for

_TRIES_TO_JOIN = 5
_STORED_FIELDS = {"pause", "text", "final", "glossary", "glossaries", "together"}


class Speaker:
    """A `Conversation`. It holds nothing that the log does not, so any replica can take over at any message."""

    def __init__(self, service: Service, store: Store, name: str, room: Room, settings: StreamSettings) -> None:
        self._service, self._store, self._name, self._room, self._settings = service, store, name, room, settings
        self._talk: Any = None
        self._listener: WhisperListener | None = None
        self._stored = Position()
        self._records = self._bytes = self._heard = 0
        self._shown: dict[str, int] = {}  # words of the open sentence that will come out again
        self.greeting: Reply = {}

    @asynccontextmanager
    async def joined(self) -> AsyncIterator["Speaker"]:
        with self._service.lane() as self._lane:
            try:
                await self._join()
                yield self
            finally:
                if self._talk is not None:
                    self._lane.submit(at_once(self._talk.close))

    async def answer(self, data: bytes, is_late: IsLate = lambda: False) -> Reply:
        message = parse(RoomMessage, data)
        if message.id is not None and message.id <= self._stored.last_id:  # sent again, since its reply was lost
            return await self._take([RoomMessage()])
        if message.audio_from is not None:
            self._listen(message.audio_from)
        if not (message.final and self._listener):
            return await self._take([message], is_late)
        checking = at_once(lambda: self._check(message))
        await self._service.run(self._lane, self._talk.lead, checking)  # before audio is used up
        return await self._take([*await self._recognised(np.zeros(0, np.float32), final=True), message])

    async def hear(self, audio: bytes) -> Reply:
        if self._listener is None:
            self._listen(None)
        return await self._take(await self._recognised(from_pcm(audio), final=False))

    async def finish(self, reason: str) -> Reply:
        """After any other ending the speaker may come back, so the sentence stays open."""
        return await self.answer(b'{"final": true}') if reason == "idle" else {}

    async def _join(self) -> None:
        """Its first entry takes the room over: an earlier connection's next one would have the same number."""
        service, languages = self._service, self._room.languages
        for code in languages[1:]:
            await service.target(code)
        for _ in range(_TRIES_TO_JOIN):
            if (records := await self._store.read(self._name)) is None:
                raise Refusal("room", "this room has been deleted")
            entries = await asyncio.to_thread(list, map(Entry.model_validate_json, records[1:]))
            self._records, self._bytes = len(records), sum(map(len, records))
            self._stored = entries[-1].position if entries else Position()
            self._heard = self._stored.audio_heard
            if await self._append(Entry(time=time.time(), position=self._stored)):
                break
        else:
            raise Refusal("replaced", "another connection is speaking in this room")
        words = await service.run(self._lane, None, self._resuming(entries))
        if words:
            await self._store_entry([], words)
        resume = self._stored.model_dump(include={"pushed", "sentence_start", "last_id", "audio_from", "audio_heard"})
        self.greeting = service.greeting(self._talk.lead, languages[1]) | resume
        self.greeting |= {"target_langs": languages[1:], "takes_audio": service.recogniser is not None}

    def _resuming(self, entries: list[Entry]) -> Work[Words]:
        messages = [fields for entry in entries for fields in entry.messages]
        terms = [fields for fields in messages if fields.keys() & {"glossary", "glossaries"}]

        def new_talk() -> Work[MultiTalk]:
            source, *targets = self._room.languages
            talks = {code: self._service.new_talk(self._lane, self._settings, code) for code in targets}
            self._talk = MultiTalk(source, talks)
            for fields in terms:
                self._add_terms(RoomMessage(**fields))
                yield None
            return self._talk

        _, words, self._shown = yield from resumed(new_talk, entries)
        return self._unseen(words)

    def _listen(self, audio_from: int | None) -> None:
        """Only the very audio that the recogniser last held may be matched with the words that it gave for it."""
        if self._service.recogniser is None:
            raise Refusal("invalid", "this server takes no audio: start it with --asr")
        try:
            self._listener = self._service.recogniser.listen(self._room.languages[0], self._talk.spellings)
        except InputError as error:
            raise Refusal("invalid", str(error)) from None
        self._listener.start = self._heard = self._heard if audio_from is None else audio_from
        self._listener.said = list(self._stored.said) if audio_from == self._stored.audio_from else []

    async def _recognised(self, audio: np.ndarray, final: bool) -> list[RoomMessage]:
        assert self._listener is not None
        words, silence = await self._service.recognise(self._listener, audio, final)
        self._heard += len(audio)
        return [Recognised(text="".join(word.text for word in words), together=bool(words)), RoomMessage(pause=silence)]

    async def _take(self, messages: list[RoomMessage], is_late: IsLate = lambda: False) -> Reply:
        reply, words = await self._service.run(self._lane, self._talk.lead, self._answering(messages, is_late))
        self._service.count(reply, self._stored.pushed)
        await self._store_entry(messages, words)
        return reply | ({"audio_from": self._listener.start} if self._listener else {})

    def _answering(self, messages: list[RoomMessage], is_late: IsLate) -> Work[tuple[Reply, Words]]:
        talk, notices, reply = self._talk, [], {}
        words: Words = {lang: [] for lang in talk.languages}
        for message in messages:
            self._check(message)
            self._add_terms(message)
            new: list[Word] = []
            reply = yield from answering(talk.lead, message.model_copy(update={"glossary": None}), new, is_late)
            try:
                spread = yield from talk.spread(new)
            except BaseException:
                talk.close()  # the lead has moved on without the others
                raise
            notices += reply.get("notices", [])
            for lang, found in spread.items():
                words[lang] += found
        words = self._unseen(words)
        reply["words"] = list(map(vars, words.get(talk.languages[1], [])))
        return reply | ({"notices": notices} if notices else {}), words

    def _check(self, message: RoomMessage) -> None:
        """A refused message must change nothing."""
        for text in (message.text, message.tentative or ""):
            self._talk.lead.split(text)
        for code, terms in self._terms(message).items():
            checked_terms(self._talk.talks[code], terms)

    def _terms(self, message: RoomMessage) -> dict[str, Any]:
        if not message.glossary and not message.glossaries:
            return {}
        translators = {code: self._service.targets[code].translator for code in self._talk.talks}
        return glossaries_for(translators, message.glossary, message.glossaries)

    def _add_terms(self, message: RoomMessage) -> None:
        for code, terms in (added := self._terms(message)).items():
            self._talk.talks[code].add_terms(terms)
        if added and self._listener is not None:
            self._listener.terms = self._talk.spellings

    def _unseen(self, words: Words) -> Words:
        unseen = {lang: found[self._shown[lang] :] for lang, found in words.items()}
        self._shown = {lang: max(0, count - len(words[lang])) for lang, count in self._shown.items()}
        return {lang: found for lang, found in unseen.items() if found}

    async def _store_entry(self, messages: list[RoomMessage], words: Words) -> None:
        lead, old, listener = self._talk.lead, self._stored, self._listener
        position = Position(
            pushed=lead.pushed,
            sentence=lead.sentence,
            sentence_start=lead.sentence_start,
            last_id=max([old.last_id, *(message.id or 0 for message in messages)]),
            audio_from=listener.start if listener else old.audio_from,
            audio_heard=self._heard,
            said=listener.said if listener else old.said,
        )
        sent = [message.model_dump(include=_STORED_FIELDS, exclude_defaults=True) for message in messages]
        has_moved = position.model_copy(update={"audio_from": old.audio_from, "audio_heard": old.audio_heard}) != old
        if not (words or has_moved or any(fields.keys() - {"pause"} for fields in sent)):
            return  # silence, a draft or a sign of life
        stored = {
            lang: [StoredWord(word.text, word.sentence, word.joined, word.source_span[1]) for word in found]
            for lang, found in words.items()
        }
        entry = Entry(time=time.time(), messages=list(filter(None, sent)), words=stored, position=position)
        if not await self._append(entry):
            if await self._store.read(self._name, 0, 1) is None:
                raise Refusal("room", "this room has been deleted")
            raise Refusal("replaced", "another connection now speaks in this room")
        self._stored = position

    async def _append(self, entry: Entry) -> bool:
        record, most = as_record(entry), self._service.limits.max_room_bytes
        if self._bytes + len(record) > most:
            raise Refusal("room_full", f"a room may hold {most} bytes: go on in a new one")
        is_stored = await self._store.append(self._name, self._records, record)
        self._records, self._bytes = self._records + is_stored, self._bytes + len(record) * is_stored
        return is_stored
