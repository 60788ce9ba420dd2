"""Lag as pure functions."""

from laf_hf.metrics.latency import (
    average_lagging,
    average_proportion,
    average_token_delay,
    consecutive_wait,
    differentiable_average_lagging,
    length_adaptive_average_lagging,
    yet_another_average_lagging,
)

__all__ = [
    "average_lagging",
    "average_proportion",
    "average_token_delay",
    "consecutive_wait",
    "differentiable_average_lagging",
    "length_adaptive_average_lagging",
    "yet_another_average_lagging",
]
