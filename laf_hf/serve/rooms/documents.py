"""A room's documents as objects. A replica remembers them, so it can put back what the store has lost."""

import json
import logging
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from laf_hf.serve.protocol import Refusal
from laf_hf.serve.rooms.log import FORMAT_VERSION
from laf_hf.serve.rooms.store import Document, Store

logger = logging.getLogger(__name__)
Model = TypeVar("Model", bound=BaseModel)


def no_such_room() -> Refusal:
    return Refusal("room", "there is no such room: the link is wrong, or the room was deleted or has expired")


class _Known(NamedTuple):
    document: Document
    value: Any
    used: float


class Documents:
    """The objects that it gives are shared, and so must not be changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[str, str], _Known] = {}

    async def get(self, room: str, name: str, kind: type[Model]) -> Model:
        return (await self._read(room, name, kind)).value

    async def change(self, room: str, name: str, kind: type[Model], change: Callable[[Model], Model]) -> Model:
        """`change` is called again if somebody else has written meanwhile."""
        while True:
            old = await self._read(room, name, kind)
            if (value := change(old.value)) == old.value:
                return value
            document = Document(old.document.version + 1, value.model_dump_json().encode())
            if await self._store.put(room, name, document, old.document.version):
                self._remember(room, name, document, value)
                return value

    def forget(self, unused_seconds: float) -> None:
        oldest = monotonic() - unused_seconds
        self._known = {key: known for key, known in self._known.items() if known.used > oldest}

    async def _read(self, room: str, name: str, kind: type[BaseModel]) -> _Known:
        while True:
            known = self._known.get((room, name))  # before reading, so that it cannot be newer than the store's
            if (stored := await self._store.get(room, name)) is None:
                self._known.pop((room, name), None)
                raise no_such_room()
            if known is None or known.document.version <= stored.version:
                break
            logger.warning("The store has lost changes to a room's %s, which are now written again", name)
            await self._store.put(room, name, known.document, stored.version)
        if known is not None and known.document == stored:
            return self._remember(room, name, stored, known.value)
        fields = json.loads(stored.data or "{}")
        if (version := fields.get("format_version", 0)) > FORMAT_VERSION:
            raise Refusal("store", f"this room has format {version}, and this server reads up to {FORMAT_VERSION}")
        return self._remember(room, name, stored, kind.model_validate(fields))

    def _remember(self, room: str, name: str, document: Document, value: Any) -> _Known:
        known = _Known(document, value, monotonic())
        if document.version >= self._known.get((room, name), known).document.version:
            self._known[room, name] = known
        return known
