"""The `PreTrainedModel`: a parallel `forward` for training, and a streaming `generate`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel, PreTrainedTokenizerBase, initialization
from transformers.utils import ModelOutput

from laf_hf.configuration_laf import LafConfig
from laf_hf.decoding import generation
from laf_hf.decoding.options import merge_options
from laf_hf.decoding.row import Rules
from laf_hf.hub.shim import AUTO_MAP, write_shim
from laf_hf.nn.length import full_lengths
from laf_hf.nn.losses import translation_loss
from laf_hf.nn.schedules import draw_wait_k, wait_k_delays
from laf_hf.nn.transformer import Transformer
from laf_hf.policies._base import Policy
from laf_hf.policies._selection import select_policy
from laf_hf.policies.wait_k import WaitK
from laf_hf.text.tokenizer import token_marks

IGNORED_LABEL = -100


@dataclass
class LafOutput(ModelOutput):
    """What `forward` returns.

    Args:
        loss: Eq. 13 per target token.
        logits: [B, I, V].
        translation_loss, length_loss: Eq. 12 and eq. 11 per target token, detached and unweighted.
        delays: [B, I], g(i) in source tokens.
        predicted_lengths: [B, I], L_i as the length head gives it, whichever length the pass used.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    translation_loss: Tensor | None = None
    length_loss: Tensor | None = None
    delays: Tensor | None = None
    predicted_lengths: Tensor | None = None


class LafForSimultaneousTranslation(PreTrainedModel, GenerationMixin):
    """A Transformer that translates from a growing source, with length-aware cross-attention."""

    config_class = LafConfig
    config: LafConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    _supports_sdpa = True
    _no_split_modules = ["Layer"]
    word_ends: Tensor
    sentence_stops: Tensor

    def __init__(self, config: LafConfig) -> None:
        config.validate()  # overrides given to from_pretrained have not been checked yet
        super().__init__(config)
        self.model = Transformer(config)
        # Until `mark_words` is called, each token is a word.
        word_ends = torch.ones(config.vocab_size, dtype=torch.bool)
        self.register_buffer("word_ends", word_ends)
        self.register_buffer("sentence_stops", ~word_ends)
        # Left unset, Seq2SeqTrainer would write 20 here, and cut every later translation short.
        self.generation_config.max_length = 1 + config.max_target_length(config.max_source_length)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            initialization.normal_(module.weight, std=(3 * module.in_features) ** -0.5)
            if module.bias is not None:
                initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=0.5 * module.embedding_dim**-0.5)
        elif isinstance(module, nn.LayerNorm):
            initialization.ones_(module.weight)
            initialization.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.model.embed_tokens

    def mark_words(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """Record which of `tokenizer`'s ids end a word or a sentence. The marks are saved with the weights."""
        word_ends, sentence_stops = token_marks(tokenizer)
        expected = (self.config.vocab_size, self.config.pad_token_id, self.config.eos_token_id)
        found = (len(tokenizer), tokenizer.pad_token_id, tokenizer.eos_token_id)
        if found != expected:
            raise ValueError(f"the tokenizer's size, pad id and eos id are {found}, but the model's are {expected}")
        self.word_ends.copy_(torch.tensor(word_ends))
        self.sentence_stops.copy_(torch.tensor(sentence_stops))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        *,
        wait_k: int | None = None,
        delays: Tensor | None = None,
        lengths: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_logits: bool = True,
        return_dict: bool | None = None,
    ) -> LafOutput | tuple:
        """Score every target position in one pass.

        Args:
            input_ids, attention_mask: [B, J], padded on either side.
            decoder_input_ids: [B, I], by default the start token and then `labels`.
            labels: [B, I], right-padded with -100 or the pad id.
            wait_k: Use this k in place of the config's schedule.
            delays: [B, I], g(i) in source tokens, in place of any schedule.
            lengths: [B, I], L_i. By default the true length in training mode (eq. 12), else the predicted one.
            num_items_in_batch: What to divide the summed losses by. By default this batch's target tokens.
            return_logits: False saves the time and memory of the logits when only the loss is needed.
        """
        config = self.config
        if labels is None and self.training and torch.is_grad_enabled():
            raise ValueError(
                "training needs labels. Trainer removes them when label_smoothing_factor or compute_loss_func is "
                "set, which would drop the length loss: use config.label_smoothing. To infer, call model.eval()"
            )
        input_ids, source_mask = self._right_padded(input_ids, attention_mask)
        if decoder_input_ids is None:
            decoder_input_ids = self._shifted(labels)
        source_lengths = source_mask.sum(1, keepdim=True)
        if delays is None:
            delays = self._scheduled_delays(input_ids, source_mask, decoder_input_ids, wait_k)
        delays = delays.clamp(min=1).minimum(source_lengths)

        source = self.model.encode(input_ids)
        finished = input_ids.gather(1, delays - 1) == config.eos_token_id
        length_logits = self._length_logits(source)
        if length_logits is None:
            predicted = lengths = delays
        else:
            predicted = full_lengths(length_logits.argmax(-1).gather(1, delays - 1) + 1, delays, finished)
            if lengths is None:
                lengths = source_lengths if self.training and not config.train_on_predicted_length else predicted
            lengths = full_lengths(lengths, delays, finished)
        states = self.model.decode(decoder_input_ids, source, delays, lengths)

        losses = {}
        if labels is not None:
            losses = self._losses(states, labels, length_logits, delays, source_lengths, num_items_in_batch)
        logits = self.model.logits(states) if return_logits else None
        output = LafOutput(logits=logits, delays=delays, predicted_lengths=predicted, **losses)
        return output.to_tuple() if return_dict is False else output

    def generate(  # type: ignore[override]
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: Any = None,
        *,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        source_stream: Iterable[Any] | None = None,
        policy: str | Policy | None = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        streamer: Any = None,
        **options: Any,
    ) -> Any:
        """Translate greedily under a READ/WRITE policy. Returns ids [B, 1 + I], or a `LafGenerateOutput`.

        Args:
            inputs, input_ids, attention_mask: [B, J], whole sentences that are read a unit at a time.
            source_stream: Instead, the chunks of ids of one sentence. A chunk is pulled only on READ.
            policy, wait_k, threshold: As in `Translator.translate`.
            decoder_input_ids, decoder_attention_mask: [B, P], target prefixes to force.
            logits_processor: Called with one row at a time, for drafts as well.
            streamer: Gets each token when it is committed. One sentence only.
            options: `max_new_tokens`, `max_length` and `return_dict_in_generate`. Any other is refused.
        """
        options.pop("labels", None)  # Seq2SeqTrainer passes the whole batch
        options = merge_options(self.config, self.generation_config, generation_config, **options)
        chosen = select_policy(self.config, policy, wait_k, threshold)
        given = [source for source in (inputs, input_ids, source_stream) if source is not None]
        if len(given) != 1:
            raise ValueError("generate() needs exactly one of input_ids and source_stream")
        if source_stream is None:
            sources = generation.batch_sources(self.config, torch.as_tensor(given[0]), attention_mask)
        else:
            sources = [generation.checked_source(self.config, source_stream)]
        prefixes = generation.target_prefixes(self.config, decoder_input_ids, decoder_attention_mask, len(sources))
        output = generation.generate(
            self.model, self._rules(), chosen, sources, prefixes, options, logits_processor, streamer
        )
        return output if options["return_dict_in_generate"] else output.sequences

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, *args: Any, **kwargs: Any) -> None:
        """Save as usual, with the shim that `trust_remote_code=True` loads."""
        self.config.auto_map = AUTO_MAP
        if is_main_process:
            write_shim(save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Do nothing, for the same reason as in `LafConfig`."""

    def _rules(self) -> Rules:
        return Rules(self.config, self.word_ends.tolist(), self.sentence_stops.tolist())

    def _right_padded(self, input_ids: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        mask = input_ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()
        lengths = mask.sum(1)
        if lengths.min() < 1 or lengths.max() > self.config.max_source_length:
            raise ValueError(f"each source needs 1 to max_source_length ({self.config.max_source_length}) tokens")
        order = (~mask).long().argsort(dim=1, stable=True)
        return input_ids.gather(1, order), mask.gather(1, order)

    def _shifted(self, labels: Tensor | None) -> Tensor:
        if labels is None:
            raise ValueError("forward() needs labels or decoder_input_ids")
        padding = (labels == IGNORED_LABEL) | (labels == self.config.pad_token_id)
        if (padding[:, 0] & ~padding[:, -1]).any():
            raise ValueError('labels are padded on the left: set the tokenizer\'s padding_side to "right"')
        ids = labels.masked_fill(padding, self.config.pad_token_id)
        return functional.pad(ids[:, :-1], (1, 0), value=self.config.decoder_start_token_id)

    def _scheduled_delays(self, source: Tensor, source_mask: Tensor, written: Tensor, wait_k: int | None) -> Tensor:
        config = self.config
        if wait_k is not None:
            k = WaitK(wait_k).k
        elif config.schedule == "full":
            k = config.max_source_length
        elif config.schedule == "multipath" and self.training:
            k = draw_wait_k(config.max_source_length)
        else:
            k = config.wait_k
        if config.unit == "word":
            # The end of the sentence belongs to the last word.
            source_ends = self.word_ends[source] & (source.roll(-1, 1) != config.eos_token_id)
            written_ends = self.word_ends[written]
        else:
            source_ends, written_ends = source_mask, torch.ones_like(written, dtype=torch.bool)
        written_ends[:, 0] = False  # the start token
        return wait_k_delays(source_ends, source_mask, written_ends, k)

    def _length_logits(self, source: Tensor) -> Tensor | None:
        """Eq. 7 for every prefix of the states [B, J, D]: [B, J, max_source_length]."""
        if self.model.length_head is None:
            return None
        if self.config.detach_length_head:
            source = source.detach()
        counts = torch.arange(1, source.shape[1] + 1, device=source.device)
        return self.model.length_head((source.float().cumsum(1) / counts[:, None]).to(source.dtype))

    def _losses(
        self,
        states: Tensor,
        labels: Tensor,
        length_logits: Tensor | None,
        delays: Tensor,
        source_lengths: Tensor,
        count: Tensor | int | None,
    ) -> dict[str, Tensor]:
        real = (labels != IGNORED_LABEL) & (labels != self.config.pad_token_id)
        if count is None:
            count = real.sum().clamp(min=1)
        weight = self.model.embed_tokens.weight
        translation = translation_loss(states[real], weight, labels[real], self.config.label_smoothing) / count
        losses = {"loss": translation, "translation_loss": translation.detach()}
        if length_logits is not None:
            true_class = (source_lengths - 1)[..., None].expand(-1, length_logits.shape[1], 1)
            by_prefix = length_logits.log_softmax(-1, dtype=torch.float32).gather(2, true_class)[..., 0]
            length = -(by_prefix.gather(1, delays - 1) * real).sum() / count
            losses |= {"loss": translation + self.config.length_loss_weight * length, "length_loss": length.detach()}
        return losses
