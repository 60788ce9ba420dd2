"""The routes apart from those of rooms, and the server that runs them."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from laf_hf.serve.access import Access, is_loopback
from laf_hf.serve.connection import Opener, Task, converse
from laf_hf.serve.protocol import (
    IsLate,
    Message,
    Refusal,
    Reply,
    Sentences,
    StreamSettings,
    answering,
    parse,
    translating,
)
from laf_hf.serve.responses import PAGES, PageFiles, page, read_body, refusal_response, while_connected
from laf_hf.serve.rooms.forwarding import Forwarding
from laf_hf.serve.rooms.organiser_routes import organiser_routes
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.routes import room_routes
from laf_hf.serve.service import Lane, Service
from laf_hf.streaming.talk import Talk

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 20  # under the 30 after which orchestrators commonly kill
_HEALTH_SECONDS = 3
_UNREAD_FACTOR = 4  # a message this far past the limit closes its connection unread


def create_app(service: Service, access: Access, rooms: Rooms) -> FastAPI:
    forwarding = Forwarding(rooms)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with rooms.running(), forwarding.running():
            yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)  # its documentation pages come from a CDN
    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
    app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=methods, allow_headers=["*"])
    app.mount("/page", PageFiles(directory=PAGES))
    app.include_router(room_routes(rooms, access))
    app.include_router(organiser_routes(rooms, access, forwarding))

    @app.exception_handler(Refusal)
    async def refuse(_: object, refusal: Refusal) -> Response:
        return refusal_response(service, refusal)

    @app.get("/")
    async def playground() -> Response:
        return page("playground.html")

    @app.get("/health")
    async def health() -> Response:
        state: Reply = {"status": "stopping" if service.stopping.is_set() else "ok", "streams": service.streams}
        state |= {"max_streams": service.limits.max_streams, "needs_key": access.key is not None}
        try:
            await asyncio.wait_for(rooms.store.check(), _HEALTH_SECONDS)
        except (Refusal, TimeoutError) as error:
            state |= {"status": "store", "message": str(error) or "the store of rooms does not answer"}
        return JSONResponse(state, 200 if state["status"] == "ok" else 503)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        access.check(request)
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/translate")
    async def translate(request: Request) -> Response:
        access.check(request)
        with service.place():
            asked = parse(Sentences, await read_body(request, service.limits))
            sentences = [asked.text] if isinstance(asked.text, str) else asked.text
            with service.talk(asked) as (lane, talk):
                work = translating(talk, sentences, asked.glossary)
                reply = await while_connected(request, service.run(lane, talk, work))
                service.count_notices(*reply["translations"])
                return JSONResponse(reply)

    @asynccontextmanager
    async def plain_stream(query: dict[str, str]) -> AsyncIterator[_PlainStream]:
        with service.talk(parse(StreamSettings, query)) as (lane, talk):
            yield _PlainStream(service, lane, talk)

    @app.websocket("/stream")
    async def stream(socket: WebSocket) -> None:
        async def admit() -> Opener:
            access.check(socket)
            return plain_stream

        await converse(socket, service, admit)

    return app


class _PlainStream:
    """A `Conversation` that stores nothing."""

    def __init__(self, service: Service, lane: Lane, talk: Talk) -> None:
        self._service = service
        self._lane = lane
        self._talk = talk
        self.greeting = service.greeting(talk)

    async def answer(self, data: bytes, is_late: IsLate = lambda: False) -> Reply:
        pushed = self._talk.source.pushed
        work = answering(self._talk, parse(Message, data), is_late, stops=lambda: self._service.is_overdue)
        reply = await self._service.run(self._lane, self._talk, work, stops_itself=True)
        self._service.count(reply, pushed)
        return reply

    hear = answer  # here a binary frame holds JSON too

    async def finish(self, reason: str) -> Reply:
        return await self.answer(b'{"final": true}')

    async def tasks(self) -> AsyncIterator[Task]:
        """Nobody else knows of it."""
        for task in list[Task]():
            yield task


class Certificate(NamedTuple):
    """PEM files. With no `key`, the first holds that too."""

    chain: str
    key: str | None = None


class Server(uvicorn.Server):
    def __init__(self, service: Service, access: Access, rooms: Rooms, tls: Certificate | None = None) -> None:
        config = uvicorn.Config(
            create_app(service, access, rooms),
            log_level="warning",  # the lines below that level quote URLs, which are the user's
            access_log=False,
            ws_max_size=_UNREAD_FACTOR * service.limits.max_message_bytes,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
            ssl_certfile=tls.chain if tls else None,
            ssl_keyfile=tls.key if tls else None,
        )
        super().__init__(config)
        self._service = service
        self._access = access

    def run_on(self, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        if self._access.key is None and not is_loopback(host):
            logger.warning("Anyone who reaches this address can use the model, and open rooms")
        scheme = "https" if self.config.is_ssl else "http"
        print(f"Serving on {scheme}://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        if self._access.is_made_up:
            print(f"The API key is {self._access.key} until the server stops. LAF_API_KEY sets your own", flush=True)
        with ExitStack() as running:
            for lane in self._service.lanes:
                running.enter_context(lane)
            self.run([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Flush first, since uvicorn would close the streams at once."""
        await self._service.drain(_GRACE_SECONDS)
        await super().shutdown(sockets)
