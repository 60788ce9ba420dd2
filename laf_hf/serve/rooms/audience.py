"""The places of a replica's viewers, which its rooms share fairly."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from prometheus_client import Gauge

from laf_hf.serve.connection import SEND_SECONDS
from laf_hf.serve.protocol import Refusal
from laf_hf.serve.service import Service

SIGN_OF_LIFE = 10  # seconds


class Viewer:
    """It has no timer of its own, since thousands are written to for each word.

    Attributes:
        wake: Ends its wait for words.
        dropped: Set when the server ends its stream.
    """

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self.last_sent = monotonic()
        self.is_sending = False
        self.wake: Callable[[], None] = lambda: None
        self.dropped = asyncio.Event()

    async def send(self, chunk: bytes) -> None:
        self.last_sent = monotonic()
        self.is_sending = True
        await self._write(chunk)
        self.is_sending = False


class Audience:
    """When all places are taken, a newcomer gets one from the room that has the most, unless that is its own."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._rooms: dict[str, dict[Viewer, bool]] = {}  # in the order of coming, and whether it is an organiser
        Gauge("laf_viewers", "Open viewers of rooms", registry=service.registry).set_function(self.count)

    def count(self, room: str | None = None) -> int:
        return sum(map(len, self._rooms.values())) if room is None else len(self._rooms.get(room, ()))

    def readers(self, room: str) -> int:
        return self.count(room) - sum(self._rooms.get(room, {}).values())

    @contextmanager
    def place(self, room: str, viewer: Viewer, is_organiser: bool) -> Iterator[None]:
        most = self._service.limits.max_viewers
        if self._service.stopping.is_set():
            raise Refusal("shutdown", "the server is shutting down")
        if self.count() >= most:
            largest = max(self._rooms, key=self.count)
            if self.count(largest) <= self.count(room) + 1 and not (is_organiser and self.count(room)):
                raise Refusal("full", f"the server has its {most} viewers; try again, or another replica")
            loser = largest if self.count(largest) > self.count(room) + 1 else room
            self._drop(loser, next(reversed(self._rooms[loser])), "full")
        self._rooms.setdefault(room, {})[viewer] = is_organiser
        try:
            yield
        finally:
            self._remove(room, viewer)

    def look_after(self) -> None:
        """Called each second."""
        now = monotonic()
        for room, viewer in [(room, viewer) for room, viewers in self._rooms.items() for viewer in viewers]:
            if self._service.stopping.is_set():
                viewer.dropped.set()
            elif viewer.is_sending and now - viewer.last_sent > SEND_SECONDS:
                self._drop(room, viewer, "slow_reader")
            elif now - viewer.last_sent >= SIGN_OF_LIFE:
                viewer.wake()

    def _drop(self, room: str, viewer: Viewer, reason: str) -> None:
        self._service.refusals.labels(reason).inc()
        self._remove(room, viewer)
        viewer.dropped.set()

    def _remove(self, room: str, viewer: Viewer) -> None:
        self._rooms.get(room, {}).pop(viewer, None)
        if not self._rooms.get(room, True):
            del self._rooms[room]
