"""From a `Prompt` to the text around the source, and to the ids that the stock model would be given."""

import re
from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from laf_hf.backends.base import Prompt
from laf_hf.errors import InputError, MissingLanguage
from laf_hf.text.languages import language_name, language_tag

SOURCE = "{source}"
_FIELD = re.compile(r"\{(\w*)\}")  # other braces, as in JSON, are text
_LANGUAGE_FIELDS = {"source_language": "source_lang", "target_language": "target_lang"}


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
    return with_language_names(before, prompt), with_language_names(after, prompt)


def task_template(template: str) -> str:
    """A sequence-to-sequence model's prompt may also be a bare prefix, such as `translate English to German:`."""
    return f"{template.strip()} {SOURCE}".lstrip() if isinstance(template, str) and SOURCE not in template else template


def around_task(prompt: Prompt) -> tuple[str, str]:
    """The text around the source of a T5 that is given a prompt."""
    return around_source(task_template(str(prompt.template)), with_language_tags(prompt))


def with_language_names(text: str, prompt: Prompt) -> str:
    def value(field: re.Match) -> str:
        if field[1] not in _LANGUAGE_FIELDS:
            known = ", ".join(f"{{{name}}}" for name in ("source", *_LANGUAGE_FIELDS))
            raise InputError(f"the prompt has the unknown field {field[0]}; its fields are {known}")
        return language_name(language_code(prompt, _LANGUAGE_FIELDS[field[1]]))

    return _FIELD.sub(value, text)


def language_code(prompt: Prompt, side: str) -> str:
    if (code := getattr(prompt, side)) is None:
        raise MissingLanguage(side, "the model's prompt names that language, so give a code such as de")
    return code


class PromptIds(NamedTuple):
    """`places` [K] are those of the source's tokens among `ids`, and `units` [K] their words, counted from 1."""

    ids: list[int]
    places: np.ndarray
    units: np.ndarray


def control_tokens(tokenizer: Any) -> dict[str, int]:
    """The special tokens, and the other added ones that the chat template writes, such as `<think>`."""
    template = str(getattr(tokenizer, "chat_template", None) or "")
    added = tokenizer.added_tokens_decoder
    found = {str(token): index for index, token in added.items() if token.special or str(token) in template}
    return {text: index for text, index in found.items() if len(text.strip()) > 1}


class PromptTokenizer:
    """The whole text goes through the tokenizer at once, since tokens may span the edges of the source.

    Args:
        before, after: The text around the source.
        lead, trail: Ids around all that.
        request_start: The place in `before` for a preface, if the prompt can take one.
    """

    def __init__(
        self,
        tokenizer: Any,
        before: str,
        after: str,
        lead: Sequence[int] = (),
        trail: Sequence[int] = (),
        request_start: int | None = None,
    ) -> None:
        self.request_start = request_start
        # Whether control tokens are split is a switch inside the tokenizer, which its other users set the other way.
        self._tokenizer = deepcopy(tokenizer)
        self._before = before
        self._after = after
        self._lead = lead
        self._trail = trail
        self._control = re.compile("|".join(map(re.escape, control_tokens(tokenizer))) or "(?!)")
        self.tokens_after = len(self._tokenized(after)["input_ids"]) + len(trail)

    def __call__(self, words: Sequence[str], preface: str = "") -> PromptIds:
        source = "".join(words).lstrip()
        at = self.request_start or 0
        before = self._before[:at] + preface + self._before[at:]
        text = before + source + self._after
        first = len(before)
        # A user's text that spells a control token is cut inside it, so that it stays text.
        given = (at, preface), (first, source)
        cuts = [start + match.start() + 1 for start, part in given for match in self._control.finditer(part)]
        ids = list(self._lead)
        token_ends = [0] * len(self._lead)
        for start, stop in pairwise([0, *cuts, len(text)]):
            piece = self._tokenized(text[start:stop])
            ids += piece["input_ids"]
            # A token belongs to the word in which it ends. One that runs on into the prompt belongs to the last word.
            last = first + len(source) - start
            spans = piece.get("offset_mapping", ())
            token_ends += [start + (min(end, last) if begin < last else end) for begin, end in spans]
        ends = np.array(token_ends)
        places = np.flatnonzero((ends > first) & (ends <= first + len(source)))
        word_ends = np.array(list(accumulate(map(len, words)))) + first + len(source) - sum(map(len, words))
        return PromptIds([*ids, *self._trail], places, np.searchsorted(word_ends, ends[places]) + 1)

    def text(self, words: Sequence[str], preface: str = "") -> str:
        """The same as text, without `lead` and `trail`, for a program that tokenises it itself."""
        at = self.request_start or 0
        source = "".join(words).lstrip()
        return self._before[:at] + self.escaped(preface) + self._before[at:] + self.escaped(source) + self._after

    def escaped(self, text: str) -> str:
        """With a space of no width in whatever spells a control token, so that it stays text."""
        return self._control.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def _tokenized(self, text: str) -> Any:
        offsets = {"return_offsets_mapping": True} if self._tokenizer.is_fast else {}
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=False, verbose=False, **offsets)


def added_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that a tokenizer puts before and after any text."""
    bare, framed = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
    start = next(index for index in range(len(framed)) if framed[index : index + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]
