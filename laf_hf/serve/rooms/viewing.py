"""One viewer's stream of events, from talk to talk, over HTTP or a WebSocket."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple

from fastapi import Response, WebSocket, WebSocketDisconnect
from starlette.requests import HTTPConnection

from laf_hf.errors import InputError
from laf_hf.serve.access import KEY_PROTOCOL, offered_tokens
from laf_hf.serve.protocol import MOST_TARGETS, Refusal
from laf_hf.serve.responses import PRIVATE, refusal_response, until_gone
from laf_hf.serve.rooms.audience import SIGN_OF_LIFE, Viewer
from laf_hf.serve.rooms.feed import IDS_A_TALK, Feed, Languages, event_text
from laf_hf.serve.rooms.log import TalkInfo
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.talk_log import TalkLog
from laf_hf.text.languages import choose_language

SOURCE = "source"  # stands for each talk's own language
_COMMENT = b":\n\n"


class Wish(NamedTuple):
    """`last_id` is None for the open talk from its start."""

    room: str
    languages: tuple[str, ...]
    last_id: int | None
    is_organiser: bool


async def wish_of(rooms: Rooms, name: str, client: HTTPConnection) -> Wish:
    hall = await rooms.find(name)
    asked = tuple(client.query_params.getlist("lang"))
    last = client.headers.get("last-event-id") or client.query_params.get("after")
    if last and not (last.isascii() and last.isdecimal() and len(last) < 19):
        raise Refusal("invalid", "Last-Event-ID must be the id of an event")
    if len(asked) > MOST_TARGETS + 1 or any(len(code) > 40 for code in asked):
        raise Refusal("invalid", "lang must be a language's code, and each is needed only once")
    known = list(dict.fromkeys(code for info in hall.talks for code in info.languages + info.untranslated))
    if hall.talks[-1].source_lang and not all(code == SOURCE or _chosen(code, tuple(known)) for code in asked):
        raise Refusal("invalid", f"lang must be one of this room's: {', '.join(known)}")
    return Wish(name, asked, int(last) if last else None, hall.accepts(offered_tokens(client), from_corrector=True))


def languages_in(info: TalkInfo, asked: Sequence[str]) -> Languages:
    """Those of a talk that are meant. By default that is the first target, or the source if there is none."""
    known = tuple(info.languages)
    found = (info.source_lang if code == SOURCE else _chosen(code, known) for code in asked)
    return frozenset(filter(None, found) if asked else (info.target_langs or known)[:1])


@lru_cache(maxsize=1024)
def _chosen(code: str, known: tuple[str, ...]) -> str | None:
    try:
        return choose_language("lang", code, known)
    except InputError:
        return None


class EventStream(Response):
    """Starlette's streaming response would wait for ever for a viewer who has stopped reading."""

    def __init__(self, rooms: Rooms, wish: Wish) -> None:
        super().__init__(media_type="text/event-stream", headers=PRIVATE | {"X-Accel-Buffering": "no"})
        del self.headers["content-length"]
        self._rooms = rooms
        self._wish = wish

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        viewer = Viewer(lambda chunk: send({"type": "http.response.body", "body": chunk, "more_body": True}))
        with ExitStack() as stack:
            try:
                stack.enter_context(self._rooms.audience.place(self._wish.room, viewer, self._wish.is_organiser))
            except Refusal as refusal:
                await refusal_response(self._rooms.service, refusal)(scope, receive, send)
                return
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await _view(self._rooms, self._wish, viewer, until_gone(receive))
        if not viewer.is_sending:
            await send({"type": "http.response.body"})


async def view_by_socket(rooms: Rooms, name: str, socket: WebSocket) -> None:
    """The same text. A browser opens only six HTTP connections to a host, and many more of these."""

    async def until_closed() -> None:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    viewer = Viewer(lambda chunk: socket.send_text(chunk.decode()))
    try:
        wish = await wish_of(rooms, name, socket)
        with rooms.audience.place(name, viewer, wish.is_organiser), suppress(WebSocketDisconnect, RuntimeError):
            await socket.accept(KEY_PROTOCOL if KEY_PROTOCOL in socket.scope["subprotocols"] else None)
            await _view(rooms, wish, viewer, until_closed())
    except Refusal as refusal:
        await socket.send_denial_response(refusal_response(rooms.service, refusal))


async def _view(rooms: Rooms, wish: Wish, viewer: Viewer, gone: Awaitable[None]) -> None:
    tasks = list(map(asyncio.ensure_future, (_follow_room(rooms, wish, viewer), gone, viewer.dropped.wait())))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    with suppress(Refusal):  # the viewer comes again, and is then told
        await asyncio.gather(*done)


async def _follow_room(rooms: Rooms, wish: Wish, viewer: Viewer) -> None:
    """Whoever left during the talk before gets its end. From further back, nobody waits for the talks in between."""
    await viewer.send(_COMMENT)
    log = await rooms.talk(wish.room)
    talk, after = (log.state.info.talk, 0) if wish.last_id is None else divmod(wish.last_id, IDS_A_TALK)
    if talk == log.state.info.talk - 1 and (await rooms.find(wish.room)).find(talk):
        log = await rooms.talk(wish.room, talk)
    while True:
        state = log.state
        if talk != state.info.talk or after > len(state.feed):
            kind = "talk" if talk < state.info.talk else "reset"
            await viewer.send(event_text(state.info.public(), state.feed.first_id, kind))
            talk, after = state.info.talk, 0
        with log.followed():
            await _follow_talk(rooms, wish, log, after, viewer)
        if log.state is not state:
            after = IDS_A_TALK  # beyond any, so that it starts again
            continue
        latest = await rooms.talk(wish.room)
        if latest.state.info.talk <= talk:
            return
        has_next = latest.state.info.talk > talk + 1 and (await rooms.find(wish.room)).find(talk + 1)
        log = await rooms.talk(wish.room, talk + 1) if has_next else latest


async def _follow_talk(rooms: Rooms, wish: Wish, log: TalkLog, after: int, viewer: Viewer) -> None:
    state = log.state
    feed = state.feed
    info = None
    viewer.wake = feed.wake
    while log.state is state and not log.is_gone:
        if feed.unchecked:
            await _check_withdrawals(rooms, wish.room, feed)
            continue
        if info is not state.info:
            info = state.info
            languages = languages_in(info, wish.languages)
        chunk, after = feed.chunk(languages, after)
        if chunk or monotonic() - viewer.last_sent >= SIGN_OF_LIFE:
            await viewer.send(chunk or _COMMENT)
        if after < len(feed):
            await asyncio.sleep(0)
        elif state.next is not None:
            return
        elif log.state is state and not log.is_gone:
            await feed.news(languages).wait()


async def _check_withdrawals(rooms: Rooms, room: str, feed: Feed) -> None:
    """Finds which of the earlier talks' sentences have new texts. One viewer does that for all."""
    async with rooms.turn(room, "withdrawals"):
        for place, (talk, sentence) in list(feed.unchecked.items()):
            is_kept = (await rooms.find(room)).find(talk) is not None
            corrections = (await rooms.talk(room, talk)).state.corrections if is_kept else {}
            feed.amend(place, corrections.get(sentence, {}))
