"""Putting a term or a literal into a translation that lacks it, in the place of the words that stand for it.

Most come out right by themselves, and are left as the model inflects them. The words that stand for a missing one are
found by their attention and their spelling. An article attends to its noun too, so a word is replaced only if none of
the words that the model would write next fits better.

Only the caller sees the change, and the model goes on from its own words. Given the term, it would take that for some
other word, and write its own after it: "Mr. Smith Schmidt".
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

import numpy as np
from rich.cells import cell_len

from laf_hf.streaming.part import Part, TargetWord, spelt
from laf_hf.text.amounts import amounts
from laf_hf.text.glossary import Case, Glossary, atoms, uses
from laf_hf.text.lexicon import is_common
from laf_hf.text.literals import NUMBER, PICTOGRAPHS, edges, is_code, literal_uses, number_uses, value, with_separators
from laf_hf.text.punctuation import capitalised
from laf_hf.text.scripts import has_unspaced
from laf_hf.text.words import join_words

# Chosen with t5-small on the first 200 lines of the terminology set.
_FITS = 0.3  # the fit from which a word stands for something
_GLANCES = 0.1  # the attention from which a number that the source lacks is a wrong copy
_PART_FITS = 0.5  # the attention from which one of its tokens does, as in a compound
# One source word is seldom several in the target. So a neighbour needs this attention, and this share of its length
# is enough.
_FOR_ONE_WORD = (0.6, 0.7)
_ALIKE = 0.6  # the similarity of spelling from which that counts
_SHORT = 3  # letters. Such a word is likely an article or a preposition.
_WEIGHT_OF_SHORT = 0.5


class RequiredTerm(NamedTuple):
    """`source` stands in the source words `start` to `stop`. Any of `forms` will do, and the first is put in.

    Args:
        is_in_a_word: It is a number with letters beside it.
    """

    kind: Literal["term", "number", "literal"]
    source: str
    forms: tuple[str, ...]
    start: int
    stop: int
    is_in_a_word: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        """The same for all that one stretch of the target could satisfy."""
        return (self.kind, value(self.source)) if self.kind == "number" else (self.kind, *self.forms)

    def uses(self, part: Part, target: str) -> list[tuple[int, int]]:
        """The stretches of `target` that satisfy it."""
        if self.kind == "number":
            source = join_words(part.words)
            found = number_uses(self.source, source, target)
            return found + [span for span in self._in_other_words(part, source, target) if span not in found]
        return uses(self.forms, target) if self.kind == "term" else literal_uses(self.source, target)

    def _in_other_words(self, part: Part, source: str, target: str) -> Iterator[tuple[int, int]]:
        """Where a number is spelt out, or has another scale, as "1,500,000" has in "1.5 million"."""
        reads, writes = part.codec.languages
        totals = {amount.total for amount in amounts(source, reads) if amount.value == value(self.source)} - {None}
        for amount in amounts(target, writes):
            if amount.value == value(self.source) or amount.total in totals:
                yield amount.start, amount.stop


def required_terms(
    part: Part, first: int, glossary: Glossary, with_literals: bool, is_open: bool
) -> tuple[list[RequiredTerm], int]:
    """In the source words from `first` on. Also returns the word from which they may be the start of a term."""
    case = Case(part.codec.languages[0], any(word.text != word.text.lower() for word in part.words), opens=not first)
    matches, count = glossary.find([word.text for word in part.words[first:]], is_open, case)
    while with_literals and is_open and count and _is_unspelt_character(part, first + count - 1):
        count -= 1  # the run may go on
    matches = [match for match in matches if match.stop <= count]
    found = [RequiredTerm("term", *match.term, first + match.start, first + match.stop) for match in matches]
    for index in range(first, first + count) if with_literals else ():
        if not any(match.start <= index - first < match.stop for match in matches):
            found += _literals(part, index)
    return sorted(found, key=lambda required: required.start), first + count


def _literals(part: Part, index: int) -> Iterator[RequiredTerm]:
    word = part.words[index]
    config = part.codec.config
    core = edges(PICTOGRAPHS.sub("", word.text))[1]
    if _is_unspelt_character(part, index):
        if not (index and word.joined and _is_unspelt_character(part, index - 1)):
            stop = index + 1
            while stop < len(part.words) and part.words[stop].joined and _is_unspelt_character(part, stop):
                stop += 1
            yield RequiredTerm("literal", run := join_words(part.words[index:stop]), (run,), index, stop)
    elif is_code(core) or not part.codec.can_spell(word):
        yield RequiredTerm("literal", core or word.text, (core or word.text,), index, index + 1)
    else:
        for number in NUMBER.findall(core):
            form = with_separators(number, config.source_lang, config.target_lang)
            yield RequiredTerm("number", number, (form,), index, index + 1, any(map(str.isalpha, core)))


def _is_unspelt_character(part: Part, index: int) -> bool:
    """In a script without spaces each character is a word, and a run of them is one literal."""
    return has_unspaced(part.words[index].text) and not part.codec.can_spell(part.words[index])


class Place(NamedTuple):
    """The undelivered words from `start` to `stop` give way. If there are none, it goes before the one at `start`."""

    start: int
    stop: int


class Placing:
    """One look at a sentence's `undelivered` words: the new ones, and any outlook.

    Attributes:
        missing: Those of `required` that neither they nor the delivered words hold.
    """

    def __init__(self, part: Part, required: Sequence[RequiredTerm], undelivered: Sequence[TargetWord]) -> None:
        self._part = part
        self._words = undelivered
        self._all = [*part.delivered, *undelivered]
        text, self._bounds = spelt(self._all)
        self._uses = {item.identity: item.uses(part, text) for item in required}
        for item in required:
            self._uses[item.identity] = sorted([*self._uses[item.identity], *self._compounds(item)])
        self._asked = Counter[tuple[str, ...]]()
        self._taken = {word for word in self._all if word.is_put}  # and those that satisfy something
        self.missing: list[RequiredTerm] = []
        for item in required:
            self._asked[item.identity] += 1
            if used := self._uses[item.identity][self._asked[item.identity] - 1 :][:1]:
                self._taken.update(self._words_in(*used[0]))
            else:
                self.missing.append(item)

    def place(self, item: RequiredTerm, is_last_chance: bool = False) -> Place | None:
        """None if no word stands for it yet."""
        fits = [self._fit(item, word) for word in self._words]
        if max(fits) >= _FITS:
            return self._widened(item, int(np.argmax(fits)))
        if item.kind == "number":
            return None  # between other words it would count the wrong thing
        if item.kind == "literal":
            return self._between_neighbours(item, is_last_chance)
        peaks = [self._peak(item, word) for word in self._words]
        if max(peaks) < _PART_FITS and not (is_last_chance and self._is_left_out(item, max(peaks))):
            return None
        index = int(np.argmax(peaks))
        return Place(index, index)

    def shown(self, item: RequiredTerm, place: Place, ending: str = "") -> list[TargetWord]:
        """The words that go into `place`."""
        displaced = self._words[place.start : place.stop]
        form = self._rest_of(item.forms[0], place) + ending
        first = self._words[place.start]
        last = self._words[max(place.start, place.stop - 1)]
        lead, core, trail = edges(join_words(displaced))
        if item.kind == "term" and first is self._all[0] and form.islower() and edges(first.text)[1][:1].isupper():
            form = capitalised(form)
        (text, _), *others = self._part.codec.split(lead + self._inside(item, core, form) + trail)
        word = first._replace(text=text, stop=last.stop, read=last.read, is_put=True)
        return [word, *(word._replace(text=text, joined=joined) for text, joined in others)]

    def doubled(self) -> TargetWord | None:
        """An undelivered word that says again what was put in."""
        for identity, spans in self._uses.items():
            words = [self._words_in(*span)[0] for span in spans]
            if len(words) > self._asked[identity] and any(word.is_put for word in words) and words[-1] in self._words:
                return words[-1]
        return None

    def first_attending(self, start: int, stop: int) -> TargetWord | None:
        """The first undelivered word that attends to these source words."""
        return next((word for word in self._words if np.mean(self._attention(word, start, stop)) >= _FITS), None)

    def _words_in(self, start: int, stop: int) -> list[TargetWord]:
        return [word for at, word in enumerate(self._all) if self._bounds[at] < stop and start < self._bounds[at + 1]]

    def _compounds(self, item: RequiredTerm) -> Iterator[tuple[int, int]]:
        """Where a short term is part of a longer word. Only attention tells "Ligaspiel" from "obligatorisch"."""
        known = {word for span in self._uses[item.identity] for word in self._words_in(*span)}
        for at, word in enumerate(self._all) if item.kind == "term" else ():
            holds_it = word not in known and item.forms[0].casefold() in word.text.casefold()
            if holds_it and max(self._attention(word, item.start, item.stop)) >= _PART_FITS:
                yield self._bounds[at], self._bounds[at + 1]

    def _widened(self, item: RequiredTerm, best: int) -> Place:
        """With the neighbours that attend to it too, until the words are as long as its source.

        Attention alone would take too many: the verb after "Kreditkarte" attends to "credit card" as well.
        """
        words = self._words
        start = best
        stop = best + 1
        least, share = (_FITS, 1) if item.stop - item.start > 1 else _FOR_ONE_WORD
        opening, *rest = item.source.split()
        # The target's article does not count either, or "The Crown" would take the verb after "Krone".
        has_article = rest and is_common(opening, self._part.codec.languages[0], once_in=1000)
        length = share * cell_len("".join(rest if has_article else [opening, *rest])) if item.kind == "term" else 0

        def reach(edge: int, step: int) -> int | None:
            """The next neighbour that fits. An article or a preposition is taken only on the way to one."""
            at = edge + step
            while 0 <= at < len(words) and words[at] not in self._taken and self._mean(item, words[at]) >= least:
                if edges(words[min(at, at - step)].text)[2]:
                    break  # punctuation parts them
                if not _is_function_word(words[at]):
                    return at
                at += step
            return None

        while sum(cell_len(word.text) for word in words[start:stop] if not _is_function_word(word)) < length:
            if not (found := [at for at in (reach(start, -1), reach(stop - 1, 1)) if at is not None]):
                break
            at = max(found, key=lambda at: self._mean(item, words[at]))
            start = min(start, at)
            stop = max(stop, at + 1)
        return Place(start, stop)

    def _between_neighbours(self, item: RequiredTerm, is_last_chance: bool) -> Place | None:
        """For a literal that the model has dropped: before the word that stands for the source word after it.

        The word before that must stand for an earlier one.
        """
        sources = [self._source_of(word, item) for word in self._all]
        first = len(self._part.delivered)
        for at in range(first, len(sources)):
            if sources[at] == item.stop and item.stop not in sources[:at] and (not at or sources[at - 1] < item.start):
                is_passed = is_last_chance or any(source > item.stop for source in sources[at + 1 :])
                return Place(at - first, at - first) if is_passed else None
        return None

    def _source_of(self, word: TargetWord, item: RequiredTerm) -> int:
        """The source word that it attends to most, other than the item's."""
        steps = self._part.sentence.target.steps[word.start : word.stop]
        weights = sum(map(self._part.attention_by_word, steps), np.zeros(len(self._part.words)))
        weights[item.start : item.stop] = 0
        return int(weights.argmax())

    def _is_left_out(self, item: RequiredTerm, best: float) -> bool:
        """Otherwise a delivered word translates the term, and to add it far from there would only confuse."""
        peaks = (self._peak(item, word) for word in self._part.delivered)
        return max(peaks, default=0) < max(best, _FITS)

    def _rest_of(self, form: str, place: Place) -> str:
        """Without those of its first words with which the words before `place` end."""
        words = form.split()
        before = self._all[: len(self._part.delivered) + place.start]
        for size in range(len(words) - 1, 0, -1):
            if atoms(join_words(before[-size:])) == atoms(" ".join(words[:size])):
                return " ".join(words[size:])
        return form

    def _inside(self, item: RequiredTerm, core: str, form: str) -> str:
        """`form` with what must stay of the displaced `core`: a currency's sign, or "London" of "Ost-London"."""
        source = self._part.source
        if item.kind == "number":
            if not (written := NUMBER.search(core)):
                return form
            following = edges("".join(source[item.stop : item.stop + 1]))[1]
            is_joined = following and "".join(filter(str.isdigit, written[0])) == item.source + following
            return NUMBER.sub(f"{form} {following}" if is_joined else form, core, count=1)  # "15 20" for "1520"
        others = set(atoms(" ".join([*source[: item.start], *source[item.stop :]])))
        parts = core.split("-")
        own = [at for at, part in enumerate(parts) if part.casefold() not in others]
        return "-".join([*parts[: own[0]], form, *parts[own[-1] + 1 :]]) if own else form

    def _fit(self, item: RequiredTerm, word: TargetWord) -> float:
        core = edges(word.text)[1].casefold()
        fit = self._mean(item, word)
        if word in self._taken:
            return 0
        if item.kind == "number":
            known = {value(number) for text in self._part.source for number in NUMBER.findall(text)}
            said = amounts(join_words(self._part.words), self._part.codec.languages[0])
            known |= {amount.value for amount in said} | {str(amount.total) for amount in said}
            numbers = NUMBER.findall(core)
            if any(value(number) not in known for number in numbers):
                # It may also stand for words such as "a dozen".
                is_other = self._part.codec.attends_to_source and self._peak_of(item, word) < _GLANCES
                return fit if is_other else fit + 1
            return 0 if item.is_in_a_word or numbers else fit
        if len(core) <= _SHORT < len(item.forms[0]) and core.isalpha():
            fit *= _WEIGHT_OF_SHORT
        spellings = (text.split()[0].casefold()[:60] for text in (item.forms[0], item.source))
        alike = max(SequenceMatcher(None, core[:60], spelling).ratio() for spelling in spellings)
        return fit + alike * (alike >= _ALIKE and len(core) > _SHORT)

    def _mean(self, item: RequiredTerm, word: TargetWord) -> float:
        return float(np.mean(self._attention(word, item.start, item.stop)))

    def _peak(self, item: RequiredTerm, word: TargetWord) -> float:
        is_free = word not in self._taken and len(edges(word.text)[1]) > _SHORT
        return self._peak_of(item, word) if is_free else 0

    def _peak_of(self, item: RequiredTerm, word: TargetWord) -> float:
        return max(self._attention(word, item.start, item.stop))

    def _attention(self, word: TargetWord, start: int, stop: int) -> list[float]:
        """For each token of a target word, the share of its attention that lies on these source words."""
        part = self._part
        shares = []
        if not part.sentence.keeps_attention:
            return [2 * _FITS / (1 + abs(self._all.index(word) - start))]  # the order of words is all that is known
        for step in part.sentence.target.steps[word.start : word.stop]:
            if (weights := part.attention_by_word(step)).any():
                shares.append(float(weights[start:stop].sum() / (weights.sum() + 1e-9)))
        return shares or [0.0]


def _is_function_word(word: TargetWord) -> bool:
    return len(word.text) <= _SHORT and word.text.islower()
