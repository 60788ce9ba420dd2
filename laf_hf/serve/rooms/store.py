"""Where the rooms' logs are kept."""

from typing import Protocol

from laf_hf.errors import InputError


class Store(Protocol):
    """A room is gone once nothing has been added to it for the retention time. A failure is a `Refusal`."""

    async def create(self, room: str, record: bytes, most_rooms: int) -> bool:
        """Begin a log with record 0. False if there are so many rooms already."""

    async def append(self, room: str, number: int, record: bytes) -> bool:
        """False if the room is gone, or has a record of that number. That keeps two speakers from both writing."""

    async def read(self, room: str, start: int = 0, count: int | None = None) -> list[bytes] | None:
        """The records from number `start` on, or None if the room is gone."""

    async def wait(self, room: str, number: int) -> None:
        """Return once the room has that record, or else after a second or two."""

    async def delete(self, room: str) -> None: ...

    async def forget_old(self) -> None:
        """Delete the rooms that are past their retention time."""

    async def close(self) -> None: ...


def open_store(place: str, keep_seconds: float, is_lazy: bool = False) -> Store:
    """`place` is a SQLite file or a Redis URL. With `is_lazy`, a file is made only for the first room."""
    scheme, is_url, _ = place.partition("://")
    if not is_url:
        from laf_hf.serve.rooms.sqlite_store import SqliteStore

        return SqliteStore(place, keep_seconds, is_lazy)
    if scheme not in ("redis", "rediss", "unix"):
        raise InputError(f"--store must be the path of a SQLite file or a redis:// URL, not a {scheme}:// URL")
    try:
        from laf_hf.serve.rooms.redis_store import RedisStore
    except ImportError as error:
        raise ImportError("a Redis store needs the redis package, which the `redis` extra installs") from error
    return RedisStore(place, keep_seconds)
