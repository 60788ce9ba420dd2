"""Matrix products in the order that a CPU does fastest."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MANY_WEIGHTS = 2**18
_FEW_ROWS = 64
_VERY_FEW_ROWS = 4


def make_linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    return (_LargeLinear if inputs * outputs >= _MANY_WEIGHTS else nn.Linear)(inputs, outputs, bias)


def use_large_linears(model: nn.Module) -> None:
    """Give a stock model's large layers our product. Their weights and names stay as they are."""
    module: Any
    for module in model.modules():
        is_plain = type(module) is nn.Linear and type(module.weight) is nn.Parameter and module.weight.is_contiguous()
        if is_plain and module.weight.numel() >= _MANY_WEIGHTS:
            module.__class__ = _LargeLinear


def large_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear`: inputs [..., D] and weight [N, D] to [..., N].

    With few rows the time goes into reading the weights, and BLAS may leave that to one thread. As a batch, each
    thread reads its share.
    """
    size, width = weight.shape
    rows = inputs.numel() // width
    if not 0 < rows <= _FEW_ROWS or torch.is_grad_enabled() or not weight.is_cpu or weight.dtype != torch.float32:
        return functional.linear(inputs, weight, bias)
    parts = 1 if size % torch.get_num_threads() else torch.get_num_threads()
    shares, copies = weight.view(parts, -1, width), inputs.reshape(1, rows, width).expand(parts, -1, -1)
    if rows <= _VERY_FEW_ROWS:
        outputs = torch.bmm(shares, copies.mT).permute(2, 0, 1)
    else:
        outputs = torch.bmm(copies, shares.mT).transpose(0, 1)
    outputs = outputs.contiguous().view(*inputs.shape[:-1], size)
    return outputs if bias is None else outputs.add_(bias)


class _LargeLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return large_linear(inputs, self.weight, self.bias)
