"""Where rooms are kept."""

from typing import NamedTuple, Protocol

from laf_hf.errors import InputError


class Document(NamedTuple):
    """One that was never written has version 0."""

    version: int = 0
    data: bytes = b""


class Store(Protocol):
    """A room has documents, which are replaced whole, and a log for each talk. A failure is a `Refusal`.

    Each write says what it expects to find, so that replicas need no lock.
    """

    async def create(self, room: str, hall: bytes, keep_seconds: float, most_rooms: int) -> bool:
        """The room goes once it has not been renewed for `keep_seconds`. False if there are so many rooms already."""

    async def get(self, room: str, name: str) -> Document | None:
        """None if the room is gone."""

    async def put(self, room: str, name: str, document: Document, expected: int) -> bool:
        """False if the room is gone, or the stored version is not the one expected."""

    async def having(self, name: str) -> list[str]:
        """The rooms that have such a document."""

    async def append(self, room: str, talk: int, number: int, record: bytes, renews: bool) -> bool:
        """False if the talk is gone, or does not have exactly `number` records."""

    async def read(self, room: str, talk: int, start: int, count: int) -> list[bytes] | None:
        """The records from number `start` on, or None if the talk is gone."""

    async def wait(self, room: str, talk: int, number: int) -> None:
        """Return once the talk has that record, or else after a second or two."""

    async def erase(self, room: str, talk: int) -> None:
        """It stays gone, so that no replica takes this for a loss and writes it back."""

    async def delete(self, room: str) -> None: ...

    async def forget_old(self) -> None:
        """Delete the rooms that are past their retention time."""

    async def check(self) -> None:
        """Refuse unless words can be stored."""

    async def close(self) -> None: ...


def erased_mark(talk: int) -> str:
    """The name of a document that says so."""
    return f"erased-{talk}"


def open_store(place: str, old_keep_seconds: float | None = None, is_lazy: bool = False) -> Store:
    """`place` is a SQLite file or a Redis URL.

    Args:
        old_keep_seconds: For a file's rooms of formats 1 and 2, which did not store their retention time.
        is_lazy: A file is made only for the first room.
    """
    scheme, is_url, _ = place.partition("://")
    if not is_url:
        from laf_hf.serve.rooms.sqlite_store import SqliteStore

        return SqliteStore(place, old_keep_seconds, is_lazy)
    if scheme not in ("redis", "rediss", "unix"):
        raise InputError(f"--store must be the path of a SQLite file or a redis:// URL, not a {scheme}:// URL")
    try:
        from laf_hf.serve.rooms.redis_store import RedisStore
    except ImportError as error:
        raise ImportError("a Redis store needs the redis package, which the `redis` extra installs") from error
    return RedisStore(place)
