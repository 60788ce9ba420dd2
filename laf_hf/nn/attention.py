"""Multi-head attention, with its keys and values exposed so that they can be cached."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from laf_hf.backbone import Backbone


class Memory(NamedTuple):
    """What one layer's cross-attention sees.

    Args:
        keys_values: [B, J, 2D].
        mask: [B, I, J], the pseudo full-sentence.
        read_mask: [B, I, J], its part that was read. Needed only with a gate.
        gate: [H], from 0 (ignore the future positions) to 1 (eq. 9).
    """

    keys_values: Tensor
    mask: Tensor
    read_mask: Tensor | None = None
    gate: Tensor | None = None


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, backbone: Backbone) -> None:
        super().__init__()
        head_dim = backbone.head_dim or width // heads
        self.heads = heads
        self.scale = backbone.attention_scale or head_dim**-0.5
        self.query = nn.Linear(width, heads * head_dim, bias=backbone.bias)
        self.key_value = nn.Linear(width, 2 * heads * head_dim, bias=backbone.bias)
        self.output = nn.Linear(heads * head_dim, width, bias=backbone.bias)

    def project(self, source: Tensor) -> Tensor:
        """What cross-attention needs of source states [..., D], and a cache may keep."""
        return self.key_value(source)

    def forward(
        self,
        states: Tensor,
        keys_values: Tensor,
        mask: Tensor,
        read_mask: Tensor | None = None,
        gate: Tensor | None = None,
    ) -> Tensor:
        """Eq. 2 and 9: states [B, I, D] attend to keys_values [B, J, 2D].

        Args:
            mask: True where a key is seen, [B or 1, I, J], or a bias for each head, [B or 1, H, I, J].
            read_mask, gate: As in `Memory`.
        """
        heads = self._heads(states, keys_values)
        context = self._attend(heads, mask)
        if gate is not None and read_mask is not None:
            context = self._attend(heads, read_mask).lerp(context, gate[:, None, None].to(context.dtype))
        return self.output(context.transpose(1, 2).flatten(2))

    def weights(self, states: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        """The attention's weights, [B, H, I, J]."""
        queries, keys, _ = self._heads(states, keys_values)
        scores = (queries @ keys.mT * self.scale).masked_fill(~mask[:, None], -torch.inf)
        return scores.softmax(-1)

    def _heads(self, states: Tensor, keys_values: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [B, H, length, D / H]."""
        queries = self.query(states).unflatten(-1, (self.heads, -1))
        parts = (queries, *keys_values.unflatten(-1, (2, self.heads, -1)).unbind(2))
        if states.is_cpu and torch.is_autocast_enabled("cpu"):
            # On sentence-sized inputs torch's CPU kernel is several times slower in bf16 than in fp32.
            parts = tuple(part.float() for part in parts)
        return tuple(part.transpose(1, 2) for part in parts)

    def _attend(self, heads: tuple[Tensor, ...], mask: Tensor) -> Tensor:
        queries, keys, values = heads
        mask = mask[:, None] if mask.dtype == torch.bool else mask.to(queries.dtype)
        with torch.autocast("cpu", enabled=False):
            return functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=self.scale)
