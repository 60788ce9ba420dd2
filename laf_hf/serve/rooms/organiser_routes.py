"""The routes that need a room's token. For a few, its corrector's will do."""

from functools import partial

from fastapi import APIRouter, Request, Response, WebSocket
from starlette.requests import HTTPConnection

from laf_hf.serve.access import Access, offered_tokens
from laf_hf.serve.connection import Opener, converse
from laf_hf.serve.protocol import Correction, NewTalk, Parsed, Refusal, SpeakerSettings, parse
from laf_hf.serve.responses import private, read_body
from laf_hf.serve.rooms.corrections import correct
from laf_hf.serve.rooms.ending import next_talk
from laf_hf.serve.rooms.forwarding import Forwarding, NewMeeting
from laf_hf.serve.rooms.languages import code_for
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.routes import number_in, qr_code_of, talk_in
from laf_hf.serve.rooms.speaker import Speaker
from laf_hf.serve.rooms.terms import TermChanges

_MOST_CONNECTIONS = 8  # to speak in one room. Only one can, so more would just take other rooms' places


def organiser_routes(rooms: Rooms, access: Access, forwarding: Forwarding) -> APIRouter:
    router = APIRouter(prefix="/rooms/{name}")
    service = rooms.service
    connections: dict[str, set[int]] = {}

    async def check(name: str, client: HTTPConnection, key_will_do: bool = False, for_corrector: bool = False) -> None:
        access.check_origin(client)
        hall = await rooms.find(name)
        tokens = offered_tokens(client)
        if hall.accepts(tokens, for_corrector) or (key_will_do and access.has_key(client)):
            return
        if hall.accepts(tokens, from_corrector=True):
            raise Refusal("key", "this token is only for correcting")
        raise Refusal("key", "the room's token is missing or wrong: send `Authorization: Bearer TOKEN`")

    async def checked_body(kind: type[Parsed], name: str, request: Request, for_corrector: bool = False) -> Parsed:
        await check(name, request, for_corrector=for_corrector)
        return parse(kind, await read_body(request, service.limits) or b"{}")

    @router.delete("")
    async def delete(name: str, request: Request) -> Response:
        await check(name, request, key_will_do=True)
        await rooms.delete(name)
        return Response(status_code=204)

    @router.websocket("/speak")
    async def speak(name: str, socket: WebSocket) -> None:
        async def admit() -> Opener:
            await check(name, socket)
            if len(connections.setdefault(name, set())) >= _MOST_CONNECTIONS:
                raise Refusal("full", f"this room has {_MOST_CONNECTIONS} speakers' connections; try again")
            connections[name].add(id(socket))
            return lambda query: Speaker(rooms, name, parse(SpeakerSettings, query)).joined()

        try:
            await converse(socket, service, admit, takes_audio=True)
        finally:
            connections.get(name, set()).discard(id(socket))
            if not connections.get(name, True):
                del connections[name]

    @router.post("/talks")
    async def start_talk(name: str, request: Request) -> Response:
        return private((await next_talk(rooms, name, await checked_body(NewTalk, name, request))).public())

    @router.delete("/talks/{talk}")
    async def delete_talk(name: str, talk: str, request: Request) -> Response:
        await check(name, request, key_will_do=True)
        number = number_in("talk", talk)
        await rooms.talk(name, number)
        if (await rooms.talk(name)).state.info.talk == number:  # a room always has an open talk
            await next_talk(rooms, name, NewTalk(), replaces_one=True)
        await rooms.delete_talk(name, number)
        return Response(status_code=204)

    @router.get("/corrector")
    async def corrector(name: str, request: Request) -> Response:
        await check(name, request)
        return private({"corrector_token": (await rooms.find(name)).corrector_token})

    @router.put("/sentences/{sentence}")
    async def correct_sentence(name: str, sentence: str, request: Request) -> Response:
        asked = await checked_body(Correction, name, request, for_corrector=True)
        return private(await correct(rooms, name, talk_in(request), number_in("sentence", sentence), asked))

    @router.delete("/sentences/{sentence}")
    async def withdraw_sentence(name: str, sentence: str, request: Request) -> Response:
        await check(name, request, for_corrector=True)
        await correct(rooms, name, talk_in(request), number_in("sentence", sentence), Correction(text=""))
        return Response(status_code=204)

    @router.get("/terms")
    async def terms(name: str, request: Request) -> Response:
        await check(name, request)
        return private((await rooms.terms(name)).model_dump())

    @router.patch("/terms")
    async def change_terms(name: str, request: Request) -> Response:
        asked = await checked_body(TermChanges, name, request)
        add, remove = (terms.renamed(partial(code_for, service)) for terms in (asked.add, asked.remove))
        async with rooms.turn(name, "terms"):
            return private((await rooms.change_terms(name, add, remove)).model_dump())

    @router.get("/meetings")
    async def meetings(name: str, request: Request) -> Response:
        await check(name, request)
        return private({"meetings": await forwarding.listed(name)})

    @router.post("/meetings")
    async def add_meeting(name: str, request: Request) -> Response:
        return private(await forwarding.add(name, await checked_body(NewMeeting, name, request)))

    @router.delete("/meetings/{key}")
    async def remove_meeting(name: str, key: str, request: Request) -> Response:
        await check(name, request)
        await forwarding.remove(name, key)
        return Response(status_code=204)

    @router.get("/status")
    async def status(name: str, request: Request) -> Response:
        await check(name, request, for_corrector=True)
        state = (await rooms.talk(name)).state
        progress = {"talk": state.info.talk, "sentence": state.position.sentence, "terms_changes": state.terms_changes}
        device = state.speaker and state.speaker.partition(":")[0]
        return private(progress | {"device": device, "viewers": rooms.audience.readers(name)})

    @router.post("/qr.svg")
    async def private_qr_code(name: str, request: Request) -> Response:
        """For a link that holds the token, and so must not stand in an address."""
        await check(name, request)
        link = (await read_body(request, service.limits)).decode(errors="replace")
        return private({"svg": (await qr_code_of(rooms, name, link)).decode()})

    return router
