"""One WebSocket: each message gets one reply, in order."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import asdict
from time import monotonic

from starlette.websockets import WebSocket, WebSocketDisconnect

from laf_hf.policies.selection import setting_name
from laf_hf.serve.protocol import Message, Refusal, Reply, StreamSettings, answering, parse
from laf_hf.serve.service import Service
from laf_hf.talk.talk import Talk

_SEND_SECONDS = 10
_LEAST_BYTES = 16  # what an empty message counts in the backlog
_CLOSE_CODES = {"shutdown": 1001, "internal": 1011}
_BROKEN_RULE = 1008


class Connection:
    """Reads on while it answers, so that a full backlog or a lost client is noticed at once."""

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket, self._service, self._limits = socket, service, service.limits
        self._inbox: deque[tuple[bytes | None, float]] = deque()  # None stands for a message that was too large
        self._backlog = self._pushed = 0
        self._ending: Refusal | None = None
        self._news = asyncio.Event()

    async def serve(self) -> None:
        tasks = list(map(asyncio.create_task, (self._converse(), self._read(), self._await_shutdown())))
        try:
            done, _ = await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):  # the client has gone, or does not read
            await asyncio.gather(*done)

    async def _read(self) -> None:
        while (event := await self._socket.receive())["type"] == "websocket.receive":
            if self._ending is not None:
                continue
            data = event.get("bytes") or (event.get("text") or "").encode()
            kept = data if len(data) <= self._limits.max_message_bytes else None
            self._inbox.append((kept, monotonic()))
            self._backlog += _weight(kept)
            self._news.set()
            if self._backlog > self._limits.max_backlog_bytes:
                self._inbox.clear()
                message = f"over {self._limits.max_backlog_bytes} bytes were waiting; those without a reply are dropped"
                self._end(Refusal("backlog", message))

    async def _await_shutdown(self) -> None:
        await self._service.stopping.wait()
        self._end(Refusal("shutdown", "the server is shutting down"))

    def _end(self, refusal: Refusal) -> None:
        self._ending = self._ending or refusal
        self._news.set()

    async def _converse(self) -> None:
        service, config, last = self._service, self._service.translator.config, {}
        try:
            settings = parse(StreamSettings, dict(self._socket.query_params))
            policy = service.policy(settings)
            with service.talk(policy, settings) as talk:
                languages = {"source_lang": config.source_lang, "target_lang": config.target_lang}
                model = {"setting": setting_name(policy), "length_aware": config.length_aware}
                await self._send({"ready": True} | languages | model | {"limits": asdict(self._limits)})
                while (item := await self._next()) is not None:
                    await self._send(await self._answer(talk, item[0]))
                    service.reply_seconds.observe(monotonic() - item[1])
                last = await self._run(talk, Message(final=True))
        except Refusal as refusal:
            self._ending = refusal
        assert self._ending is not None
        await self._send(last | service.counted(self._ending) | {"closed": True})
        await self._socket.close(_CLOSE_CODES.get(self._ending.reason, _BROKEN_RULE), self._ending.reason)

    async def _next(self) -> tuple[bytes | None, float] | None:
        """None once the stream is to end and all that it has accepted is answered."""
        while not self._inbox and self._ending is None:
            self._news.clear()
            try:
                async with asyncio.timeout(self._limits.idle_seconds):
                    await self._news.wait()
            except TimeoutError:
                self._end(Refusal("idle", f"no message came for {self._limits.idle_seconds:g} s; send {{}} to stay"))
        if not self._inbox:
            return None
        self._backlog -= _weight(self._inbox[0][0])
        return self._inbox.popleft()

    async def _answer(self, talk: Talk, data: bytes | None) -> Reply:
        try:
            if data is None:
                raise Refusal("too_large", f"a message may have {self._limits.max_message_bytes} bytes")
            return await self._run(talk, parse(Message, data))
        except Refusal as refusal:
            if refusal.reason == "internal":  # the talk has stopped half way
                raise
            return self._service.counted(refusal)

    async def _run(self, talk: Talk, message: Message) -> Reply:
        reply = await self._service.run(talk, answering(talk, message))
        self._service.source_words.inc(reply["pushed"] - self._pushed)
        self._service.target_words.inc(len(reply["words"]))
        self._pushed = reply["pushed"]
        return reply

    async def _send(self, reply: Reply) -> None:
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                await self._socket.send_json(reply)
        except TimeoutError:
            self._service.refusals.labels("slow_reader").inc()
            raise


def _weight(data: bytes | None) -> int:
    return max(_LEAST_BYTES, len(data or b""))
