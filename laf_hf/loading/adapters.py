"""A folder that holds only a PEFT adapter, and names its base model."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from laf_hf.loading.location import Location

_ADAPTER_CONFIG = "adapter_config.json"
_OUR_MODULES = re.compile(r"key_value|ffn_|(self|cross)_attention|\bquery\b")  # no converted family has these names


def base_of(location: Location) -> Location | None:
    """The base model of the adapter at `location`. None if there is a whole model."""
    try:
        if location.file("config.json") or not (path := location.file(_ADAPTER_CONFIG)):
            return None
    except OSError as error:
        raise OSError(f"cannot load '{location}' as a folder or a Hub id: {error}") from error
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not (name := stored.get("base_model_name_or_path")):
        raise ValueError(f"'{location}' holds an adapter that does not name its base model")
    if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).is_dir():
        raise FileNotFoundError(f"'{location}' holds an adapter for '{name}', and there is no such folder")
    return location.sibling(name, stored.get("revision"))


def merged(model: Any, location: Location, convert: Callable[[Any], Any]) -> Any:
    """`model` with the adapter added to its weights. One that was trained on a conversion is added to that."""
    try:
        from peft import PeftConfig, PeftModel
    except ImportError as error:
        raise ImportError(f"'{location}' holds an adapter, which needs peft: install the `lora` extra") from error
    config: Any = PeftConfig.from_pretrained(str(location), **location.fetching)
    if config.is_prompt_learning:
        raise ValueError(f"{config.peft_type.value} adapters are not supported: they cannot be added to the weights")
    if model.config.is_encoder_decoder and _OUR_MODULES.search(str(getattr(config, "target_modules", ""))):
        model = convert(model)
    try:
        adapted = PeftModel(model, config)
        report = adapted.load_adapter(str(location), adapted.active_adapter, **location.fetching)
    except (SafetensorError, RuntimeError, ValueError) as error:
        raise ValueError(f"the adapter '{location}' does not fit its base model: {str(error)[:200]}") from error
    if wrong := [*report.missing_keys, *report.unexpected_keys]:
        raise ValueError(f"the adapter '{location}' does not fit its base model: {', '.join(sorted(wrong)[:3])}")
    return adapted.merge_and_unload()
