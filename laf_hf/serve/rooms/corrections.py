"""A person's correction of a finished sentence. It is translated whole, beside the talk, which goes on undisturbed."""

import time
from difflib import SequenceMatcher

import regex

from laf_hf.errors import InputError
from laf_hf.serve.protocol import Correction, Refusal, Reply, TalkSettings
from laf_hf.serve.rooms.log import LogEntry, Withdrawal
from laf_hf.serve.rooms.rooms import Rooms
from laf_hf.serve.rooms.talk_log import TalkState
from laf_hf.serve.rooms.terms import RoomTerms
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.work import Work
from laf_hf.text.scripts import split_joined
from laf_hf.text.words import SourceWord, join_words

_WHOLE = TalkSettings(policy="full")
_MARKS = regex.compile(r"^[^\w#@$€£]+|[^\w%+#]+$")
_LONGEST_REPLACED = 6  # words. More are a rewording, which will not be said again


async def correct(rooms: Rooms, name: str, talk: int | None, sentence: int, asked: Correction) -> Reply:
    """An empty text withdraws the sentence."""
    log = await rooms.talk(name, talk)  # before waiting for a turn, during which the next talk may begin
    text = " ".join(regex.sub(r"\p{Cc}", " ", asked.text).split())
    async with rooms.turn(name, "corrections"):
        state = log.state
        source = state.info.source_lang or ""
        heard = state.sentences.get(source, {})
        group = _translated_together(state, sentence)
        if sentence not in heard or not all(map(state.is_finished, group)):
            raise Refusal(
                "sentence", f"sentence {sentence} of talk {state.info.talk} does not exist, or is not finished yet"
            )
        replacements = replacements_in(join_words(heard[sentence]), text)
        if asked.replace and not replacements:
            raise Refusal("invalid", "this correction changes no word or short phrase that could be replaced")
        texts = {
            number: state.corrections.get(number, {}).get(source, join_words(heard.get(number, ()))) for number in group
        } | {sentence: text}
        with rooms.service.place():
            corrections = {number: await _translated(rooms, name, state, own) for number, own in texts.items()}
        if state.size > 2 * rooms.service.limits.max_room_bytes:  # a talk that is full can still be corrected
            raise Refusal("room_full", "this talk has no room for more corrections")
        if asked.replace:
            await _replace_from_now_on(rooms, name, replacements)
        await log.append(LogEntry(time=time.time(), corrections=corrections))
        for number in corrections if log.state.next is not None else ():
            await rooms.take_off_screens(name, Withdrawal(state.info.talk, number))
    return {"talk": state.info.talk, "sentence": sentence, "texts": corrections[sentence], "replace": replacements}


async def _replace_from_now_on(rooms: Rooms, name: str, replacements: dict[str, str]) -> None:
    """One that reverses an earlier replacement ends that. Both together would swap the two phrases."""
    earlier = (await rooms.terms(name)).replace
    old, new = (
        {(wrong.casefold(), right.casefold()) for wrong, right in side.items()} for side in (earlier, replacements)
    )
    added = {wrong: right for wrong, right in replacements.items() if (right.casefold(), wrong.casefold()) not in old}
    undone = {wrong: right for wrong, right in earlier.items() if (right.casefold(), wrong.casefold()) in new}
    await rooms.change_terms(name, RoomTerms(replace=added), RoomTerms(replace=undone))


def replacements_in(heard: str, written: str) -> dict[str, str]:
    """The phrases that a correction changes, apart from their marks. Added or dropped words get both neighbours."""
    old, new = ([SourceWord(*word) for word in split_joined(text)] for text in (heard, written))
    old_keys, new_keys = ([_MARKS.sub("", word.text) for word in side] for side in (old, new))
    found: dict[str, set[str]] = {}
    for kind, start, stop, first, last in SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_opcodes():
        is_at_an_edge = kind == "insert" and start in (0, len(old))
        if kind in ("insert", "delete"):
            start, first = max(0, start - 1), max(0, first - 1)
            stop, last = stop + 1, last + 1
        wrong, right = (_MARKS.sub("", join_words(words)) for words in (old[start:stop], new[first:last]))
        if is_at_an_edge and not (right.istitle() and not regex.search(r"[.,;:!?] ", right)):
            continue  # it would be added wherever its one neighbour is said, which is right only for a name
        # A capital that opens a sentence says nothing of the word elsewhere.
        if start == first == 0 and wrong[1:] == right[1:] and wrong.casefold() == right.casefold():
            continue
        if kind != "equal" and max(stop - start, last - first) <= _LONGEST_REPLACED and _is_usable(wrong, right):
            found.setdefault(wrong, set()).add(right)
    return {wrong: min(rights) for wrong, rights in found.items() if len(rights) == 1}


def _is_usable(wrong: str, right: str) -> bool:
    try:
        return bool(right and RoomTerms(replace={wrong: right}).checked())
    except InputError:
        return False


def _translated_together(state: TalkState, sentence: int) -> range:
    """If the source's captions missed an end, the next sentence's translation begins with this one's last words."""
    source = state.sentences.get(state.info.source_lang or "", {})

    def runs_on(number: int) -> bool:
        following = (sentences.get(number + 1) for sentences in state.sentences.values() if sentences is not source)
        last = source[number][-1].source_span[1] if number in source else 0
        return any(words and words[0].source_span[0] < last for words in following)

    first = last = sentence
    while runs_on(first - 1):
        first -= 1
    while runs_on(last):
        last += 1
    return range(first, last + 1)


async def _translated(rooms: Rooms, name: str, state: TalkState, text: str) -> dict[str, str]:
    """The source stays as the person wrote it."""
    service = rooms.service
    source, *targets = state.info.languages
    if not text or not targets:
        return dict.fromkeys(state.info.languages, text)
    for code in targets:
        await service.target(source, code)
    terms = await rooms.terms(name)

    def translating() -> Work[dict[str, str]]:
        talk = Talk(*(service.stream(lane, _WHOLE, source, code) for code in targets), source_lang=source)
        try:
            terms.give_to(talk)
            captions = yield from talk.push(text, final=True)
        finally:
            talk.close()
        return {source: text} | {code: join_words(word for word in captions if word.lang == code) for code in targets}

    with service.lane() as lane:
        return await service.run(lane, None, translating())
