"""A recogniser's hypothesis, whose start is stable and whose end may still change."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from laf_hf.text.speech import as_recognised
from laf_hf.text.words import SourceWord

_WITHOUT_JOINERS = str.maketrans("", "", " '’-")


@dataclass(frozen=True)
class Hypothesis:
    """The words that were pushed, and those that are held back.

    Args:
        ended_by_pause: We ended the sentence, and the recogniser may or may not have started a new hypothesis.
    """

    pushed: Sequence[SourceWord] = ()
    held: Sequence[SourceWord] = ()
    ended_by_pause: bool = False

    def already_pushed(self, words: Sequence[SourceWord]) -> int:
        """How many words at the start of a revision have been pushed. It is an error if they have changed.

        Recognisers add case and punctuation late. That can split, merge and add words, so only letters are compared.
        """
        count, spare = 0, ""  # `spare` holds the letters of `words[:count]` that no pushed word has matched yet
        for number, old in enumerate(self.pushed, start=1):
            letters = _letters(old)
            while len(spare) < len(letters) and count < len(words):
                count, spare = count + 1, spare + _letters(words[count])
            matches, spare = spare.startswith(letters), spare[len(letters) :]
            if not matches or (spare and number == len(self.pushed)):
                if self.ended_by_pause:
                    return 0
                new = words[count - 1].text if count >= number else ""
                raise ValueError(f"word {number} of the hypothesis was stable as {old.text!r}, and is now {new!r}")
        return count + min(_leading_marks(self.pushed[::-1]), _leading_marks(words[count:]))


def _letters(word: SourceWord) -> str:
    return as_recognised(word.text).casefold().translate(_WITHOUT_JOINERS)


def _leading_marks(words: Sequence[SourceWord]) -> int:
    """How many of the first words are punctuation alone."""
    return len(list(takewhile(lambda word: not _letters(word), words)))
