"""The routes that open a room, and those for which its link is enough."""

import io
import time
from typing import Any

import segno
from fastapi import APIRouter, Request, Response, WebSocket

from laf_hf.policies.selection import setting_name
from laf_hf.serve.access import Access
from laf_hf.serve.protocol import NewRoom, Refusal, parse
from laf_hf.serve.responses import PRIVATE, page, private, read_body
from laf_hf.serve.rooms.log import hash_of
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.transcripts import Transcript, file_headers
from laf_hf.serve.rooms.viewing import EventStream, languages_in, view_by_socket, wish_of
from laf_hf.subtitles.cues import FORMATS
from laf_hf.text.notices import MEANINGS

_LONGEST_LINK = 500


def room_routes(rooms: Rooms, access: Access) -> APIRouter:
    router = APIRouter()
    service = rooms.service

    @router.get("/speak")
    @router.get("/correct")
    async def organisers_page() -> Response:
        return page("speaker.html")

    @router.get("/languages")
    async def languages() -> Response:
        offer: dict[str, Any] = rooms.options._asdict() | {"takes_audio": service.recogniser is not None}
        del offer["meeting_hosts"]
        model = hash_of(str(service.first.translator.runtime.name))[:8]  # its name may be a path
        offer |= {"pairs": list(service.pairs), "model": model, "setting": setting_name(service.first.policy)}
        return private(offer | {"needs_key": access.key is not None, "notices": MEANINGS})

    @router.post("/rooms")
    async def create(request: Request) -> Response:
        access.check(request)
        with service.place():
            return private(await rooms.create(parse(NewRoom, await read_body(request, service.limits) or b"{}")))

    @router.get("/rooms/{name}")
    async def viewers_page() -> Response:
        return page("viewer.html")

    @router.get("/rooms/{name}/languages")
    async def open_talk(name: str) -> Response:
        state = (await rooms.talk(name)).state
        quiet = state.spoken_at and round(max(0, time.time() - state.spoken_at), 1)
        ids = {"first_id": state.feed.first_id, "last_id": state.feed.first_id + len(state.feed)}
        return private(state.info.public() | ids | {"quiet_seconds": quiet})

    @router.get("/rooms/{name}/talks")
    async def talks(name: str) -> Response:
        await rooms.talk(name)  # which brings the list up to date
        return private({"talks": [info.public() for info in (await rooms.find(name)).talks]})

    @router.get("/rooms/{name}/qr.svg")
    async def qr_code(name: str, link: str = "") -> Response:
        await rooms.find(name)
        if not link.endswith(f"/rooms/{name}"):
            raise Refusal("invalid", "link must be the address of this room's page")
        return Response(await qr_code_of(rooms, name, link), media_type="image/svg+xml", headers=PRIVATE)

    @router.get("/rooms/{name}/events")
    async def events(name: str, request: Request) -> Response:
        return EventStream(rooms, await wish_of(rooms, name, request))

    @router.websocket("/rooms/{name}/events")
    async def events_by_socket(name: str, socket: WebSocket) -> None:
        await view_by_socket(rooms, name, socket)

    @router.get("/rooms/{name}/transcript.{form}")
    async def download(name: str, form: str, request: Request) -> Response:
        asked = request.query_params.getlist("lang")
        if form not in FORMATS or asked[1:]:
            raise Refusal("invalid", f"a transcript has one language, and is one of {', '.join(FORMATS)}")
        async with rooms.turn(name, "downloads"):
            state = (await rooms.talk(name, talk_in(request))).state
            info = state.info
            if (lang := min(languages_in(info, asked), default=None)) is None and info.source_lang:
                raise Refusal("invalid", f"lang must be one of this talk's: {', '.join(info.languages)}")
            text = await rooms.make_file(name, Transcript.of(state, lang or "").as_file, form)
        headers = PRIVATE | file_headers(info, lang or "source", form)
        return Response(text, media_type=f"{FORMATS[form].media_type}; charset=utf-8", headers=headers)

    return router


async def qr_code_of(rooms: Rooms, name: str, link: str) -> bytes:
    def draw() -> bytes:
        segno.make_qr(link).save(picture := io.BytesIO(), kind="svg", light="white", omitsize=True)
        return picture.getvalue()

    if len(link.encode()) > _LONGEST_LINK:
        raise Refusal("invalid", f"a link may have {_LONGEST_LINK} bytes")
    return await rooms.make_file(name, draw)


def talk_in(request: Request) -> int | None:
    asked = request.query_params.get("talk")
    return None if asked is None else number_in("talk", asked)


def number_in(kind: str, text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise Refusal("invalid", f"a {kind} is named by its number, counted from 0")
    return int(text)
