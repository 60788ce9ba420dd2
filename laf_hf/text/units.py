"""The measures that follow a number: "million", "feet", "dollars". Their names are those of Unicode's CLDR."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from laf_hf.text.languages import base_code

# Units that a model takes for one another, mostly since human translators convert them.
_QUANTITIES = {
    "length": "kilometer meter centimeter millimeter mile yard foot inch",
    "area": "square-kilometer square-meter square-mile square-foot hectare acre",
    "mass": "tonne kilogram gram milligram microgram pound ounce",
    "volume": "liter milliliter gallon pint",
    "speed": "kilometer-per-hour mile-per-hour",
    "temperature": "celsius fahrenheit",
}
_UNITS = [f"{quantity}-{unit}" for quantity, names in _QUANTITIES.items() for unit in names.split()]
SCALES = ("1000000", "1000000000", "1000000000000")
# CLDR names a currency only with its country. A sign needs no language.
_CURRENCIES = {"$": "dollar dollars dollari dólar dólares usd", "€": "euro euros eur", "¥": "yen yens"}
_POUND = "mass-pound"  # which is money too
_ALSO_SPELT = {"en": {"meter": "metre", "liter": "litre", "metric ton": "ton"}}
_TIMES_AND_SHARES = frozenset(
    "percent per cent cents bucks second seconds minute minutes hour hours day days week weeks month months years "
    "times degree degrees".split()
)
_LONGEST_NAME = 3  # words

Name = tuple[str, ...]  # its words, in lower case


def is_unit(word: str) -> bool:
    """Whether an English word in lower case says what a number before it measures."""
    return word in _TIMES_AND_SHARES or (len(word) > 2 and (word,) in _names("en"))


def measure_at(words: Sequence[str], language: str | None) -> tuple[frozenset[str], int] | None:
    """The units of the longest name with which these words begin, and its size. "m" names two in English."""
    names = _names(language)
    keys = tuple(map(_key, words[:_LONGEST_NAME]))
    return next(((names[keys[:size]], size) for size in range(len(keys), 0, -1) if keys[:size] in names), None)


def are_rivals(first: Collection[str], second: Collection[str], or_same: bool = False) -> bool:
    """Whether both are scales, or money, or physical units, and cannot be the same. A model makes pounds of pints."""
    quantities = [{quantity for unit in units for quantity in _quantities(unit)} for units in (first, second)]
    is_other = set(map(_base, first)).isdisjoint(map(_base, second))
    return (is_other or or_same) and not quantities[0].isdisjoint(quantities[1])


def unit_in_place_of(wrong: Collection[str], right: Collection[str], language: str | None, number: str) -> str | None:
    """The name to write, if CLDR has the language. It is squared or per hour if the wrong one is."""
    unit = min(unit for unit in right if are_rivals([unit], wrong))
    if unit in _CURRENCIES or (unit == _POUND and min(wrong) in _CURRENCIES):
        return unit.replace(_POUND, "£")
    alike = (other for other in _UNITS if _base(other) == _base(unit) and _kind(other) == _kind(min(wrong)))
    forms = _forms(base_code(language), next(alike, unit), "long")
    category = _locale(base_code(language)).plural_form(Decimal(number)) if forms and number.count(".") < 2 else ""
    return forms.get(category) or forms.get("other")


def _kind(unit: str) -> str:
    return unit.partition("-")[0]


def _base(unit: str) -> str:
    """`mile` for square miles and miles per hour too, since a language may say the rest in further words."""
    return unit.partition("-")[2].removeprefix("square-").removesuffix("-per-hour") or unit


def _quantities(unit: str) -> tuple[str, ...]:
    if unit in _CURRENCIES or unit in SCALES:
        return ("scale",) if unit in SCALES else ("money",)
    return ("physical", "money") if unit == _POUND else ("physical",)


def _key(word: str) -> str:
    return word.casefold().rstrip(".")


@lru_cache
def _locale(language: str | None) -> Any:
    from babel import Locale, localedata  # slow to import

    return Locale.parse(language) if language and localedata.exists(language) else None


def _forms(language: str | None, unit: str, length: Literal["long", "short"]) -> dict[str, str]:
    """The unit's name for each plural category."""
    if (locale := _locale(language)) is None:
        return {}
    if unit in SCALES:
        formats = locale.compact_decimal_formats[length]
        patterns = {count: found[unit].pattern for count, found in formats.items() if unit in found}
        # Chinese and Hindi count in other steps, so that "100万" has no name for a million.
        patterns = {count: text.replace("0", "{0}") for count, text in patterns.items() if text.count("0") == 1}
        return {count: name for count, text in patterns.items() if (name := _bare(text))}
    from babel.units import format_unit

    samples = {"one": 1, "few": 3, "many": 5, "other": 20}
    texts = {count: format_unit(number, unit, length, locale=locale) for count, number in samples.items()}
    return {count: name for count, text in texts.items() if (name := _bare(text)) and unit not in name}


def _bare(pattern: str) -> str:
    return " ".join(re.sub(r"\{0\}|^\d+|'", "", pattern).split())


@lru_cache
def _names(language: str | None) -> dict[Name, frozenset[str]]:
    pairs = [(name, sign) for sign, names in _CURRENCIES.items() for name in (sign, *names.split())]
    pairs += [("£", _POUND), ("kilo", "mass-kilogram"), ("kilos", "mass-kilogram")]
    for unit in (*SCALES, *_UNITS):
        for name in {*_forms(language, unit, "long").values(), *_forms(language, unit, "short").values()}:
            spellings = {name, *(name.replace(*pair) for pair in _ALSO_SPELT.get(language or "", {}).items())}
            spellings |= {name + "n"} if language == "de" and name.endswith("er") else set()  # the dative
            pairs += [(spelling, unit) for spelling in spellings]
    names: dict[Name, frozenset[str]] = {}
    for name, unit in pairs:
        key = tuple(map(_key, name.split()))
        # "in" is far more often the preposition, and "miles per hour" is taken for "miles".
        if key != ("in",) and not (key[1:] and _kind(unit) == "speed"):
            names[key] = names.get(key, frozenset()) | {unit}
    return names
