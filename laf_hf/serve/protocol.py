"""What clients send, the limits on it, and the work that answers it. docs/serving.md describes it for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from laf_hf.errors import InputError, at_place
from laf_hf.talk.lines import translate_line
from laf_hf.talk.notices import as_field
from laf_hf.talk.talk import Talk, Word
from laf_hf.talk.work import Work, until
from laf_hf.text.glossary import Glossary
from laf_hf.text.glossary_files import as_glossary
from laf_hf.text.words import join_words

Parsed = TypeVar("Parsed", bound=BaseModel)
IsLate = Callable[[], bool]
Reply = dict[str, Any]
Terms = dict[str, str | None] | list[str]  # never a string, which would name a file

MOST_ADDED_TERMS = 10_000
MOST_TARGETS = 32


@dataclass(frozen=True)
class Limits:
    max_streams: int = 256
    max_message_bytes: int = 64 * 1024
    max_backlog_bytes: int = 256 * 1024
    idle_seconds: float = 300
    max_rooms: int = 100
    max_viewers: int = 2000
    max_room_bytes: int = 32 * 2**20
    max_audio_seconds: float = 300


class Refusal(Exception):
    """`reason` is for programs, and the message for people."""

    REASONS = "invalid too_large backlog idle full key origin shutdown internal slow_reader".split()
    REASONS += "room room_full audio_rate replaced store".split()

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @property
    def reply(self) -> Reply:
        return {"error": self.reason, "message": str(self)}


class TalkSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")
    policy: str | None = None
    wait_k: int | None = None
    threshold: float | None = None
    repair: bool | None = None
    guards: bool | None = None


class StreamSettings(TalkSettings):
    segmentation: str = "auto"
    sentence_pause: float | None = None


class Sentences(TalkSettings):
    model_config = ConfigDict(strict=True)
    text: str | list[str]
    glossary: Terms | None = None


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    pause: Annotated[float, Field(ge=0)] = 0
    text: str = ""
    final: bool = False
    tentative: str | None = None
    glossary: Terms | None = None


class RoomMessage(Message):
    id: Annotated[int, Field(ge=1, lt=2**53)] | None = None
    glossaries: dict[str, Terms] | None = None
    audio_from: Annotated[int, Field(ge=0, lt=2**53)] | None = None


class Recognised(RoomMessage):
    """What the server's own recogniser has heard. No client can send it."""

    together: bool = False


class NewRoom(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    target_langs: (
        Annotated[list[Annotated[str, Field(max_length=40)]], Field(min_length=1, max_length=MOST_TARGETS)] | None
    ) = None


def parse(kind: type[Parsed], data: str | bytes | dict[str, str]) -> Parsed:
    try:
        return kind.model_validate(data) if isinstance(data, dict) else kind.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{name!s:.40}: " for name in first["loc"][:1])
        raise Refusal("invalid", f"{place}{first['msg']}. The fields are {', '.join(kind.model_fields)}") from None


def answering(
    talk: Talk, message: Message, words: list[Word] | None = None, is_late: IsLate = lambda: False
) -> Work[Reply]:
    """The committed words are added to `words` too. Once it `is_late`, they wait for their draft no longer."""
    # A refused message must change nothing, so whatever is not its first act is checked first.
    if message.tentative:
        talk.split(message.tentative)
    words = [] if words is None else words
    if message.pause or message.glossary:
        talk.split(message.text)
    _add_terms(talk, message.glossary)
    if message.pause:
        words += yield from talk.pause(message.pause)
    words += yield from talk.push(message.text, message.final, isinstance(message, Recognised) and message.together)
    reply = _reply(talk, words)
    if message.tentative is not None:
        try:
            draft = yield from until(is_late, talk.draft(message.tentative))
        except Exception:
            talk.close("a draft failed")  # the reply's committed words are lost with it
            raise
        reply |= {"draft": "", "draft_skipped": True} if draft is None else {"draft": join_words(draft)}
    return reply


def translating(talk: Talk, sentences: list[str], terms: Terms | None) -> Work[Reply]:
    """What `Translator.translate` gives, in one slot of the engine."""
    for number, sentence in enumerate(sentences, start=1):
        with at_place(f"sentence {number}"):
            talk.codec.read(sentence)
        yield None
    _add_terms(talk, terms)
    results = []
    for number, sentence in enumerate(sentences, start=1):
        result, _ = yield from translate_line(talk, sentence, number)
        record = {"text": result.text, "delays": result.delays, "finish_reason": result.finish_reason}
        results.append(record | as_field(result.notices))
        yield None
    return {"translations": results}


def checked_terms(talk: Talk, terms: Glossary) -> Glossary:
    if talk.options.glossary.plus(terms).added > MOST_ADDED_TERMS:
        raise InputError(f"a stream may add {MOST_ADDED_TERMS} terms; give the server more with --glossary")
    return terms


def _add_terms(talk: Talk, terms: Terms | None) -> None:
    if terms:
        talk.add_terms(checked_terms(talk, as_glossary(terms)))


def _reply(talk: Talk, words: list[Word]) -> Reply:
    read, predicted = talk.lengths
    return {
        "words": list(map(vars, words)),
        "pushed": talk.pushed,
        "sentence_start": talk.sentence_start,
        "tokens_read": read,
        "predicted_length": predicted,
    } | as_field(talk.take_notices())
