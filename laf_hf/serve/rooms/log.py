"""What is stored of a room, all as JSON: a `Hall` that lists its talks, and for each talk a log of `LogEntry`s."""

import hashlib
import hmac
from typing import Any, NamedTuple

from pydantic import BaseModel

from laf_hf.streaming.captions import Caption
from laf_hf.text.languages import is_same_language

FORMAT_VERSION = 3  # 2 adds the words' times and speakers; 3 gives a room many talks
HALL = "hall"  # the name of that document


class StoredWord(NamedTuple):
    """A `Caption`. `first` and `place` are its source span. It has times once its talk has had audio."""

    text: str
    sentence: int
    joined: bool
    place: int
    first: int | None = None
    start: float | None = None
    end: float | None = None
    speaker: str | None = None

    @classmethod
    def of(cls, caption: Caption, is_timed: bool) -> "StoredWord":
        first, place = caption.source_span
        start, end = (caption.start, caption.end) if is_timed else (None, None)
        return cls(caption.text, caption.sentence, caption.joined, place, first, start, end, caption.speaker)


class Position(BaseModel):
    """Where a talk stands.

    Args:
        last_id: That of the speaker's last numbered message.
        audio_from, audio_heard: In samples: the start of what the recogniser still holds, and the end of all audio.
        said: The words that it has given for the audio that it holds.
    """

    pushed: int = 0
    sentence: int = 0
    sentence_start: int = 0
    last_id: int = 0
    audio_from: int = 0
    audio_heard: int = 0
    said: list[str] = []


class TalkInfo(BaseModel):
    """A talk apart from its words.

    Args:
        source_lang: None until it is detected.
        untranslated: The targets that were wanted, and for which the server has no model.
        audio_before: The samples of the earlier talks. A speaker counts them too, and the talk's own times do not.
        opening: What it takes over from the talk before.
    """

    talk: int
    title: str = ""
    started: float
    source_lang: str | None
    target_langs: list[str]
    untranslated: list[str] = []
    audio_before: int = 0
    opening: Position = Position()

    @property
    def languages(self) -> list[str]:
        return [self.source_lang, *self.target_langs] if self.source_lang else self.target_langs

    def public(self) -> dict[str, Any]:
        return self.model_dump(exclude={"audio_before", "opening"})


class Hall(BaseModel):
    """The last of `talks` is open. The languages are those of a talk that names none. The token is stored as a hash."""

    format_version: int = FORMAT_VERSION
    token_hash: str
    source_lang: str | None
    target_langs: list[str]
    talks: list[TalkInfo]

    @property
    def corrector_token(self) -> str:
        """It is derived, so rooms of every format have one. It does not lead back to the room's token."""
        return hmac.new(self.token_hash.encode(), b"corrector", "sha256").hexdigest()[:32]

    def accepts(self, tokens: list[str], from_corrector: bool = False) -> bool:
        hashes = [self.token_hash, hash_of(self.corrector_token)] if from_corrector else [self.token_hash]
        return any(hmac.compare_digest(hash_of(token), known) for token in tokens for known in hashes)

    def find(self, talk: int) -> TalkInfo | None:
        return next((info for info in reversed(self.talks) if info.talk == talk), None)

    def usual_targets(self, source_lang: str | None) -> list[str]:
        """Those who follow the hall's usual language need a translation when a talk is in another."""
        usual = self.source_lang
        if not self.target_langs or usual is None or (source_lang and is_same_language(usual, source_lang)):
            return self.target_langs
        return [*self.target_langs, usual]


class Withdrawal(NamedTuple):
    """Of an earlier talk's sentence, or with None of all its sentences."""

    talk: int
    sentence: int | None = None


class LogEntry(BaseModel):
    """What the speaker sent, the words that came of it, and where the talk then stood, or else one other change.

    Args:
        time: Seconds since 1970.
        position: None if it is as before.
        joins: A connection takes the talk over. No earlier one may add words after this.
        leaves: That connection has closed.
        about: The talk's language has been detected.
        ending: Somebody asks for this talk next. The speaker finishes what was said first.
        next: The talk is over, and this one follows.
        corrections: By sentence, its new text in each language. Empty texts withdraw it.
        has_new_terms: The speaker must read the room's terms again.
        replaces: The phrases that are replaced from here on, and not in the messages before.
        withdraws: Viewers may still show that, though they no longer follow its talk. A corrected sentence's new
            text stays in its own talk's log, so that it is deleted with that.
    """

    time: float
    messages: list[dict[str, Any]] = []
    words: dict[str, list[StoredWord]] = {}
    position: Position | None = None
    joins: str | None = None
    leaves: bool = False
    about: TalkInfo | None = None
    ending: TalkInfo | None = None
    next: TalkInfo | None = None
    corrections: dict[int, dict[str, str]] = {}
    has_new_terms: bool = False
    replaces: list[str] = []
    withdraws: Withdrawal | None = None

    def as_record(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
