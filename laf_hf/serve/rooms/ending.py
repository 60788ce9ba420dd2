"""Ending a talk and starting the next, without losing what was said.

The request goes into the log. A speaker who is connected, to any replica, answers the messages that it has, finishes
the sentence and goes on in the next talk. If there is none, or it shows no sign of life, this replica takes its place.
"""

import time

from laf_hf.serve.protocol import NewTalk, Refusal, SpeakerSettings
from laf_hf.serve.rooms.languages import source_for, targets_for
from laf_hf.serve.rooms.log import TalkInfo
from laf_hf.serve.rooms.rooms import Rooms, tidied
from laf_hf.serve.rooms.speaker import SIGN_OF_LIFE, Speaker

_PATIENCE = 4 * SIGN_OF_LIFE


async def next_talk(rooms: Rooms, name: str, asked: NewTalk, replaces_one: bool = False) -> TalkInfo:
    """Requests that overlap, as from a double click, start one talk."""
    service = rooms.service
    log = await rooms.talk(name)
    hall = await rooms.find(name)
    if len(hall.talks) - replaces_one >= (most := service.limits.max_talks):
        raise Refusal("full", f"this room has its {most} talks: delete one, or raise --max-talks")
    source = hall.source_lang if asked.source_lang is None else source_for(service, asked.source_lang)
    wanted = hall.usual_targets(source) if asked.target_langs is None else asked.target_langs
    targets = await targets_for(service, source, wanted, is_strict=asked.target_langs is not None)
    number = log.state.info.talk
    info = TalkInfo(
        talk=number + 1, title=tidied(asked.title), started=time.time(), source_lang=source, **targets._asdict()
    )
    async with rooms.turn(name, "ending"):
        with service.place(), log.followed():
            while log.state.next is None:
                if log.state.ending is None or log.is_gone:
                    await log.tell(ending=info)
                elif log.state.speaker is None or not await log.news(_PATIENCE):
                    await _end_alone(rooms, name, number)
                    await log.catch_up()
    await rooms.list_talk(name, log.state.next)
    return log.state.next


async def _end_alone(rooms: Rooms, name: str, number: int) -> None:
    try:
        async with Speaker(rooms, name, SpeakerSettings(), only_ends=number).joined() as speaker:
            await speaker.end_talk()
    except Refusal as refusal:
        if refusal.reason not in ("replaced", "rejoin"):  # a speaker has come back, and ends it
            raise
