"""The terms of the training loss. Each is summed, so that all are divided by the same count of target tokens."""

import torch
from torch import Tensor
from torch.nn import functional

from laf_hf.nn.losses import translation_loss
from laf_hf.nn.parallel import Pass
from laf_hf.nn.transformer import Transformer

LOSS_NAMES = ("translation_loss", "length_loss", "latency_loss", "variance_loss")
_GUIDE_LAG = 4  # in tokens, about wait-3


def loss_terms(network: Transformer, result: Pass, labels: Tensor, real: Tensor, sizes: Tensor) -> dict[str, Tensor]:
    """The terms that this model has, unweighted, for labels [B, I] where real [B, I], and source sizes [B, 1]."""
    states, smoothing = result.states[real] * network.output_scale, network.config.label_smoothing
    terms = {
        "translation_loss": translation_loss(
            states, network.output_weight, labels[real], smoothing, network.output_bias
        )
    }
    if result.length_logits is not None:  # eq. 11
        log_probs = result.length_logits.log_softmax(-1, dtype=torch.float32)
        terms["length_loss"] = -(log_probs[result.prefix_of_step, sizes - 1] * real).sum()
    if result.head_delays is not None:
        terms["latency_loss"] = latency_loss(result.head_delays, real, sizes)
        terms["variance_loss"] = variance_loss(result.head_delays, real)
    return terms


def latency_loss(head_delays: Tensor, real: Tensor, sizes: Tensor) -> Tensor:
    """The sum over sentences of DAL, on the mean of head_delays [B, H, I] in which the slowest heads weigh most."""
    delays = (head_delays.softmax(1) * head_delays).sum(1)
    pace = sizes / real.sum(1, keepdim=True).clamp(min=1)
    lags = (delays - torch.arange(real.shape[1], device=real.device) * pace).cummax(1).values
    return _sum_of_means(lags, real)


def variance_loss(head_delays: Tensor, real: Tensor) -> Tensor:
    """The sum over sentences of the heads' variance in delay, averaged over the steps."""
    return _sum_of_means(head_delays.var(1, correction=int(head_delays.shape[1] > 1)), real)


def guide_loss(energies: Tensor, real: Tensor, sizes: Tensor) -> Tensor:
    """The sum over steps of the mean error of stop energies [B, H, I, J] against stopping at a steady lag.

    It stands in for the latency loss in the warm-up. A model that cannot yet use its source loses nothing by
    ignoring it, so that loss would drive every head to the first word, where the sigmoids saturate for good.
    """
    steps, positions = (torch.arange(size, device=real.device) for size in energies.shape[-2:])
    due = steps * sizes / real.sum(1, keepdim=True).clamp(min=1) + _GUIDE_LAG
    wanted = (positions + 1 >= due[:, None, :, None]).to(energies.dtype).expand_as(energies)
    errors = functional.binary_cross_entropy_with_logits(energies, wanted, reduction="none").mean(1)
    return ((errors * (positions < sizes[..., None])).sum(2) / sizes * real).sum()


def _sum_of_means(values: Tensor, real: Tensor) -> Tensor:
    return ((values * real).sum(1) / real.sum(1).clamp(min=1)).sum()
