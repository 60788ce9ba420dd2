"""laf-hf inside other tools: the pipeline, `evaluate` and SimulEval."""

from pathlib import Path

__all__ = ["LATENCY_METRIC"]

LATENCY_METRIC = str(Path(__file__).with_name("latency.py"))  # for `evaluate.load`
