"""A room of formats 1 and 2 as a hall. It was one log, whose first record described it. The others are its talk 0."""

import json
import time
from collections.abc import Sequence

from laf_hf.serve.rooms.log import HALL, Hall, TalkInfo
from laf_hf.serve.rooms.terms import TERMS, RoomTerms


def documents_of(records: Sequence[bytes]) -> dict[str, bytes]:
    room, *entries = map(json.loads, records)
    source, *targets = room["languages"]
    started = entries[0]["time"] if entries else time.time()
    talk = TalkInfo(talk=0, started=started, source_lang=source, target_langs=targets)
    hall = Hall(token_hash=room["token_hash"], source_lang=source, target_langs=targets, talks=[talk])
    terms = RoomTerms()
    for message in (message for entry in entries for message in entry.get("messages", ())):
        if message.keys() & {"glossary", "glossaries"}:
            terms = terms.plus(RoomTerms.of_message(message.get("glossary"), message.get("glossaries"), targets))
    return {HALL: hall.model_dump_json().encode(), TERMS: terms.model_dump_json().encode()}
