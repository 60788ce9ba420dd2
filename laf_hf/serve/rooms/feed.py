"""A talk as server-sent events. Each is made once, however many watch."""

import asyncio
import json
from collections.abc import Collection
from typing import Any

IDS_A_TALK = 10**9  # an event's id is so many for each earlier talk, plus its place. So every replica has the same
_AT_ONCE = 400  # events in a write, so that a long talk's start holds up nobody

Languages = frozenset[str]


def event_text(fields: dict[str, Any], number: int, kind: str | None = None) -> bytes:
    """A word has no `kind`, so it is all that `EventSource.onmessage` gets."""
    # ASCII, since some readers would end a line at U+2028. FastAPI's framing would put the id last.
    return f"id: {number}\n{f'event: {kind}{chr(10)}' if kind else ''}data: {json.dumps(fields)}\n\n".encode()


class Feed:
    """A viewer has only its place in the shared list, so a stalled one costs no memory.

    Attributes:
        unchecked: By place, the talk and sentence of each withdrawal that nobody may get before `amend` has seen it.
    """

    def __init__(self, talk: int) -> None:
        self.first_id = talk * IDS_A_TALK
        self.unchecked: dict[int, tuple[int, int]] = {}
        self._withdrawn: dict[tuple[int, int], int] = {}  # the place of each one's latest event
        self._events: list[tuple[str | None, bytes]] = []  # with its language, if it is for only one
        self._of_sentence: dict[tuple[str, int], list[int]] = {}
        self._chunks: dict[tuple[Languages, int], tuple[bytes, int]] = {}
        self._waiting: dict[Languages, asyncio.Event] = {}

    def __len__(self) -> int:
        return len(self._events)

    def add_word(self, fields: dict[str, Any]) -> None:
        self._of_sentence.setdefault((fields["lang"], fields["sentence"]), []).append(len(self))
        self._add(fields["lang"], fields, None)

    def add_correction(self, fields: dict[str, Any]) -> None:
        """Whoever has not had the sentence's earlier words never gets them."""
        key = fields["lang"], fields["sentence"]
        for place in self._of_sentence.get(key, ()):
            self._events[place] = None, b""
        self._of_sentence[key] = [len(self)]
        self._add(fields["lang"], fields, "correction")

    def add_withdrawal(self, talk: int, sentence: int | None) -> None:
        """It overrules the earlier ones for the same sentence, which may hold texts."""
        for key in [key for key in self._withdrawn if key[0] == talk] if sentence is None else [(talk, sentence)]:
            if (place := self._withdrawn.pop(key, None)) is not None:
                self._events[place] = None, b""
                self.unchecked.pop(place, None)
        if sentence is not None:
            self._withdrawn[talk, sentence] = len(self)
            self.unchecked[len(self)] = talk, sentence
        self._add(None, {"talk": talk, "sentence": sentence}, "withdrawal")

    def amend(self, place: int, texts: dict[str, str]) -> None:
        """A withdrawn sentence that has new texts gets those instead."""
        if (key := self.unchecked.pop(place, None)) and any(texts.values()):
            fields = {"talk": key[0], "sentence": key[1], "texts": texts}
            self._events[place] = None, event_text(fields, self.first_id + place + 1, "amendment")

    def add_description(self, fields: dict[str, Any]) -> None:
        self._add(None, fields, "talk")

    def chunk(self, languages: Languages, after: int) -> tuple[bytes, int]:
        """The next events in these languages, and the place after them."""
        if (found := self._chunks.get((languages, after))) is None:
            events = self._events[after : after + _AT_ONCE]
            found = b"".join(text for lang, text in events if lang is None or lang in languages), after + len(events)
            if len(self._chunks) < 100:
                self._chunks[languages, after] = found
        return found

    def news(self, languages: Languages) -> asyncio.Event:
        return self._waiting.get(languages) or self._waiting.setdefault(languages, asyncio.Event())

    def wake(self, languages: Collection[str] | None = None) -> None:
        """Those who read one of these, or everybody."""
        for key in [key for key in self._waiting if languages is None or not key.isdisjoint(languages)]:
            self._waiting.pop(key).set()

    def _add(self, lang: str | None, fields: dict[str, Any], kind: str | None) -> None:
        self._events.append((lang, event_text(fields, self.first_id + len(self) + 1, kind)))
        self._chunks.clear()
        self.wake(None if lang is None else [lang])
