"""A talk's captions as subtitles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from laf_hf.speech.captioner import Caption
from laf_hf.subtitles.cues import Cue
from laf_hf.subtitles.entries import Entry
from laf_hf.subtitles.live import live_cues
from laf_hf.subtitles.recording import SpokenSentence, SpokenWord, new_cues
from laf_hf.talk.talk import Word


def cues_of(captions: Sequence[Caption], source_lang: str, lang: str, timing: str) -> Iterator[Cue]:
    shown = [caption for caption in captions if caption.lang == lang]
    if timing == "live":
        return live_cues((time, list(map(_word, new))) for time, new in groupby(shown, lambda caption: caption.time))
    spoken = defaultdict[int, list[SpokenWord]](list)
    for word in (caption for caption in captions if caption.lang == source_lang):
        entry = Entry("", word.text, word.start, word.end)
        spoken[word.sentence].append(SpokenWord(entry, word.start, word.end, len(word.text) + 1))
    sentences = []
    for number, group in groupby(shown, lambda caption: caption.sentence):
        # After a missed end, a sentence's source may all have been counted to the one before.
        source = spoken[number] or spoken[max(at for at in spoken if at < number and spoken[at])][-1:]
        sentences.append(SpokenSentence(source, list(map(_word, group))))
    return new_cues(sentences)


def _word(caption: Caption) -> Word:
    return Word(caption.text, 0, (0, 0), caption.sentence, caption.joined)
