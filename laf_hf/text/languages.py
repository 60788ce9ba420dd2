"""Language codes in any ordinary spelling: `de`, `deu_Latn`, `de_DE`."""

import difflib
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, overload

from langcodes import Language, find, tag_is_valid

from laf_hf.errors import InputError, MissingLanguage

Languages = tuple[str | None, str | None]  # of the source and the target, where they are known

# Hangul is how Korean is written, whichever of the two a code names.
_SAME_SCRIPT = {"Hang": "Kore"}
# The member that stands for its whole language, where the standards name none or another.
_USUAL_MEMBERS = {"nb": "no", "pbt": "ps", "quy": "qu", "fuv": "ff"}
_NOT_STANDARD = {"ns": "nso", "pob": "pt-BR"}  # of M2M100, and of opus-mt
_MOST_LISTED = 12
_MOST_SUGGESTED = 5
_CODE = re.compile(r"[a-z]{2,3}([-_][a-z]{2,4})?", re.IGNORECASE)
# `find` drops words from the end until it knows the rest, so it would take "German is hard" for a name too.
_NAME = re.compile(r"\S{1,30}( \S{1,30})?( \(.{1,30}\))?")


class _Meaning(NamedTuple):
    """What a code stands for. `script` is the likely one if `stated` has none."""

    language: str
    script: str | None
    stated: Language


@lru_cache(maxsize=1024)
def _meaning(code: str) -> _Meaning | None:
    try:
        stated = Language.get(_NOT_STANDARD.get(code.lower(), code.lower()))
    except ValueError:
        return None
    if stated.language is None:
        return None
    whole = stated.prefer_macrolanguage()
    script = str(whole.maximize().script)  # a region may decide it, as for zh-TW
    return _Meaning(str(whole.language), _SAME_SCRIPT.get(script, script), stated)


def short_code(code: str) -> str:
    """`de` for each spelling of German. A script stays if it is not the usual one, and an unknown name stays whole."""
    if (meaning := _meaning(code)) is None:
        return code.lower()
    usual = _meaning(meaning.language)
    return meaning.language if usual and usual.script == meaning.script else f"{meaning.language}-{meaning.script}"


@overload
def base_code(code: str) -> str: ...
@overload
def base_code(code: str | None) -> str | None: ...
def base_code(code: str | None) -> str | None:
    """`zh` for `zh-TW`: the language alone."""
    return code and short_code(code).partition("-")[0]


def is_single_language(code: str) -> bool:
    """Whether `code` has a two-letter form. Codes of language groups have none."""
    return len(base_code(code)) == 2


def choose_language(side: str, asked: str | None, choices: Collection[str]) -> str:
    """The one of `choices` that `asked` means. It may be left out if there is only one."""
    if asked is None:
        if len(choices) == 1:
            return next(iter(choices))
        raise MissingLanguage(side, _offer(choices, []))
    if exact := [code for code in choices if code.lower() == asked.lower()]:
        return asked if asked in exact else min(exact)
    wanted = _meaning(asked)
    found = {code: meaning for code in choices if wanted and (meaning := _meaning(code)) and _is_kin(meaning, wanted)}
    fitting = [code for code, meaning in found.items() if wanted and meaning.script == wanted.script]
    if wanted and not fitting and wanted.stated.script is None:
        # A bare code takes the script that there is. A model also reads more scripts than it writes.
        fitting = list(found) if side == "source_lang" or short_code(asked) == wanted.language else []
    if not (wanted and fitting):
        near = list(found) or difflib.get_close_matches(asked[:40], choices, _MOST_SUGGESTED, cutoff=0.4)
        raise InputError(f"{side} {asked[:40]!r} is unknown to this model; {_offer(choices, near)}")
    return min(fitting, key=lambda code: (_distance(found[code], wanted), len(code), code))


def is_same_language(first: str, second: str) -> bool:
    """Whatever their scripts and regions."""
    meanings = list(filter(None, map(_meaning, (first, second))))
    return len(meanings) == 2 and _is_kin(*meanings)


def _is_kin(first: _Meaning, second: _Meaning) -> bool:
    return _USUAL_MEMBERS.get(first.language, first.language) == _USUAL_MEMBERS.get(second.language, second.language)


def _distance(offered: _Meaning, wanted: _Meaning) -> tuple[bool, ...]:
    """The region that was asked for, else none; then a tag that fixes its script; then the very same language."""
    region = offered.stated.territory
    is_other = offered.stated.language != wanted.stated.language
    return region != wanted.stated.territory, region is not None, offered.stated.script is None, is_other


def _offer(choices: Collection[str], near: list[str]) -> str:
    if len(choices) <= _MOST_LISTED:
        return f"choose from {', '.join(sorted(choices))}"
    return f"it has {len(choices)} languages, such as {', '.join((near or sorted(choices))[:_MOST_SUGGESTED])}"


def language_tag(side: str, code: str) -> str:
    """`de` for `deu_Latn`, for a model that takes any language. A region stays, as in `pt-BR`."""
    if not isinstance(code, str) or not tag_is_valid(tag := code.replace("_XX", "").replace("_", "-")):
        raise InputError(f"{side} {code!r} is no language code, such as de or pt-BR")
    stated = Language.get(tag)
    short = short_code(tag) if stated.script else base_code(tag)  # zh-TW says its script by its region
    return f"{short}-{stated.territory}" if stated.territory else short


@lru_cache(maxsize=1024)
def code_of(language: str | None, unknown: str) -> str:
    """How captions name a language: `de` for `deu_Latn`, and `unknown` for a model that does not say."""
    if language is None:
        return unknown
    try:
        tag = language_tag("", language)
    except InputError:
        return language
    return short_code(tag) if "_" in language else tag  # mBART's de_DE names no region, and pt-BR does


def language_name(code: str, written_in: str = "en") -> str:
    """Such as `German` or `Portuguese (Brazil)`."""
    return Language.get(code).display_name(written_in)


def language_named(name: str) -> str | None:
    """`de` for the name of a column such as `de_DE`, `German`, `Deutsch` or `German term`, in any case."""
    if _CODE.fullmatch(name) and tag_is_valid(name):
        return base_code(name)
    with suppress(LookupError, ValueError):
        return base_code(str(find(name))) if _NAME.fullmatch(name) else None
    return None
