"""A model of which we have only the tokenizer and the configs."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from laf_hf.backends.base import RemoteBackend
from laf_hf.backends.llm.chat import Chat, ChatRuntime
from laf_hf.backends.runtime import ModelSpec
from laf_hf.backends.served.backend import ServedBackend
from laf_hf.backends.served.client import Refused
from laf_hf.backends.served.servers import Request, Server
from laf_hf.backends.served.spelling import BROKEN, Spelling, Step
from laf_hf.configuration_stock import StockConfig
from laf_hf.errors import InputError
from laf_hf.nn.heads import RiskHead
from laf_hf.policies.selection import select_policy

logger = logging.getLogger(__name__)

_TRIAL_SOURCE = ["Good", " morning", " everyone"]
_TRIAL_TOKENS = 4
_TOLERATED_TOKENS = 2


@dataclass
class ServedModel:
    """It stands where a runtime has its Transformers model, and the runtimes of all targets share it.

    Attributes:
        gives_probability: None until the server has been tried.
        adds_start_token: The server puts one before a text, so the text may not have its own.
    """

    server: Server
    config: Any
    generation_config: Any
    gives_probability: bool | None = None
    adds_start_token: bool = False

    def eval(self) -> Self:
        return self


class ServedRuntime(ChatRuntime):
    model: ServedModel

    def __init__(self, model: ServedModel, spec: ModelSpec) -> None:
        self._size = max(len(spec.tokenizer), getattr(spec.config, "vocab_size", None) or 0)
        super().__init__(model, spec, self._size)
        self.server = model.server
        self.spelling = Spelling(spec.tokenizer)
        self._end_ids_in_order = sorted(self.vocabulary.end_ids)
        self._end_texts = [text for token in self._end_ids_in_order if (text := self.spelling.text_of([token]))]
        if model.gives_probability is None:
            self._try_server()
        self.config.is_served = True
        self.config.gives_probability = bool(model.gives_probability)

    def backend(self) -> RemoteBackend:
        return ServedBackend(self)

    @cached_property
    def inner_tokens(self) -> list[int]:
        """Those that start no word."""
        return [token for token, starts in enumerate(self.vocabulary.target.boundaries) if not starts]

    def prompt_for(self, chat: Chat, words: Sequence[str]) -> list[int] | str:
        if self.server.takes_ids:
            return chat.tokenize(words, chat.preface).ids
        text = chat.tokenize.text(words, chat.preface)
        return text.removeprefix(self.tokenizer.bos_token) if self.model.adds_start_token else text

    def continued(self, chat: Chat, prompt: list[int] | str, answer: Sequence[int]) -> list[int] | str:
        """The prompt, and the answer so far. That opens with the chat's preamble, whose control tokens are meant."""
        if not isinstance(prompt, str):
            return [*prompt, *answer]
        preamble, target = answer[: len(chat.preamble)], answer[len(chat.preamble) :]
        return prompt + self.spelling.text_of(preamble) + chat.tokenize.escaped(self.spelling.text_of(target))

    def stops(self, is_by_line: bool) -> tuple[list[int], list[str]]:
        """The ids and the texts that end an answer."""
        ids = self._end_ids_in_order
        if is_by_line and self.server.decodes_answer_alone:
            ids = ids + sorted(self.vocabulary.line_breaks)
        return ids, ["\n"] * is_by_line + self._end_texts

    def checked(self, steps: list[Step]) -> list[Step]:
        """A server with more tokens than our tokenizer has another model."""
        if any(not 0 <= token < self._size for step in steps for token in step.probabilities or [step.token]):
            raise self._mismatch()
        return steps

    def restore(self, saved: StockConfig) -> None:
        """A saved policy may need more than a server gives."""
        default = self.config.policy
        super().restore(saved)
        try:
            select_policy(self.config)
        except InputError:
            self.config.policy = default
            self.config.threshold = None

    def set_risk_head(self, head: RiskHead) -> None:
        """It was trained on attention, so it stays unused."""

    def share_model(self) -> Any:
        raise InputError(f"the model runs on the server at {self.server.client.root}, so its weights are not here")

    def replace_model(self, model: Any) -> None:
        self.share_model()

    def save(self, folder: str | Path, max_shard_size: int | str) -> None:
        self.share_model()

    def other_facts(self) -> tuple[Any, ...]:
        server = self.server
        prompt_ids = self.prompt_tokenizer(self.prompt)([]).ids
        return server.client.root, server.name, server.model, self.config.to_json_string(), prompt_ids

    def _embeddings(self) -> int:
        return self._size

    def _try_server(self) -> None:
        """One short request shows what it gives and whether it has our tokenizer, and makes it load the model."""
        chat = Chat(self, self.prompt)
        request = Request(self.prompt_for(chat, _TRIAL_SOURCE), _TRIAL_TOKENS, with_probabilities=True)
        try:
            reply = self.server.fetch(request)
        except Refused as refusal:
            if refusal.status not in (400, 422):
                raise
            reply = self.server.fetch(request._replace(with_probabilities=False))
        self.model.gives_probability = reply.has_probabilities
        if self.server.takes_ids:
            ids = [step.token for step in self.checked(list(self.spelling.steps(reply, False)))]
            # Servers differ in which of these they show.
            unsure = "|".join([*map(re.escape, map(str, self.tokenizer.added_tokens_decoder.values())), BROKEN, r"\s"])
            if re.sub(unsure, "", self.spelling.text_of(ids)) != re.sub(unsure, "", reply.text):
                raise self._mismatch()
        elif reply.prompt_tokens:
            ids = chat.tokenize(_TRIAL_SOURCE).ids
            has_start_token = self.tokenizer.bos_token and str(request.prompt).startswith(self.tokenizer.bos_token)
            self.model.adds_start_token = bool(has_start_token) and reply.prompt_tokens == len(ids) + 1
            if abs(reply.prompt_tokens - len(ids)) > _TOLERATED_TOKENS:
                if self.server.is_guess:
                    raise self._mismatch()
                text = "The server makes %d tokens of a prompt, and the tokenizer of '%s' makes %d. Is %s that model?"
                logger.warning(text, reply.prompt_tokens, self.name, len(ids), self.server.model)

    def _mismatch(self) -> InputError:
        return InputError(
            f"the server's model {self.server.model!r} does not have the tokenizer of '{self.name}': "
            "name the model that the server runs"
        )
