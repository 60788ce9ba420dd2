"""All stages of repair, in their order."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from laf_hf.repair.cleaning import Cleaning
from laf_hf.repair.disfluencies import Disfluencies, is_filler
from laf_hf.repair.numbers import LANGUAGES, Numbers
from laf_hf.repair.punctuator import CONTEXT, Punctuator
from laf_hf.repair.restoring import Restoring
from laf_hf.repair.spoken import Spoken, Stage
from laf_hf.repair.terms import Respelling
from laf_hf.text.glossary import Glossary

_SHORTEST_IN_A_LINE = 25  # words. A line is most likely one sentence, so only a long one is cut.


@dataclass(frozen=True)
class Means:
    """What there is to repair one model's source with.

    Args:
        language: A code such as `en`, with no region.
        reads_case: The model was trained on text with capitals.
        punctuates: The punctuator is to restore bare text. Otherwise it only serves text in capitals, and pauses.
    """

    language: str | None
    reads_case: bool
    punctuator: Punctuator | None
    punctuates: bool


class Repair:
    """Words as they were pushed in, and words as a translator knows them out. Clean text passes unchanged.

    Args:
        by_line: The caller ends the sentences, and each is judged by itself.
    """

    _recent: tuple[str, ...]
    _respelling: Respelling

    def __init__(self, means: Means, glossary: Glossary, by_line: bool) -> None:
        self.means, self._by_line = means, by_line
        self._begin(glossary)

    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        self._recent = (*self._recent[-CONTEXT:], *(word.text for word in words))
        settled = list(words)
        for stage in self._stages:
            settled = stage.push(settled, final)
        if final and self._by_line:
            self._begin(self._respelling.glossary)
        return settled

    def use(self, glossary: Glossary) -> None:
        self._respelling.glossary = glossary

    def chance_of_end(self) -> float | None:
        """That a sentence ends with the last word, by the words alone. None if there is nothing to tell by."""
        if self._recent and is_filler(self._recent[-1], self.means.language):
            return 0.0
        if not self._recent or self.means.punctuator is None:
            return None
        return self.means.punctuator.estimate(self._recent, 1)[0].end

    def note_pause(self, place: int, odds: float) -> None:
        self._restoring.pause = place, odds

    def fork(self) -> "Repair":
        fork = copy(self)
        vars(fork).update({name: copy(value) for name, value in vars(self).items() if isinstance(value, Stage)})
        return fork

    @property
    def _stages(self) -> list[Stage]:
        """Terms come before numbers, so that "formula one" stays as the glossary has it."""
        stages = self._cleaning, self._disfluencies, self._respelling, self._numbers, self._restoring
        return [stage for stage in stages if stage is not None]

    def _begin(self, glossary: Glossary) -> None:
        means, language = self.means, self.means.language
        self._recent = ()
        self._cleaning = Cleaning(language, means.reads_case, means.punctuates, expects_marks=self._by_line)
        self._disfluencies, self._respelling = Disfluencies(language), Respelling(glossary)
        self._numbers = Numbers(language) if language in LANGUAGES else None
        shortest = _SHORTEST_IN_A_LINE if self._by_line else 1
        self._restoring = Restoring(means.punctuator, language, means.punctuates, shortest)
