"""The runtime of a laf-hf model, whether we trained or converted it."""

from contextlib import suppress
from typing import Any

from laf_hf.backends.base import Backend
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.passes import Passes
from laf_hf.decoding.engine import Engine
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.nn.risk import RiskHead
from laf_hf.runtime.base import Runtime
from laf_hf.text.words import native_codec

QUANTIZATIONS = ("int8",)
_SMALL_MODEL = 50_000_000  # weights, of which a graph holds a second copy


class NativeRuntime(Runtime):
    """`passes` runs the model's layers in place of torch, if it is set."""

    def __init__(self, model: LafForSimultaneousTranslation, tokenizer: Any) -> None:
        model.mark_words(tokenizer)
        super().__init__(model, tokenizer)
        self.config, self.codec = model.config, native_codec(tokenizer, model.config)
        self.passes: Passes | None = None

    def backend(self) -> Backend:
        return NativeBackend(self.model, self.passes)

    def set_risk_head(self, head: RiskHead) -> None:
        self.model.model.risk_head, self.config.risk_head = head, True

    def use_int8(self) -> None:
        self.quantize, self.passes = "int8", graph_passes("int8")(self.model.model, int8=True)

    def shared_engine(self) -> Engine:
        """A small model's step goes into calling kernels. A graph calls them at once, and frees Python meanwhile."""
        if self.passes is None and self.model.num_parameters() <= _SMALL_MODEL:
            with suppress(ImportError, ValueError):  # torch runs whatever a graph cannot
                return Engine(NativeBackend(self.model, graph_passes("int8")(self.model.model, int8=False)))
        return self.engine()


def graph_passes(quantize: str) -> Any:
    """The class that runs our layers on ONNX Runtime, which is an extra."""
    if quantize not in QUANTIZATIONS:
        raise ValueError(f"quantize must be {' or '.join(QUANTIZATIONS)}, not {quantize!r}")
    try:
        from laf_hf.backends.native.onnx.passes import GraphPasses
    except ImportError as error:
        raise ImportError(f"quantize='int8' needs {error.name}, which the `int8` extra installs") from error
    return GraphPasses
