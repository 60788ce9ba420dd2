"""Translating a subtitle file: each sentence whole, and its words put back where the source's stood."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from math import ceil, floor
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from laf_hf.backends.runtime import Runtime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.source.options import Options
from laf_hf.source.stream import Heard, SourceStream, Start, passages_of
from laf_hf.streaming.batches import run_together
from laf_hf.streaming.part import Part
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import Work
from laf_hf.subtitles.breaks import Layout, Place, shares
from laf_hf.subtitles.files import SubtitleFile
from laf_hf.subtitles.markup import WORDS, Token
from laf_hf.subtitles.script import DOTS, STOPS, Script, Word
from laf_hf.text.notices import Notice
from laf_hf.text.punctuation import ends_in_full_stop, is_punctuated
from laf_hf.text.words import SourceWord

_SENTENCES_A_TALK = 12  # an LLM sees the earlier ones of its talk, and talks share a batch
_DASHES = ("-", "–", "—")
_NO_BREAK = ("\xa0", "\u202f", "&nbsp;")


class Shown(NamedTuple):
    """`attention` has its share for each word of the file's sentence, if the model gives any."""

    text: str
    joined: bool = False
    attention: Sequence[float] = ()


class Sentence(NamedTuple):
    """`words` are the file's, and `source` is what repair has made of them. `origins` leads from that to these."""

    words: list[Word]
    source: list[SourceWord]
    origins: list[int]


@dataclass(frozen=True)
class FileTranslator:
    """`report` gets the notices about a cue, and that cue's number."""

    runtime: Runtime
    settings: Settings
    options: Options
    report: Callable[[list[Notice], int], None]

    def translate(self, file: SubtitleFile) -> SubtitleFile:
        script = Script.of(file, self.runtime.languages[0])
        return file.with_texts(self.texts(script, self.sentences(script)))

    def sentences(self, script: Script) -> list[Sentence]:
        runtime = self.runtime
        speech = SourceStream(runtime.codec, runtime.sidecars, self.options, Start())
        asides = SourceStream(runtime.codec, runtime.sidecars, replace(self.options, segmentation="manual"), Start())
        found: list[Sentence] = []
        for words in script.stretches(runtime.languages[0]):
            if any(character.isalpha() for word in words for character in word.token.text):
                found += self._cut(words, speech if words[0].token.kind == "speech" else asides)
        return sorted(found, key=lambda sentence: sentence.words[0].cue)

    def _translations(self, sentences: Sequence[Sentence]) -> list[list[Shown]]:
        engine = Engine(self.runtime.backend())
        talks = engine.backend.batch_size if self.runtime.codec.attends_to_source else 1  # an LLM needs its context
        size = min(_SENTENCES_A_TALK, 1 + len(sentences) // talks)
        with tqdm(desc=self.runtime.languages[1], total=len(sentences), leave=False, unit="sentence", delay=2) as bar:
            works = (self._talk(engine, sentences[at : at + size], bar) for at in range(0, len(sentences), size))
            return [words for translated in run_together(engine, works) for words in translated]

    def texts(self, script: Script, sentences: Sequence[Sentence]) -> dict[int, str]:
        """By index, the new text of each cue that shows any of these sentences."""
        lang = self.runtime.languages[1]
        shown: dict[Token, list[Shown]] = {}
        for sentence, words in zip(sentences, self._translations(sentences), strict=True):
            if words:
                shown |= _placed(_like_source(words, sentence), sentence.words, script, lang)
        shown |= {again: shown[first] for again, first in script.repeats.items() if first in shown}
        changed = (index for index, tokens in enumerate(script.tokens) if not shown.keys().isdisjoint(tokens))
        return {index: _written(script, index, shown, lang) for index in changed}

    def _cut(self, words: list[Word], stream: SourceStream) -> Iterator[Sentence]:
        source: list[list[SourceWord]] = [[]]
        places = []
        for word in words:
            for passage in passages_of(stream.hear(Heard([word.timed]), word.end, word is words[-1], together=False)):
                source[-1] += passage.words
                if passage.closes and source[-1]:
                    source.append([])
            places.append(stream.pushed)
            self.report(stream.notices.take(), word.cue + 1)
        sentences = list(filter(None, source))
        stops = [bisect_right(places, sentence[-1].place) for sentence in sentences[:-1]]
        for (start, stop), sentence in zip(pairwise([0, *stops, len(words)]), sentences, strict=False):
            yield Sentence(words[start:stop], sentence, [bisect_left(places, word.place) - start for word in sentence])

    def _talk(self, engine: Engine, sentences: Sequence[Sentence], bar: tqdm) -> Work[list[list[Shown]]]:
        parts: list[Part] = []
        options = replace(self.options, repair=False)
        talk = Talk(TargetStream(self.runtime, engine, self.settings, options, after_part=parts.append))
        translated = []
        for sentence in sentences:
            origins = dict(enumerate(sentence.origins, start=talk.source.pushed + 1))  # by place
            yield from talk.push_words(sentence.source, final=True)
            translated.append([word for part in parts for word in _shown(part, origins, len(sentence.words))])
            parts.clear()
            self.report(talk.take_all_notices(), sentence.words[0].cue + 1)
            bar.update()
        return translated


def _shown(part: Part, origins: Mapping[int, int], size: int) -> Iterator[Shown]:
    owners = [origins[word.place] for word in part.words]
    for word in part.delivered:
        steps = part.sentence.target.steps[word.start : word.stop]
        weights = np.bincount(owners, sum(map(part.attention_by_word, steps), np.zeros(len(owners))), minlength=size)
        yield Shown(word.text, word.joined, (weights / weights.sum()).tolist() if weights.any() else ())


def _like_source(words: list[Shown], sentence: Sentence) -> list[Shown]:
    """A sound, a lyric or a title gets no full stop that it did not have, and text in capitals stays so."""
    first, last = sentence.words[0].token, sentence.words[-1].token
    if words[1:] and words[0].text in _DASHES and not first.text.startswith(_DASHES):
        words = words[1:]  # the model's own would stand for another speaker
    is_restored = first.kind == "speech" and sentence.source[-1].is_bare
    if not (is_punctuated(last.text) or is_restored) and words[-1].text.endswith((".", "。")):
        stripped = words[-1].text.rstrip(".。")
        words = [*words[:-1], words[-1]._replace(text=stripped)] if stripped else words[:-1] or words
    is_shouted = "".join(word.token.text for word in sentence.words).isupper()
    if is_shouted and (sentence.words[1:] or first.kind == "sound"):
        return [word._replace(text=word.text.upper()) for word in words]
    return words


def _placed(words: list[Shown], source: list[Word], script: Script, lang: str) -> dict[Token, list[Shown]]:
    """What takes the place of each word of the source."""
    # The stop of "I agree [inaudible]." stays where it is, and stands for the translation's.
    stops = {word: stop for word, stop in pairwise(source) if stop.is_stop_of(word)}
    said = (word for word in source if word not in stops.values())
    runs = [list(run) for _, run in groupby(said, lambda word: (word.cue, word.run))]
    lines = [(run[0].cue, run[0].line) for run in runs]
    places = []
    styled = _styled(runs, lines)
    for run, line, following in zip(runs, lines, [*lines[1:], None], strict=True):
        room = 0 if lines.count(line) > 1 else 2 if _may_wrap(script, run[0].cue) else 1
        attention = []
        if run in styled and all(word.attention for word in words):
            first = source.index(run[0])
            attention = [sum(word.attention[first : first + len(run)]) for word in words]
        places.append(Place([word.token.text for word in run], room, line != following, attention=attention))
    placed: dict[Token, list[Shown]] = {}
    parts = [words[share] for share in shares(words, places, lang)]
    latest = words
    for _, own in groupby(zip(runs, parts, strict=True), lambda item: item[0][0].cue):
        cue_runs, cue_parts = zip(*own, strict=True)
        if any(cue_parts):
            latest = [word for part in cue_parts for word in part]
        else:  # the translation has fewer words than the sentence has cues, so the last ones stay on screen
            cue_parts = (latest, *cue_parts[1:])
        for run, part in zip(cue_runs, cue_parts, strict=True):
            dots = next(filter(run[-1].token.text.endswith, DOTS), None)
            if dots and part and run is not runs[-1] and not ends_in_full_stop(part[-1].text):  # the cue goes on
                part = [*part[:-1], part[-1]._replace(text=part[-1].text.rstrip(",") + dots)]
            if part and run[-1] in stops:
                part = [*part[:-1], part[-1]._replace(text=part[-1].text.rstrip(STOPS) or part[-1].text)]
            # They are spread over the run, since a rolling caption may repeat only some of it.
            rounded = floor if run in styled else ceil  # or a space would be left before the closing tag
            bounds = pairwise(rounded(at * len(part) / len(run)) for at in range(len(run) + 1))
            placed |= {word.token: part[start:stop] for word, (start, stop) in zip(run, bounds, strict=True)}
    return placed


def _styled(runs: list[list[Word]], lines: list[tuple[int, int]]) -> list[list[Word]]:
    """Where tags part a line, every other run has a style. Emphasis is on the fewer words."""
    styled = []
    for line in set(lines):
        own = [run for run, its in zip(runs, lines, strict=True) if its == line]
        styled += min(own[1::2], own[::2], key=lambda half: sum(map(len, half)))
    return styled


def _may_wrap(script: Script, index: int) -> bool:
    """A cue of one line may get a second. Rolling captions need theirs, and ASS's players wrap by themselves."""
    return (
        not script.repeats and script.file.form != "ass" and all(item.kind != "line" for item in script.tokens[index])
    )


def _written(script: Script, index: int, shown: Mapping[Token, list[Shown]], lang: str) -> str:
    """The cue's text, with the tags and marks in their order, and the spaces that the new words need."""
    syntax = script.file.syntax
    pieces: list[Token] = []
    space: Token | None = None  # the first since the last visible piece
    previous: Token | None = None  # that piece
    stop = ""  # punctuation that waits for the tags before it
    is_emptied = False  # the line has lost a word since that piece
    for token in script.tokens[index]:
        if stop and token.kind != "tag":
            pieces.append(Token("mark", stop, stop))
            stop = ""
        if token.kind == "tag":
            pieces.append(token)
        elif token.kind == "space":
            is_direction = not token.text.isspace()  # which was that of the source's script
            is_spare = is_direction or (is_emptied and (space or not previous))
            pieces.append(Token("space", "" if is_spare else token.raw))
            space = space or pieces[-1]
        elif token not in shown:
            if token.kind != "line" or previous or not is_emptied:  # an empty line would end the cue
                pieces.append(token)
            if is_emptied and space and (token.kind == "line" or token.text in ")]）】"):
                space.raw = ""
            space, previous, is_emptied = None, None if token.kind == "line" else token, False
        else:
            is_emptied = True
            for word in shown[token]:
                if previous and previous.kind in WORDS and not space:
                    pieces.append(space := Token("space", " "))
                if previous and previous.kind in WORDS and space:
                    # A no-break space was meant for the source's words.
                    space.raw = "" if word.joined else " " if space.raw in _NO_BREAK else space.raw
                pieces.append(previous := Token(token.kind, syntax.escape(word.text), word.text))
                space, is_emptied = None, False
            if previous and not is_emptied and token.stop and previous.raw[1:].endswith(token.stop):
                previous.raw = previous.raw.removesuffix(stop := token.stop)
    if is_emptied and space:
        space.raw = ""
    if is_emptied and not previous and (breaks := [piece for piece in pieces if piece.kind == "line"]):
        pieces.remove(breaks[-1])
    if _may_wrap(script, index):
        _wrap(pieces, syntax.line_break, lang)
    return "".join(piece.raw for piece in pieces) + stop


def _wrap(pieces: list[Token], line_break: str, lang: str) -> None:
    """Turn one of the spaces into a line break, if the line is too wide."""
    words = [Shown("")]
    spaces = []  # the one before each word but the first
    for piece in pieces:
        if piece.kind == "space" and words[-1].text:
            words.append(Shown("", joined=not piece.raw))
            spaces.append(piece)
        elif piece.kind != "space":
            words[-1] = words[-1]._replace(text=words[-1].text + piece.text)
    words = [word for word in words if word.text]
    _, stop = Layout(words, lang).line_break(0, len(words))
    if stop < len(words):
        spaces[stop - 1].raw = line_break
