"""Which languages a talk gets, of those that were asked for."""

from collections.abc import Sequence
from typing import NamedTuple

from laf_hf.errors import InputError
from laf_hf.serve.protocol import Refusal
from laf_hf.serve.service import Service
from laf_hf.text.languages import is_same_language, language_named, language_tag, short_code

DETECT = "auto"


class Targets(NamedTuple):
    target_langs: list[str]
    untranslated: list[str]


def code_for(service: Service, asked: str) -> str:
    """A language may be given by its code or by its name."""
    if any(asked in pair for pair in list(service.pairs)):  # also "source" and "target", of a model that names none
        return asked
    try:
        return language_tag("", asked)
    except InputError:
        if (code := language_named(asked.strip())) is None:
            raise Refusal("invalid", f"{asked!r} is no language; give a name or a code, such as French or fr") from None
        return code


def source_for(service: Service, asked: str) -> str | None:
    """None if it is to be detected."""
    if asked != DETECT:
        return code_for(service, asked)
    if service.recogniser is None:
        raise Refusal("invalid", "a language is detected from speech, so start the server with --asr")
    return None


async def targets_for(service: Service, source: str | None, asked: Sequence[str], is_strict: bool) -> Targets:
    """One that the server cannot write is refused if `is_strict`. The source's own language needs no translation."""
    codes = list(dict.fromkeys(code_for(service, code) for code in asked))
    if source is None:
        return Targets(codes, [])
    found = Targets([], [])
    for code in codes:
        if is_same_language(code, source) and short_code(code) == short_code(source):
            continue
        try:
            found.target_langs.append(await service.target(source, code))
        except Refusal as refusal:
            if is_strict or refusal.reason != "invalid":
                raise
            found.untranslated.append(code)
    return found._replace(target_langs=list(dict.fromkeys(found.target_langs)))
