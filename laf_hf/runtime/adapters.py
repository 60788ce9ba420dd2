"""Models with PEFT adapters in them. Nothing here imports peft, which is an extra."""

from copy import deepcopy
from typing import Any


def is_peft_model(model: Any) -> bool:
    return hasattr(model, "peft_config") and hasattr(model, "get_base_model")


def without_adapters(model: Any) -> Any:
    """A plain model that computes what a `PeftModel` does now. It is a copy, so the caller's stays as it is."""
    if not is_peft_model(model):
        return model
    return deepcopy(model).merge_and_unload() if model.get_model_status().enabled else deepcopy(model).unload()


def adapter_states(model: Any) -> list[tuple[Any, ...]]:
    """Which adapters act in each layer, and how strongly. The weights do not show that."""
    layers = (module for module in model.modules() if isinstance(getattr(module, "disable_adapters", None), bool))
    return [(layer.active_adapters, layer.disable_adapters, getattr(layer, "scaling", None)) for layer in layers]
