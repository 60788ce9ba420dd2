"""A folder that holds only a PEFT adapter, and names its base model."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from laf_hf.backends.runtime import merge_adapters
from laf_hf.configuration_laf import FORMAT_VERSION, LafConfig
from laf_hf.errors import InputError
from laf_hf.loading.location import Location

_ADAPTER_CONFIG = "adapter_config.json"
_RUN_BASE = "laf_base.json"
_EMBEDDING = re.compile(r"\.(embed_tokens|lm_head)(\.base_layer)?\.weight$")
_OUR_MODULES = re.compile(r"key_value|ffn_|(self|cross)_attention|\bquery\b")  # no converted family has these names


def save_run_base(checkpoint: Path, base: str, revision: str | None, config: LafConfig) -> None:
    """Say in a LoRA checkpoint of `laf train` what its adapter goes onto: `base`, rebuilt with `config`."""
    settings = json.loads(config.to_json_string()) | {"format_version": FORMAT_VERSION}
    stored = {"base_model_name_or_path": base, "revision": revision, "config": settings}
    (checkpoint / _RUN_BASE).write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")


def run_config(location: Location) -> LafConfig | None:
    """The config that `save_run_base` wrote, if it did."""
    return LafConfig.from_dict(_read(path).get("config", {})) if (path := location.file(_RUN_BASE)) else None


def base_of(location: Location) -> Location | None:
    """The base model of the adapter at `location`. None if there is a whole model."""
    try:
        if location.file("config.json") or not (path := location.file(_ADAPTER_CONFIG)):
            return None
    except OSError as error:
        raise OSError(f"cannot load '{location}' as a folder or a Hub id: {error}") from error
    stored = _read(location.file(_RUN_BASE) or path)
    if not (name := stored.get("base_model_name_or_path")):
        raise InputError(
            f"'{location}' holds an adapter that does not name its base model. "
            "If it is a checkpoint of laf train, resume the run, or load the folder above it. "
            "Otherwise load it onto its base with PeftModel.from_pretrained"
        )
    if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).is_dir():
        raise FileNotFoundError(f"'{location}' holds an adapter for '{name}', and there is no such folder")
    return location.sibling(name, stored.get("revision"))


def merged(model: Any, location: Location, convert: Callable[[Any], Any]) -> Any:
    """`model` with the adapter added to its weights. One that was trained on a conversion is added to that."""
    try:
        from peft import PeftConfig, PeftModel, load_peft_weights
    except ImportError as error:
        raise ImportError(f"'{location}' holds an adapter, which needs peft: install the `lora` extra") from error
    config: Any = PeftConfig.from_pretrained(str(location), **location.fetching)
    if config.is_prompt_learning:
        raise InputError(f"{config.peft_type.value} adapters are not supported: they cannot be added to the weights")
    if model.config.is_encoder_decoder and _OUR_MODULES.search(str(getattr(config, "target_modules", ""))):
        model = convert(model)
    if (trained_as := run_config(location)) is not None:
        # The parts that the run added, such as a length head, come whole from the adapter.
        weights = model.state_dict()
        model = type(model)(trained_as).to(model.device, model.dtype)
        model.load_state_dict(weights, strict=False)
    try:
        # An adapter that was trained with more tokens brings the larger embedding whole.
        tensors = load_peft_weights(str(location), device="cpu", **location.fetching)
        sizes = [len(tensor) for name, tensor in tensors.items() if _EMBEDDING.search(name)]
        if sizes and max(sizes) != model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(max(sizes), mean_resizing=False)
        adapted = PeftModel(model, config)
        report = adapted.load_adapter(str(location), adapted.active_adapter, **location.fetching)
    except (SafetensorError, RuntimeError, ValueError) as error:
        raise InputError(f"the adapter '{location}' does not fit its base model: {str(error)[:200]}") from error
    if wrong := [*report.missing_keys, *report.unexpected_keys]:
        raise InputError(f"the adapter '{location}' does not fit its base model: {', '.join(sorted(wrong)[:3])}")
    return merge_adapters(adapted)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
