"""`Backend` for any `AutoModelForSeq2SeqLM`, through its stock class."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from laf_hf.backends.base import Needs, Prompt, Scores, Slot, Source
from laf_hf.backends.prompt_ids import PromptTokenizer
from laf_hf.backends.stock import StockBackend, last_scores


@dataclass
class _State:
    tokenize: PromptTokenizer
    prompt: Any = None
    encoded: Any = None


class Seq2SeqBackend(StockBackend[_State]):
    """Encodes the source again at each READ, and decodes the whole target again at each step.

    The decoder has no cache: stock caches cannot follow a source that grows, and some classes that have one silently
    drop all but the last of several new tokens.
    """

    def open(self, prompt: Prompt) -> Slot:
        return self._seat(_State(self._render(prompt)))

    def fork(self, slot: Slot, origin: Self | None = None) -> Slot:
        return self._seat(replace((origin or self)._states[slot]))

    def _read(self, state: _State, source: Source) -> None:
        state.prompt = state.tokenize(source.words)
        ids = torch.tensor([state.prompt.ids], device=self.model.device)
        state.encoded = self.model.get_encoder()(input_ids=ids, attention_mask=torch.ones_like(ids), return_dict=True)

    def _score(self, state: _State, target: list[int], start: int, needs: Needs) -> Scores:
        source = torch.tensor([state.prompt.ids], device=self.model.device)
        inputs = source.new_tensor([[*self.vocabulary.start_ids, *target]])
        output = self.model(
            # FSMT builds no causal mask unless it sees the source's ids, though it does not encode them again.
            input_ids=source,
            attention_mask=torch.ones_like(source),
            encoder_outputs=state.encoded,
            decoder_input_ids=inputs,
            decoder_attention_mask=torch.ones_like(inputs),  # or a start token that is the pad token might be hidden
            use_cache=False,
            output_attentions=needs.attention,
            output_hidden_states=needs.state,
        )
        states, layers = output.get("decoder_hidden_states"), output.get("cross_attentions") or ()
        middle = layers[len(layers) // 2 :][:1]
        return last_scores(len(target) - start + 1, state.prompt, output.logits, states, middle, needs)
