"""The model's settings and their validation."""

# No `from __future__ import annotations` here: it silently turns off the type checks of @strict.
import math
import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from laf_hf.errors import InputError

FORMAT_VERSION = 4
MMA_SCHEDULES = ("mma-il", "mma-h")
MONOTONIC_SCHEDULES = (*MMA_SCHEDULES, "itst")  # the model's attention decides when to READ
SCHEDULES = ("wait-k", "multipath", "full", *MONOTONIC_SCHEDULES)
UNITS = ("word", "token")
ENCODERS = ("causal", "bidirectional")
SIZES: dict[str, dict[str, Any]] = {
    "tiny": {"d_model": 128, "ffn_dim": 256, "attention_heads": 4, "encoder_layers": 3, "decoder_layers": 3},
    "small": {"d_model": 512, "ffn_dim": 1024, "attention_heads": 4, "dropout": 0.3},
    "base": {"d_model": 512, "ffn_dim": 2048, "attention_heads": 8, "dropout": 0.3},
    "big": {"d_model": 1024, "ffn_dim": 4096, "attention_heads": 16, "dropout": 0.3},
}
# Keywords that Transformers itself hands to a config.
_FRAMEWORK_KEYS = {
    "attn_implementation",
    "auto_map",
    "experts_implementation",
    "model_type",
    "name_or_path",
    "num_labels",
    "output_attentions",
    "torch_dtype",
    "use_cache",
}


@dataclass(frozen=True)
class Backbone:
    """The contents of `LafConfig.backbone`. A field left at None follows from the config's sizes.

    Args:
        family: The original's `model_type`.
        post_norm: Normalise after each block, and not at the end of a stack.
        gated: The feed-forward block multiplies two projections, as in Flan-T5.
        position_count: Rows in a stored table of positions, which then replaces eq. 3-4.
        position_buckets, position_reach: T5's relative bias, which then replaces eq. 3-4.
        target_vocab_size: Set if the target has an embedding of its own.
        untied_output: The output matrix is not the target's embedding.
        banned_ids: Tokens that the original's generation config forbids.
    """

    family: str | None = None
    post_norm: bool = False
    rms_norm: bool = False
    norm_eps: float = 1e-5
    embedding_norm: bool = False
    bias: bool = True
    activation: str = "relu"
    gated: bool = False
    head_dim: int | None = None
    decoder_heads: int | None = None
    decoder_ffn_dim: int | None = None
    attention_scale: float | None = None
    embedding_scale: float | None = None
    output_scale: float = 1.0
    position_count: int | None = None
    position_buckets: int | None = None
    position_reach: int = 128
    target_vocab_size: int | None = None
    untied_output: bool = False
    output_bias: bool = False
    banned_ids: list[int] = field(default_factory=list)


@strict
class LafConfig(PreTrainedConfig):
    """Settings of a `LafForSimultaneousTranslation`. An unknown keyword is an error.

    The default form of LAF is the gated one, with `gated_future`, `detach_length_head` and `train_on_predicted_length`
    all true. Given any part of a form, the rest is that of the detached one, in which only the second is.

    Args:
        unused_tokens: The last ids, which only round `vocab_size` up. They have no token, and are never written.
        tie_word_embeddings: The target's embedding is the output matrix too. In a converted model `backbone` decides.
        network_class: The name of the subclass of `Transformer` that was saved. It is compared, and never imported.
        class_files: A digest of each module that held such a subclass, which tells it from another of the same name.
        length_aware: Predict the source length and attend to the unread positions. `False` is the plain baseline.
        detach_length_head: Keep the length loss's gradient out of the encoder. `False` is the paper's form.
        length_loss_weight: Weight of eq. 11 in eq. 13.
        length_loss_per_sentence: Average eq. 11 over a sentence's target steps, so that each sentence counts once.
        train_on_predicted_length: Fill to the predicted length in training too, instead of the true one (eq. 12).
        gated_future: Pass the future positions through a learned gate, which starts shut.
        bounded_gates: Keep the gates from 0 to 1, so that no attention weight is negative. False before format 4.
        fixed_future: Without `length_aware`, attend to this many future positions while the source is open.
        encoder: `causal` encodes each token once. `bidirectional` encodes the prefix anew on each READ.
        policy, threshold: The default policy's name and threshold. By default `schedule` decides.
        schedule: What each target token sees in training: `wait-k`, `multipath`, `full`, or what monotonic heads
            choose, with infinite lookback (`mma-il`) or hard (`mma-h`), or what information transport does (`itst`).
        latency_weight, variance_weight: The weights of MMA's two losses, at the scale of the published ones.
        stop_noise, stop_bias: The deviation of the training noise on a head's stop energy, and its first bias.
        wait_k: The k of the `wait-k` schedule, and the default k in decoding.
        unit: What k counts: `word` or `token`.
        max_source_length: Most source tokens in a sentence, its end included. Also N_max of eq. 7.
        max_length_ratio, max_length_margin: A translation has at most ratio x source tokens + margin tokens.
        backbone: The layout of a converted network, as in `Backbone`. Its vocabulary marks the starts of words.
        source_prefix_ids, target_prefix_ids: A task text or language tag. It is always there, and counts for no lag.
        open_suffix_ids: What a bidirectional encoder sees after a source that has not ended.
        future_vectors: How many learned vectors it sees there instead. `laf adapt` sets this and the next two.
        risk_head: The model can tell a drafted unit's risk, as the policy `learned` needs.
        pace: The source units that usually come to a target unit.
        card: What the model card says of the model's origin and scores.
    """

    model_type = "laf"
    attribute_map: ClassVar[dict[str, str]] = {
        "hidden_size": "d_model",
        "num_attention_heads": "attention_heads",
        "num_hidden_layers": "encoder_layers",
    }
    keys_to_ignore_at_inference: ClassVar[list[str]] = [
        "translation_loss",
        "length_loss",
        "latency_loss",
        "variance_loss",
        "delays",
        "predicted_lengths",
        "encoder_attentions",
        "decoder_attentions",
        "cross_attentions",
        "other_losses",
        "encoder_last_hidden_state",
        "encoder_hidden_states",
        "decoder_hidden_states",
    ]

    gives_attention: ClassVar[bool] = True

    format_version: int = FORMAT_VERSION
    vocab_size: int = 32000
    unused_tokens: int = 0
    tie_word_embeddings: bool = True
    network_class: str | None = None
    class_files: dict[str, str] = field(default_factory=dict)
    d_model: int = 512
    ffn_dim: int = 2048
    attention_heads: int = 8
    encoder_layers: int = 6
    decoder_layers: int = 6
    dropout: float | int = 0.1
    label_smoothing: float | int = 0.1

    length_aware: bool = True
    detach_length_head: bool | None = None
    length_loss_weight: float | int = 1.0
    length_loss_per_sentence: bool = False
    train_on_predicted_length: bool | None = None
    gated_future: bool | None = None
    bounded_gates: bool = True
    fixed_future: int = 0

    latency_weight: float | int = 0.1
    variance_weight: float | int = 0.0
    stop_noise: float | int = 2.0
    stop_bias: float | int = -2.0

    encoder: str = "causal"
    backbone: dict[str, Any] | None = None
    source_prefix_ids: list[int] = field(default_factory=list)
    target_prefix_ids: list[int] = field(default_factory=list)
    open_suffix_ids: list[int] = field(default_factory=list)
    future_vectors: int = 0
    risk_head: bool = False
    pace: float | int = 1.0
    card: dict[str, Any] = field(default_factory=dict)

    policy: str | None = None
    threshold: float | int | None = None
    schedule: str = "wait-k"
    wait_k: int = 3
    unit: str = "word"
    max_source_length: int = 256
    max_length_ratio: float | int = 2.0
    max_length_margin: int = 10

    source_lang: str | None = None
    target_lang: str | None = None
    pad_token_id: int = 0
    decoder_start_token_id: int = 1
    eos_token_id: int = 2
    bos_token_id: int | None = 1
    is_encoder_decoder: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        # A newer format has settings that we do not know, so its version is the cause to name.
        self.validate_format()
        self._complete_form()
        if self.format_version < 4:  # those models were trained with free gates, and some rely on negative ones
            self.bounded_gates = False
        if (self.backbone or {}).get("untied_output"):
            self.tie_word_embeddings = False
        known = _FRAMEWORK_KEYS | self.attribute_map.keys()
        if unknown := [key for key in kwargs if key not in known and not key.startswith("_")]:
            message = f"LafConfig has no setting {', '.join(unknown)}"
            if self.transformers_version is None:
                raise InputError(message)
            # A saved config must open, whatever its owner or a later Transformers has added to it.
            warnings.warn(message, stacklevel=2)
        super().__post_init__(**kwargs)

    def _complete_form(self) -> None:
        """A stored config names at least one part, so a model from before the gate never gets one."""
        parts = {self.gated_future, self.detach_length_head, self.train_on_predicted_length}
        is_default = self.length_aware and parts == {None} and not self.length_loss_per_sentence
        if self.gated_future is None:
            self.gated_future = is_default
        if self.train_on_predicted_length is None:
            self.train_on_predicted_length = is_default
        if self.detach_length_head is None:
            self.detach_length_head = True

    @classmethod
    def from_size(cls, size: str, **settings: Any) -> "LafConfig":
        """The config of size `tiny`, `small`, `base` or `big`, with `settings` on top."""
        if size not in SIZES:
            raise InputError(f"size must be one of {', '.join(SIZES)}, not {size!r}")
        return cls(**SIZES[size] | settings)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoConfig") -> None:
        """Do nothing: Transformers would copy this file into the next checkpoint, in place of our shim."""

    @property
    def architecture(self) -> Backbone:
        return Backbone(**self.backbone or {})

    @property
    def is_converted(self) -> bool:
        """A converted model's vocabulary marks the starts of words, and our own marks their ends."""
        return self.backbone is not None

    @property
    def monotonic(self) -> bool:
        return self.schedule in MONOTONIC_SCHEDULES

    @property
    def attends_to_future(self) -> bool:
        """A hard head has no soft attention for the future positions to enter."""
        return (self.length_aware or self.fixed_future > 0) and self.schedule != "mma-h"

    @property
    def target_vocab_size(self) -> int:
        return self.architecture.target_vocab_size or self.vocab_size

    def max_target_length(self, source_tokens: int) -> int:
        """The most tokens that may be written from `source_tokens` tokens of source."""
        return int(self.max_length_ratio * source_tokens) + self.max_length_margin

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        """Always in the newest format, whichever it was loaded from."""
        self.format_version = FORMAT_VERSION
        super().save_pretrained(*args, **kwargs)

    def validate_format(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"the checkpoint has format {self.format_version} and this laf-hf reads up to {FORMAT_VERSION}: "
                "upgrade laf-hf"
            )

    def validate_choices(self) -> None:
        for name, choices in (("schedule", SCHEDULES), ("unit", UNITS), ("encoder", ENCODERS)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.monotonic and self.encoder != "causal":
            raise InputError(f"{self.schedule} needs the causal encoder: a head cannot stay at a state that changes")
        if self.fixed_future and self.length_aware:
            raise InputError("fixed_future takes the place of the predicted length, so length_aware must be false")
        if self.future_vectors and self.encoder == "causal":
            raise InputError("future_vectors need the bidirectional encoder: a causal one does not look ahead")

    def validate_ranges(self) -> None:
        sizes = ("d_model", "ffn_dim", "attention_heads", "encoder_layers", "decoder_layers")
        least = dict.fromkeys((*sizes, "wait_k", "max_length_margin", "format_version"), 1)
        least |= {"max_source_length": 2, "max_length_ratio": 0, "length_loss_weight": 0, "fixed_future": 0}
        least |= {"unused_tokens": 0}
        least |= {"latency_weight": 0, "variance_weight": 0, "stop_noise": 0, "future_vectors": 0, "pace": 0}
        for name, bound in least.items():
            if not getattr(self, name) >= bound:
                raise InputError(f"{name} must be at least {bound}, not {getattr(self, name)}")
        for name in ("length_loss_weight", "latency_weight", "variance_weight", "stop_noise", "stop_bias", "pace"):
            if not math.isfinite(getattr(self, name)):
                raise InputError(f"{name} must be finite, not {getattr(self, name)}")
        below = dict.fromkeys(("pad_token_id", "decoder_start_token_id", "eos_token_id"), self.vocab_size)
        for name, bound in (below | {"dropout": 1, "label_smoothing": 1}).items():
            if not 0 <= getattr(self, name) < bound:
                raise InputError(f"{name} must be at least 0 and below {bound}, not {getattr(self, name)}")
        if self.d_model % 2 or (self.d_model % self.attention_heads and not self.architecture.head_dim):
            raise InputError(f"d_model ({self.d_model}) must be even and a multiple of attention_heads")
