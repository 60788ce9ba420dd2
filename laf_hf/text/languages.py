"""Language codes in any ordinary spelling: `de`, `deu_Latn`, `de_DE`."""

from collections.abc import Collection
from functools import lru_cache
from typing import overload

from langcodes import Language, tag_is_valid


@lru_cache(maxsize=256)
def short_code(code: str) -> str:
    """`de` for each spelling of German. A script stays if it is not the usual one, and an unknown name stays whole."""
    try:
        language = Language.get(code.lower())
    except ValueError:
        return code.lower()
    name = language.prefer_macrolanguage().language or code
    return name if language.script in (None, Language.get(name).maximize().script) else f"{name}-{language.script}"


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
        found = list(choices)
    else:
        found = [code for code in choices if code.lower() == asked.lower()]
        found = found or [code for code in choices if short_code(code) == short_code(asked)]
    if len(found) == 1:
        return found[0]
    problem = "is missing" if asked is None else f"{asked!r} is {'ambiguous' if found else 'unknown to this model'}"
    raise ValueError(f"{side} {problem}; choose from {', '.join(sorted(found or choices))}")


def language_tag(side: str, code: str) -> str:
    """`de` for `deu_Latn`, for a model that takes any language. A region stays, as in `pt-BR`."""
    if not isinstance(code, str) or not tag_is_valid(tag := code.replace("_XX", "").replace("_", "-")):
        raise ValueError(f"{side} {code!r} is no language code, such as de or pt-BR")
    region = Language.get(tag).territory
    return f"{short_code(tag)}-{region}" if region else short_code(tag)


def language_name(code: str, written_in: str = "en") -> str:
    """Such as `German` or `Portuguese (Brazil)`."""
    return Language.get(code).display_name(written_in)
