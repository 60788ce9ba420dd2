"""Dropout that is cheap on a CPU."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Takes four 16-bit decisions from each random draw, since torch's CPU generator is serial and slow."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0 or input.device.type != "cpu":
            return super().forward(input)
        draws = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        uniform = draws.view(torch.int16)[: input.numel()].view(input.shape)
        dropped = int(self.p * 2**16)
        keep = uniform.float().ge_(dropped - 2**15)
        return input * keep.mul_(2**16 / (2**16 - dropped)).to(input.dtype)
