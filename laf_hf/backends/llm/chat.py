"""What an LLM in this process shares with one on a server: a sentence's prompt, and the limits that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from laf_hf.backends.base import Context, Prompt, Source
from laf_hf.backends.llm.prompts import (
    END_OF_THINKING,
    THINKING,
    around_chat_source,
    family_of,
    preamble_pattern,
    preface,
    request_start,
)
from laf_hf.backends.prompts import PromptTokenizer, added_ids, control_tokens, with_language_tags
from laf_hf.backends.runtime import ModelSpec
from laf_hf.backends.stock import SLACK, StockRuntime
from laf_hf.text.words import LineCodec

LONGEST_PREAMBLE = 48  # tokens


class ChatRuntime(StockRuntime):
    """For a decoder-only model with `logits` logits."""

    def __init__(self, model: Any, spec: ModelSpec, logits: int) -> None:
        super().__init__(model, spec)
        tokenizer = spec.tokenizer
        config = self.config
        # Whatever marks a turn in the prompt also ends the answer, even if the model's configs do not list it.
        turn_marks = set(control_tokens(tokenizer).values()) & set(self.prompt_tokenizer(self.prompt)([]).ids)
        end_ids = self._end_ids() | (turn_marks - {tokenizer.unk_token_id})
        self.vocabulary = self._vocabulary(logits, end_ids, by_line=True)
        self.codec = LineCodec(tokenizer, config, end_ids)
        if (free := self._free_positions()) is not None:  # the source and the target share them
            free -= min(LONGEST_PREAMBLE + SLACK, free // 4)
            config.max_source_length = min(config.max_source_length, free // 3)
            spare = free - config.max_source_length - config.max_target_length(config.max_source_length)
            config.preface_capacity = max(0, min(config.preface_capacity, spare))
            config.target_capacity = free - config.max_source_length - config.preface_capacity

    @classmethod
    def accepts(cls, spec: ModelSpec) -> bool:
        return not spec.config.is_encoder_decoder

    @classmethod
    def check(cls, spec: ModelSpec) -> None:
        around_chat_source(spec.tokenizer, family_of(spec.config, spec.tokenizer), with_language_tags(spec.prompt))

    def _make_prompt_tokenizer(self, prompt: Prompt) -> PromptTokenizer:
        # A chat template writes the start token itself, and a second one would harm.
        lead = added_ids(self.tokenizer)[0] if self.tokenizer.chat_template is None else []
        family = family_of(self.model.config, self.tokenizer)
        before, after = around_chat_source(self.tokenizer, family, prompt)
        return PromptTokenizer(self.tokenizer, before, after, lead, request_start=request_start(family, prompt, before))


@dataclass
class Chat:
    """The prompt of one sentence.

    Attributes:
        preamble: What the model says before its translation. It counts as part of the prompt.
    """

    runtime: ChatRuntime
    languages: Prompt
    context: Context = field(default_factory=Context)
    preface: str = ""
    source_has_colon: bool = False
    preamble: list[int] = field(default_factory=list)

    @property
    def tokenize(self) -> PromptTokenizer:
        return self.runtime.prompt_tokenizer(self.languages)

    def read(self, source: Source) -> None:
        tokenize = self.tokenize
        if source.context != self.context and tokenize.request_start is not None:
            most = len(tokenize([]).ids) + self.runtime.config.preface_capacity
            self.context = source.context
            self.preface = preface(source.context, lambda text: len(tokenize([], text).ids) <= most)
        self.source_has_colon = any(":" in word or "：" in word for word in source.words)

    def extend_preamble(self, first_token: int, token_after: Callable[[list[int]], int]) -> bool:
        """Follow the answer for as long as it may be a preamble, and keep it if it is. Most stop at one token."""
        tokenizer = self.runtime.tokenizer
        pattern = preamble_pattern(self.languages, self.source_has_colon)
        ids = [first_token]
        while len(self.preamble + ids) <= LONGEST_PREAMBLE:
            if not (match := pattern.fullmatch(text := tokenizer.decode(ids), partial=True)):
                break
            if not match.partial:
                closing = END_OF_THINKING if THINKING.fullmatch(text) else ""
                self.preamble = self.preamble + ids + tokenizer.encode(closing, add_special_tokens=False)
                return True
            if ids[-1] in self.runtime.vocabulary.end_ids:
                break
            ids.append(token_after(self.preamble + ids))
        return False
