"""The routes."""

import asyncio
from pathlib import Path

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles

from laf_hf.serve.access import KEY_PROTOCOL, Access
from laf_hf.serve.connection import Connection
from laf_hf.serve.protocol import Limits, Refusal, Sentences, parse, translating
from laf_hf.serve.service import Service

_PAGE = Path(__file__).parent / "page"
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'"}
_STATUS = {"key": 401, "origin": 403, "idle": 408, "too_large": 413, "internal": 500, "full": 503, "shutdown": 503}


def create_app(service: Service, access: Access) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its documentation pages come from a CDN
    app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["POST"], allow_headers=["*"])
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.exception_handler(Refusal)
    async def refuse(_: object, refusal: Refusal) -> Response:
        return JSONResponse(service.counted(refusal), _STATUS.get(refusal.reason, 400))

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_HEADERS)

    @app.get("/health")
    async def health() -> Response:
        stopping = service.stopping.is_set()
        state = {"status": "stopping" if stopping else "ok", "streams": service.streams}
        state |= {"max_streams": service.limits.max_streams, "needs_key": access.key is not None}
        return JSONResponse(state, 503 if stopping else 200)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        access.check(request)
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/translate")
    async def translate(request: Request) -> Response:
        access.check(request)
        with service.place():
            asked = parse(Sentences, await _body(request, service.limits))
            sentences = [asked.text] if isinstance(asked.text, str) else asked.text
            with service.talk(service.policy(asked), asked) as talk:
                return JSONResponse(await service.run(talk, translating(talk, sentences, asked.glossary)))

    @app.websocket("/stream")
    async def stream(socket: WebSocket) -> None:
        try:
            access.check(socket)
            with service.place():
                await socket.accept(KEY_PROTOCOL if KEY_PROTOCOL in socket.scope["subprotocols"] else None)
                await Connection(socket, service).serve()
        except Refusal as refusal:  # before the handshake, so that a load balancer can try another replica
            await socket.send_denial_response(await refuse(socket, refusal))

    return app


async def _body(request: Request, limits: Limits) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(limits.idle_seconds):
            async for chunk in request.stream():
                if len(body := body + chunk) > limits.max_message_bytes:
                    raise Refusal("too_large", f"a request may have {limits.max_message_bytes} bytes")
    except (TimeoutError, ClientDisconnect):
        raise Refusal("idle", f"the request did not arrive whole within {limits.idle_seconds:g} s") from None
    return body
