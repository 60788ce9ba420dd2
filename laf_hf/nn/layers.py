"""The pre-norm Transformer layer of both stacks."""

from collections.abc import Callable

from torch import Tensor, nn

from laf_hf.nn.attention import Attention
from laf_hf.nn.dropout import Dropout


class Layer(nn.Module):
    """Self-attention, cross-attention if `cross`, and a feed-forward block."""

    def __init__(self, width: int, heads: int, ffn_dim: int, dropout: float, cross: bool) -> None:
        super().__init__()
        self.self_norm = nn.LayerNorm(width)
        self.self_attention = Attention(width, heads)
        if cross:
            self.cross_norm = nn.LayerNorm(width)
            self.cross_attention = Attention(width, heads)
        self.ffn_norm = nn.LayerNorm(width)
        self.ffn_in = nn.Linear(width, ffn_dim)
        self.ffn_out = nn.Linear(ffn_dim, width)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        states: Tensor,
        mask: Tensor,
        memory: Tensor | None = None,
        memory_mask: Tensor | None = None,
        recall: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Transform states [B, I, D].

        Args:
            mask: [B or 1, I, K], the self-attention keys that each position sees.
            memory: [B, J, 2D], this layer's cross-attention keys and values.
            memory_mask: [B, I, J].
            recall: In decoding, stores the new keys and values [B, I, 2D] and returns all of them, [B, K, 2D].
        """
        normed = self.self_norm(states)
        keys_values = self.self_attention.key_value(normed)
        if recall is not None:
            keys_values = recall(keys_values)
        states = states + self.dropout(self.self_attention(normed, keys_values, mask))
        if memory is not None:
            states = states + self.dropout(self.cross_attention(self.cross_norm(states), memory, memory_mask))
        return states + self.dropout(self.ffn_out(self.ffn_in(self.ffn_norm(states)).relu()))
