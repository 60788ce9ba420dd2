"""The label-smoothed translation loss, fused with the output projection."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Logits per block. On a CPU a block should stay in the cache; a GPU wants few, large kernels.
_CPU_BLOCK = 2**20
_GPU_BLOCK = 2**27
_FEWEST_ROWS = 256  # each block reads the whole matrix


class _ProjectedCrossEntropy(torch.autograd.Function):
    """Works out the gradient block by block beside the loss, so the [N, V] logits never exist at once."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float
    ) -> Tensor:
        vocabulary = len(weight)
        block = max(_FEWEST_ROWS, (_CPU_BLOCK if states.is_cpu else _GPU_BLOCK) // vocabulary)
        exact = torch.promote_types(states.dtype, torch.float32)
        loss = states.new_zeros((), dtype=exact)
        states_gradient = torch.empty_like(states, dtype=exact)
        weight_gradient = torch.zeros_like(weight, dtype=exact) if ctx.needs_input_grad[1] else None
        for start in range(0, len(states), block):
            part = slice(start, start + block)
            gold = labels[part, None]
            logits = functional.linear(states[part], weight, bias)
            log_probs = logits.log_softmax(-1, dtype=exact)
            gold_log_probs = log_probs.gather(1, gold)
            loss -= (1 - smoothing) * gold_log_probs.sum() + smoothing / vocabulary * log_probs.sum()
            if any(ctx.needs_input_grad):
                error = log_probs.exp_().sub_(smoothing / vocabulary)
                error = error.scatter_add_(1, gold, torch.full_like(gold_log_probs, smoothing - 1)).to(logits.dtype)
                states_gradient[part] = error @ weight
                if weight_gradient is not None and error.dtype == states.dtype == exact:
                    weight_gradient.addmm_(error.T, states[part])
                elif weight_gradient is not None:
                    weight_gradient += error.T @ states[part]
        ctx.save_for_backward(states_gradient, weight_gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if saved is None else saved * gradients[0] for saved in ctx.saved_tensors), None, None, None


def translation_loss(
    states: Tensor, weight: Tensor, labels: Tensor, smoothing: float, bias: Tensor | None = None
) -> Tensor:
    """Eq. 12, summed: decoder states [N, D], the output matrix [V, D], labels [N] and a fixed bias [V]."""
    return _ProjectedCrossEntropy.apply(states, weight, bias, labels, smoothing)
