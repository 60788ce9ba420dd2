"""Telling a speaker's label, which stays as it is, from words that only look like one."""

from collections import Counter
from collections.abc import Sequence

from laf_hf.subtitles.markup import brackets_in, labels_in
from laf_hf.subtitles.sounds import has_word_for_sound, is_ordinary

_OFTEN = 3


def speakers_labels(texts: Sequence[str], lang: str | None) -> set[str]:
    """Those in a file's cues that do not show it by capitals: `Alba` of "Alba: Hello", and `[Alba]`."""
    return _before_colons(texts) | _in_brackets(texts, lang)


def _before_colons(texts: Sequence[str]) -> set[str]:
    """Those that come again, or all if the file is full of them, as a meeting's transcript is."""
    counts = Counter(label for text in texts for label in labels_in(text))
    is_full = 3 * counts.total() >= len(texts) and counts.total() > 1
    return {label for label, count in counts.items() if count >= _OFTEN or is_full}


def _in_brackets(texts: Sequence[str], lang: str | None) -> set[str]:
    """Those that more often stand before speech than alone or in lower case. "[Faith]" must do so often."""
    found = [item for text in texts for item in brackets_in(text)]
    lead = Counter[str]()
    for text, is_like_name in found:
        lead[text.casefold()] += 1 if is_like_name else -1
    names = {text for text, is_like_name in found if is_like_name and lead[text.casefold()] > 0}
    names = {name for name in names if not has_word_for_sound(name)}
    return {name for name in names if lead[name.casefold()] >= _OFTEN or not is_ordinary(name[1:-1], lang)}
