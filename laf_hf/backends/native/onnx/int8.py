"""A graph's matrix products in 8-bit integers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from laf_hf.backends.native.onnx.graph import Graph

# AVX2 adds two products of bytes in 16 bits. Weights up to this size cannot overflow them.
_LARGEST_WEIGHT = 64
_SMALLEST_SIZE = 1e-3


class Bytes(NamedTuple):
    """The names of bytes [..., D] and scales [..., 1], which stand for (values - zero) x step x scales."""

    values: str
    scales: str
    step: float
    zero: np.uint8


class Int8Graph(Graph):
    def factor(self, values: str, signed: bool = True) -> Bytes:
        """Each row of values [..., D] gets a scale of its own, so that no sentence shares one with another."""
        largest = self.node("ReduceMax", self.node("Abs", values) if signed else values, [-1])
        step, zero = (1 / 127, np.uint8(128)) if signed else (1 / 255, np.uint8(0))
        # A row of zeros turns into arbitrary bytes, which its scale of 0 cancels.
        return Bytes(self.node("QuantizeLinear", self.node("Div", values, largest), step, zero), largest, step, zero)

    def product(self, inputs: Bytes, weight: Tensor) -> str:
        weight = weight.detach()
        steps = weight.abs().amax(1).clamp(min=1e-20) / _LARGEST_WEIGHT
        integers = (weight / steps[:, None]).round_().to(torch.int8).T
        result = self.node("MatMulIntegerToFloat", inputs.values, integers, inputs.step, steps, inputs.zero)
        return self.node("Mul", result, inputs.scales)

    def logits(self, states: str, sizes: Tensor, weight: Tensor, bias: Tensor | None) -> str:
        """A few large channels would use up the bytes' range, and cause most of a model's rounding error."""
        weight = weight - weight.mean(0)  # what all tokens share decides nothing
        # Each channel's size is split evenly between states and weights, as in SmoothQuant (Xiao et al., 2023).
        shares = (sizes.clamp(min=_SMALLEST_SIZE) / weight.std(0).clamp(min=_SMALLEST_SIZE)).sqrt()
        return super().logits(self.node("Div", states, shares), sizes, weight * shares, bias)
