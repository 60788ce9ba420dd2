"""What a word's punctuation says about the end of its sentence."""

import re
from functools import cache

import regex

from laf_hf.text.languages import short_code

_STOPS = ".!?…。！？؟।"
_CLOSERS = "\"'»«“”‘’)\\]」』）"
_ENDING = regex.compile(rf"\p{{P}}*?(?<core>(?!\p{{P}}).*?)?(?<stop>[{_STOPS}]+)(?<closers>[{_CLOSERS}]*)")
_CLOSER = regex.compile(f"[{_CLOSERS}]+")
_WIDE_STOPS = "。！？"
_WIDE_OPENERS = "「『“（"
_ABBREVIATED = regex.compile(r"\p{L}|(\p{L}{1,2}\.)+\p{L}{1,2}|\d\d?\.\d\d?")  # z., z.B. and 3.10.
_PUNCTUATED = regex.compile(rf"[{_STOPS},，、،][{_CLOSERS}]*\Z")
_FULL_STOP = re.compile(rf"[{_STOPS}][{_CLOSERS}]*\Z")
_BEFORE_NUMBERS = " #NUMERIC_ONLY#"
_ALSO_NOUNS = {"Art", "Bart", "Gen"}  # in German, though its list has them


def ends_in_full_stop(text: str) -> bool:
    """Question and exclamation marks count too, and closing quotation marks or brackets may follow."""
    return _FULL_STOP.search(text) is not None


def is_punctuated(word: str) -> bool:
    return _PUNCTUATED.search(word) is not None


def ends_sentence(before: list[str], word: str, language: str | None) -> bool | None:
    """Whether the sentence that began with `before` ends with `word`. None if only the next word can tell."""
    if before and before[-1] in _WIDE_STOPS and _CLOSER.fullmatch(word):
        return True
    if not is_punctuated(word) or not (match := _ENDING.fullmatch(word)):
        return False
    core, stop = match["core"] or "", match["stop"]
    if stop in _WIDE_STOPS:  # a closing quotation mark would be a word of its own
        return None if any(item[-1] in _WIDE_OPENERS for item in before) else True
    if stop != ".":
        return None if match["closers"] or stop[-1] in ".…" else True
    if match["closers"]:
        return True
    always, before_numbers = _abbreviations(language)
    if _ABBREVIATED.fullmatch(core) or not always.isdisjoint((core, core[:1].swapcase() + core[1:])):
        return False
    return None if core in before_numbers or (core.isdigit() and len(core) < 4) else True


def may_open_sentence(word: str) -> bool:
    return not (word[0].islower() or word[0].isdigit() or word[0] in ",，" or _CLOSER.fullmatch(word))


@cache
def _abbreviations(language: str | None) -> tuple[set[str], set[str]]:
    """Moses' lists. Those of languages that write ordinals with a stop hold the numbers too."""
    from sacremoses.corpus import NonbreakingPrefixes  # slow to import

    languages = [short_code(language).partition("-")[0]] if language else ["de", "en"]
    entries = {entry for code in languages for entry in NonbreakingPrefixes().words(code)}
    before_numbers = {entry.removesuffix(_BEFORE_NUMBERS) for entry in entries if entry.endswith(_BEFORE_NUMBERS)}
    nouns = _ALSO_NOUNS if "de" in languages else set()
    return entries - nouns, before_numbers | nouns
