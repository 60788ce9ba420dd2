"""What must come through a translation unchanged: numbers, addresses and code."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import regex

from laf_hf.text.languages import Languages, base_code
from laf_hf.text.scripts import has_unspaced

NUMBER = re.compile(r"(?:(?<![^\s(<>=$€£+-])\.)?[0-9]+(?:[.,:'’][0-9]+)*")  # ".5" is a half
PICTOGRAPHS = regex.compile(
    r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}♩-♯]\p{Emoji_Modifier}?[\ufe0f\u200d]*)+"
)
_THOUSANDS = re.compile(r"(?<=\d)(?<!^0)[.,'’](?=\d{3}(?!\d))")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?(?!\d)")
_AFTERNOON = re.compile(r"(?<![\d.:])(\d\d?)((?:[.:]\d\d)?)\s?p\.?m\b", re.IGNORECASE)
_WITH_DECIMAL_POINT = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?|\d+\.\d+")
_SWAPPED = str.maketrans(".,", ",.")
_EDGES = regex.compile(r"""(?P<lead>[\p{Ps}\p{Pi}\p{Pf}"'¿¡]*)(?P<core>.*?)(?P<trail>(['’]s)?(\p{P}(?<![/_]))*)""")
_CODE = regex.compile(
    r"""\w://|\w@\w|^[@#]\p{L}                 # an address, a handle or a tag
    | \w\w\.[a-z]{2,}\b|^(\d+\.){2,}\d\d?$     # a domain, a file or a version
    | ^[.~]?/\w|\w\\\w|^--?[a-z]|\w_|_\w       # a path, a flag or an identifier
    | \w\(|\w=\w|::|^`
    | ^\p{Ll}+\p{Lu}                           # getName, but not McCain, which Russian would spell its own way
    | ^\p{L}+\d|^\p{Lu}\p{L}*\p{Lu}-\d         # F1 and GPT-4, but not 1990s or mid-2020
    """,
    regex.VERBOSE,
)


@lru_cache(maxsize=4096)
def edges(word: str) -> tuple[str, str, str]:
    """The punctuation before a word, the word itself, and what follows it, with an English possessive."""
    match = _EDGES.fullmatch(word)
    assert match is not None
    lead, core, trail = match["lead"], match["core"], match["trail"]
    size = len(trail.partition(")")[0]) + 1 if core.count("(") > core.count(")") and ")" in trail else 0
    if trail.startswith("()"):
        size = 2
    return lead, core + trail[:size], trail[size:]


@lru_cache(maxsize=4096)
def is_code(core: str) -> bool:
    return _CODE.search(core) is not None


def literal_uses(literal: str, text: str) -> list[tuple[int, int]]:
    """Where it stands in `text`, and is not the start of a longer address or name."""
    after = r"(?![/.]?[A-Za-rt-z0-9]|s[A-Za-z0-9])" * literal[-1].isalnum()
    return [match.span() for match in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(literal)}{after}", text)]


def value(number: str) -> str:
    """The same for `1,500.50` and `1.500,5`, and for `07:00` and `7`."""
    whole, *fractions = re.split(r"\D", _THOUSANDS.sub("", number.replace(" ", "")))
    return ".".join([whole.lstrip("0") or "0", *fractions]).rstrip("0" * bool(fractions)).removesuffix(".")


def number_uses(number: str, source: str, text: str) -> list[tuple[int, int]]:
    """Where a number of `source` stands in its translation `text`, with any separators."""
    values = {value(number)}
    values |= {value(f"{int(hour) + 12}{rest}") for hour, rest in _AFTERNOON.findall(source) if hour + rest == number}
    found = [*NUMBER.finditer(text), *_SPACED_THOUSANDS.finditer(text)]
    if has_unspaced(source + text):  # 1.5 million is 150万
        return [match.span() for match in found if _digits(match[0]) == _digits(number)]
    spans = [match.span() for match in found if value(" ".join(match[0].split())) in values]
    # French parts thousands by spaces, so each group is a number of the source by itself.
    groups = [match[0].split() for match in _SPACED_THOUSANDS.finditer(source)]
    joined = {value("".join(group)) for group in groups if number in group}
    return spans or [match.span() for match in found if value(" ".join(match[0].split())) in joined]


def lost_numbers(source: str, target: str) -> int:
    counts = Counter(NUMBER.findall(source))
    return sum(max(0, count - len(number_uses(number, source, target))) for number, count in counts.items())


def with_separators(number: str, source_lang: str | None, target_lang: str | None) -> str:
    """As the target language writes it. A time or a date stays as it is."""
    if source_lang is None or target_lang is None or number.isdigit():
        return number
    number = "0" * number.startswith(".") + number
    reads, writes = map(_has_decimal_comma, (source_lang, target_lang))
    swapped = number.translate(_SWAPPED)
    return swapped if reads != writes and _WITH_DECIMAL_POINT.fullmatch(swapped if reads else number) else number


def misread_thousands(source: str, target: str, languages: Languages) -> Iterator[tuple[int, int, str]]:
    """Where `target` has kept a source's mark for thousands, which its readers take for a decimal's, and the mend.

    A decimal point is left as it is, since "3.11" may be a version, a section or a time.
    """
    forms = {number: with_separators(number, *languages) for number in NUMBER.findall(source)}
    mark = re.compile(r"\d\.\d{3}" if languages[0] and _has_decimal_comma(languages[0]) else r"\d,\d{3}")
    grouped = {value(number): form for number, form in forms.items() if form != number and mark.search(number)}
    for match in NUMBER.finditer(target):
        if mark.search(match[0]) and value(match[0]) in grouped and match[0] not in forms.values():
            yield *match.span(), grouped[value(match[0])]


@lru_cache
def _has_decimal_comma(language: str) -> bool:
    from babel import localedata, numbers  # slow to import

    return localedata.exists(code := base_code(language)) and numbers.get_decimal_symbol(code) == ","


def _digits(number: str) -> str:
    return re.sub(r"\D", "", number).strip("0")
