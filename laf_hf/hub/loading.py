"""Loading a checkpoint whole, or not at all."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from laf_hf.configuration_laf import LafConfig


def check_location(name: str | Path) -> None:
    """Refuse a local path that is no folder, before Transformers mistakes it for a Hub id."""
    path = Path(name)
    looks_like_hub_id = isinstance(name, str) and len(path.parts) == 2 and name[0] not in "./~"
    if not path.is_dir() and not looks_like_hub_id:
        raise FileNotFoundError(f"there is no folder '{name}' (a Hub id has the form owner/name)")


def load_tokenizer(name: str | Path, revision: str | None = None) -> PreTrainedTokenizerBase:
    check_location(name)
    try:
        return AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except (ValueError, KeyError) as error:
        raise ValueError(f"'{name}' holds no readable tokenizer") from error


def load_checkpoint(
    model_class: Any, name: str | Path, revision: str | None = None, device: str | None = None, **settings: Any
) -> tuple[Any, PreTrainedTokenizerBase]:
    """The model, with `settings` on top of its config, and its tokenizer, from a folder or a Hub id."""
    check_location(name)
    try:
        model_type = LafConfig.get_config_dict(name, revision=revision)[0].get("model_type")
    except OSError as error:
        raise OSError(f"cannot load '{name}' as a folder or a Hub id: {error}") from error
    if model_type != LafConfig.model_type:
        found = f"its model_type is {model_type!r}" if model_type else "it has no config.json with a model_type"
        raise ValueError(f"'{name}' is not a laf-hf model: {found}")
    try:
        model, report = model_class.from_pretrained(
            name,
            revision=revision,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **settings,
        )
    except SafetensorError as error:
        raise ValueError(f"the weights of '{name}' are damaged: {error}") from error
    # Transformers only warns, and fills the gaps with random values.
    if wrong := [*report["missing_keys"], *report["unexpected_keys"], *(key for key, *_ in report["mismatched_keys"])]:
        raise ValueError(f"the weights of '{name}' do not fit its config: {', '.join(sorted(wrong)[:3])}")
    if device is not None:
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"cannot use the device {device!r}: {error}") from error
        model.to(device)
    return model, load_tokenizer(name, revision)
