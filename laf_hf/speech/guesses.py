"""A model's words for one window of audio, and how two versions of them are compared."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import Levenshtein

# Percent of their letters that two spellings share: from which a term is worth a try, from which Whisper may then put
# it in, and from which a word of the context is no echo.
_LIKELY_MEANT, _MAY_BE_MEANT, _THE_SAME = 50, 40, 65
_MOST_TERMS = 6
_LONGEST_TERM = 4  # words that a term may be misheard as, beyond its own


class Guess(NamedTuple):
    """A word with the space before it, its seconds in the buffer, and the probability of its least likely token."""

    text: str
    start: float
    end: float
    probability: float


def letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def longest_to_say(word: str) -> float:
    """In seconds. A digit or a capital may be a word by itself, and a Chinese character is a syllable."""
    return 0.7 + sum(0.1 if item.islower() else 0.5 if item.isdigit() else 0.3 for item in word if item.isalnum())


def is_stretched(word: Guess) -> bool:
    """Whether its time holds a pause or other speech too."""
    return word.end - word.start > longest_to_say(word.text)


def after_said(said: Sequence[str], guesses: Sequence[Guess]) -> list[Guess]:
    """For a model that cannot be forced to repeat words: those replace the guesses that are most like them."""
    starts = list(accumulate((letters(guess.text) for guess in guesses), initial=""))
    wanted = letters("".join(said))
    # Of two such counts the larger is taken, since "red" that has become "ready" is no new word.
    count = min(range(len(starts)), key=lambda at: (Levenshtein.distance(starts[at], wanted), -at)) if said else 0
    old = guesses[:count] or [Guess("", 0.0, 0.0, 0.0)]
    shares = (old[at * len(old) // len(said) : -(-(at + 1) * len(old) // len(said))] for at in range(len(said)))
    forced = [Guess(text, share[0].start, share[-1].end, 1.0) for text, share in zip(said, shares, strict=True)]
    return [*forced, *guesses[count:]]


def likely_terms(terms: Sequence[str], guesses: Sequence[Guess], doubtful: float) -> list[str]:
    """The few terms that are spelt most like some words, one of which is less probable than `doubtful`."""
    text = "".join(guess.text for guess in guesses)
    missing = {term: letters(term) for term in terms if term not in text}
    longest = _LONGEST_TERM + max((term.count(" ") for term in missing), default=0)
    runs = (guesses[first : first + size] for first in range(len(guesses)) for size in range(1, longest + 1))
    doubted = (run for run in runs if min(guess.probability for guess in run) < doubtful)
    likeness: dict[str, float] = {}
    for spelling in dict.fromkeys(letters("".join(guess.text for guess in run)) for run in doubted):
        for _, score, term in process.extract(spelling, missing, scorer=fuzz.ratio, score_cutoff=_LIKELY_MEANT):
            likeness[term] = max(score, likeness.get(term, 0))
    return sorted(likeness, key=lambda term: -likeness[term])[:_MOST_TERMS]


def with_terms(plain: Sequence[str], prompted: Sequence[str], terms: Sequence[str]) -> list[str]:
    """The `plain` words, and those of `prompted` where a term stands for words that sound like it."""

    def is_better(old: Sequence[str], new: Sequence[str]) -> bool:
        spellings = {*map(letters, new)}
        has_part = any(letters(part) in spellings for term in terms for part in term.split())
        has_term = has_part or any(letters(term) in letters("".join(new)) for term in terms)
        return has_term and _likeness(old, new) >= _MAY_BE_MEANT

    return _merged(plain, prompted, is_better, str.strip)


def without_echo(prompted: Sequence[str], plain: Sequence[str], suspects: Sequence[str]) -> list[str]:
    """The `prompted` words, except for `suspects` of which nothing is heard without the prompt."""

    def is_echo(old: Sequence[str], new: Sequence[str]) -> bool:
        return not {*old}.isdisjoint(suspects) and _likeness(old, new) < _THE_SAME

    return _merged(prompted, plain, is_echo, letters)


def _merged(
    words: Sequence[str],
    others: Sequence[str],
    prefers_other: Callable[[Sequence[str], Sequence[str]], bool],
    key: Callable[[str], str],
) -> list[str]:
    merged: list[str] = []
    matcher = SequenceMatcher(None, list(map(key, words)), list(map(key, others)), autojunk=False)
    for kind, first, stop, other_first, other_stop in matcher.get_opcodes():
        old, new = words[first:stop], others[other_first:other_stop]
        merged += new if kind != "equal" and prefers_other(old, new) else old
    return merged


def _likeness(words: Sequence[str], others: Sequence[str]) -> float:
    return fuzz.ratio(letters("".join(words)), letters("".join(others)))
