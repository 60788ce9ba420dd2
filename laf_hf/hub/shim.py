"""The remote-code file of a checkpoint. It only imports the installed package, so fixes reach old checkpoints."""

from pathlib import Path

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


def write_shim(folder: str | Path) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "modeling_laf.py").write_text(_SOURCE, encoding="utf-8")
