"""Bringing new talks to where a room's log ends, in mid-sentence if need be.

The open sentence's source is pushed again, message by message, which gives the words that viewers already have. If it
gives others, because the model or the policy has changed, the stored words are forced. Either way they are not shown
a second time.
"""

from collections.abc import Callable, Sequence

from laf_hf.serve.protocol import Recognised
from laf_hf.serve.rooms.log import Entry
from laf_hf.talk.multi import MultiTalk
from laf_hf.talk.talk import Word
from laf_hf.talk.work import Work
from laf_hf.text.words import join_words

Words = dict[str, list[Word]]


def resumed(
    new_talk: Callable[[], Work[MultiTalk]], entries: Sequence[Entry]
) -> Work[tuple[MultiTalk, Words, dict[str, int]]]:
    """The talk, the words of its open sentence so far, and how many of those in each language are stored already."""
    talk = yield from new_talk()
    sentence = entries[-1].position.sentence if entries else 0
    stored = {
        lang: [word.text for entry in entries for word in entry.words.get(lang, ()) if word.sentence >= sentence]
        for lang in talk.languages
    }
    found = yield from _replayed(talk, entries, forced={})
    if any([word.text for word in found[lang]][: len(texts)] != texts for lang, texts in stored.items()):
        talk.close()
        talk = yield from new_talk()
        found = yield from _replayed(talk, entries, forced=stored)
    return talk, found, {lang: len(texts) for lang, texts in stored.items()}


def _replayed(talk: MultiTalk, entries: Sequence[Entry], forced: dict[str, list[str]]) -> Work[Words]:
    found: Words = {lang: [] for lang in talk.languages}
    if not entries:
        return found
    end, lead = entries[-1].position, talk.lead
    source = (word for entry in entries for word in entry.words.get(talk.languages[0], ()))
    shared = max((word.place for word in source if word.sentence < end.sentence), default=0)
    for lang, each in talk.talks.items():
        each.start_at(end.sentence, end.sentence_start, shared, forced.get(lang, ()))
    earlier = [entry for entry in entries if entry.position.pushed <= end.sentence_start]
    unwanted = end.sentence_start - (earlier[-1].position.pushed if earlier else 0)  # words of the sentences before
    try:
        for fields in (fields for entry in entries[len(earlier) :] for fields in entry.messages):
            message = Recognised(**fields)
            words = yield from lead.pause(message.pause if lead.pushed > end.sentence_start else 0)
            text = message.text
            if unwanted:
                split = lead.split(text)
                text, unwanted = join_words(split[unwanted:]), max(0, unwanted - len(split))
            words += yield from lead.push(text, message.final, message.together)
            for lang, new in (yield from talk.spread(words)).items():
                found[lang] += new
    except BaseException:
        talk.close()
        raise
    return found
