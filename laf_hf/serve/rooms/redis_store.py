"""Rooms in Redis, so that any replica serves any viewer."""

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import redis
import redis.asyncio

from laf_hf.errors import InputError
from laf_hf.serve.protocol import Refusal
from laf_hf.serve.rooms.log import HALL
from laf_hf.serve.rooms.store import Document, erased_mark
from laf_hf.serve.rooms.upgrading import documents_of

logger = logging.getLogger(__name__)

_ROOMS = "laf:rooms"  # each room, scored by when it expires
_FIELD = b"record"
_WAIT_MS = 2000
_CONNECTION: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 5, "protocol": 2}

# A room is a hash, and each of its talks a stream whose key is the hash's and ":N". The hash has `keep` and `until` in
# milliseconds, `talks` for their number, and `version:NAME` and `data:NAME` for each document. Every script starts so.
_PRELUDE = """
local hall, rooms, room = KEYS[1], KEYS[2], ARGV[1]
local function keys()
    local found = {hall}
    for talk = 0, (redis.call('HGET', hall, 'talks') or 0) - 1 do table.insert(found, hall .. ':' .. talk) end
    return found
end
local function expire(at)
    at = string.format('%d', at)
    redis.call('HSET', hall, 'until', at)
    redis.call('ZADD', rooms, at / 1000, room)
    for _, key in ipairs(keys()) do redis.call('PEXPIREAT', key, at) end
end
local function is_gone(mark)
    return redis.call('EXISTS', hall) == 0 or redis.call('HEXISTS', hall, 'version:' .. mark) == 1
end
"""
_CREATE = """
local name, data, keep, now, most = unpack(ARGV, 2)
if redis.call('ZCOUNT', rooms, now / 1000, '+inf') >= tonumber(most) then return 0 end
redis.call('HSET', hall, 'keep', keep, 'version:' .. name, 1, 'data:' .. name, data)
expire(now + keep)
return 1
"""
_PUT = """
local name, version, data, expected = unpack(ARGV, 2)
if redis.call('EXISTS', hall) == 0 then return 0 end
if (redis.call('HGET', hall, 'version:' .. name) or '0') ~= expected then return 0 end
redis.call('HSET', hall, 'version:' .. name, version, 'data:' .. name, data)
return 1
"""
# XADD alone would accept a gap. To renew is to touch every talk, so it is done in steps of a thousandth.
_APPEND = """
local talk, mark, number, record, now = unpack(ARGV, 2)
local log = hall .. ':' .. talk
if is_gone(mark) or redis.call('XLEN', log) ~= tonumber(number) then return 0 end
redis.call('XADD', log, '0-' .. (number + 1), 'record', record)
local keep, at, talks = unpack(redis.call('HMGET', hall, 'keep', 'until', 'talks'))
if number == '0' then
    redis.call('HSET', hall, 'talks', math.max(talk + 1, talks or 0))
    redis.call('PEXPIREAT', log, at)
end
if now + keep > tonumber(at) then expire(now + keep * 1.001) end
return 1
"""
_READ = """
local talk, mark, start, count = unpack(ARGV, 2)
if is_gone(mark) then return false end
return redis.call('XRANGE', hall .. ':' .. talk, '0-' .. (start + 1), '+', 'COUNT', count)
"""
# Removing comes first in these two, since a Redis that is out of memory refuses a script that begins by adding.
_ERASE = """
redis.call('DEL', hall .. ':' .. ARGV[2])
if redis.call('EXISTS', hall) == 1 then redis.call('HSET', hall, 'version:' .. ARGV[3], 1) end
"""
_DELETE = """
for _, key in ipairs(keys()) do redis.call('DEL', key) end
redis.call('ZREM', rooms, room)
"""
# Numbering the records anew also closes a gap that an earlier release may have left.
_UPGRADE = """
local old, keep, at = KEYS[3], ARGV[2], ARGV[3]
local entries = redis.call('XRANGE', old, '-', '+')
if #entries == 0 or redis.call('EXISTS', hall) == 1 then return end
redis.call('HSET', hall, 'keep', keep, 'talks', 1, unpack(ARGV, 4))
for number = 2, #entries do redis.call('XADD', hall .. ':0', '0-' .. (number - 1), unpack(entries[number][2])) end
expire(tonumber(at))
redis.call('DEL', old)
"""


class RedisStore:
    """A `Store`. Record n of a talk has the stream's id 0-(n + 1). Each change is one script, and so is atomic."""

    def __init__(self, url: str) -> None:
        url = _with_password_quoted(url)
        try:
            with redis.Redis.from_url(url, **_CONNECTION) as probe:
                is_cluster = probe.info("cluster").get("cluster_enabled")
        except redis.RedisError as error:
            raise OSError(f"cannot use the Redis store: {error}") from None  # the URL may hold a password
        except (ValueError, TypeError):  # and these would quote it
            raise InputError("--store is no Redis URL of the form redis://USER:PASSWORD@HOST:PORT/NUMBER") from None
        if is_cluster:
            raise InputError("--store names a Redis Cluster, which is not supported: use a single Redis")
        # Each talk that has viewers here keeps a connection waiting.
        self._redis: Any = redis.asyncio.from_url(url, max_connections=2**16, **_CONNECTION)

    async def create(self, room: str, hall: bytes, keep_seconds: float, most_rooms: int) -> bool:
        keep = max(1, round(1000 * keep_seconds))
        return bool(await self._run(_CREATE, room, HALL, hall, keep, _now(), most_rooms))

    async def get(self, room: str, name: str) -> Document | None:
        with _as_refusal():
            keep, version, data = await self._redis.hmget(_key(room), "keep", f"version:{name}", f"data:{name}")
            if keep is None:
                await self._upgrade(room)  # or another replica has just done so
                keep, version, data = await self._redis.hmget(_key(room), "keep", f"version:{name}", f"data:{name}")
        return None if keep is None else Document(int(version or 0), data or b"")

    async def put(self, room: str, name: str, document: Document, expected: int) -> bool:
        return bool(await self._run(_PUT, room, name, *document, expected))

    async def having(self, name: str) -> list[str]:
        with _as_refusal():
            rooms = [room.decode() for room in await self._redis.zrange(_ROOMS, 0, -1)]
            questions = self._redis.pipeline(transaction=False)
            for room in rooms:
                questions.hexists(_key(room), f"version:{name}")
            return [room for room, has in zip(rooms, await questions.execute(), strict=True) if has]

    async def append(self, room: str, talk: int, number: int, record: bytes, renews: bool) -> bool:
        return bool(await self._run(_APPEND, room, talk, erased_mark(talk), number, record, _now() if renews else 0))

    async def read(self, room: str, talk: int, start: int, count: int) -> list[bytes] | None:
        found = await self._run(_READ, room, talk, erased_mark(talk), start, count)
        return None if found is None else [record for _, (_, record) in found]

    async def wait(self, room: str, talk: int, number: int) -> None:
        with _as_refusal():
            await self._redis.xread({f"{_key(room)}:{talk}": f"0-{number}"}, count=1, block=_WAIT_MS)

    async def erase(self, room: str, talk: int) -> None:
        await self._run(_ERASE, room, talk, erased_mark(talk))

    async def delete(self, room: str) -> None:
        await self._run(_DELETE, room)

    async def forget_old(self) -> None:
        with _as_refusal():  # the keys expire by themselves
            await self._redis.zremrangebyscore(_ROOMS, 0, time.time())

    async def check(self) -> None:
        with _as_refusal():
            await self._redis.set("laf:health", 1, ex=10)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, script: str, room: str, *arguments: Any) -> Any:
        with _as_refusal():
            keys = _key(room), _ROOMS, _old_key(room)
            return await self._redis.register_script(_PRELUDE + script)(keys, [room, *arguments])

    async def _upgrade(self, room: str) -> None:
        """A room of formats 1 and 2 is upgraded when it is first used. Its key's expiry shows its retention time."""
        if not (records := [fields[_FIELD] for _, fields in await self._redis.xrange(_old_key(room))]):
            return
        left = await self._redis.pttl(_old_key(room))
        at = _now() + (left if left > 0 else 2**42)  # somebody has taken its expiry away
        used = min(_now(), round(1000 * json.loads(records[-1]).get("time", time.time())))
        fields: list[Any] = []
        for name, data in (await asyncio.to_thread(documents_of, records)).items():
            fields += [f"version:{name}", 1, f"data:{name}", data]
        await self._run(_UPGRADE, room, at - used, at, *fields)


def _key(room: str) -> str:
    return f"laf:hall:{room}"


def _old_key(room: str) -> str:
    return f"laf:room:{room}"


def _now() -> int:
    return round(1000 * time.time())


def _with_password_quoted(url: str) -> str:
    """Generated passwords often have a / or a #, which would end the URL's host."""
    scheme, _, rest = url.partition("://")
    login, has_login, place = rest.rpartition("@")
    is_login = has_login and ":" in login and "?password=" not in login
    return f"{scheme}://{quote(login, safe=':%')}@{place}" if is_login else url


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        logger.error("The store has failed with %s", type(error).__name__)  # its message may quote a record
        if isinstance(error, redis.exceptions.OutOfMemoryError):
            raise Refusal("store", "Redis is out of memory: delete old talks, or raise its maxmemory") from None
        raise Refusal("store", "the server cannot reach its store of rooms; its log says why") from None
