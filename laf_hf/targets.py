"""One source language and several targets: their translators, and their glossaries."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from laf_hf.backends.base import Prompt
from laf_hf.errors import InputError
from laf_hf.loading.choice import locate
from laf_hf.loading.kinds import for_target
from laf_hf.text.glossary import Glossary
from laf_hf.text.glossary_files import Terms, as_glossary
from laf_hf.text.languages import choose_language, language_tag, short_code
from laf_hf.translator import Translator

Name = str | Path | None
_NOT_FOR_THE_HUB = ("prompt", "device", "quantize")


def load_translators(
    models: Name | Sequence[Name], source_lang: str | None, target_langs: Sequence[str], **options: Any
) -> list[Translator]:
    """A translator for each target. `models` is one for all, or one for each. Each is loaded once."""
    targets: list[str | None] = [*target_langs] or [None]
    names: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    if len(names) not in (1, len(targets)):
        raise InputError(f"name one model, or one for each target language, not {len(names)} for {len(target_langs)}")
    if len({short_code(code) for code in target_langs}) < len(target_langs):
        raise InputError(f"a target language is given twice in {', '.join(target_langs)}")
    loaded: dict[str | Path, Translator] = {}
    translators = []
    for name, target in zip(names * len(targets), targets, strict=False):
        fetching = {key: value for key, value in options.items() if key not in _NOT_FOR_THE_HUB}
        name = locate(name, Prompt(source_lang, target, options.get("prompt")), fetching).name
        if name in loaded:
            translators.append(retargeted(loaded[name], str(target)))
        else:
            loaded[name] = Translator.from_pretrained(name, source_lang=source_lang, target_lang=target, **options)
            translators.append(loaded[name])
    return translators


def retargeted(translator: Translator, target_lang: str) -> Translator:
    """It shares the weights."""
    other = copy(translator)
    other.runtime = for_target(translator.runtime, target_lang)
    other.tokenizer = other.runtime.tokenizer
    return other


def code_of(language: str | None, unknown: str) -> str:
    """How captions name a language: `de` for `deu_Latn`, and `unknown` for a model that does not say."""
    if language is None:
        return unknown
    try:
        tag = language_tag("", language)
    except InputError:
        return language
    return short_code(tag) if "_" in language else tag  # mBART's de_DE names no region, and pt-BR does


def by_target(translators: Sequence[Translator]) -> dict[str, Translator]:
    sources = {code_of(translator.config.source_lang, "source") for translator in translators}
    codes = (code_of(translator.config.target_lang, "target") for translator in translators)
    # A model may rewrite within one language, and its words must not be taken for the source's.
    found = {"target" if code in sources else code: item for code, item in zip(codes, translators, strict=True)}
    if len(sources) != 1:
        raise InputError(f"the translators must share one source language, not {', '.join(sorted(sources)) or 'none'}")
    if len(found) < len(translators):
        raise InputError("each translator must write another language")
    return found


def glossaries_for(
    translators: Mapping[str, Translator], glossary: Terms, glossaries: Mapping[str, Terms] | None
) -> dict[str, Glossary]:
    """`glossary` is the first target's, and the others take only its names. `glossaries` adds terms by language."""
    first, *others = translators
    found = {first: translators[first].runtime.glossary(glossary)}
    found |= dict.fromkeys(others, found[first].names)
    for code, terms in (glossaries or {}).items():
        code = choose_language("the glossary's language", code, list(translators))
        added = as_glossary(terms, translators[code].runtime.codec.languages)
        found[code] = found[code].plus(added) if found[code] else added
    return found
