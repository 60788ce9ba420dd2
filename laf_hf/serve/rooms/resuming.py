"""Bringing a new talk to where a room's log ends, in mid-sentence if need be.

The open sentence's source is pushed again, message by message, which gives the words that viewers already have. If it
gives others, because the model or the policy has changed, the stored words are forced. Either way they are not shown
a second time.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from laf_hf.serve.protocol import LoggedMessage, captioning
from laf_hf.serve.rooms.log import LogEntry, Position
from laf_hf.source.stream import Start
from laf_hf.speech.recogniser import RATE
from laf_hf.streaming.captions import Caption
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.work import Work
from laf_hf.text.glossary import Glossary

_CONTEXT = 150  # source words

Texts = Mapping[str, Sequence[str]]  # words, by language
NewTalk = Callable[[Start, Texts], Work[Talk]]  # which has none of the room's replacements yet


def resumed(
    new_talk: NewTalk, source_lang: str, records: Sequence[bytes], end: Position, replace: Mapping[str, str]
) -> Work[tuple[Talk, list[Caption], Counter[str]]]:
    """The talk, the captions of its open sentence so far, and how many of those are stored already in each language."""
    # Whole messages are pushed again, from far enough back for repair to forget where it began.
    entries, pushed_before = _entries_since(records, end.sentence_start - _CONTEXT)
    stored: dict[str, list[str]] = {}
    shown = last = 0
    for lang, words in (item for entry in entries for item in entry.words.items()):
        stored.setdefault(lang, []).extend(word.text for word in words if word.sentence >= end.sentence)
        if lang == source_lang:
            shown = max([shown, *(word.place for word in words if word.sentence < end.sentence)])
            last = max([last, *(word.place for word in words)])
    start = Start(end.sentence, end.sentence_start, shown, end.audio_heard / RATE, end.sentence_start - pushed_before)
    talk = yield from new_talk(start, {})
    found = yield from _replayed(talk, entries, replace)
    if not all(_begins_with(found, lang, said) for lang, said in stored.items() if lang != source_lang):
        talk.close()
        talk = yield from new_talk(start, stored)
        found = yield from _replayed(talk, entries, replace)
    talk.take_notices()  # the speaker has had them
    counts = Counter({lang: len(said) for lang, said in stored.items()})
    if not _begins_with(found, source_lang, stored.get(source_lang, ())):  # a removed replacement changes their number
        counts[source_lang] = sum(word.lang == source_lang and word.source_span[1] <= last for word in found)
    return talk, found, counts


def _entries_since(records: Sequence[bytes], place: int) -> tuple[list[LogEntry], int]:
    """Those after the last that left at most so many source words, and how many that left."""
    entries: list[LogEntry] = []
    for entry in map(LogEntry.model_validate_json, reversed(records)):
        if entry.position is not None and entry.position.pushed <= place:
            return entries[::-1], entry.position.pushed
        entries.append(entry)
    return entries[::-1], 0


def _begins_with(captions: Sequence[Caption], lang: str, said: Sequence[str]) -> bool:
    return [word.text for word in captions if word.lang == lang][: len(said)] == list(said)


def _replayed(talk: Talk, entries: Sequence[LogEntry], replace: Mapping[str, str]) -> Work[list[Caption]]:
    found: list[Caption] = []
    later = {heard for entry in entries for heard in entry.replaces}
    try:
        talk.source.add_replacements(Glossary((heard, replace[heard]) for heard in replace if heard not in later))
        for entry in entries:
            if added := [(heard, replace[heard]) for heard in entry.replaces if heard in replace]:
                talk.source.add_replacements(Glossary(added))
            for fields in entry.messages:
                found += yield from captioning(talk, LoggedMessage(**fields))
                yield None  # those before the sentence need no step
    except BaseException:
        talk.close()
        raise
    return found
