"""The `PreTrainedModel`: a parallel `forward` for training, and a streaming `generate`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel, PreTrainedTokenizerBase, initialization
from transformers.utils import ModelOutput

from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.passes import Passes
from laf_hf.configuration_laf import LafConfig
from laf_hf.decoding import generation
from laf_hf.decoding.generation import merge_options
from laf_hf.errors import InputError
from laf_hf.hub.card import write_card
from laf_hf.hub.folder import AUTO_MAP, PushToHubMixin, write_shim
from laf_hf.nn.attention_maps import attention_modules, output_fields, recording
from laf_hf.nn.heads import FutureGate
from laf_hf.nn.inputs import SourceBatch, token_ids
from laf_hf.nn.losses import LOSS_NAMES, guide_loss, loss_terms
from laf_hf.nn.monotonic import StopBias
from laf_hf.nn.parallel import (
    HiddenStates,
    MonotonicPass,
    PassOutput,
    draw_wait_k,
    parallel_pass,
    wait_k_delays,
    word_ends,
    word_ends_from_starts,
)
from laf_hf.nn.stacks import DecoderStack, EncoderStack, OutputLayer
from laf_hf.nn.subclasses import check_classes, initialise_unsaved, record_classes
from laf_hf.nn.transformer import Transformer
from laf_hf.nn.transport import transport_losses
from laf_hf.policies.builtin import Full, WaitK
from laf_hf.policies.selection import PolicyChoice, select_policy, stop_threshold
from laf_hf.text.vocabulary import end_marks, start_marks

IGNORED_LABEL = -100
_UPLOAD_OPTIONS = ("repo_id", "commit_message", "private", "token", "create_pr")
_BY_SOURCE_ID = ("source_word_starts", "source_stops")
_BY_TARGET_ID = ("word_ends", "word_starts", "sentence_stops", "output_bias")
_UNMARKED = "the model does not know where words end, so its lag would count tokens: call model.mark_words(tokenizer)"


@dataclass
class LafOutput(ModelOutput):
    """What `forward` returns.

    Args:
        loss: Eq. 13 and MMA's two losses, per target token.
        logits: [B, I, V].
        translation_loss, length_loss: Eq. 12 and eq. 11 per target token, detached and unweighted.
        delays: [B, I], g(i) in source tokens.
        predicted_lengths: [B, I], L_i as the length head gives it, whichever length the pass used.
        latency_loss, variance_loss: MMA's sums over sentences, per target token, detached and unweighted.
        encoder_attentions, decoder_attentions: With `output_attentions`, each layer's [B, H, J, J] and [B, H, I, I].
        cross_attentions: Likewise [B, H, I, L], over each step's pseudo full-sentence: the source read, and then the
            future positions. Source positions start with any task text, and padding is on the right.
        other_losses: ITST's two and a subclass's `extra_losses` by name, per target token and detached.
        encoder_last_hidden_state: [B, J, D], for the whole source, at the positions of `input_ids`. It comes with the
            logits or the hidden states.
        encoder_hidden_states, decoder_hidden_states: With `output_hidden_states`, each layer's input and then the
            stack's output, [B, J, D] and [B, I, D].
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    translation_loss: Tensor | None = None
    length_loss: Tensor | None = None
    delays: Tensor | None = None
    predicted_lengths: Tensor | None = None
    latency_loss: Tensor | None = None
    variance_loss: Tensor | None = None
    encoder_attentions: tuple[Tensor, ...] | None = None
    decoder_attentions: tuple[Tensor, ...] | None = None
    cross_attentions: tuple[Tensor, ...] | None = None
    other_losses: dict[str, Tensor] | None = None
    encoder_last_hidden_state: Tensor | None = None
    encoder_hidden_states: tuple[Tensor, ...] | None = None
    decoder_hidden_states: tuple[Tensor, ...] | None = None


class LafForSimultaneousTranslation(PushToHubMixin, PreTrainedModel, GenerationMixin):
    """A Transformer that translates from a growing source, with length-aware cross-attention."""

    config_class = LafConfig
    network_class: ClassVar[type[Transformer]] = Transformer
    config: LafConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    _supports_sdpa = True
    _no_split_modules = ["Layer"]
    word_ends: Tensor
    word_starts: Tensor
    source_word_starts: Tensor
    sentence_stops: Tensor
    source_stops: Tensor

    def __init__(self, config: LafConfig) -> None:
        config.validate()  # overrides given to from_pretrained have not been checked yet
        super().__init__(config)
        self.model = self.network_class(config)
        self.output_layer = OutputLayer()  # PEFT looks for it among the modules
        self.get_output_embeddings()
        # Until `mark_words` is called, every token is marked as a word.
        target = torch.ones(config.target_vocab_size, dtype=torch.bool)
        self.register_buffer("sentence_stops", ~target)
        if not config.is_converted:
            self.register_buffer("word_ends", target)
        else:
            self.register_buffer("word_starts", target)
            self.register_buffer("source_word_starts", torch.ones(config.vocab_size, dtype=torch.bool))
            self.register_buffer("source_stops", ~self.source_word_starts)
        # Left unset, Seq2SeqTrainer would write 20 here, and cut every later translation short.
        self.generation_config.max_length = (
            1 + len(config.target_prefix_ids) + config.max_target_length(config.max_source_length)
        )
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear) and not isinstance(module, OutputLayer):
            initialization.normal_(module.weight, std=(3 * module.in_features) ** -0.5)
            if module.bias is not None:
                initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=0.5 * module.embedding_dim**-0.5)
        elif isinstance(module, nn.LayerNorm):
            initialization.ones_(module.weight)
            initialization.zeros_(module.bias)
        elif isinstance(module, nn.RMSNorm):
            initialization.ones_(module.weight)
        elif isinstance(module, FutureGate):
            initialization.ones_(module.scale)
            initialization.zeros_(module.gates)
        elif isinstance(module, StopBias):
            initialization.constant_(module.bias, self.config.stop_bias)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.model.embed_tokens

    def get_output_embeddings(self) -> nn.Linear:
        self.output_layer.share(self.model.output_matrix or self.model.target_embeddings)
        return self.output_layer

    def set_output_embeddings(self, new_embeddings: Any) -> None:
        """Use the layer's weight as the output matrix. One other than the target's embedding unties the two."""
        weight = new_embeddings.weight
        if weight.shape != self.model.output_weight.shape or getattr(new_embeddings, "bias", None) is not None:
            raise InputError(f"the output layer needs a weight of {list(self.model.output_weight.shape)}, and no bias")
        if weight is not self.model.output_weight:
            self.model.output_matrix = nn.Embedding(len(weight), weight.shape[1], device="meta")
            self.model.output_matrix.weight = weight
            self.config.tie_word_embeddings = False
            if self.config.backbone is not None:
                self.config.backbone = self.config.backbone | {"untied_output": True}

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        """As in Transformers, and the marks of words follow. A target with a vocabulary of its own keeps that."""
        config = self.config
        network = self.model
        if new_num_tokens is None and pad_to_multiple_of is None:
            return network.embed_tokens
        used = config.vocab_size - config.unused_tokens if new_num_tokens is None else new_num_tokens
        if used <= (last := max(config.pad_token_id, config.decoder_start_token_id, config.eos_token_id)):
            raise InputError(f"{used} tokens leave out the special token with the id {last}")
        size = used + -used % (pad_to_multiple_of or 1)
        added = max(0, size - config.vocab_size)
        is_shared = not config.architecture.target_vocab_size
        for table in filter(None, (network.embed_tokens, network.output_matrix if is_shared else None)):
            old = table.weight.detach()
            new = old.mean(0) if mean_resizing else torch.randn(added, old.shape[1]).to(old) * old.std()
            table.weight = nn.Parameter(torch.cat((old[:size], new.expand(added, -1))), table.weight.requires_grad)
            table.num_embeddings = size
        for owner in (self, network):
            for name, values in owner.named_buffers(recurse=False):
                if name in _BY_SOURCE_ID or (is_shared and name in _BY_TARGET_ID):
                    setattr(owner, name, torch.cat((values[:size], values.new_zeros(added))))
        config.vocab_size = size
        config.unused_tokens = size - used
        return network.embed_tokens

    def get_encoder(self, modality: str | None = None) -> EncoderStack:
        return EncoderStack(self.model)

    def get_decoder(self) -> DecoderStack:
        return DecoderStack(self.model)

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """The start token and then labels [B, I] less their last, with the pad id for -100."""
        padding = ~self._is_real(labels)
        if (padding[:, 0] & ~padding[:, -1]).any():
            raise InputError('labels are padded on the left: set the tokenizer\'s padding_side to "right"')
        ids = labels.masked_fill(padding, self.config.pad_token_id)
        return functional.pad(ids[:, :-1], (1, 0), value=self.config.decoder_start_token_id)

    def mark_words(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """Record which of `tokenizer`'s ids bound a word or a sentence. The marks are saved with the weights."""
        config = self.config
        if not config.is_converted:
            target = end_marks(tokenizer)
            size = len(tokenizer) + config.unused_tokens
            marks = {"word_ends": target.boundaries}
        else:
            source = start_marks(tokenizer, config.vocab_size, target=False)
            size = config.vocab_size
            target = start_marks(tokenizer, config.target_vocab_size, target=True)
            marks = {
                "word_starts": target.boundaries,
                "source_word_starts": source.boundaries,
                "source_stops": source.stops,
            }
        expected = (config.vocab_size, config.pad_token_id, config.eos_token_id)
        found = (size, tokenizer.pad_token_id, tokenizer.eos_token_id)
        if found != expected:
            raise InputError(f"the tokenizer's size, pad id and eos id are {found}, but the model's are {expected}")
        for name, values in (marks | {"sentence_stops": target.stops}).items():
            self.get_buffer(name).zero_()[: len(values)] = torch.tensor(values)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        *,
        decoder_attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        encoder_outputs: Any = None,
        wait_k: int | None = None,
        delays: Tensor | None = None,
        lengths: Tensor | None = None,
        threshold: float | None = None,
        latency_scale: float = 1.0,
        num_items_in_batch: Tensor | int | None = None,
        return_logits: bool = True,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> LafOutput | tuple:
        """Score every target position in one pass.

        Args:
            input_ids, attention_mask: [B, J], padded on either side, with or without the task text or language tag.
            decoder_input_ids: [B, I], by default the start token and then `labels`.
            labels: [B, I], right-padded with -100 or the pad id.
            decoder_attention_mask: [B, I]. Padding must be on the right, where no real position sees it.
            inputs_embeds, decoder_inputs_embeds: [B, J, D] and [B, I, D], in place of the embeddings of the ids. Words
                end where those ids say, or without ids, where those of the nearest embeddings do.
            encoder_outputs: What `get_encoder()` returns, in place of encoding the source.
            wait_k: Use this k in place of the config's schedule.
            delays: [B, I], g(i) in source tokens, in place of any schedule.
            lengths: [B, I], L_i. By default the true length in training mode (eq. 12), else the predicted one.
            threshold: That of MMA or ITST, as in decoding. In training mode, and given none of `wait_k`, `delays` and
                `lengths` either, the pass is MMA's expectation over all stops, or ITST's curriculum.
            latency_scale: For MMA's warm-up, the share of its two losses that counts. The rest goes to a loss that
                guides the heads along a steady lag. ITST's training threshold falls from 1 to 0.5 as this rises to 1,
                and at 0 all of the source is seen.
            num_items_in_batch: What to divide the summed losses by. By default this batch's target tokens.
            return_logits: False saves the time and memory of the logits when only the loss is needed.
            use_cache: Has no effect. A cache belongs to a stream, and is not returned.
            output_attentions, output_hidden_states: Return those too. By default the config decides.
        """
        config = self.config
        if labels is None and self.training and torch.is_grad_enabled():
            raise InputError(
                "training needs labels. Trainer removes them when label_smoothing_factor or compute_loss_func is "
                "set, which would drop the length loss: use config.label_smoothing. To infer, call model.eval()"
            )
        if not isinstance(self.output_layer, OutputLayer):
            raise InputError(
                "an adapter on output_layer would have no effect, since only its weight is used. "
                f"Put {'output_matrix' if self.model.output_matrix else 'the embedding'} in modules_to_save instead"
            )
        source = self._source(input_ids, attention_mask, inputs_embeds, encoder_outputs)
        written = self._written(decoder_input_ids, decoder_attention_mask, decoder_inputs_embeds, labels)
        target = written if decoder_inputs_embeds is None else decoder_inputs_embeds
        sizes = source.sizes
        source_ends, written_ends = self._unit_ends(source.ids, source.mask, written)
        if delays is None and self.training and config.schedule != "full" and self._is_unmarked:
            warnings.warn(_UNMARKED, stacklevel=1)
        if delays is None and (wait_k is not None or not config.monotonic):
            delays = wait_k_delays(source_ends, source.mask, written_ends, self._scheduled_k(wait_k))
        if delays is not None:
            delays = delays.clamp(min=1).minimum(sizes)
        in_expectation = self.training and delays is None and lengths is None and threshold is None
        if lengths is None and self.training and config.length_aware and not config.train_on_predicted_length:
            lengths = sizes
        if threshold is not None and not config.monotonic:
            raise InputError("threshold applies only to a model with monotonic attention")
        output_attentions = config.output_attentions if output_attentions is None else output_attentions
        wants_hidden = config.output_hidden_states if output_hidden_states is None else output_hidden_states
        hidden = HiddenStates([], []) if wants_hidden else None
        needed = None if return_logits or hidden or labels is None else self._is_real(labels)

        with recording(attention_modules(self.model) if output_attentions else ()) as maps:
            if config.monotonic:
                heads = MonotonicPass(self.model, source, source_ends, target, hidden)
                if in_expectation:
                    result = heads.expected(curriculum=1 - latency_scale / 2 if latency_scale else torch.inf)
                else:
                    result = heads.decided(stop_threshold(config, threshold), delays, lengths)
            else:
                assert delays is not None
                result = parallel_pass(self.model, source, target, delays, lengths, needed, hidden)
        fields = {} if labels is None else self._losses(result, labels, sizes, num_items_in_batch, latency_scale)
        if output_attentions:
            fields |= output_fields(self.model, maps, result)
        if needed is None:
            fields["encoder_last_hidden_state"] = last = source.as_given(result.source_states)
        if hidden is not None:
            fields["encoder_hidden_states"] = (*map(source.as_given, hidden.encoder), last)
            fields["decoder_hidden_states"] = (*hidden.decoder, result.states)
        logits = self.model.logits(result.states) if return_logits else None
        output = LafOutput(logits=logits, delays=result.delays, predicted_lengths=result.predicted_lengths, **fields)
        return output if (config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    def generate(  # type: ignore[override]
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: Any = None,
        *,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        source_stream: Iterable[Any] | None = None,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        streamer: Any = None,
        **options: Any,
    ) -> Any:
        """Translate under a READ/WRITE policy. Returns ids [B, 1 + I], or a `LafGenerateOutput`.

        Args:
            inputs, input_ids, attention_mask: [B, J], whole sentences that are read a unit at a time.
            inputs_embeds: [B, J, D], as in `forward`.
            source_stream: Instead, the chunks of ids of one sentence. A chunk is pulled only on READ.
            policy, wait_k, threshold: As in `Translator.translate`.
            decoder_input_ids, decoder_attention_mask: [B, P], target prefixes to force.
            logits_processor: Called with one row at a time, for drafts as well.
            streamer: Gets each token when it is committed. One sentence only.
            options: `max_new_tokens`, `max_length`, `num_beams`, `repetition_penalty`, `no_repeat_ngram_size`,
                `return_dict_in_generate` and `output_scores`. Others are refused.
        """
        options.pop("labels", None)  # Seq2SeqTrainer passes the whole batch
        options = merge_options(self.config, self.generation_config, generation_config, **options)
        chosen = select_policy(self.config, policy, wait_k, threshold)
        if not isinstance(chosen, Full) and self._is_unmarked:
            raise InputError(_UNMARKED)
        given = [source for source in (inputs, input_ids, source_stream) if source is not None]
        embeddings = None
        if inputs_embeds is not None and source_stream is None and len(given) < 2:
            given = [token_ids(torch.as_tensor(given[0]) if given else None, inputs_embeds, self.model.embed_tokens)]
            embeddings = SourceBatch.of(self.config, *given, attention_mask, inputs_embeds).embeddings  # type: ignore
        if len(given) != 1 or (inputs_embeds is not None and embeddings is None):
            raise InputError("generate() needs exactly one of input_ids and source_stream")
        if source_stream is None:
            sources = generation.batch_sources(self.config, torch.as_tensor(given[0]), attention_mask)
        else:
            sources = [generation.checked_source(self.config, source_stream)]
        prefixes = generation.target_prefixes(self.config, decoder_input_ids, decoder_attention_mask, len(sources))
        backend = NativeBackend(self, Passes(self.model, embeddings))  # it gives each row the slot of its number
        done = generation.generate(backend, chosen, sources, prefixes, options, logits_processor, streamer)
        output = generation.as_output(done, self.config, self.device)
        return output if options["return_dict_in_generate"] else output.sequences

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, *args: Any, **kwargs: Any) -> None:
        """Save as usual, with a model card and the shim that `trust_remote_code=True` loads."""
        self.config.auto_map = AUTO_MAP
        record_classes(self)  # now, since the card names them
        push = kwargs.pop("push_to_hub", False)
        upload = {name: kwargs.pop(name) for name in _UPLOAD_OPTIONS if push and name in kwargs}
        if is_main_process:
            write_shim(save_directory)
            write_card(self.config, save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)
        if push and is_main_process:
            self.push_to_hub(upload.pop("repo_id", Path(save_directory).name), **upload)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Load as usual, but refuse what a subclass has saved. As another class it would give other translations."""
        wants_report = kwargs.pop("output_loading_info", False)
        loaded: Any = super().from_pretrained(*args, **kwargs, output_loading_info=True)
        model, report = loaded
        check_classes(model)
        initialise_unsaved(model, report["missing_keys"])
        return loaded if wants_report else model

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Do nothing, for the same reason as in `LafConfig`."""

    @property
    def _is_unmarked(self) -> bool:
        config = self.config
        if config.unit == "token" or config.pad_token_id == config.eos_token_id:
            return False
        return bool((self.word_starts if config.is_converted else self.word_ends)[config.pad_token_id])

    def _source(self, ids: Tensor | None, mask: Tensor | None, vectors: Tensor | None, encoded: Any) -> SourceBatch:
        if encoded is None:
            return SourceBatch.of(self.config, token_ids(ids, vectors, self.model.embed_tokens), mask, vectors)
        if (ids := getattr(encoded, "input_ids", None) if ids is None else ids) is None:
            raise InputError("encoder_outputs need their input_ids, which show where the words end")
        return SourceBatch.of(self.config, ids, mask).with_states(encoded[0])

    def _written(
        self, ids: Tensor | None, mask: Tensor | None, vectors: Tensor | None, labels: Tensor | None
    ) -> Tensor:
        """The decoder's input ids [B, I]."""
        if mask is not None and (mask[:, 1:] > mask[:, :-1]).any():
            raise InputError("decoder_attention_mask may hide only padding on the right")
        if ids is not None or vectors is not None:
            return token_ids(ids, vectors, self.model.target_embeddings)
        if labels is None:
            raise InputError("forward() needs labels or decoder_input_ids")
        return self.prepare_decoder_input_ids_from_labels(labels)

    def _is_real(self, labels: Tensor) -> Tensor:
        return (labels != IGNORED_LABEL) & (labels != self.config.pad_token_id)

    def _scheduled_k(self, wait_k: int | None) -> int:
        config = self.config
        if wait_k is not None:
            return WaitK(wait_k).k
        if config.schedule == "multipath" and self.training:
            return draw_wait_k(config.max_source_length)
        return config.max_source_length if config.schedule == "full" else config.wait_k

    def _unit_ends(self, source: Tensor, source_mask: Tensor, written: Tensor) -> tuple[Tensor, Tensor]:
        """The marks that `wait_k_delays` takes."""
        config = self.config
        eos = config.eos_token_id
        tag = len(config.target_prefix_ids)
        if config.unit == "token":
            source_ends = source_mask
            written_ends = torch.ones_like(written, dtype=torch.bool)
        elif not config.is_converted:
            source_ends, written_ends = word_ends(source, written, self.word_ends, eos)
        else:
            starts = self.source_word_starts[source] & (source != eos)
            source_ends, written_ends = word_ends_from_starts(starts, self.word_starts[written], 1 + tag)
        written_ends[:, : 1 + tag] = False  # the start token and the language tag
        return source_ends, written_ends

    def _losses(
        self, result: PassOutput, labels: Tensor, sizes: Tensor, count: Tensor | int | None, latency_scale: float
    ) -> dict[str, Any]:
        config = self.config
        real = self._is_real(labels)
        if count is None:
            count = real.sum().clamp(min=1)
        terms = {name: term / count for name, term in loss_terms(self.model, result, labels, real, sizes).items()}
        weights = {
            "translation_loss": 1,
            "length_loss": config.length_loss_weight,
            "latency_loss": config.latency_weight * latency_scale,
            "variance_loss": config.variance_weight * latency_scale,
        }
        transport = (
            {} if result.transport_energies is None else transport_losses(result.transport_energies, real, sizes)
        )
        extra = self.model.extra_losses(result, labels, real)
        if taken := extra.keys() & {"loss", *LOSS_NAMES, *transport}:
            raise InputError(f"extra_losses needs another name for {min(taken)}, which the model has already")
        extra = {name: term / count for name, term in (transport | extra).items()}
        loss = sum(weights[name] * term for name, term in terms.items()) + sum(extra.values())
        if result.stop_energies is not None and latency_scale < 1:
            loss += (1 - latency_scale) * guide_loss(result.stop_energies, real, sizes) / count
        others = {name: term.detach() for name, term in extra.items()}
        return {"loss": loss, "other_losses": others or None} | {name: term.detach() for name, term in terms.items()}
