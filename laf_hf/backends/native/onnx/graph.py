"""Writing an ONNX graph."""

from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

Feed = dict[str, np.ndarray]

_OPSET, _IR_VERSION = 23, 11
_RUNTIME_OPS = {"MatMulIntegerToFloat", "FusedMatMul"}


class Program(NamedTuple):
    session: onnxruntime.InferenceSession
    outputs: list[str]
    updates: dict[str, str]

    def __call__(self, feed: Feed) -> list[Tensor]:
        binding = self.session.io_binding()
        feed = {name: np.ascontiguousarray(array) for name, array in feed.items()}
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for name in self.outputs:
            binding.bind_output(name)
        for name, result in self.updates.items():
            binding.bind_output(result, "cpu", 0, np.float32, feed[name].shape, feed[name].ctypes.data)
        self.session.run_with_iobinding(binding)
        return [torch.from_numpy(value.numpy()) for value in binding.get_outputs()[: len(self.outputs)]]


class Graph:
    """Values go by their names. Any other argument of a node becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: list[Any] = []

    def input(self, name: str, integers: bool = False) -> str:
        self._inputs.append(
            helper.make_tensor_value_info(name, TensorProto.INT64 if integers else TensorProto.FLOAT, None)
        )
        return name

    def node(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        return self.nodes(operator, 1, *arguments, **attributes)[0]

    def nodes(self, operator: str, results: int, *arguments: Any, **attributes: Any) -> list[str]:
        names = [argument if isinstance(argument, str) else self._constant(argument) for argument in arguments]
        outputs = [f"{operator}_{len(self._nodes)}_{index}" for index in range(results)]
        domain = "com.microsoft" if operator in _RUNTIME_OPS else None
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def factor(self, values: str, signed: bool = True) -> Any:
        """Values [..., D] as `product` takes them. Unless `signed`, none is negative."""
        return values

    def product(self, inputs: Any, weight: Tensor) -> str:
        """A factor [..., D] times weight [N, D]."""
        return self.node("MatMul", inputs, weight.T)

    def affine(self, inputs: Any, weight: Tensor, bias: Tensor | None) -> str:
        result = self.product(inputs, weight)
        return result if bias is None else self.node("Add", result, bias)

    def logits(self, states: str, sizes: Tensor, weight: Tensor, bias: Tensor | None) -> str:
        """States [N, D], whose channels are about as large as sizes [D], to logits [N, V] up to a shift of each row."""
        return self.affine(self.factor(states), weight, bias)

    def program(self, outputs: list[str], updates: dict[str, str] | None = None) -> Program:
        """It runs on as many threads as torch does. Each input in `updates` is overwritten by the value named there."""
        updates = updates or {}
        names = [*outputs, *updates.values()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        graph = helper.make_graph(self._nodes, "pass", self._inputs, results, self._constants)
        operators = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=operators)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Each session has threads of its own, and idle ones would spin while another needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # it plans memory anew for each shape, and shapes seldom come twice
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return Program(session, outputs, updates)

    def _constant(self, value: Any) -> str:
        if isinstance(value, Tensor):
            value = value.detach().contiguous().numpy()
        array = np.asarray(value, dtype=np.float32 if isinstance(value, float) else None)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name
