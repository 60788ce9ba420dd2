"""When a model's layers run on ONNX Runtime, and what becomes of its own weights then."""

import ctypes
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from laf_hf.errors import InputError

logger = logging.getLogger(__name__)

QUANTIZATIONS = ("int8",)
_MOST_WEIGHTS = 400_000_000  # a graph holds a second copy of them, and gains less on a larger model
_ALIGNMENT = 64  # bytes

Made = TypeVar("Made")


def graph_passes(quantize: str = "int8") -> Any:
    """The class that runs our layers on ONNX Runtime, which is an extra."""
    if quantize not in QUANTIZATIONS:
        raise InputError(f"quantize must be {' or '.join(QUANTIZATIONS)}, not {quantize!r}")
    try:
        from laf_hf.backends.onnx.passes import GraphPasses
    except ImportError as error:
        raise ImportError(f"int8 and the faster graph need {error.name}, which the `int8` extra installs") from error
    return GraphPasses


class FloatGraph:
    """A network as a graph in float32, made when it is first needed.

    Args:
        may_change: The user holds the network, so each use checks that the graph still has its weights.
    """

    def __init__(self, may_change: bool) -> None:
        self._may_change = may_change
        self._lock = Lock()
        self._made: Any = None
        self._settings: tuple[Any, ...] | None = None  # those of the last attempt to make it
        self._checksums: list[float] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return FloatGraph, (self._may_change,)  # a copy makes its own

    def follow_weights(self) -> None:
        """The user holds the network from now on."""
        self._may_change = True

    def of(
        self, network: nn.Module, make: Callable[[], Made], *settings: Any, level: int = logging.DEBUG
    ) -> Made | None:
        """What `make` gives for the network, or None where only torch can run it. `settings` decide its shape.

        The reason for a None is logged at `level`.
        """
        with self._lock:
            is_known = settings == self._settings
            if is_known and (self._made is None or not self._may_change):  # no weights change a refusal
                return self._made
            weights = list(network.parameters())
            if not all(weight.is_cpu and weight.dtype == torch.float32 for weight in weights):
                return None
            if sum(map(torch.numel, weights)) > _MOST_WEIGHTS or (self._may_change and _has_hooks(network)):
                return None
            if not is_known or list(map(_checksum, weights)) != self._checksums:
                self._made = self._settings = None
                try:
                    self._made = make()
                    self._checksums = list(map(_checksum, weights))
                except (ImportError, InputError) as error:
                    logger.log(level, "Decoding on torch, which is slower than a graph on a CPU: %s", error)
                self._settings = settings
                _return_freed_memory()
            return self._made


def on_disk(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Copies that take memory only while they are read. With no room for those, the arrays themselves."""
    with suppress(OSError), TemporaryFile() as file:
        starts = []
        for array in arrays:
            starts.append(file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR))
            file.write(np.ascontiguousarray(array).data)
        file.flush()
        if arrays:
            mapped = np.memmap(file, mode="c")
            return [np.ndarray(a.shape, a.dtype, mapped, start) for a, start in zip(arrays, starts, strict=True)]
    return arrays


def move_to_disk(network: nn.Module) -> None:
    """The weights stay as they are."""
    weights = list(network.parameters())
    for weight, array in zip(weights, on_disk([weight.detach().numpy() for weight in weights]), strict=True):
        weight.data = torch.from_numpy(array)
    _return_freed_memory()


def _has_hooks(network: nn.Module) -> bool:
    """A graph would never call them."""
    return any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())


def _checksum(weight: Tensor) -> float:
    return weight.detach().view(torch.int32).sum(dtype=torch.int32).item()


def _return_freed_memory() -> None:
    """glibc would keep the hundreds of megabytes that making a graph has used."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
