"""From a `Prompt` to the text that stands before and after the source."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from laf_hf.backends.base import Prompt
from laf_hf.errors import InputError
from laf_hf.text.languages import language_name, language_tag, short_code

SOURCE = "{source}"
_FIELD = re.compile(r"\{(\w*)\}")  # other braces, as in JSON, are text
_LANGUAGE_FIELDS = {"source_language": "source_lang", "target_language": "target_lang"}
_PLACEHOLDER = "LAFSOURCEPLACEHOLDER"  # no chat template escapes, trims or splits it
_THINK, END_OF_THINKING = "<think>", "\n\n</think>\n\n"

_LABELLED = "{source_language}: {source}\n{target_language}:"
# Small models copy the source unless the request ends in the target's label. TowerInstruct was trained on this one.
_USUAL = "Translate the following text from {source_language} into {target_language}.\n" + _LABELLED
_WITHOUT_SOURCE_LANGUAGE = "Translate the following text into {target_language}.\nText: {source}\n{target_language}:"
_CARD_OF_TOWER = "Translate the following {source_language} source text to {target_language}:\n"


@dataclass(frozen=True)
class Family:
    """LLMs that were trained on one prompt. Each is worded as its model card words it.

    Args:
        pattern: What the model's id or folder is called.
        user: The user's turn. None where the chat template writes it from the language codes.
        system: The system's turn, if there must be one.
    """

    pattern: str
    user: Callable[[Prompt], str] | None
    system: str | None = None


def _usual(prompt: Prompt) -> str:
    return _USUAL if prompt.source_lang else _WITHOUT_SOURCE_LANGUAGE


def _hunyuan(prompt: Prompt) -> str:
    if any(short_code(code).startswith("zh") for code in (prompt.source_lang, prompt.target_lang) if code):
        name = language_name(_code(prompt, "target_lang"), written_in="zh")
        return f"将以下文本翻译为{name}，注意只需要输出翻译后的结果，不要额外解释：\n\n{SOURCE}"
    return "Translate the following segment into {target_language}, without additional explanation.\n\n{source}"


FAMILIES = {
    "eurollm": Family("eurollm", lambda _: _CARD_OF_TOWER + _LABELLED.replace("\n", " \n") + " ", system=""),
    "tower-plus": Family("tower-?plus", lambda _: _CARD_OF_TOWER + _LABELLED + " "),
    "translategemma": Family("translategemma", None),
    "hy-mt": Family(r"\b(hy|hunyuan)-?mt", _hunyuan),
    "lfm2-mt": Family("enjp-mt", lambda _: SOURCE, system="Translate to {target_language}."),
}
_ANY_CHAT_MODEL = Family("", _usual)


def family_of(model_config: Any, tokenizer: Any) -> str | None:
    """The model's key in `FAMILIES`, by its chat template, its id or its folder."""
    if "source_lang_code" in str(tokenizer.chat_template):
        return "translategemma"
    if (stored := getattr(model_config, "laf_family", None)) in FAMILIES:
        return stored
    name = model_config.name_or_path
    return next((key for key, family in FAMILIES.items() if re.search(family.pattern, name, re.IGNORECASE)), None)


def remember_family(model_config: Any, tokenizer: Any) -> None:
    """Write it in the model's config, so that a copy under another name keeps its prompt."""
    if family := family_of(model_config, tokenizer):
        model_config.laf_family = family


def with_language_tags(prompt: Prompt) -> Prompt:
    """The same with its codes checked, and in their standard form."""
    source, target = prompt.source_lang, prompt.target_lang
    tags = source and language_tag("source_lang", source), target and language_tag("target_lang", target)
    return Prompt(*tags, prompt.template)


def around_source(template: str, prompt: Prompt) -> tuple[str, str]:
    """The text before and after the one `{source}` of a template, with the names of the languages filled in."""
    if not isinstance(template, str) or template.count(SOURCE) != 1:
        raise InputError(f"the prompt must hold {SOURCE} once, where the text goes, and is {template!r:.80}")
    before, after = template.split(SOURCE)
    return _filled(before, prompt), _filled(after, prompt)


def task_template(template: str) -> str:
    """A sequence-to-sequence model's prompt may also be a bare prefix, such as `translate English to German:`."""
    return f"{template.strip()} {SOURCE}".lstrip() if isinstance(template, str) and SOURCE not in template else template


def around_chat_source(tokenizer: Any, family_name: str | None, prompt: Prompt) -> tuple[str, str]:
    """The same for an LLM, up to where its answer begins. One without a chat template is given text to continue."""
    if tokenizer.chat_template is None:
        return around_source(_usual(prompt) if prompt.template is None else prompt.template, prompt)
    family = FAMILIES[family_name] if family_name else _ANY_CHAT_MODEL
    turns = [] if family.system is None else [{"role": "system", "content": _filled(family.system, prompt)}]
    turns.append({"role": "user", "content": _user_turn(family, prompt)})
    try:
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    except TemplateError as error:
        raise InputError(f"the model's chat template refuses the prompt: {error}") from error
    if text.count(_PLACEHOLDER) != 1:
        raise InputError("the model's chat template does not show the user's turn exactly once")
    before, after = text.split(_PLACEHOLDER)
    if after.rstrip().endswith(_THINK):  # some templates always open a thinking block
        after = after.rstrip() + END_OF_THINKING
    return before, after


def request_start(family_name: str | None, prompt: Prompt, before: str) -> int | None:
    """Where the user's turn begins in `before`. None if it words no request, so that all of it would be translated."""
    turn = _user_turn(FAMILIES[family_name] if family_name else _ANY_CHAT_MODEL, prompt)
    request = turn.partition(_PLACEHOLDER)[0].lstrip() if isinstance(turn, str) else ""
    return len(before) - len(request) if request and before.endswith(request) else None


def _user_turn(family: Family, prompt: Prompt) -> Any:
    if family.user is not None:
        template = family.user(prompt) if prompt.template is None else prompt.template
        return _PLACEHOLDER.join(around_source(template, prompt))
    if prompt.template is not None:
        raise InputError("this model's chat template writes the prompt itself, so prompt does not apply")
    codes = {f"{side}_code": _code(prompt, side) for side in ("source_lang", "target_lang")}
    return [{"type": "text", "text": _PLACEHOLDER, **codes}]


def _filled(text: str, prompt: Prompt) -> str:
    def value(field: re.Match) -> str:
        if field[1] not in _LANGUAGE_FIELDS:
            known = ", ".join(f"{{{name}}}" for name in ("source", *_LANGUAGE_FIELDS))
            raise InputError(f"the prompt has the unknown field {field[0]}; its fields are {known}")
        return language_name(_code(prompt, _LANGUAGE_FIELDS[field[1]]))

    return _FIELD.sub(value, text)


def _code(prompt: Prompt, side: str) -> str:
    if (code := getattr(prompt, side)) is None:
        raise InputError(f"{side} is missing, and the model's prompt names that language; give a code such as de")
    return code
