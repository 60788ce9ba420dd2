"""Rooms in a SQLite file, for one machine."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from laf_hf.errors import InputError
from laf_hf.serve.protocol import Refusal
from laf_hf.serve.rooms.log import FORMAT_VERSION, HALL
from laf_hf.serve.rooms.store import Document, erased_mark
from laf_hf.serve.rooms.upgrading import documents_of

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_APPLICATION_ID = int.from_bytes(b"LAFR")
_POLL_SECONDS = 1  # for what another process writes. Our own records wake their readers at once
_OF_A_ROOM = "room TEXT NOT NULL REFERENCES rooms ON DELETE CASCADE"
_TABLES = (
    "rooms (room TEXT PRIMARY KEY, used REAL NOT NULL, keep REAL)",
    f"documents ({_OF_A_ROOM}, name TEXT, version INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (room, name))",
    f"entries ({_OF_A_ROOM}, talk INTEGER, number INTEGER, record BLOB NOT NULL, PRIMARY KEY (room, talk, number))",
)


class SqliteStore:
    """A `Store`. One thread does all its work, so that the event loop never waits for the disk."""

    def __init__(self, path: str, old_keep_seconds: float | None, is_lazy: bool) -> None:
        self._path = Path(path).absolute()
        self._old_keep_seconds = old_keep_seconds
        self._thread = ThreadPoolExecutor(1, "laf-store")
        self._waiting = WeakValueDictionary[tuple[str, int], asyncio.Event]()
        self._has_failed = False  # since the last check
        self._database = None if is_lazy and not self._path.exists() else self._open()

    async def create(self, room: str, hall: bytes, keep_seconds: float, most_rooms: int) -> bool:
        def create(database: sqlite3.Connection) -> bool:
            if database.execute("SELECT count(*) FROM rooms").fetchone()[0] >= most_rooms:
                return False
            database.execute("INSERT INTO rooms VALUES (?, ?, ?)", (room, time.time(), keep_seconds))
            _put(database, room, HALL, Document(1, hall))
            return True

        await self.forget_old()
        return bool(await self._write(create, may_make_file=True))

    async def get(self, room: str, name: str) -> Document | None:
        return await self._run(lambda database: _get(database, room, name))

    async def put(self, room: str, name: str, document: Document, expected: int) -> bool:
        def put(database: sqlite3.Connection) -> bool:
            if (old := _get(database, room, name)) is None or old.version != expected:
                return False
            _put(database, room, name, document)
            return True

        return bool(await self._write(put))

    async def having(self, name: str) -> list[str]:
        query = "SELECT room FROM documents WHERE name = ?"
        return await self._run(lambda database: [room for (room,) in database.execute(query, [name])]) or []

    async def append(self, room: str, talk: int, number: int, record: bytes, renews: bool) -> bool:
        def append(database: sqlite3.Connection) -> bool:
            query = "SELECT coalesce(max(number) + 1, 0) FROM entries WHERE room = ? AND talk = ?"
            if _is_gone(database, room, talk) or database.execute(query, (room, talk)).fetchone()[0] != number:
                return False
            database.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (room, talk, number, record))
            if renews:
                database.execute("UPDATE rooms SET used = ? WHERE room = ?", (time.time(), room))
            return True

        is_stored = await self._write(append)
        self._wake(room, talk)
        return bool(is_stored)

    async def read(self, room: str, talk: int, start: int, count: int) -> list[bytes] | None:
        def read(database: sqlite3.Connection) -> list[bytes] | None:
            if _is_gone(database, room, talk):
                return None
            query = "SELECT record FROM entries WHERE room = ? AND talk = ? AND number >= ? ORDER BY number LIMIT ?"
            return [record for (record,) in database.execute(query, (room, talk, start, count))]

        return await self._run(read)

    async def wait(self, room: str, talk: int, number: int) -> None:
        news = self._waiting.setdefault((room, talk), asyncio.Event())  # before looking, or a record could slip in
        if await self.read(room, talk, number, 1) == []:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):  # `wait_for` would swallow a cancel that comes with news
                    await news.wait()

    async def erase(self, room: str, talk: int) -> None:
        def erase(database: sqlite3.Connection) -> bool:
            database.execute("DELETE FROM entries WHERE room = ? AND talk = ?", (room, talk))
            if not _is_gone(database, room, talk):
                _put(database, room, erased_mark(talk), Document(1))
            return True

        await self._remove(erase)
        self._wake(room, talk)

    async def delete(self, room: str) -> None:
        await self._remove(lambda database: database.execute("DELETE FROM rooms WHERE room = ?", [room]).rowcount)
        for key in [key for key in self._waiting if key[0] == room]:
            self._wake(*key)

    async def forget_old(self) -> None:
        query = "DELETE FROM rooms WHERE used + keep <= ?"
        await self._remove(lambda database: database.execute(query, [time.time()]).rowcount)

    async def check(self) -> None:
        """Anyone may ask, so it writes only after a failure."""
        if self._database is None:  # a server that has only streams may run in a folder that it cannot write to
            return
        if not self._path.exists():
            raise Refusal("store", "the file of the store has been moved or deleted")
        if self._has_failed:
            await self._write(lambda database: database.execute(f"PRAGMA user_version = {FORMAT_VERSION}"))
            self._has_failed = False

    async def close(self) -> None:
        if self._database is not None:
            await asyncio.wrap_future(self._thread.submit(self._database.close))
        self._thread.shutdown()

    def _wake(self, room: str, talk: int) -> None:
        if news := self._waiting.pop((room, talk), None):
            news.set()

    async def _remove(self, action: Callable[[sqlite3.Connection], int]) -> None:
        if await self._write(action):  # the write-ahead log still holds the words
            await self._run(lambda database: database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    async def _write(
        self, action: Callable[[sqlite3.Connection], Result], may_make_file: bool = False
    ) -> Result | None:
        """One transaction, in which no other process can change what `action` has read."""

        def write(database: sqlite3.Connection) -> Result:
            with database:
                database.execute("BEGIN IMMEDIATE")
                return action(database)

        return await self._run(write, may_make_file)

    async def _run(self, action: Callable[[sqlite3.Connection], Result], may_make_file: bool = False) -> Result | None:
        """None if there is no file yet."""

        def run() -> Result | None:
            if self._database is None and not may_make_file and not self._path.exists():
                return None
            self._database = self._database or self._open()
            return action(self._database)

        try:
            return await asyncio.wrap_future(self._thread.submit(run))
        except (sqlite3.Error, OSError, ValueError) as error:
            self._has_failed = True
            logger.error("The store has failed: %s", error)
            raise Refusal("store", "the server cannot use its store of rooms; its log says why") from None

    def _open(self) -> sqlite3.Connection:
        os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds what people said
        try:
            database = sqlite3.connect(self._path, check_same_thread=False)
            self._version_of(database)  # before anything is changed
            for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                database.execute(f"PRAGMA {setting}")
            with database:
                database.execute("BEGIN IMMEDIATE")
                self._prepare(database)
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise InputError(f"{self._path} cannot be used as a store of rooms: {error}") from None
        return database

    def _version_of(self, database: sqlite3.Connection) -> int:
        queries = "PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master"
        owner, version, tables = (database.execute(query).fetchone()[0] for query in queries)
        if tables and owner != _APPLICATION_ID:
            raise InputError(f"{self._path} is another program's database")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format {version} and this laf-hf reads up to {FORMAT_VERSION}: upgrade laf-hf"
            )
        return version if tables else 0

    def _prepare(self, database: sqlite3.Connection) -> None:
        version = self._version_of(database)
        for table in _TABLES:
            database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        if version in (1, 2):
            _upgrade(database)
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        # To guess how long those rooms were meant to be kept could erase them.
        old = database.execute("UPDATE rooms SET keep = ? WHERE keep IS NULL", [self._old_keep_seconds]).rowcount
        if old and self._old_keep_seconds is None:
            logger.warning("Rooms of an earlier release are kept until you give --keep-days once. There are %d", old)


def _upgrade(database: sqlite3.Connection) -> None:
    database.execute("ALTER TABLE rooms ADD keep REAL")
    for (room,) in database.execute("SELECT room FROM rooms").fetchall():
        found = database.execute("SELECT record FROM records WHERE room = ? ORDER BY number", [room])
        for name, data in documents_of([record for (record,) in found]).items():
            _put(database, room, name, Document(1, data))
    database.execute("INSERT INTO entries SELECT room, 0, number - 1, record FROM records WHERE number > 0")
    database.execute("DROP TABLE records")


def _get(database: sqlite3.Connection, room: str, name: str) -> Document | None:
    query = "SELECT 1 FROM rooms WHERE room = ? AND (keep IS NULL OR used + keep > ?)"
    if not database.execute(query, (room, time.time())).fetchone():
        return None
    query = "SELECT version, data FROM documents WHERE room = ? AND name = ?"
    return Document(*database.execute(query, (room, name)).fetchone() or ())


def _put(database: sqlite3.Connection, room: str, name: str, document: Document) -> None:
    database.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?)", (room, name, *document))


def _is_gone(database: sqlite3.Connection, room: str, talk: int) -> bool:
    return _get(database, room, erased_mark(talk)) != Document()
