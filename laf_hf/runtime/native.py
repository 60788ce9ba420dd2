"""The runtime of a laf-hf model, whether we trained or converted it."""

import logging
from typing import Any

from laf_hf.backends.base import Backend
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.passes import Passes
from laf_hf.decoding.engine import Engine
from laf_hf.errors import InputError
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.nn.risk import RiskHead
from laf_hf.runtime.base import Runtime
from laf_hf.text.words import native_codec

logger = logging.getLogger(__name__)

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
            try:
                return Engine(NativeBackend(self.model, graph_passes("int8")(self.model.model, int8=False)))
            except (ImportError, InputError) as error:
                logger.info("Decoding on torch, which is slower than a graph on a CPU: %s", error)
        return self.engine()


def graph_passes(quantize: str) -> Any:
    """The class that runs our layers on ONNX Runtime, which is an extra."""
    if quantize not in QUANTIZATIONS:
        raise InputError(f"quantize must be {' or '.join(QUANTIZATIONS)}, not {quantize!r}")
    try:
        from laf_hf.backends.native.onnx.passes import GraphPasses
    except ImportError as error:
        raise ImportError(f"int8 and the faster graph need {error.name}, which the `int8` extra installs") from error
    return GraphPasses
