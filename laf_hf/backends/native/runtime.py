"""The runtime of a laf-hf model, whether we trained or converted it."""

import logging
from copy import deepcopy
from dataclasses import asdict
from typing import Any, Self

import torch

from laf_hf.backends.base import AnyBackend, Backend
from laf_hf.backends.language_tags import FAMILIES, language_pair
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.onnx.float_graph import FloatGraph, graph_passes
from laf_hf.backends.prompts import around_task
from laf_hf.backends.runtime import ModelSpec, Runtime
from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError
from laf_hf.nn.heads import RiskHead
from laf_hf.text.languages import choose_language
from laf_hf.text.words import native_codec


class NativeRuntime(Runtime):
    """The layers run on the programs `int8` if there are any, or else on `graph` if it can take them, or on torch."""

    def __init__(self, model: Any, spec: ModelSpec, graph: FloatGraph | None = None, int8: Any = None) -> None:
        model.mark_words(spec.tokenizer)
        super().__init__(model, spec)
        self.config = model.config
        self.codec = native_codec(spec.tokenizer, model.config)
        self._graph = graph
        self._int8 = int8
        self._shared_graph = FloatGraph(may_change=True)

    @classmethod
    def accepts(cls, spec: ModelSpec) -> bool:
        """Our own models, and those to which our network gives the same results as their own class."""
        family = spec.config.model_type
        if family not in FAMILIES:
            return family == LafConfig.model_type
        if spec.has_fixed_adapters or getattr(spec.config, "quantization_config", None) is not None:
            return False
        if family != "t5":
            return True
        if type(spec.tokenizer).__name__ == "ByT5Tokenizer" or spec.dtype in (torch.float16, "float16"):
            return False  # one has no word pieces, and the other overflows unless some layers stay in float32
        before, after = ("", "") if spec.prompt.template is None else around_task(spec.prompt)
        return not after.strip() and not before[-1:].strip()  # our encoder takes only a prefix, and a space after it

    @classmethod
    def check(cls, spec: ModelSpec) -> None:
        family = spec.config.model_type
        if spec.prompt.template is not None and family != "t5":
            raise InputError(f"prompt does not apply to a {family} model: it is for LLMs and stock T5 models")
        if family in FAMILIES:
            language_pair(spec)
            return
        for side in ("source_lang", "target_lang"):
            if (known := getattr(spec.config, side)) is not None:
                choose_language(side, getattr(spec.prompt, side), [known])

    def backend(self) -> Backend:
        return self._backend(self._graph, logging.DEBUG)

    def shared_backend(self) -> Backend:
        """It is worth a graph even for a model that the user has built."""
        return self._backend(self._graph or self._shared_graph, logging.INFO)

    def backend_pair(self) -> list[AnyBackend]:
        if self._int8 is None or (programs := self._int8.for_two) is None:
            return []
        passes = (graph_passes()(self.model.model, programs) for _ in range(2))
        return [NativeBackend(self.model, own, keeps_memory=True) for own in passes]

    def retargeted(self, spec: ModelSpec) -> Self:
        pair = language_pair(spec)
        if pair.source_prefix_ids == self.model.config.source_prefix_ids and not pair.target_prefix_ids:
            raise InputError(f"target_lang {spec.prompt.target_lang!r} is unknown to this model, which has one target")
        model = deepcopy(self.model, {id(weight): weight for weight in self.model.parameters()})
        model.config.update(asdict(pair))
        return type(self)(model, spec, self._graph, self._int8)

    def share_model(self) -> Any:
        if self._graph is not None:
            self._graph.follow_weights()
        return self.model

    def replace_model(self, model: Any) -> None:
        self.model = model
        self.config = model.config
        self._graph = None

    def set_risk_head(self, head: RiskHead) -> None:
        self.model.model.risk_head = head
        self.config.risk_head = True

    def use_graph(self) -> None:
        """For a model that nobody else holds, so that its weights need no check until `share_model` gives it out."""
        self._graph = FloatGraph(may_change=False)

    def use_int8(self) -> None:
        self._int8 = graph_passes().compile(self.model.model, int8=True)

    @property
    def quantize(self) -> str | None:
        return None if self._int8 is None else "int8"

    def _backend(self, graph: FloatGraph | None, level: int) -> Backend:
        network = self.model.model
        programs = self._int8
        if programs is None and graph is not None:
            settings = network.config.encoder, network.config.length_aware, network.aligning_layer, type(network)
            programs = graph.of(network, lambda: graph_passes().compile(network, int8=False), *settings, level=level)
        return NativeBackend(self.model, None if programs is None else graph_passes()(network, programs))
