"""Running the app under uvicorn."""

import logging
import socket
from contextlib import ExitStack

import uvicorn

from laf_hf.serve.access import Access, is_loopback
from laf_hf.serve.app import create_app
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.service import Service

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 20  # under the 30 after which orchestrators commonly kill
_UNREAD_FACTOR = 4  # a message this far past the limit closes its connection unread


class Server(uvicorn.Server):
    def __init__(self, service: Service, access: Access, rooms: Rooms) -> None:
        config = uvicorn.Config(
            create_app(service, access, rooms),
            log_level="warning",  # the lines below that level quote URLs, which are the user's
            access_log=False,
            ws_max_size=_UNREAD_FACTOR * service.limits.max_message_bytes,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self._service, self._access = service, access

    def run_on(self, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        if self._access.key is None and not is_loopback(host):
            logger.warning("Anyone who reaches this address can use the model: set LAF_API_KEY to require a key")
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        with ExitStack() as running:
            for lane in self._service.lanes:
                running.enter_context(lane)
            self.run([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Flush first, since uvicorn would close the streams at once."""
        await self._service.drain(_GRACE_SECONDS)
        await super().shutdown(sockets)
