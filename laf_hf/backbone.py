"""How a converted network differs from our own. The defaults describe our own."""

from dataclasses import dataclass, field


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
