"""The last stage: case, commas and sentence ends, from a punctuator's estimates."""

from collections.abc import Sequence

from laf_hf.repair.punctuator import CASES, CONTEXT, MARKS, Estimate, Punctuator
from laf_hf.repair.spoken import Spoken, Stage
from laf_hf.text.literals import is_code
from laf_hf.text.punctuation import ends_sentence
from laf_hf.text.speech import capitalised

# The probabilities between which a word waits for the next, by the number of later words seen. After the last pair
# it waits no more. They were chosen with t5-small on the validation talks: see docs/captions.md.
_END_IN_DOUBT = ((0.12, 1.0), (0.15, 0.85), (0.25, 0.7))
_COMMA_IN_DOUBT, _SURE_CASE = 0.5, 0.6  # with no later word
_END, _COMMA = 0.5, 0.6  # the probabilities at which they are written
_LONG, _LONGEST = 30, 60  # words. Between these, a sentence ends on ever less evidence.


class Restoring(Stage):
    """A word is held until its case and the mark after it are settled, and is then released with them.

    Args:
        punctuator: With None, a sentence only gets its first capital.
        adds_marks: False where something else finds the ends of sentences.
        shortest: No end is put into a sentence of fewer words.

    Attributes:
        pause: The place of the word after which the speaker last paused, and by how much that raises an end's odds.
    """

    def __init__(self, punctuator: Punctuator | None, language: str | None, adds_marks: bool, shortest: int) -> None:
        self._punctuator, self._language, self._shortest = punctuator, language, shortest
        self._adds_marks = adds_marks and punctuator is not None
        self._context: tuple[str, ...] = ()
        self._estimates: Sequence[Estimate] = ()  # one for each held word
        self._length = 0  # of the open sentence
        self.pause = (0, 1.0)

    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        settled: list[Spoken] = []
        for number, word in enumerate(words, start=1):
            word = word._replace(lacks_mark=word.lacks_mark and self._adds_marks)
            self._context = (*self._context[-CONTEXT:], word.text)
            if self.held or word.lacks_case or word.lacks_mark:
                self.held += (word,)
                if self._punctuator is not None:
                    self._estimates = self._punctuator.estimate(self._context, len(self.held))
                settled += self._release(final and number == len(words))
            else:
                settled.append(self._counted(word))
        if final:
            settled += self._release(True)
            self._length = 0
        return settled

    def _release(self, final: bool) -> list[Spoken]:
        settled = []
        while self.held:
            word, later = self.held[0], len(self.held) - 1
            if self._punctuator is None:
                word = word._replace(text=capitalised(word.text) if word.lacks_case and not self._length else word.text)
            elif final or not self._is_in_doubt(word, self._estimates[0], later):
                word = self._restored(word, self._estimates[0], is_last=final and not later)
            else:
                break
            settled.append(self._counted(word))
            self.held, self._estimates = self.held[1:], self._estimates[1:]
        return settled

    def _is_in_doubt(self, word: Spoken, estimate: Estimate, later: int) -> bool:
        if not later and word.lacks_case and self._length and max(estimate.cases) < _SURE_CASE:
            return ends_sentence([], word.text, self._language) is not True
        if not word.lacks_mark or later >= len(_END_IN_DOUBT):
            return False
        low, high = _END_IN_DOUBT[later]
        return low < self._end(word, estimate) <= high or (not later and estimate.marks[1] > _COMMA_IN_DOUBT)

    def _end(self, word: Spoken, estimate: Estimate) -> float:
        """The probability that the sentence ends with the word, with a pause and the sentence's length weighed in."""
        chance, factor = estimate.end, self.pause[1] if self.pause[0] == word.place else 1.0
        factor *= 2 ** (max(0, self._length - _LONG) / 5)
        return chance * factor / (chance * factor + 1 - chance)

    def _restored(self, word: Spoken, estimate: Estimate, is_last: bool) -> Spoken:
        text = self._cased(word.text, estimate) if word.lacks_case else word.text
        if not word.lacks_mark:
            return word._replace(text=text)
        is_end = self._end(word, estimate) > _END
        if is_last or self._length + 1 >= _LONGEST or (is_end and self._length + 1 >= self._shortest):
            return word._replace(text=text + max(".?", key=lambda mark: estimate.marks[MARKS.index(mark)]), ends=True)
        return word._replace(text=text + "," * (estimate.marks[1] + estimate.end > _COMMA), ends=False)

    def _cased(self, text: str, estimate: Estimate) -> str:
        assert self._punctuator is not None
        core = text.rstrip(".,!?")
        if usual := self._punctuator.spellings.get(core):
            return usual + text[len(core) :]
        case = CASES[max(range(len(CASES)), key=estimate.cases.__getitem__)]
        if is_code(core):
            return text.upper() if case != "lower" and core.replace("-", "").isalnum() else text
        return text.upper() if case == "upper" else capitalised(text) if case == "capital" or not self._length else text

    def _counted(self, word: Spoken) -> Spoken:
        ends = ends_sentence([], word.text, self._language) if word.ends is None else word.ends
        self._length = 0 if ends else self._length + 1
        return word
