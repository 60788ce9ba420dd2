"""One WebSocket: each message gets one reply, in order."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from time import monotonic
from typing import NamedTuple, Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect

from laf_hf.serve.access import KEY_PROTOCOL
from laf_hf.serve.protocol import IsLate, Refusal, Reply
from laf_hf.serve.responses import refusal_response
from laf_hf.serve.service import Service
from laf_hf.speech.recogniser import RATE

SEND_SECONDS = 10
_DRAFT_SECONDS = 0.35  # under the half second within which a word should come
_LEAST_BYTES = 16  # what an empty message counts in the backlog
_CLOSE_CODES = {"shutdown": 1001, "internal": 1011, "store": 1011, "rejoin": 1012}
_BROKEN_RULE = 1008
_HARMLESS = ("invalid", "too_large", "id")  # after any other refusal the talk has stopped half way
_AUDIO_BYTES = 2 * RATE  # a second
_AUDIO_RATE = 2  # times as fast as speech
_LEAST_AUDIO = 0.005  # seconds that a tiny frame counts
_LARGEST_STEP = 20  # seconds of frames that are taken together


Task = Callable[[], Awaitable[None]]


class Conversation(Protocol):
    greeting: Reply

    async def answer(self, data: bytes, is_late: IsLate) -> Reply: ...

    async def hear(self, audio: bytes) -> Reply: ...

    async def finish(self, reason: str) -> Reply:
        """The last words, when the server ends the stream."""

    def tasks(self) -> AsyncIterator[Task]:
        """What others ask of it. Each is done after the messages that have come by then. A refusal ends the stream."""


Opener = Callable[[dict[str, str]], AbstractAsyncContextManager[Conversation]]  # it gets the query


class _Arrival(NamedTuple):
    content: bytes | Refusal | Task
    is_audio: bool
    time: float

    @property
    def weight(self) -> float:
        """In bytes, or for audio in seconds."""
        size = len(self.content) if isinstance(self.content, bytes) else 0
        return max(_LEAST_AUDIO, size / _AUDIO_BYTES) if self.is_audio else max(_LEAST_BYTES, size)


async def converse(
    socket: WebSocket, service: Service, admit: Callable[[], Awaitable[Opener]], takes_audio: bool = False
) -> None:
    try:
        opener = await admit()
        with service.place():
            await socket.accept(KEY_PROTOCOL if KEY_PROTOCOL in socket.scope["subprotocols"] else None)
            await Connection(socket, service, opener, takes_audio).serve()
    except Refusal as refusal:  # before the handshake, so that a load balancer can try another replica
        await socket.send_denial_response(refusal_response(service, refusal))


class Connection:
    """Reads on while it answers, so that a full backlog or a lost client is noticed at once."""

    def __init__(self, socket: WebSocket, service: Service, opener: Opener, takes_audio: bool) -> None:
        self._socket = socket
        self._service = service
        self._limits = service.limits
        self._opener = opener
        self._takes_audio = takes_audio
        self._inbox = deque[_Arrival]()
        self._backlog = {False: 0.0, True: 0.0}  # of text, and of audio
        self._audio_due = 0.0  # the time by which the audio so far would have come at the highest rate
        self._ending: Refusal | None = None
        self._news = asyncio.Event()

    async def serve(self) -> None:
        tasks = list(map(asyncio.create_task, (self._converse(), self._read(), self._await_shutdown())))
        try:
            done, _ = await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        await asyncio.wait(tasks)  # a room's speaker still notes that it has left
        with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):  # the client has gone, or does not read
            await asyncio.gather(*done)

    async def _read(self) -> None:
        while (event := await self._socket.receive())["type"] == "websocket.receive":
            if self._ending is not None:
                continue
            data = event.get("bytes") or (event.get("text") or "").encode()
            now = monotonic()
            arrival = _Arrival(data, self._takes_audio and event.get("bytes") is not None, now)
            if len(data) > (most := self._limits.max_message_bytes):
                arrival = _Arrival(Refusal("too_large", f"a message may have {most} bytes"), False, now)
            elif arrival.is_audio and len(data) % 2:
                arrival = _Arrival(Refusal("invalid", "audio must be whole 16-bit samples, mono at 16 kHz"), False, now)
            self._inbox.append(arrival)
            self._backlog[arrival.is_audio] += arrival.weight
            self._news.set()
            if refusal := self._overflow(arrival):
                self._inbox.clear()
                self._end(refusal)

    def _overflow(self, arrival: _Arrival) -> Refusal | None:
        most = self._limits.max_audio_seconds if arrival.is_audio else self._limits.max_backlog_bytes
        if self._backlog[arrival.is_audio] > most:
            unit = "s of audio" if arrival.is_audio else "bytes"
            return Refusal("backlog", f"over {most:.0f} {unit} were waiting; those without a reply are dropped")
        if arrival.is_audio:
            self._audio_due = max(self._audio_due, arrival.time) + arrival.weight / _AUDIO_RATE
            if (self._audio_due - arrival.time) * _AUDIO_RATE > most:
                return Refusal("audio_rate", f"audio may come twice as fast as speech, and {most:g} s ahead of that")
        return None

    async def _await_shutdown(self) -> None:
        await self._service.stopping.wait()
        self._end(Refusal("shutdown", "the server is shutting down"))

    def _end(self, refusal: Refusal) -> None:
        self._ending = self._ending or refusal
        self._news.set()

    async def _converse(self) -> None:
        service = self._service
        last = {}
        try:
            async with self._opener(dict(self._socket.query_params)) as conversation:
                await self._send(conversation.greeting)
                queueing = asyncio.create_task(self._queue_tasks(conversation))
                try:
                    await self._answer_all(conversation)
                finally:
                    queueing.cancel()
                assert self._ending is not None
                last = await conversation.finish(self._ending.reason)
        except Refusal as refusal:
            self._ending = refusal
        await self._send(last | service.counted(self._ending) | {"closed": True})
        await self._socket.close(_CLOSE_CODES.get(self._ending.reason, _BROKEN_RULE), self._ending.reason)

    async def _queue_tasks(self, conversation: Conversation) -> None:
        try:
            async for task in conversation.tasks():
                self._inbox.append(_Arrival(task, False, monotonic()))
                self._backlog[False] += _LEAST_BYTES
                self._news.set()
        except Refusal as refusal:
            self._end(refusal)

    async def _answer_all(self, conversation: Conversation) -> None:
        while arrivals := await self._next():
            if callable(task := arrivals[0].content):
                await task()
                continue
            reply = await self._answer(conversation, arrivals)
            for arrival in arrivals:  # frames that were taken together: the last one's reply has the words
                is_last = arrival is arrivals[-1] or "error" in reply
                await self._send(reply if is_last else _without_words(reply))
                self._service.reply_seconds.observe(monotonic() - arrival.time)

    async def _next(self) -> list[_Arrival]:
        """A message, or the audio frames that wait in a row. Empty once the stream is to end and all is answered."""
        while not self._inbox and self._ending is None:
            self._news.clear()
            try:
                async with asyncio.timeout(self._limits.idle_seconds):
                    await self._news.wait()
            except TimeoutError:
                self._end(Refusal("idle", f"no message came for {self._limits.idle_seconds:g} s; send {{}} to stay"))
        taken = list[_Arrival]()
        weight = 0.0
        while self._inbox and (not taken or (taken[0].is_audio and self._inbox[0].is_audio and weight < _LARGEST_STEP)):
            taken.append(self._inbox.popleft())
            weight += taken[-1].weight
            self._backlog[taken[-1].is_audio] -= taken[-1].weight
        return taken

    async def _answer(self, conversation: Conversation, arrivals: list[_Arrival]) -> Reply:
        try:
            if isinstance(first := arrivals[0].content, Refusal):
                raise first
            if isinstance(first, bytes) and not arrivals[0].is_audio:
                return await conversation.answer(first, partial(self._is_late, arrivals[0]))
            return await conversation.hear(b"".join(item.content for item in arrivals))  # type: ignore[misc]
        except Refusal as refusal:
            if refusal.reason not in _HARMLESS:
                raise
            return self._service.counted(refusal)

    def _is_late(self, arrival: _Arrival) -> bool:
        """Whether its draft should give way. A stream that has the server to itself gets every draft."""
        return monotonic() > arrival.time + _DRAFT_SECONDS and any(lane.jobs > 1 for lane in self._service.lanes)

    async def _send(self, reply: Reply) -> None:
        try:
            async with asyncio.timeout(SEND_SECONDS):
                await self._socket.send_json(reply)
        except TimeoutError:
            self._service.refusals.labels("slow_reader").inc()
            raise


def _without_words(reply: Reply) -> Reply:
    return {name: value for name, value in reply.items() if name != "notices"} | {"words": []}
