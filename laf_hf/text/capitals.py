"""The capitals that a vocabulary lacks. T5's has no Ä or Ö, so it writes its unknown token and then `rzte`."""

import re

# What follows each at the start of a German word.
_GERMAN = {
    "Ä": re.compile(r"gy|gä|gi|hn|hr|lte[rs]|m|nd|ng|pf|qu|r[agmz]|sth|ste\b|th|u[gß]"),
    "Ö": re.compile(r"d|f[eft]|ko|ku|l|rt|se|ster|stl"),
}


def lost_capital(rest: str, language: str | None) -> str | None:
    """The letter that stood before `rest`, if it is sure."""
    found = (letter for letter, starts in _GERMAN.items() if starts.match(rest))
    return next(found, None) if language == "de" else None
