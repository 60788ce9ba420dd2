"""A model's folder: telling whether there is one, and the remote-code file that we put in it."""

from pathlib import Path

_MODEL_FILES = ("config.json", "*.safetensors", "pytorch_model*.bin", "tokenizer.json", "eval_results.json")
AUTO_MAP = {
    "AutoConfig": "modeling_laf.LafConfig",
    "AutoModelForSeq2SeqLM": "modeling_laf.LafForSimultaneousTranslation",
}
# The `try` keeps Transformers from replacing our message with its own guess at what to install.
_SOURCE = """\
try:
    from laf_hf import LafConfig, LafForSimultaneousTranslation  # noqa: F401
except ImportError as error:
    raise ImportError("This model needs the laf-hf package. Install it from the project's repository.") from error
"""


def holds_model(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in _MODEL_FILES)


def write_shim(folder: str | Path) -> None:
    """The file only imports the installed package, so fixes reach old checkpoints."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "modeling_laf.py").write_text(_SOURCE, encoding="utf-8")
