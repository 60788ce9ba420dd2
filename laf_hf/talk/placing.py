"""Putting a term or a literal into a translation that lacks it, in the place of the word that stands for it.

Most come out right by themselves, and then nothing is forced, so the model inflects them as it likes. The word that
stands for a missing one is found by its attention and its spelling. An article attends to its noun too, so a word is
replaced only if none of the words that the model would write next fits better.
"""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate

import numpy as np

from laf_hf.talk.sentence_words import SentenceWords, TargetWord
from laf_hf.talk.wanted import Wanted
from laf_hf.text.literals import NUMBER, edges, value
from laf_hf.text.speech import capitalised

# Chosen with t5-small on the first 200 lines of the terminology set: see docs/glossaries.md.
_SUSPECT = 0.3  # the fit from which a word is not delivered without a look at the words after it
_ALIKE = 0.6  # the similarity of spelling from which that counts
_SHORT, _WEIGHT_OF_SHORT = 3, 0.5  # letters. Such a word is likely an article or a preposition.


class Placing:
    """One look at a sentence's `words`: those that were delivered, the new ones, and any outlook.

    Attributes:
        missing: Those of `wanted` that the words do not hold.
    """

    def __init__(self, part: SentenceWords, wanted: Sequence[Wanted], words: Sequence[TargetWord]) -> None:
        self._part, self._words = part, words
        self._first = len(part.delivered)
        spaced = [word.text if word.joined else f" {word.text}" for word in words]
        self._bounds, text = list(accumulate(map(len, spaced), initial=0)), "".join(spaced)
        self._uses = {item.identity: item.uses(part, text) for item in wanted}
        self._asked = Counter[tuple[str, ...]]()
        self._taken: set[int] = set()  # the words that satisfy something
        self.missing: list[Wanted] = []
        for item in wanted:
            self._asked[item.identity] += 1
            if used := self._uses[item.identity][self._asked[item.identity] - 1 :][:1]:
                self._taken.update(self._words_in(*used[0]))
            else:
                self.missing.append(item)

    def is_suspect(self, item: Wanted) -> bool:
        """Whether an undelivered word may stand for it."""
        return self._begun(item) > 0 or max(self._fits(item), default=0) >= _SUSPECT

    def place(self, item: Wanted, within: int) -> tuple[int, str] | None:
        """The token from which to force it, and the text. None if it fits best after the first `within` new words."""
        part, form, fits = self._part, item.forms[0], self._fits(item)
        if begun := self._begun(item):
            index, form = 0, " ".join(form.split()[begun:])
        elif not fits or max(fits) < 0 or (index := int(np.argmax(fits))) >= within:
            return None
        word = self._words[self._first + index]
        lead, core, _ = edges(word.text)
        if item.kind == "number" and (wrong := NUMBER.search(core)):
            lead += core[: wrong.start()]  # such as a currency's sign
        if item.kind == "term" and self._first + index == 0 and form.islower() and core[:1].isupper():
            form = capitalised(form)
        # Where a word's last token holds the space after it, the model cannot add punctuation to a forced word.
        trail = "" if part.sentence.vocabulary.target.at_start else edges(word.text)[2]
        return word.start, lead + form + trail

    def doubled(self) -> TargetWord | None:
        """A new word that says again what was forced."""
        for identity, spans in self._uses.items():
            words = [self._words[self._words_in(*span)[0]] for span in spans]
            if len(words) > self._asked[identity] and any(map(self._part.was_forced, words)):
                spare = [word for word in words if not self._part.was_forced(word)][-1:]
                if spare and spare[0] in self._words[self._first :]:
                    return spare[0]
        return None

    def first_attending(self, start: int, stop: int) -> TargetWord | None:
        """The first undelivered word that attends to these source words."""
        indices = range(self._first, len(self._words))
        return next((self._words[at] for at in indices if self._attention(at, start, stop) >= _SUSPECT), None)

    def _words_in(self, start: int, stop: int) -> list[int]:
        return [at for at in range(len(self._words)) if self._bounds[at] < stop and start < self._bounds[at + 1]]

    def _begun(self, item: Wanted) -> int:
        """How many words of a longer form the delivered words end with, if the next word breaks off from it."""
        form = item.forms[0].casefold().split()
        texts = [edges(word.text)[1].casefold() for word in self._words]
        for size in range(min(len(form) - 1, self._first), 0, -1):
            before = range(self._first - size, self._first)
            if texts[before.start : self._first] == form[:size] and len(texts) > self._first:
                is_its_own = any(self._attention(at, item.start, item.stop) >= _SUSPECT for at in before)
                return size if is_its_own and self._taken.isdisjoint([*before, self._first]) else 0
        return 0

    def _fits(self, item: Wanted) -> list[float]:
        """For each undelivered word. It is negative for one that must stay."""
        return [
            -1 if at in self._taken or self._part.was_forced(self._words[at]) else self._fit(item, at)
            for at in range(self._first, len(self._words))
        ]

    def _fit(self, item: Wanted, at: int) -> float:
        core = edges(self._words[at].text)[1].casefold()
        fit = self._attention(at, item.start, item.stop)
        if item.kind == "number":
            known = {value(number) for word in self._part.words for number in NUMBER.findall(word.text)}
            return fit + any(value(number) not in known for number in NUMBER.findall(core))
        if len(core) <= _SHORT < len(item.forms[0]) and core.isalpha():
            fit *= _WEIGHT_OF_SHORT
        spellings = (text.split()[0].casefold()[:60] for text in (item.forms[0], item.source))
        alike = max(SequenceMatcher(None, core[:60], spelling).ratio() for spelling in spellings)
        return fit + alike * (alike >= _ALIKE and len(core) > _SHORT)

    def _attention(self, at: int, start: int, stop: int) -> float:
        """The share of a target word's attention that lies on these source words."""
        part, word = self._part, self._words[at]
        if not part.sentence.keeps_attention:
            return 2 * _SUSPECT / (1 + abs(at - start))  # the order of words is all that there is to go by
        shares = []
        for step in part.sentence.target.steps[word.start : word.stop]:
            if step.alignment is not None and len(weights := step.alignment.weights):
                by_text = part.sentence.vocabulary.source is None
                owners = np.array(step.alignment.units) - 1 if by_text else np.array(part.word_of_token[: len(weights)])
                weights = weights[: len(owners)]
                shares.append(weights[(start <= owners) & (owners < stop)].sum() / (weights.sum() + 1e-9))
        return float(np.mean(shares)) if shares else 0.0
