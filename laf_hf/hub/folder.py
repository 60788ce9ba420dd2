"""Telling whether writing to a folder would replace a model."""

from pathlib import Path

_MODEL_FILES = ("config.json", "*.safetensors", "pytorch_model*.bin", "tokenizer.json", "eval_results.json")


def holds_model(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in _MODEL_FILES)
