"""A talk as a file, with its corrections."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby, pairwise
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from rich.cells import cell_len

from laf_hf.serve.rooms.log import TalkInfo
from laf_hf.serve.rooms.talk_log import TalkState
from laf_hf.streaming.captions import Caption
from laf_hf.subtitles.cues import FORMATS
from laf_hf.subtitles.recording import SpokenSentence, new_cues, spoken_and_typed_cues, spoken_sentences
from laf_hf.subtitles.style import reading_speed
from laf_hf.text.scripts import split_joined
from laf_hf.text.words import join_words

_SHORTEST = 0.5  # seconds that a sentence gets besides its reading time
_SLOWEST = 1.0  # seconds a word, beyond which the writer had just stopped


class Transcript(NamedTuple):
    """A copy of one language and the source, by sentence, which another thread may read while the talk goes on."""

    source_lang: str
    lang: str
    sentences: dict[str, dict[int, list[Caption]]]
    corrections: dict[int, dict[str, str]]
    has_speech: bool

    @classmethod
    def of(cls, state: TalkState, lang: str) -> "Transcript":
        source = state.info.source_lang or lang
        sentences = {
            code: {number: list(words) for number, words in state.sentences.get(code, {}).items()}
            for code in (source, lang)
        }
        return cls(source, lang, sentences, dict(state.corrections), state.has_speech)

    def as_file(self, form: str) -> str:
        """A line for each sentence, or subtitles."""
        if form == "txt":
            sentences = groupby(self._words(self.lang), lambda word: word.sentence)
            return "".join(join_words(words) + "\n" for _, words in sentences)
        captions = [word for code in self.sentences for word in self._words(code)]
        spoken = filter(all, spoken_sentences(captions, self.source_lang, self.lang))
        cues = spoken_and_typed_cues(spoken) if self.has_speech else new_cues(_one_after_another(spoken))
        return "".join(FORMATS[form].write(cues))

    def _words(self, lang: str) -> list[Caption]:
        found = []
        for number in sorted({*self.sentences[lang], *self.corrections}):
            source, words = (self._as_committed(code, number) for code in (self.source_lang, lang))
            if number in self.corrections:
                words = _in_place_of(source or words, self.corrections[number].get(lang, ""), lang)
            found += words
        return found

    def _as_committed(self, lang: str, sentence: int) -> list[Caption]:
        words = self.sentences[lang].get(sentence, [])
        return words if self.has_speech else [replace(word, start=word.time, end=word.time) for word in words]


def file_headers(info: TalkInfo, lang: str, form: str) -> dict[str, str]:
    """A name that tells the day's downloads apart, and sorts them."""
    title = "-".join(re.findall(r"\w+", info.title))[:60]
    start = f"{datetime.fromtimestamp(info.started):%Y-%m-%d-%H%M}-talk-{info.talk}"
    end = re.sub(r"[^\w.-]", "", f".{lang}.{form}", flags=re.ASCII)
    name = quote(f"{start}-{title}{end}" if title else start + end)
    return {"Content-Disposition": f"inline; filename=\"{start}{end}\"; filename*=UTF-8''{name}"}


def _in_place_of(old: Sequence[Caption], text: str, lang: str) -> list[Caption]:
    """The words of `text` take the times of those that were said."""
    if not old or not text:
        return []
    span = old[0].source_span[1] - 1, old[-1].source_span[1]
    new = [
        replace(old[0], lang=lang, text=word, joined=joined, source_span=span) for word, joined in split_joined(text)
    ]
    return SpokenSentence(list(old), new).timed()


def _one_after_another(sentences: Iterable[SpokenSentence]) -> Iterator[SpokenSentence]:
    """Text lasts for as long as it took to come, or to read if that is longer. So a paste puts off what follows."""
    now = 0.0
    for source, target in sentences:
        start = max(now, source[0].start)
        reading = _SHORTEST + cell_len(join_words(target)) / reading_speed(target[0].lang)
        now = max(start + reading, min(source[-1].end, start + _SLOWEST * len(source)))
        times = pairwise(np.linspace(start, now, len(source) + 1).tolist())
        timed = [replace(word, start=a, end=b) for word, (a, b) in zip(source, times, strict=True)]
        yield SpokenSentence(timed, timed if source is target else target)
