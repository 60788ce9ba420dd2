"""What an LLM may say before its translation. Skipping a true word is worse than chatter, so each rule is narrow."""

from functools import cache
from typing import Any

import regex

from laf_hf.backends.base import Prompt
from laf_hf.text.languages import language_name

THINKING = regex.compile(r"\s*<think>\s*")
_FENCE = r"\s*```\w*\n\s*"
_YES = r"(?:sure|certainly|of course|okay)[,.!]\s+"
_HERE = r"here(?:'s|’s| is)"
# "German:", "**Translation:**", "Sure! Here is the German translation:". The translation may follow on the same line.
_LABEL = (
    rf"[\s#]*(?P<bold>\*\*)?(?:{_YES})?(?:{_HERE} )?(?:the )?(?:NAME|(?:NAME )?translation(?: is)?):(?(bold)\*\*)\s*"
)
# A whole line that speaks of the translation, and ends in a colon. Only its first words make us follow it.
_ANNOUNCEMENT = r"\s*(?:OPENER)[^\n]*(?:translat|übersetz|tradu|翻译|翻訳|перев)[^\n]*[:：]\s*\n\s*"
_ENGLISH_OPENERS = rf"{_YES}|{_HERE}|the (?:NAME )?(?=translat)"
_OTHER_OPENERS = "hier ist|voici|aquí|aqui|ecco|以下|вот"
_OFFER = rf"\s*{_YES}(?:i can|i'd|i'll|i will|happy to)\b[^\n]*\n\s*"


@cache
def preamble_pattern(languages: Prompt, source_has_colon: bool) -> Any:
    """A pattern for one preamble. Whatever could be the translation of such a source is left out of it."""
    source_lang, target_lang = languages.source_lang, languages.target_lang
    into_english = target_lang is None or target_lang.partition("-")[0] == "en"
    names = [] if target_lang is None else [language_name(target_lang)]
    forms, openers = [THINKING.pattern, _FENCE], _ENGLISH_OPENERS
    if not into_english:
        forms.append(_OFFER)
    if not source_has_colon:
        names += [] if target_lang is None else [language_name(target_lang, written_in=target_lang)]
        names += [] if source_lang is None else [language_name(source_lang)]  # a small model repeats that label
        openers += f"|{_OTHER_OPENERS}"
    if not (into_english and source_has_colon):
        forms += [_LABEL, _ANNOUNCEMENT.replace("OPENER", openers)]
    name = f"(?:{'|'.join(map(regex.escape, names))})" if names else "(?!)"
    return regex.compile("|".join(forms).replace("NAME", name), regex.IGNORECASE)
