"""Subtitles for a recording. Each sentence is translated whole, and shown while it is being said."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from math import ceil, inf
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from laf_hf.streaming.captions import Caption
from laf_hf.subtitles.breaks import BREACH, TOO_FAST, Layout, Place, shares
from laf_hf.subtitles.cues import Cue
from laf_hf.subtitles.style import COLUMNS, GAP, LINES, LONGEST, SHORTEST, reading_speed
from laf_hf.subtitles.timing import LONG_ENOUGH, Speech, cue_times
from laf_hf.text.words import join_words

# In milliseconds.
_BORROWED = 150  # that a cue can count on from its neighbours, who may need their time too
_PAUSE = 1000  # that a cue should not span
_SILENCE = 300
_SLOWEST = 2  # times its sentence's pace, at which a first word is said
# Costs, as in `breaks.py`.
_A_CUE = 9.0
_CUT = 1.6  # times that of a line break in the same place
_TWO_SENTENCES, _PARTS_OF_TWO = 9.0, 30.0
_A_SECOND_OF_PAUSE = 16.0
_ROOM_FOR_OTHERS = 74  # columns that a cue's translation may have on average, and still be broken well
_A_COLUMN_TOO_MANY = 5.0
_DASH = "- "


class SpokenSentence(NamedTuple):
    source: list[Caption]
    target: list[Caption]

    def timed(self) -> list[Caption]:
        """The target's words, each with the times and the speaker of the source as far into the sentence."""
        if self.source is self.target:
            return self.target
        ours, theirs = (list(accumulate((len(word.text) + 1 for word in side), initial=0)) for side in self)

        def at(column: float) -> tuple[Caption, float]:
            index = min(bisect_right(ours, column), len(self.source)) - 1
            word = self.source[index]
            return word, word.start + (word.end - word.start) * (column - ours[index]) / (len(word.text) + 1)

        scale = ours[-1] / theirs[-1]
        bounds = ((at(start * scale), at(stop * scale - 1e-6)) for start, stop in pairwise(theirs))
        return [
            replace(word, start=start, end=end, speaker=source.speaker)
            for word, ((source, start), (_, end)) in zip(self.target, bounds, strict=True)
        ]


def spoken_sentences(captions: Sequence[Caption], source_lang: str, lang: str) -> list[SpokenSentence]:
    """One language's, each with its source. That goes by spans, since the source's captions may have missed an end."""
    source = [caption for caption in captions if caption.lang == source_lang]
    shown = (caption for caption in captions if caption.lang == lang)
    sentences = [list(words) for _, words in groupby(shown, lambda caption: caption.sentence)]
    firsts = [0, *(words[0].source_span[0] for words in sentences[1:])]
    places = [word.source_span[1] for word in source]
    bounds = pairwise([*(bisect_right(places, first) for first in firsts), len(source)])
    return [
        SpokenSentence(words if lang == source_lang else source[start:stop] or source[: start + 1][-1:], words)
        for words, (start, stop) in zip(sentences, bounds, strict=False)
    ]


def new_cues(sentences: Iterable[SpokenSentence]) -> Iterator[Cue]:
    """Cues of at most two lines, each from when its part of the sentence begins until it has been said and read."""
    words = [word for sentence in sentences for word in sentence.timed()]
    cutter = _Cutter(words)
    parts = cutter.parts()
    return map(_cue, cue_times([cutter.speech(part) for part in parts]), (words[part] for part in parts))


def shared_cues(captions: Sequence[Caption], languages: Sequence[str]) -> dict[str, list[Cue]]:
    """Each language's, at the same times, so that a change to one of the source's cues can be made in all.

    They are cut on the source, the first of `languages`, with room for the longest translation.
    """
    source = [caption for caption in captions if caption.lang == languages[0]]
    translated = {lang: list(filter(all, spoken_sentences(captions, languages[0], lang))) for lang in languages[1:]}
    growth: dict[int, dict[str, float]] = {id(word): {} for word in source}
    for lang, sentences in translated.items():
        for sentence in sentences:
            ratio = cell_len(join_words(sentence.target)) / max(1, cell_len(join_words(sentence.source)))
            for word in sentence.source:
                growth[id(word)][lang] = ratio
    cutter = _Cutter(source, list(growth.values()))
    parts = cutter.parts()
    cue_of = {id(word): index for index, part in enumerate(parts) for word in source[part]}
    # The translations are shared out by the times that their lengths suggest, and the times then fitted to the shares.
    speech = [cutter.speech(part) for part in parts]
    rooms = _rooms(cue_times(speech))
    shown = {languages[0]: dict(enumerate(source[part] for part in parts))}
    shown |= {lang: _shared_out(sentences, cue_of, rooms) for lang, sentences in translated.items()}
    times = cue_times(
        [
            own._replace(reading=[_reading_time(words[index]) for words in shown.values() if index in words])
            for index, own in enumerate(speech)
        ]
    )
    return {lang: [_cue(times[index], words) for index, words in sorted(own.items())] for lang, own in shown.items()}


def _rooms(times: Sequence[tuple[int, int]]) -> list[float]:
    """The seconds for which each cue could stay."""
    starts = [*(start for start, _ in times), inf]
    return [min(LONGEST, following - GAP - start) / 1000 for start, following in pairwise(starts)]


def _shared_out(
    sentences: Sequence[SpokenSentence], cue_of: Mapping[int, int], rooms: Sequence[float]
) -> dict[int, list[Caption]]:
    """The words of one language's translations for each cue. `cue_of` has the `id` of each source word."""
    shown: dict[int, list[Caption]] = {}
    for sentence in sentences:
        runs = {index: list(run) for index, run in groupby(sentence.source, lambda word: cue_of[id(word)])}
        words = sentence.target
        lang = words[0].lang
        places = [
            Place([word.text for word in run], LINES, readable=reading_speed(lang) * rooms[index])
            for index, run in runs.items()
        ]
        for (index, run), part in zip(runs.items(), shares(words, places, lang), strict=True):
            words = sentence.target[part] or words  # with nothing left for it, the last words stay on screen
            shown.setdefault(index, []).extend(replace(word, speaker=run[0].speaker) for word in words)
    return shown


def spoken_and_typed_cues(sentences: Iterable[SpokenSentence]) -> Iterator[Cue]:
    """A typed sentence took no time. It gets enough to be read, beside any speech, which it must not put off."""
    spoken = []
    typed = []
    now = 0.0
    for sentence in sentences:
        if any(word.end > word.start for word in sentence.source):
            spoken.append(sentence)
            continue
        start = max(now, sentence.source[0].start)
        width = cell_len(join_words(sentence.target))
        gaps = GAP * ceil(width / COLUMNS)
        now = start + (max(LONG_ENOUGH, 1000 * width / reading_speed(sentence.target[0].lang)) + gaps) / 1000
        times = pairwise(np.linspace(start, now, len(sentence.source) + 1).tolist())
        source = [replace(word, start=a, end=b) for word, (a, b) in zip(sentence.source, times, strict=True)]
        typed.append(sentence._replace(source=source))
    return iter(sorted([*new_cues(spoken), *new_cues(typed)], key=lambda cue: (cue.start, cue.end)))


def _cue(times: tuple[int, int], words: Sequence[Caption]) -> Cue:
    parts = _lines(words)
    dash = _DASH * bool(_turns(words))
    return Cue(*times, [dash + join_words(part) for part in parts], speakers=tuple(part[0].speaker for part in parts))


def _lines(words: Sequence[Caption]) -> list[Sequence[Caption]]:
    """Two speakers get a line each."""
    breaks = _turns(words) or [Layout(words, words[0].lang).line_break(0, len(words))[1]]
    return [words[first:stop] for first, stop in pairwise([0, *breaks, len(words)]) if first < stop]


def _reading_time(words: Sequence[Caption]) -> int:
    """In milliseconds."""
    return ceil(1000 * sum(map(cell_len, _cue((0, 0), words).lines)) / reading_speed(words[0].lang))


def _turns(words: Sequence[Caption]) -> list[int]:
    """The words at which another speaker begins."""
    named = [(index, word.speaker) for index, word in enumerate(words) if word.speaker is not None]
    return [index for (_, before), (index, speaker) in pairwise(named) if speaker != before]


def _starts(words: Sequence[Caption]) -> Iterator[float]:
    """A recogniser may count the breath before a sentence to its first word, which then seems to last very long."""
    for _, sentence in groupby(words, lambda word: word.sentence):
        first, *rest = sentence
        if len(rest) > 2 and not any(map(str.isdigit, first.text)):
            pace = (rest[-1].end - rest[0].start) / (cell_len(join_words(rest)) + 1)
            yield max(first.start, first.end - _SLOWEST * pace * (cell_len(first.text) + 1))
        else:
            yield first.start
        yield from (word.start for word in rest)


class _Cutter:
    """Finds the cuts that cost least over a whole talk.

    Args:
        growth: For each word, how much longer its sentence is in each other language that will share its cue.
    """

    def __init__(self, words: Sequence[Caption], growth: Sequence[Mapping[str, float]] = ()) -> None:
        self._words = words
        self._layout = Layout(words, words[0].lang if words else "")
        self._starts = list(accumulate((round(1000 * start) for start in _starts(words)), max))
        self._ends = [max(start, round(1000 * word.end)) for start, word in zip(self._starts, words, strict=True)]
        self._opens = [True, *(first.sentence != second.sentence for first, second in pairwise(words)), True]
        self._turns = set(_turns(words))
        growth = growth or [{}] * len(words)
        self._stretch = [max([1.0, *own.values()]) for own in growth]
        # The milliseconds that a column takes to read, and the most that it takes in any of the other languages.
        self._pace = [1000 / reading_speed(word.lang) for word in words]
        self._other_pace = [
            max((1000 * ratio / reading_speed(lang) for lang, ratio in own.items()), default=0) for own in growth
        ]

    def parts(self) -> list[slice]:
        """Each cue's words."""
        best = [(0.0, 0)]  # for the words up to each: the least cost, and where the last cue then begins
        for stop in range(1, len(self._words) + 1):
            ways: list[tuple[float, int]] = []
            for first in range(stop - 1, -1, -1):
                if ways and self._layout.width(first, stop) > LINES * COLUMNS + 1:
                    break
                ways.append((best[first][0] + self._cost(first, stop), first))
            best.append(min(ways))
        cuts = [len(self._words)]
        while cuts[-1]:
            cuts.append(best[cuts[-1]][1])
        return [slice(first, stop) for first, stop in pairwise(reversed(cuts))]

    def speech(self, part: slice) -> Speech:
        first, stop = part.start, part.stop
        opening = next(at for at in range(first, -1, -1) if self._opens[at])
        reading = [_reading_time(self._words[part]), self._needed(first, stop, self._other_pace)]
        start = self._starts[first]
        follows_silence = first > 0 and start - self._ends[first - 1] >= _SILENCE
        return Speech(start, self._ends[stop - 1], self._starts[opening], first == opening, reading, follows_silence)

    def _cost(self, first: int, stop: int) -> float:
        layout = self._layout
        inside = range(first + 1, stop)
        stretch = max(self._stretch[first], self._stretch[stop - 1])
        if turns := [at for at in inside if at in self._turns]:
            widest = max(layout.width(first, turns[0]), layout.width(turns[0], stop)) * stretch + len(_DASH)
            cost = inf if turns[1:] or widest > COLUMNS else _TWO_SENTENCES
        else:
            cost = layout.line_break(first, stop)[0]
            if stretch > 1 and inside:
                cost += _A_COLUMN_TOO_MANY * max(0.0, layout.width(first, stop) * stretch - _ROOM_FOR_OTHERS)
        if not self._opens[stop]:
            cost += _CUT * layout.costs[stop]
        if any(self._opens[at] for at in inside):
            cost += _TWO_SENTENCES if self._opens[first] and self._opens[stop] else _PARTS_OF_TWO
        pause = max((self._starts[at] - self._ends[at - 1] for at in inside), default=0)
        cost += _A_SECOND_OF_PAUSE * max(0, pause - _PAUSE / 2) / 1000
        if inside and self._ends[stop - 1] - self._starts[first] > LONGEST:
            cost += 3 * BREACH
        room = self._starts[stop] - GAP - self._starts[first] if stop < len(self._words) else LONGEST
        lacking = self._needed(first, stop, self._pace) - room - _BORROWED
        return _A_CUE + cost + BREACH * (room < SHORTEST) + TOO_FAST * (lacking > 0) * (1 + lacking / 1000)

    def _needed(self, first: int, stop: int, paces: Sequence[float]) -> int:
        """The milliseconds in which these words can be read."""
        dashes = 2 * len(_DASH) * any(at in self._turns for at in range(first + 1, stop))
        pace = max(paces[first], paces[stop - 1])
        return min(LONGEST, ceil(pace * (self._layout.width(first, stop) + dashes)))
