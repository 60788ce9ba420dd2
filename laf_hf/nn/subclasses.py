"""What saving and loading must do for a user's subclass of the model or of its network."""

import hashlib
import inspect
import logging
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from laf_hf.errors import InputError
from laf_hf.nn.transformer import Transformer
from laf_hf.user_code import users_classes

logger = logging.getLogger(__name__)


def record_classes(model: Any) -> None:
    config = model.config
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    config.network_class = None if type(model.model) is Transformer else type(model.model).__name__
    config.class_files = _class_files(model)


def check_classes(model: Any) -> None:
    """Refuse a loaded model whose classes are not those that saved it, or subclasses of them."""
    config = model.config
    origin = config.name_or_path
    [model_class, *_] = config.architectures or [None]
    for saved, found in ((model_class, model), (config.network_class, model.model)):
        if saved is not None and saved not in (kind.__name__ for kind in type(found).__mro__):
            raise InputError(
                f"'{origin}' was saved by the class {saved}, and {type(found).__name__} would give "
                "other results. Name its model's class: --model-class module:Class, or model_class= from Python"
            )
    files = _class_files(model)
    for module in (module for module, digest in config.class_files.items() if digest not in files.values()):
        if module not in (*files, "__main__"):  # a script has another name once it is imported
            raise InputError(
                f"'{origin}' was saved by a class in the module {module}, and {type(model).__name__} in "
                f"{type(model).__module__} is other code. If you have moved it, delete class_files from config.json"
            )
        logger.warning("The module %s has changed since it saved '%s', so results may differ", module, origin)
    if model_class not in (None, type(model).__name__):
        logger.warning("'%s' was saved by %s, and runs as %s", origin, model_class, type(model).__name__)
        model.name_or_path = ""  # an adapter would name that as its base, and later run without the subclass


def initialise_unsaved(model: Any, missing: Collection[str]) -> None:
    """Give a subclass's tensors that no checkpoint held the values that its `__init__` gives them.

    Transformers builds a model without values, and would leave these as whatever the memory held.
    """
    if not users_classes(type(model), type(model.model)):
        return
    stored = model.state_dict().keys() - missing
    unsaved = {name: tensor for name, tensor in _tensors(model).items() if name not in stored}
    new = _tensors(type(model)(model.config)) if unsaved else {}
    for name, tensor in unsaved.items():
        if tensor.is_meta:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, new[name].to(model.device))
        else:
            with torch.no_grad():
                tensor.copy_(new[name])


def _tensors(model: Any) -> dict[str, Tensor]:
    """Parameters, buffers and plain attributes."""
    attributes = {
        f"{path}.{name}".removeprefix("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }
    return attributes | dict(model.named_buffers()) | dict(model.named_parameters())


def _class_files(model: Any) -> dict[str, str]:
    """A digest of each module that holds a class of the user's. A notebook has no file, and so gets none."""
    digests = {}
    for kind in users_classes(type(model), type(model.model)):
        with suppress(OSError, TypeError):
            lines = Path(inspect.getfile(kind)).read_bytes().splitlines()  # git may change the line ends
            digests[kind.__module__] = hashlib.sha256(b"\n".join(lines)).hexdigest()[:16]
    return digests
