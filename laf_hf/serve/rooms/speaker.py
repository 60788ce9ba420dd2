"""A room's speaker: text or audio in, and each word stored before anyone sees it."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from laf_hf.errors import InputError
from laf_hf.serve.connection import Task
from laf_hf.serve.protocol import (
    IsLate,
    LoggedMessage,
    Refusal,
    Reply,
    RoomMessage,
    SpeakerSettings,
    captioning,
    check_message,
    drafting,
    parse,
    reply_of,
)
from laf_hf.serve.rooms.hearing import Hearing
from laf_hf.serve.rooms.languages import code_for, targets_for
from laf_hf.serve.rooms.log import LogEntry, Position, StoredWord, TalkInfo
from laf_hf.serve.rooms.resuming import Texts, resumed
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.talk_log import TalkLog
from laf_hf.serve.rooms.terms import RoomTerms
from laf_hf.source.stream import Start, never
from laf_hf.speech.samples import from_pcm
from laf_hf.streaming.captions import Caption
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.work import Work, at_once
from laf_hf.text.glossary import Glossary

SIGN_OF_LIFE = 1  # seconds between the entries by which a speaker shows that it is finishing the talk
_GRACE_SECONDS = 2  # after which a connection that may say no more is closed, if no message of its own has done that
_NO_WORDS = {"words": [], "pushed": 0, "sentence_start": 0, "tokens_read": 0, "predicted_length": 0}


class Speaker:
    """A `Conversation`. It holds nothing that the log does not, so any replica can take over at any message.

    Args:
        only_ends: The talk that it joins just to end it, for which a missing model or a full log is no obstacle.
    """

    def __init__(self, rooms: Rooms, name: str, settings: SpeakerSettings, only_ends: int | None = None) -> None:
        self._rooms = rooms
        self._service = rooms.service
        self._name = name
        self._settings = settings
        self._only_ends = only_ends
        self._id = f"{settings.device or secrets.token_hex(4)}:{secrets.token_hex(4)}"
        self._following = ExitStack()
        self._talk: Any = None  # None until the language is known
        self._shown = Counter[str]()  # in each language, the words of the open sentence that will come out again
        self._captioned = 0  # the place of the last source word that has its caption
        self._notices: list[Reply] = []
        self._has_gone_on = asyncio.Event()
        self.greeting: Reply = {}

    @asynccontextmanager
    async def joined(self) -> AsyncIterator["Speaker"]:
        with self._service.lane() as self._lane, self._following:
            self._log = await self._rooms.talk(self._name, self._only_ends)
            try:
                await self._join(self._log)
                yield self
            finally:
                self._close_talk()
                if self._log.state.speaker == self._id and self._log.state.next is None:
                    with suppress(Refusal):
                        await self._log.append(LogEntry(time=time.time(), leaves=True), self._check_turn)

    async def answer(self, data: bytes, is_late: IsLate = never) -> Reply:
        message = parse(RoomMessage, data)
        await self._catch_up()
        if await self._is_repeat(message):  # sent again, since its reply was lost
            return await self._take([RoomMessage()]) | {"duplicate": True}
        if message.text.strip() and self._talk is None:
            await self._settle(self._service.source_lang)
        if message.glossary or message.glossaries or (message.final and self._hearing.is_on):
            await self._check(message)  # since what follows cannot be undone
            await self._add_terms(message)
        before = [] if message.audio_from is None else self._listen(message.audio_from - self._state.info.audio_before)
        if message.final and self._hearing.is_on:
            before.append(await self._recognised(np.zeros(0, np.float32), final=True))
        return await self._take([*before, message], is_late)

    async def hear(self, audio: bytes) -> Reply:
        await self._catch_up()
        before = [] if self._hearing.is_on else self._listen(self._hearing.samples)
        return await self._take([*before, await self._recognised(from_pcm(audio), final=False)])

    async def finish(self, reason: str) -> Reply:
        """After any other ending the speaker may come back, so the sentence stays open."""
        return await self.answer(b'{"final": true}') if reason == "idle" else {}

    async def tasks(self) -> AsyncIterator[Task]:
        while True:
            try:
                self._check_turn()
            except Refusal:
                await asyncio.sleep(_GRACE_SECONDS)
                raise
            if self._state.ending is None:
                await self._log.news()
                continue
            self._has_gone_on.clear()
            yield self._go_on_to_next_talk
            while not self._has_gone_on.is_set():
                try:
                    async with asyncio.timeout(SIGN_OF_LIFE):
                        await self._has_gone_on.wait()
                except TimeoutError:
                    with suppress(Refusal):  # the ending will meet it too, or is stored already
                        await self._log.append(LogEntry(time=time.time()), self._check_turn)

    async def end_talk(self) -> None:
        """Finish what was said, and store which talk follows."""
        was_hearing = self._hearing.is_on
        reply = await self.answer(b'{"final": true}')
        self._notices += reply.get("notices", [])
        state = self._state
        assert state.ending is not None
        # A speaker who is away still has the audio that gave no words yet, and will send it to the next talk.
        old = state.position
        ended_at = self._hearing.samples if was_hearing else old.audio_from
        said = [] if was_hearing else old.said
        opening = Position(last_id=old.last_id, audio_heard=max(0, self._hearing.samples - ended_at), said=said)
        changes = {"audio_before": state.info.audio_before + ended_at, "opening": opening}
        info = state.ending.model_copy(update=changes)
        await self._log.append(LogEntry(time=time.time(), next=info), self._check_turn)
        await self._rooms.list_talk(self._name, info)

    async def _go_on_to_next_talk(self) -> None:
        await self.end_talk()
        self._close_talk()
        await self._join(await self._rooms.talk(self._name))
        self._has_gone_on.set()

    async def _join(self, log: TalkLog) -> None:
        """Its first entry takes the talk over."""
        info = log.state.info
        is_strict = self._only_ends is None
        self._targets = (await targets_for(self._service, info.source_lang, info.target_langs, is_strict)).target_langs
        if info.source_lang is not None:  # settings that are refused must put no other connection out
            await self._service.run(self._lane, None, at_once(lambda: self._new_talk(info, Start(), {}).close()))

        def check() -> None:
            state = log.state
            if state.next is not None:
                raise Refusal("rejoin", "the talk has just been ended; connect again for the next")
            other = (state.speaker or self._id).partition(":")[0]
            if not self._settings.take_over and other != self._id.partition(":")[0]:
                raise Refusal("occupied", "another device is speaking in this room")
            self._check_size(state.size)

        await log.append(LogEntry(time=time.time(), joins=self._id), check)
        self._following.close()
        self._following.enter_context(log.followed())
        self._log = log
        self._state = state = log.state
        self._hearing = Hearing(self._service, state.position)
        self._terms_changes = state.terms_changes
        self._terms = await self._rooms.terms(self._name)
        self._captioned = 0
        await self._resume()
        resume = state.position.model_dump(include={"pushed", "sentence_start", "last_id"})
        for name in ("audio_from", "audio_heard"):
            resume[name] = state.info.audio_before + getattr(state.position, name)
        self.greeting = {"target_lang": None} | state.info.public() | self._service.greeting(self._talk) | resume
        self.greeting["takes_audio"] = self._service.recogniser is not None

    def _check_turn(self) -> None:
        state = self._log.state
        if self._log.is_gone:
            raise Refusal("room", "this room has been deleted")
        if state is not self._state:
            raise Refusal("store", "the store has lost part of this talk; connect again")
        if state.next is not None:
            raise Refusal("rejoin", "the talk was ended while this connection was stalled; connect again")
        if state.speaker != self._id:
            raise Refusal("replaced", "another connection now speaks in this room")

    def _check_size(self, size: int) -> None:
        most = self._service.limits.max_room_bytes
        if size > most and self._only_ends is None and self._log.state.ending is None:
            raise Refusal("room_full", f"a talk may hold {most} bytes: start the next talk")

    async def _catch_up(self) -> None:
        await self._log.catch_up()
        self._check_turn()
        if self._terms_changes == self._state.terms_changes:
            return
        self._terms_changes = self._state.terms_changes
        old = self._terms
        self._terms = new = await self._rooms.terms(self._name)

        def learn() -> None:
            new.give_to(self._talk)
            self._talk.source.add_replacements(Glossary(new.replace.items()))

        if self._talk is not None and old.plus(new) == new:
            await self._service.run(self._lane, self._talk, at_once(learn))
        else:  # a talk cannot unlearn a term
            await self._resume()
        self._hearing.expect(self._spellings())

    async def _is_repeat(self, message: RoomMessage) -> bool:
        state = self._state
        if message.id is None or message.id > state.position.last_id:
            return False
        if state.texts.get(message.id) == message.text:
            return True
        if message.id <= state.info.opening.last_id:
            with suppress(Refusal):  # that talk may have been deleted
                before = await self._rooms.talk(self._name, state.info.talk - 1)
                if before.state.texts.get(message.id) == message.text:
                    return True
        raise Refusal("id", f"this message is not stored; send it with an id above {state.position.last_id}")

    async def _check(self, message: RoomMessage) -> None:
        if self._talk is not None:
            await self._service.run(self._lane, self._talk, at_once(lambda: check_message(self._talk, message, {})))

    async def _add_terms(self, message: RoomMessage) -> None:
        if not (message.glossary or message.glossaries):
            return
        try:
            terms = await asyncio.to_thread(RoomTerms.of_message, message.glossary, message.glossaries, self._targets)
        except InputError as error:
            raise Refusal("invalid", str(error)) from None
        await self._rooms.change_terms(self._name, terms)
        await self._catch_up()

    async def _settle(self, language: str) -> None:
        """The talk's language is now known."""
        source = code_for(self._service, language)
        targets = await targets_for(self._service, source, self._state.info.target_langs, is_strict=False)
        info = self._state.info.model_copy(update={"source_lang": source, **targets._asdict()})
        await self._log.append(LogEntry(time=time.time(), about=info), self._check_turn)
        await self._rooms.list_talk(self._name, info)
        self._targets = targets.target_langs
        await self._resume()
        self._hearing.expect(self._spellings())

    async def _resume(self) -> None:
        self._close_talk()
        state = self._state
        if (source := state.info.source_lang) is None:
            return

        def new_talk(start: Start, forced: Texts) -> Work[Talk]:
            self._talk = self._new_talk(state.info, start, forced)
            self._talk.add_source_terms(*self._service.source_terms)
            self._terms.give_to(self._talk)
            yield None
            return self._talk

        work = resumed(new_talk, source, list(state.records), state.position, self._terms.replace)
        _, captions, self._shown = await self._service.run(self._lane, None, work)
        if captions := self._unseen(captions):
            await self._store_entry([], captions)

    def _new_talk(self, info: TalkInfo, start: Start, forced: Texts) -> Talk:
        service = self._service
        source = str(info.source_lang)
        streams = [service.stream(self._lane, self._settings, source, to, forced.get(to, ())) for to in self._targets]
        options = None if streams else service.options_for_captions(self._settings)
        return Talk(*streams, start=start, source_lang=source, options=options)

    def _close_talk(self) -> None:
        if self._talk is not None:
            self._lane.submit(at_once(self._talk.close))
            self._talk = None

    def _spellings(self) -> list[str]:
        if self._talk is not None:
            return self._talk.spellings
        return [*(term.source for term in self._service.source_terms[0].terms), *self._terms.names]

    def _listen(self, audio_from: int) -> list[RoomMessage]:
        spoken_until = self._talk.source.spoken_until if self._talk else None
        state = self._state
        return [
            self._hearing.start(state.info.source_lang, self._spellings(), audio_from, state.position, spoken_until)
        ]

    async def _recognised(self, audio: np.ndarray, final: bool) -> LoggedMessage:
        message = await self._hearing.push(audio, final)
        if self._talk is None and message.heard and (message.heard.language or message.heard.words):
            await self._settle(message.heard.language or self._service.source_lang)
        return message

    async def _take(self, messages: list[RoomMessage], is_late: IsLate = never) -> Reply:
        reply: Reply = dict(_NO_WORDS)
        captions: list[Caption] = []
        if self._talk is not None:
            reply, captions = await self._service.run(self._lane, self._talk, self._answering(messages, is_late))
        self._service.count(reply, self._state.position.pushed)
        await self._store_entry(messages, captions)
        if notices := [*self._notices, *reply.get("notices", ())]:
            reply["notices"] = notices
            self._notices = []
        if self._hearing.is_on:
            reply["audio_from"] = self._state.info.audio_before + self._hearing.save().start
        return reply | {"talk": self._state.info.talk, "captioned": max(self._captioned, reply["sentence_start"])}

    def _answering(self, messages: list[RoomMessage], is_late: IsLate) -> Work[tuple[Reply, list[Caption]]]:
        talk = self._talk
        captions: list[Caption] = []
        check_message(talk, messages[-1], {})  # the others are the server's own
        for message in messages:
            captions += yield from captioning(talk, message)
        captions = self._unseen(captions)
        notices = [
            asdict(notice) | ({} if lang == talk.languages[:2][-1] else {"lang": lang})
            for lang, found in talk.take_notices().items()
            for notice in found
        ]
        reply = reply_of(talk, captions) | ({"notices": notices} if notices else {})
        return reply | (yield from drafting(talk, messages[-1], is_late)), captions

    def _unseen(self, captions: list[Caption]) -> list[Caption]:
        unseen = []
        for caption in captions:
            if caption.lang == self._state.info.source_lang:
                self._captioned = caption.source_span[1]
            if self._shown[caption.lang]:
                self._shown[caption.lang] -= 1
            else:
                unseen.append(caption)
        return unseen

    async def _store_entry(self, messages: list[RoomMessage], captions: list[Caption]) -> None:
        old = self._state.position
        heard = self._hearing.save()
        position = Position(
            last_id=next((message.id for message in messages if message.id), old.last_id),
            audio_from=heard.start,
            audio_heard=self._hearing.samples,
            said=list(heard.said),
        )
        if self._talk is not None:
            names = "pushed", "sentence", "sentence_start"
            position = position.model_copy(update={name: getattr(self._talk.source, name) for name in names})
        sent = [fields for message in messages if (fields := message.logged())]
        if not (captions or Hearing.has_moved(old, position) or any(fields.keys() - {"pause"} for fields in sent)):
            return  # a draft, a sign of life, or a little more audio
        words: dict[str, list[StoredWord]] = {}
        for caption in captions:
            words.setdefault(caption.lang, []).append(StoredWord.of(caption, is_timed=self._hearing.samples > 0))
        now = time.time() - max((message.waited for message in messages), default=0)
        entry = LogEntry(time=now, messages=sent, words=words, position=position)
        self._check_size(self._state.size + len(entry.as_record()))
        await self._log.append(entry, self._check_turn)
