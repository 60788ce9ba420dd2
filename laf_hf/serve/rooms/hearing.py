"""A speaker's audio within one talk, and what the log must know of it."""

from collections.abc import Sequence

import numpy as np

from laf_hf.errors import InputError
from laf_hf.serve.protocol import LoggedMessage, Refusal
from laf_hf.serve.rooms.log import Position
from laf_hf.serve.service import Service
from laf_hf.source.stream import Heard
from laf_hf.speech.recogniser import RATE, ListenerState, ResumableListener

# In samples.
_BETWEEN_ENTRIES = RATE  # so that the log knows how much audio has come, even if it has given no word
_HELD_IN_SILENCE = RATE // 2


class Hearing:
    """`samples` is all the talk's audio so far."""

    def __init__(self, service: Service, stored: Position) -> None:
        self.samples = stored.audio_heard
        self._service = service
        self._stored = ListenerState(stored.audio_from, stored.said)
        self._listener: ResumableListener | None = None
        self._to_skip = 0

    @property
    def is_on(self) -> bool:
        return self._listener is not None

    def start(
        self, language: str | None, terms: Sequence[str], audio_from: int, stored: Position, spoken_until: float | None
    ) -> LoggedMessage:
        """Audio starts at that sample. Returns a message about any before it that has given no words yet."""
        if self._service.recogniser is None:
            raise Refusal("invalid", "this server takes no audio: start it with --asr")
        try:
            self._listener = self._service.recogniser.listen(language, terms)
        except InputError as error:
            raise Refusal("invalid", str(error)) from None
        self._to_skip = max(0, -audio_from)  # the talk before has had it
        self.samples = audio_from = max(0, audio_from)
        # Only the very audio that the recogniser last held may be matched with the words that it gave for it.
        self._listener.restore(ListenerState(audio_from, stored.said if audio_from == stored.audio_from else ()))
        start = max(stored.audio_from, round((spoken_until or 0) * RATE))
        is_lost = audio_from - start > _HELD_IN_SILENCE + (0 if _holds_speech(stored) else _BETWEEN_ENTRIES)
        missed = [(start / RATE, audio_from / RATE)] if is_lost else []
        return LoggedMessage(heard=Heard(missed=missed), time=audio_from / RATE)

    async def push(self, audio: np.ndarray, final: bool) -> LoggedMessage:
        assert self._listener is not None
        new = audio[self._to_skip :]
        self._to_skip -= len(audio) - len(new)
        heard = await self._service.recognise(self._listener, new, final)
        self.samples += len(new)
        return LoggedMessage(heard=heard, time=self.samples / RATE)

    def expect(self, terms: Sequence[str]) -> None:
        if self._listener is not None:
            self._listener.expect(terms)

    def save(self) -> ListenerState:
        return self._listener.save() if self._listener else self._stored

    @staticmethod
    def has_moved(old: Position, new: Position) -> bool:
        """Whether the difference is worth an entry."""
        if new.model_copy(update={"audio_from": old.audio_from, "audio_heard": old.audio_heard}) != old:
            return True
        return new.audio_heard - old.audio_heard >= _BETWEEN_ENTRIES or _holds_speech(new) > _holds_speech(old)


def _holds_speech(position: Position) -> bool:
    return position.audio_heard - position.audio_from > _HELD_IN_SILENCE
