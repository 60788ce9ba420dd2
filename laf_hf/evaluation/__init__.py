"""A model over a corpus: scores, logs and curves."""

from laf_hf.evaluation.one_setting import evaluate

__all__ = ["evaluate"]
