"""What clients send, the limits on it, and the work that answers it. docs/server.md describes it for them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from laf_hf.errors import InputError, at_place
from laf_hf.source.stream import Heard, never
from laf_hf.streaming.captions import Caption, words_in
from laf_hf.streaming.lines import translate_line
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.work import Stopped, Work, until
from laf_hf.text.glossary import Glossary, as_glossary
from laf_hf.text.notices import as_field
from laf_hf.text.words import join_words

Parsed = TypeVar("Parsed", bound=BaseModel)
IsLate = Callable[[], bool]
Reply = dict[str, Any]
Terms = dict[str, str | None] | list[str]  # never a string, which would name a file

MOST_ADDED_TERMS = 10_000
MOST_TARGETS = 32
_Language = Annotated[str, Field(max_length=40)]


def _limit(default: float, description: str) -> Any:
    return Field(default, gt=0, allow_inf_nan=False, description=description)


class Limits(BaseModel, frozen=True):
    """Each is a flag of `laf serve`."""

    max_streams: int = _limit(256, "open streams and requests")
    max_message_bytes: int = _limit(64 * 1024, "the size of a message or request")
    max_backlog_bytes: int = _limit(256 * 1024, "a stream's unanswered messages")
    idle_seconds: float = _limit(300, "a stream's time without a message")
    max_rooms: int = _limit(1000, "rooms in the store")
    max_talks: int = _limit(500, "the talks that a room keeps")
    max_viewers: int = _limit(5000, "open viewers of all rooms")
    max_room_bytes: int = _limit(32 * 2**20, "the stored size of each talk of a room")
    max_audio_seconds: float = _limit(300, "a speaker's audio that waits, or that comes too fast")


class Refusal(Exception):
    """`reason` is for programs, and the message for people."""

    REASONS = "invalid too_large backlog idle full key origin shutdown internal slow_reader".split()
    REASONS += "room room_full audio_rate replaced occupied store id sentence rejoin".split()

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


class SpeakerSettings(StreamSettings):
    device: Annotated[str, Field(pattern=r"^[\w-]{1,40}$")] | None = None
    take_over: bool = True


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
    waited: Annotated[float, Field(ge=0, le=86_400)] = 0

    def logged(self) -> dict[str, Any]:
        """The fields that it takes to replay it."""
        others = {"id", "audio_from", "waited", "tentative", "glossary", "glossaries"}
        return self.model_dump(exclude=others, exclude_defaults=True)


class LoggedMessage(RoomMessage):
    """A message out of a room's log, or what the server's own recogniser has heard. No client can send one.

    Args:
        time: The seconds of audio with which `heard` came.
        together: In format 1, `text` came from the recogniser.
    """

    model_config = ConfigDict(strict=False)
    heard: Heard | None = None
    time: float = 0
    together: bool = False

    def logged(self) -> dict[str, Any]:
        if self.heard is None or self.heard.words:
            return super().logged()
        return {"pause": self.heard.silence} if self.heard.silence else {}


class NewTalk(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    title: Annotated[str, Field(max_length=200)] | None = None
    source_lang: _Language | None = None
    target_langs: Annotated[list[_Language], Field(max_length=MOST_TARGETS)] | None = None


class NewRoom(NewTalk):
    keep_days: Annotated[float, Field(gt=0, le=36_500)] | None = None


class Correction(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    text: Annotated[str, Field(max_length=4000)]
    replace: bool = False


def parse(kind: type[Parsed], data: str | bytes | dict[str, str]) -> Parsed:
    try:
        return kind.model_validate(data) if isinstance(data, dict) else kind.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{name!s:.40}: " for name in first["loc"][:1])
        raise Refusal("invalid", f"{place}{first['msg']}. The fields are {', '.join(kind.model_fields)}") from None


def check_message(talk: Talk, message: Message, terms: Mapping[str, Glossary]) -> None:
    """A refused message must change nothing, so all of it is checked before its first act."""
    for text in filter(None, (message.text, message.tentative)):
        talk.source.read(text)
    for lang, added in terms.items():
        if talk.targets[lang].options.glossary.plus(added).added > MOST_ADDED_TERMS:
            raise InputError(f"a stream may add {MOST_ADDED_TERMS} terms; give the server more with --glossary")


def captioning(talk: Talk, message: Message, stops: Callable[[], bool] = never) -> Work[list[Caption]]:
    """The words that a message commits."""
    together = isinstance(message, LoggedMessage) and message.together
    if isinstance(message, LoggedMessage) and message.heard is not None:
        return (yield from talk.hear(message.heard, message.time))
    captions = (yield from talk.pause(message.pause)) if message.pause else []
    return captions + (yield from talk.push(message.text, message.final, together, stops))


def drafting(talk: Talk, message: Message, is_late: IsLate) -> Work[Reply]:
    """The reply's fields for a draft. Once it `is_late`, the committed words wait for that no longer."""
    if message.tentative is None:
        return {}
    if not talk.targets:
        return {"draft": ""}
    try:
        return {"draft": join_words((yield from until(is_late, talk.draft(message.tentative))))}
    except Stopped:
        return {"draft": "", "draft_skipped": True}
    except Exception:
        talk.close("a draft failed")  # the reply's committed words are lost with it
        raise


def reply_of(talk: Talk, captions: list[Caption]) -> Reply:
    """Its words are the first target's, or the source's if nothing is translated."""
    read, predicted = talk.target.lengths if talk.targets else (0, 0)
    return {
        "words": list(map(vars, words_in(talk.languages[:2][-1], captions))),
        "pushed": talk.source.pushed,
        "sentence_start": talk.source.sentence_start,
        "tokens_read": read,
        "predicted_length": predicted,
    }


def answering(talk: Talk, message: Message, is_late: IsLate = never, stops: Callable[[], bool] = never) -> Work[Reply]:
    """A plain stream's message. Once it `stops`, no more of its words are taken."""
    _check_and_add_terms(talk, message)
    reply = reply_of(talk, (yield from captioning(talk, message, stops))) | as_field(talk.take_all_notices())
    return reply | (yield from drafting(talk, message, is_late))


def translating(talk: Talk, sentences: list[str], terms: Terms | None) -> Work[Reply]:
    """What `Translator.translate` gives, in one slot of the engine."""
    for number, sentence in enumerate(sentences, start=1):
        with at_place(f"sentence {number}"):
            talk.source.read(sentence)
        yield None
    _check_and_add_terms(talk, Message(glossary=terms))
    results = []
    for number, sentence in enumerate(sentences, start=1):
        result = yield from translate_line(talk, sentence, number)
        record = {"text": result.text, "delays": result.delays, "finish_reason": result.finish_reason}
        results.append(record | as_field(result.notices))
        yield None
    return {"translations": results}


def _check_and_add_terms(talk: Talk, message: Message) -> None:
    terms = {talk.target.lang: as_glossary(message.glossary)} if message.glossary else {}
    check_message(talk, message, terms)
    talk.add_terms(terms)
