"""What the routes share: pages, request bodies and refusals."""

import asyncio
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.requests import ClientDisconnect

from laf_hf.serve.protocol import Limits, Refusal
from laf_hf.serve.service import Service

PAGES = Path(__file__).parent / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'",
    "Referrer-Policy": "same-origin",  # a room's address is all that it takes to read it
}
_STATUS = {"key": 401, "origin": 403, "room": 404, "idle": 408, "too_large": 413, "internal": 500}
_STATUS |= dict.fromkeys(("full", "shutdown", "store"), 503)


def page(name: str) -> Response:
    return FileResponse(PAGES / name, headers=_PAGE_HEADERS)


def refusal_response(service: Service, refusal: Refusal) -> Response:
    return JSONResponse(service.counted(refusal), _STATUS.get(refusal.reason, 400))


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
