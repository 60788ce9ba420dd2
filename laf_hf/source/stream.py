"""Words as they were typed or heard in, and passages for the translators out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from laf_hf.errors import InputError
from laf_hf.policies.base import check_count
from laf_hf.source.ends import Bareness, Release, Scorers, SentenceEnds
from laf_hf.source.hypothesis import Hypothesis
from laf_hf.source.options import Options
from laf_hf.source.punctuator import CONTEXT, Reading
from laf_hf.source.repair.cleaning import Cleaning
from laf_hf.source.repair.disfluencies import Disfluencies
from laf_hf.source.repair.numbers import Numbers
from laf_hf.source.repair.spelling import Respelling
from laf_hf.source.replacing import Replacing
from laf_hf.source.stage import Stage
from laf_hf.text.amounts import LANGUAGES
from laf_hf.text.glossary import Glossary
from laf_hf.text.languages import is_same_language, language_name
from laf_hf.text.notices import Notices
from laf_hf.text.words import SourceWord, TimedWord, WordCodec, share_time


class Heard(NamedTuple):
    """What a recogniser has found since it last said.

    Args:
        words: New words, which never change.
        silence: The seconds for which nobody has spoken since the last word given.
        missed: The start and the end of each stretch of speech that it has let go with no words.
        language: The one that is spoken, if it has just made sure of that.
        music: Likewise, the stretches that it has let go as music.
    """

    words: Sequence[TimedWord] = ()
    silence: float = 0.0
    missed: Sequence[tuple[float, float]] = ()
    language: str | None = None
    music: Sequence[tuple[float, float]] = ()


class Start(NamedTuple):
    """The start of a sentence of an earlier stream, from which a new one goes on.

    Args:
        place: The source words before that sentence.
        shown: The place of the last source word that was captioned in an earlier sentence.
        time: The seconds of audio so far.
        context: How many of the words before that sentence will be pushed again. They come out in no passage, and only
            bring repair and the scorers to where they were.
    """

    sentence: int = 0
    place: int = 0
    shown: int = 0
    time: float = 0.0
    context: int = 0


class Passage(NamedTuple):
    """Repaired words for the translators, and where the source stood when they came out.

    Args:
        ends: The model is to finish its translation after them.
        closes: Their sentence is over too. A line that holds several sentences has one number, and closes once.
        sentence_start: The source words before their sentence.
        delay: The source words pushed since then.
        waiting: The words that follow at once, so that the model may as well read them first.
        ahead: The word after these, which still waits for its mark. It will come again, in the `words` of a passage.
        came_together: The caller gave the waiting words at once. Otherwise the punctuator has held them back, mostly at
            a sentence's end, where a draft for each would add to the longest wait that there is.
    """

    words: Sequence[SourceWord]
    ends: bool
    closes: bool
    sentence: int
    sentence_start: int
    delay: int
    time: float
    waiting: int = 0
    ahead: SourceWord | None = None
    came_together: bool = False


# What each word releases. It is lazy, so that the translators have had one step's passages before the next is made.
# A pass of the punctuator is announced first, so that it can be made together with those of other streams.
Steps = Iterator[list[Passage] | Reading]


def passages_of(steps: Steps) -> Iterator[Passage]:
    """For a caller who has only this stream."""
    return (passage for step in steps if not isinstance(step, Reading) for passage in step)


def never() -> bool:
    return False


class SourceStream:
    """Repairs words, takes a recogniser's revisions, and cuts sentences. It knows nothing of any translation.

    A method that returns `Steps` checks its input when it is called, and then changes nothing if that is refused.

    Args:
        codec: It splits text into words, and refuses those that a model cannot take.
        sidecars: The model's own punctuator and segmenter, by their files' names.

    Attributes:
        pushed, sentence_start: All source words so far, and those before the open sentence.
        sentence: The number of the open sentence, or of the next.
        time: The seconds of audio so far.
    """

    def __init__(self, codec: WordCodec, sidecars: Mapping[str, Any], options: Options, start: Start) -> None:
        self.options = options
        self.pushed = start.place - start.context
        self.sentence_start = start.place
        self.sentence = start.sentence
        self.time = start.time
        self.notices = Notices()
        self._codec = codec
        self._scorers = Scorers.of(codec, sidecars, options.repair)
        self._hypothesis = Hypothesis()
        self._recent: tuple[str, ...] = ()  # the latest words, as they were pushed
        self._last_character = " "
        self._first = start.place
        self._released = start.place  # the place of the last word that is in a passage
        self._is_open = False  # the sentence has such a word
        self._replacements = Glossary()
        self._stages, self._ends = self._new_stages()

    @property
    def held_back(self) -> Sequence[SourceWord]:
        """The words of the recogniser's hypothesis that are not stable yet."""
        return self._hypothesis.held

    @property
    def spoken_until(self) -> float | None:
        """The end of the last timed word."""
        return self._ends.spoken_until

    def read(self, text: str) -> list[SourceWord]:
        """The words that `push` would take from `text`. It refuses the same texts, and changes nothing."""
        return self._codec.read(text, self._last_character, self.time)

    def push(self, text: str, final: bool, together: bool = False, stops: Callable[[], bool] = never) -> Steps:
        """The words count as if they came one by one.

        Args:
            together: The models read them all before they write.
            stops: Once it says so, no more words are taken, and `pushed` leaves them out.
        """
        words = self.read(text)
        if final and not words:
            words = list(self._hypothesis.held)
        self._last_character = text[-1:] or self._last_character
        if final:
            self._hypothesis = Hypothesis()
        elif words:  # they take the place of those that were held back
            self._hypothesis = replace(self._hypothesis, held=())
        return self.push_words(words, final, together, stops)

    def push_words(
        self, words: Sequence[SourceWord], final: bool, together: bool = False, stops: Callable[[], bool] = never
    ) -> Steps:
        placed = [word._replace(place=place) for place, word in enumerate(words, start=self.pushed + 1)]
        self.pushed += len(placed)
        is_flushed = False
        for group in [placed] if together and placed else ([word] for word in placed):
            if stops():
                self.pushed = group[0].place - 1
                break
            is_flushed = final and group[-1] is placed[-1]
            yield from self._steps(group, is_flushed, together)
        if final:
            if not is_flushed:
                yield from self._steps([], True, together)
            yield [self._last_passage()]

    def hear(self, heard: Heard, time: float, final: bool, together: bool) -> Steps:
        """Take timed words when `time` seconds of audio have passed. Nobody can say them again, so none is refused."""
        self.time = time
        if heard.language and not is_same_language(heard.language, self._scorers.language or heard.language):
            self.notices.add("language", language_name(heard.language), self.sentence)
        for start, end in heard.missed:
            self.notices.add("unheard", f"{start:.1f} s to {end:.1f} s", self.sentence)
        for start, end in heard.music:
            self.notices.add("music", f"{start:.1f} s to {end:.1f} s", self.sentence)
        words: list[SourceWord] = []
        for timed in heard.words:
            if self._is_pause(seconds := self._ends.pause_before(timed)):
                yield from self.push_words(words, False, together)
                yield from self.pause(seconds)
                words = []
            words += self._readable(timed)
        yield from self.push_words(words, final, together)
        yield from self.pause(max(0.0, heard.silence))

    def pause(self, seconds: float) -> Steps:
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds >= 0:
            raise InputError(f"a pause must be a number of seconds, at least 0, not {seconds!r}")
        return self._pausing(seconds) if self._is_pause(seconds) else iter(())

    def revise(self, hypothesis: str, stable: int, final: bool) -> Steps:
        check_count("stable", stable, least=0)
        words = self.read(hypothesis)
        done = self._hypothesis.already_pushed(words)
        count = len(words) if final else max(done, stable)
        if final:
            self._hypothesis = Hypothesis()
        elif self._hypothesis.stable_at_pause is None or not 0 < done == len(words):  # else the silence goes on
            self._hypothesis = Hypothesis(words[:count], words[count:])
        if new := words[done:count]:
            self._last_character = new[-1].text[-1]
        return self.push_words(new, final)

    def passage(self, words: Sequence[SourceWord], ends: bool, waiting: int = 0) -> Passage:
        """These words, as of now."""
        closes = ends and not self.options.by_line
        delay = self.pushed - self.sentence_start
        return Passage(words, ends, closes, self.sentence, self.sentence_start, delay, self.time, waiting)

    def close_sentence(self, after: int | None = None) -> None:
        """The next one starts after so many source words, by default those that are in passages."""
        self.sentence += self._is_open
        self.sentence_start = self._released if after is None else after
        self._is_open = self.sentence_start < self._released

    def add_terms(self, terms: Glossary) -> None:
        self.options = replace(self.options, glossary=self.options.glossary.plus(terms))
        self._stages = [
            Respelling(self.options.glossary, self._scorers.language, stage.held)
            if isinstance(stage, Respelling)
            else stage
            for stage in self._stages
        ]

    def add_replacements(self, replacements: Glossary) -> None:
        self._replacements = self._replacements.plus(replacements)
        self._stages = [
            Replacing(self._replacements, stage.held) if isinstance(stage, Replacing) else stage
            for stage in self._stages
        ]

    def fork(self) -> "SourceStream":
        fork = copy(self)
        fork.notices = self.notices.fork()
        fork._stages = list(map(copy, self._stages))
        fork._ends = self._ends.fork()
        return fork

    def _new_stages(self) -> tuple[list[Stage], SentenceEnds]:
        options = self.options
        language = self._scorers.language
        stages: list[Stage] = [Bareness(self._scorers, options.by_line), Replacing(self._replacements)]
        if options.repair:
            # Terms come before numbers, so that "formula one" stays as the glossary has it.
            stages = [Cleaning(), *stages, Disfluencies(language), Respelling(options.glossary, language)]
            stages += [Numbers(language)] if language in LANGUAGES else []
        # A model that is given several sentences at once often drops some, so to cut a line is one of the guards.
        cuts = options.guards or not options.by_line
        return stages, SentenceEnds(self._scorers, options.repair, options.by_line, cuts)

    def _readable(self, timed: TimedWord) -> list[SourceWord]:
        """It may hold several words, as a subtitle does. They share its time by their lengths."""
        texts = self._codec.split(timed.text, self._last_character)
        if timed.joined and texts:
            texts[0] = texts[0][0], True
        self._last_character = timed.text[-1:] or self._last_character
        times = share_time((text for text, _ in texts), timed.start, timed.end)
        words = []
        for (text, joined), (start, end) in zip(texts, times, strict=True):
            try:
                self._codec.read(text)
                words.append(SourceWord(text, joined, start, end, timed.speaker))
            except InputError:
                self.notices.add("skipped", text[:80].encode(errors="replace").decode(), self.sentence)
        return words

    def _is_pause(self, seconds: float) -> bool:
        return not self.options.by_line and self._in_sentence_pauses(seconds) >= 1

    def _in_sentence_pauses(self, seconds: float) -> float:
        return round(seconds / self.options.sentence_pause, 9)

    def _pausing(self, seconds: float) -> Steps:
        # A recogniser that has heard nothing for so long will not change its last words.
        yield from self.push_words(self._hypothesis.held, False)
        self._hypothesis = self._hypothesis.after_pause()
        if self._ends.ends_at_pause(self._in_sentence_pauses(seconds), self._recent, self.pushed):
            yield from self.push_words([], True)

    def _steps(self, words: list[SourceWord], final: bool, together: bool) -> Steps:
        """At least one, so that a long text whose words are all held still lets other streams have their turn."""
        self._recent = (*self._recent[-CONTEXT:], *(word.text for word in words))
        repaired = self._repaired(words, final)
        if reading := self._ends.prepare(repaired):
            yield reading
        releases = self._ends.push(repaired, final) or [[]]
        # Words that the punctuator has held come out at once, too.
        at_once = together or any(word.lacks_mark for release in releases[0] for word in release.words)
        for number, released in enumerate(releases, start=1):
            passages = [self._counted(release, len(releases) - number if at_once else 0) for release in released]
            if number == len(releases) and (ahead := self._ends.ahead) and ahead.place > self._first:
                last = passages.pop() if passages else self.passage([], False)
                passages.append(last._replace(ahead=ahead))
            yield [passage._replace(came_together=together) for passage in passages]

    def _repaired(self, words: list[SourceWord], final: bool) -> list[SourceWord]:
        for stage in self._stages:
            words = stage.push(words, final)
            for word in stage.left_out:
                self.notices.add("disfluency", word.text, self.sentence)
        return words

    def _counted(self, release: Release, waiting: int = 0) -> Passage:
        words = [word for word in release.words if word.place > self._first]
        passage = self.passage(words, release.ends, waiting)
        if words:
            self._released = words[-1].place
            self._is_open = True
        if passage.closes:
            self.close_sentence()
        return passage

    def _last_passage(self) -> Passage:
        """That of a sentence which the caller ends. Fillers at its end belong to it, and each line is judged afresh."""
        passage = self._counted(Release(self._ends.end(), True))._replace(closes=True)
        self._released = max(self._released, self.pushed)
        self.close_sentence()
        if self.options.by_line:
            self._stages, self._ends = self._new_stages()
        return passage
