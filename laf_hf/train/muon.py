"""Muon (Jordan et al., 2024) for the layers' matrices, and AdamW for the other weights.

Torch's own Muon multiplies in bf16, which takes ten times as long on a CPU that lacks those instructions.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn
from transformers import TrainingArguments

from laf_hf.nn.layers import Layer

_QUINTIC = (3.4445, -4.7750, 2.0315)  # an odd polynomial that drives singular values towards 1
_ITERATIONS = 3
_ROW_DECAY = 0.95
_STEP_SIZE = 0.2  # the root mean square of AdamW's usual step, so that both take one learning rate
_TINY = 1e-30


class Muon(torch.optim.AdamW):
    """A matrix steps along its orthogonalised Nesterov momentum, which decays by Adam's first beta.

    Its rows are then evened out by their running size, as in NorMuon (Li et al., 2025).
    """

    def __init__(self, model: nn.Module, decayed: Sequence[str], args: TrainingArguments) -> None:
        """`decayed` names the weights that have weight decay."""
        layers = [part for part in model.modules() if isinstance(part, Layer)]
        matrices = {part.weight for layer in layers for part in layer.modules() if isinstance(part, nn.Linear)}
        groups: dict[tuple[Any, bool], list[nn.Parameter]] = defaultdict(list)
        for name, weight in model.named_parameters():
            if weight.requires_grad:  # matrices of one shape share a group, and so each product
                groups[weight.shape if weight in matrices else None, name in decayed].append(weight)
        super().__init__(
            [
                {"params": weights, "muon": shape is not None, "weight_decay": args.weight_decay * decays}
                for (shape, decays), weights in groups.items()
            ],
            lr=args.learning_rate,
            betas=(args.adam_beta1, args.adam_beta2),
            eps=args.adam_epsilon,
            # Elsewhere fp16 would leave the unscaling of gradients to a fused step, which ours does not do.
            fused=args.device.type == "cpu" or None,
        )
        self._share = slice(args.process_index, None, args.world_size) if args.world_size > 1 and args.use_cpu else None

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["muon"] and (matrices := [matrix for matrix in group["params"] if matrix.grad is not None]):
                for matrix, direction in zip(matrices, self._directions(matrices, group["betas"][0]), strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])
                    matrix.grad = None  # so that AdamW passes over it
        super().step()

    def _directions(self, matrices: list[Any], decay: float) -> Tensor:
        """For N matrices [R, C], their steps at a learning rate of 1, [N, R, C]."""
        states = [self.state[matrix] for matrix in matrices]
        for matrix, state in zip(matrices, states, strict=True):
            if not state:  # AdamW looks for `step` in any state that it loads
                state.update(
                    step=torch.zeros(()), momentum=torch.zeros_like(matrix), rows=matrix.new_zeros(len(matrix))
                )
            matrix.grad.lerp_(state["momentum"].lerp_(matrix.grad, 1 - decay), decay)
        directions = self._orthogonalised(torch.stack([matrix.grad for matrix in matrices]))
        squares = zip(states, directions.square().mean(2), strict=True)
        rows = torch.stack([state["rows"].lerp_(square, 1 - _ROW_DECAY) for state, square in squares])
        directions = directions * (rows[..., None] + _TINY).rsqrt()
        return directions * (_STEP_SIZE * (directions.square().mean((1, 2), keepdim=True) + _TINY).rsqrt())

    def _orthogonalised(self, matrices: Tensor) -> Tensor:
        """Every process has the same [N, R, C]. On CPUs it is cheaper to send results than to repeat the products."""
        if self._share is None:
            return orthogonalised(matrices)
        results = torch.zeros_like(matrices)
        results[self._share] = orthogonalised(matrices[self._share])
        distributed.all_reduce(results)
        return results


def orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices [N, R, C] with their singular values brought near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + _TINY)
    gram = matrices @ matrices.mT
    # Scaled thus, no singular value passes 1 (Gershgorin), and the small ones start far higher than under the norm.
    scales = (gram.abs().sum(2, keepdim=True) + _TINY).rsqrt()
    matrices = matrices * scales
    gram = gram * scales * scales.mT
    linear, cubic, quintic = _QUINTIC
    for iteration in range(_ITERATIONS):
        if iteration:
            gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
