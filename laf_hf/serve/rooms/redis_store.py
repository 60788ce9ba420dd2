"""Rooms in Redis Streams, so that any replica serves any viewer."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio

from laf_hf.serve.protocol import Refusal

logger = logging.getLogger(__name__)

_ROOMS = "laf:rooms"  # each room, scored by when it expires
_FIELD = b"record"
_WAIT_MS = 2000
_CONNECTION: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 5, "protocol": 2}


class RedisStore:
    """A `Store`. Record n has the stream's id 0-(n + 1), and Redis refuses an id that is not above all others."""

    def __init__(self, url: str, keep_seconds: float) -> None:
        try:
            with redis.Redis.from_url(url, **_CONNECTION) as probe:
                probe.ping()
        except redis.RedisError as error:
            raise OSError(f"cannot use the Redis store: {error}") from None  # the URL may hold a password
        # Each room that has viewers here keeps a connection waiting.
        self._redis: Any = redis.asyncio.from_url(url, max_connections=2**16, **_CONNECTION)
        self._keep_seconds = keep_seconds

    async def create(self, room: str, record: bytes, most_rooms: int) -> bool:
        await self.forget_old()
        with _as_refusal():
            if await self._redis.zcard(_ROOMS) >= most_rooms:
                return False
        return await self.append(room, 0, record)

    async def append(self, room: str, number: int, record: bytes) -> bool:
        with _as_refusal():
            together = self._redis.pipeline()
            together.xadd(_key(room), {_FIELD: record}, id=f"0-{number + 1}", nomkstream=number > 0)
            together.pexpire(_key(room), max(1, round(1000 * self._keep_seconds)))
            together.zadd(_ROOMS, {room: time.time() + self._keep_seconds}, xx=number > 0)
            added, *_ = await together.execute(raise_on_error=False)
            if not isinstance(added, Exception):
                return added is not None
            if not (found := await self.read(room, number, 1)):
                raise added
            return found == [record]  # the client sends a command again if its answer is lost

    async def read(self, room: str, start: int = 0, count: int | None = None) -> list[bytes] | None:
        with _as_refusal():
            together = self._redis.pipeline().exists(_key(room)).xrange(_key(room), f"0-{start + 1}", count=count)
            exists, found = await together.execute()
        return [fields[_FIELD] for _, fields in found] if exists else None

    async def wait(self, room: str, number: int) -> None:
        with _as_refusal():
            await self._redis.xread({_key(room): f"0-{number}"}, count=1, block=_WAIT_MS)

    async def delete(self, room: str) -> None:
        with _as_refusal():
            await self._redis.pipeline().delete(_key(room)).zrem(_ROOMS, room).execute()

    async def forget_old(self) -> None:
        with _as_refusal():  # the streams expire by themselves
            await self._redis.zremrangebyscore(_ROOMS, 0, time.time())

    async def close(self) -> None:
        await self._redis.aclose()


def _key(room: str) -> str:
    return f"laf:room:{room}"


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        logger.error("The store has failed with %s", type(error).__name__)  # its message may quote a record
        raise Refusal("store", "the server cannot reach its store of rooms; its log says why") from None
