"""Multi-head attention, with its keys and values exposed so that they can be cached."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, states: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        """Eq. 2 and 9: states [B, I, D] attend to keys_values [B, J, 2D] where mask [B or 1, I, J] is true."""
        queries = self.query(states).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        keys, values = keys_values.unflatten(-1, (2, self.heads, -1)).unbind(2)
        if states.is_cpu and torch.is_autocast_enabled("cpu"):
            # On sentence-sized inputs torch's CPU kernel is several times slower in bf16 than in fp32.
            queries, keys, values = queries.float(), keys.float(), values.float()
        with torch.autocast("cpu", enabled=False):
            context = functional.scaled_dot_product_attention(
                queries, keys.transpose(1, 2), values.transpose(1, 2), attn_mask=mask[:, None]
            )
        return self.output(context.transpose(1, 2).flatten(2))
