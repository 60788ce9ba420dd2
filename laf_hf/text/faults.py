"""Faults of a translation that show in its words alone. The guards look for them, and the scores count them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from laf_hf.text.punctuation import as_recognised
from laf_hf.text.scripts import size_in_words

_STAMMER = re.compile(r"(?=\D{0,3}[^\W\d_])(\D{1,4}?)\1{4}")  # inside one word, and of letters: "....." is none
_LEAST_REPEATED = 2  # words. "die die" is good German.
_PHRASE = 4
_PHRASE_COPIES = 3
_LEAST_COPIED = 4
_COPIED_SHARE, _TRANSLATED_SHARE = 0.8, 0.5


@lru_cache(maxsize=4096)
def _key(word: str) -> str:
    return as_recognised(word) or word


def loop_start(target: Sequence[str], source: Sequence[str], checked: int = 0) -> int | None:
    """The word of `target` at which it begins to repeat itself more than `source` does, if it does.

    Args:
        checked: The first so many words are known to hold no loop.
    """
    keys = list(map(_key, target))
    for end in range(checked + 1, len(keys) + 1):
        if _STAMMER.search(target[end - 1]) and not any(map(_STAMMER.search, source)):
            return end - 1
        if keys[end - 1] not in keys[: end - 1]:
            continue
        repeated = _repeated(keys, end)
        if _size(keys[end - repeated : end]) >= _LEAST_REPEATED + 2 * (repeated and _most_repeated(source)):
            return end - repeated
        # A phrase may also come back with other words in between.
        phrase = keys[max(0, end - _PHRASE) : end]
        copies = sum(keys[stop - _PHRASE : stop] == phrase for stop in range(_PHRASE, end + 1))
        if copies >= _PHRASE_COPIES and _size(phrase) >= _PHRASE and copies > _commonest_pair(source):
            return end - _PHRASE
    return None


def may_begin_loop(target: Sequence[str]) -> bool:
    """Whether its last two words have stood together before."""
    keys = list(map(_key, target))
    return any(keys[index : index + 2] == keys[-2:] for index in range(len(keys) - 2))


def is_untranslated(target: Sequence[str], source: Sequence[str]) -> bool:
    """Whether most of its words are the source's. Those with a capital or a digit, such as names, do not count."""
    known = set(map(_key, source))
    words = [_key(word) for word in target if is_plain_word(word)]
    return _size(words) >= _LEAST_COPIED and sum(word in known for word in words) >= _COPIED_SHARE * len(words)


def is_copy(target: Sequence[str], source: Sequence[str]) -> bool:
    """Whether all its words are the source's, and not all of them are names."""
    known = set(map(_key, source))
    return all(_key(word) in known for word in target) and any(map(is_plain_word, target))


def copy_start(target: Sequence[str], source: Sequence[str], checked: int = 0) -> int | None:
    """Where a stretch of the source with several plain words begins to stand in `target`, as a quotation may.

    Args:
        checked: A stretch that ends within the first so many words does not count.
    """
    pairs = set(pairwise(map(_key, source)))
    start = 0
    for stop in range(2, len(target) + 1):
        if (_key(target[stop - 2]), _key(target[stop - 1])) not in pairs:
            start = stop - 1
        elif stop > checked and _size(list(filter(is_plain_word, target[start:stop]))) >= _LEAST_COPIED:
            return start
    return None


def is_translated(target: Sequence[str], source: Sequence[str]) -> bool:
    """Whether it has some plain words, and few of them are the source's."""
    known = set(map(_key, source))
    words = [_key(word) for word in target if is_plain_word(word)]
    return len(words) > 1 and sum(word in known for word in words) < _TRANSLATED_SHARE * len(words)


def is_plain_word(word: str) -> bool:
    """Whether it has only small letters, so that it is no name."""
    return _key(word).isalpha() and word == word.lower()


def _repeated(keys: Sequence[str], end: int) -> int:
    """How many words up to `end` repeat the phrase just before them, once or more."""
    longest = 0
    for period in range(1, end // 2 + 1):
        size = 0
        while size + period < end and keys[end - 1 - size] == keys[end - 1 - size - period]:
            size += 1
        longest = max(longest, size if size >= period else 0)
    return longest


def _most_repeated(words: Sequence[str]) -> int:
    keys = list(map(_key, words))
    return max((_repeated(keys, end) for end in range(1, len(keys) + 1)), default=0)


def _commonest_pair(words: Sequence[str]) -> int:
    keys = list(map(_key, words))
    return max(Counter(pairwise(keys)).values(), default=0)


def _size(words: Sequence[str]) -> float:
    return sum(map(size_in_words, words))
