"""What the routes share: pages, request bodies and refusals."""

import asyncio
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import Receive

from laf_hf.serve.protocol import Limits, Refusal, Reply
from laf_hf.serve.service import Service

PAGES = Path(__file__).parent / "page"
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_PAGE_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'",
    "Referrer-Policy": "same-origin",  # a room's address is all that it takes to read it
}
_STATUS = {"key": 401, "origin": 403, "room": 404, "idle": 408, "too_large": 413, "internal": 500}
_STATUS |= dict.fromkeys(("sentence", "room_full"), 409)
_STATUS |= dict.fromkeys(("full", "shutdown", "store"), 503)


class PageFiles(StaticFiles):
    """Some Windows machines' registries type .js as text, which no browser runs as a module."""

    def file_response(self, full_path: Any, *others: Any, **options: Any) -> Response:
        response = super().file_response(full_path, *others, **options)
        if media_type := _MEDIA_TYPES.get(Path(full_path).suffix):
            response.headers["content-type"] = f"{media_type}; charset=utf-8"
        response.headers["cache-control"] = "no-cache"  # or an upgrade would mix old scripts with new ones
        return response


def private(reply: Reply) -> Response:
    return JSONResponse(reply, headers=PRIVATE)


def page(name: str) -> Response:
    return FileResponse(PAGES / name, headers=_PAGE_HEADERS, media_type="text/html")


def refusal_response(service: Service, refusal: Refusal) -> Response:
    return JSONResponse(service.counted(refusal), _STATUS.get(refusal.reason, 400))


async def until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def while_connected(request: Request, answer: Coroutine[Any, Any, Reply]) -> Reply:
    """Nothing else stops the work of a client that has hung up. Its body must have been read."""
    working = asyncio.create_task(answer)
    watching = asyncio.create_task(until_gone(request.receive))
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Refusal("idle", "the client has gone")
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


async def read_body(request: Request, limits: Limits) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(limits.idle_seconds):
            async for chunk in request.stream():
                if len(body := body + chunk) > limits.max_message_bytes:
                    raise Refusal("too_large", f"a request may have {limits.max_message_bytes} bytes")
    except (TimeoutError, ClientDisconnect):
        raise Refusal("idle", f"the request did not arrive whole within {limits.idle_seconds:g} s") from None
    return body
