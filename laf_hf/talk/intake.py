"""What happens to source words before the model gets them: repair, and then the segmenter."""

from collections.abc import Iterator, Sequence
from copy import copy

from laf_hf.repair.spoken import Spoken
from laf_hf.repair.stages import Means, Repair
from laf_hf.talk.options import LONG_SILENCE, Options
from laf_hf.talk.segmenter import AutoSegmenter, Segmenter
from laf_hf.talk.tagger import Tagger
from laf_hf.text.glossary import Glossary
from laf_hf.text.words import SourceWord, WordCodec

# By how much a pause of the set length raises the odds of an end: at once, and when the next words are known.
_ODDS_AT_ONCE, _ODDS_LATER = 10, 4


class Intake:
    """With no `means`, nothing is repaired."""

    def __init__(self, codec: WordCodec, options: Options, tagger: Tagger | None, means: Means | None) -> None:
        by_line = options.segmentation == "manual"
        self._codec, self._last_word = codec, ""
        self._repair = None if means is None else Repair(means, options.glossary, by_line)
        is_repaired = means is not None and means.punctuates and means.punctuator is not None
        # A model that is given several sentences at once often drops some, so to cut a line is one of the guards.
        finds_ends = options.guards or not by_line
        self.segmenter = AutoSegmenter(codec.languages[0], tagger, is_repaired, by_line) if finds_ends else Segmenter()

    def repaired(self, source: Sequence[SourceWord], first: int, final: bool) -> Iterator[tuple[SourceWord, bool]]:
        """The words that are settled, each with whether it is the last of a sentence that the caller ends.

        Args:
            first: How many words were pushed before these.
        """
        if final and not source and self._repair is not None:
            yield from self._encoded(self._repair.push([], True), True)
        for number, word in enumerate(source, start=1):
            is_last, self._last_word = final and number == len(source), word.text
            if self._repair is None:
                yield word._replace(place=first + number), is_last
            else:
                yield from self._encoded(
                    self._repair.push([Spoken(word.text, first + number, word.joined)], is_last), is_last
                )

    def ends_at_pause(self, length: float, pushed: int) -> bool:
        """`length` is in sentence pauses. One that ends nothing now still counts when the next words have come."""
        if length >= LONG_SILENCE:
            return True
        chance = self.segmenter.chance_of_end(
            self._last_word, self._repair.chance_of_end if self._repair else lambda: None
        )
        if self._repair is not None:
            self._repair.note_pause(pushed, _ODDS_LATER * length)
        return chance * _ODDS_AT_ONCE * length >= 1 - chance

    def use(self, glossary: Glossary) -> None:
        if self._repair is not None:
            self._repair.use(glossary)

    def fork(self) -> "Intake":
        fork = copy(self)
        fork._repair, fork.segmenter = self._repair and self._repair.fork(), self.segmenter.fork()
        return fork

    def _encoded(self, words: list[Spoken], final: bool) -> Iterator[tuple[SourceWord, bool]]:
        room = self._codec.config.max_source_length - 1  # a word that just fitted may have got a stop
        encoded = self._codec.ids_of([word.text for word in words])
        for number, (word, ids) in enumerate(zip(words, encoded, strict=True), start=1):
            yield SourceWord(word.text, ids[:room], word.joined, word.place, word.ends), final and number == len(words)
