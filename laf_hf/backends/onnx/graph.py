"""Writing an ONNX graph, with its matrix products in floats or in 8-bit integers."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

Feed = dict[str, np.ndarray]

WITH_WEIGHTS = (True, False, False, True)  # an attention's outputs, less the two of a cache of its own
_OPSET = 23
_IR_VERSION = 11
_AFTER_SOFTMAX = {"qk_matmul_output_mode": 3}
_RUNTIME_OPS = {"FusedMatMul", "GroupQueryAttention", "MatMulIntegerToFloat"}
# An idle thread stays awake through the Python between two passes, since waking it is slow. It must not stay for much
# longer: each program has threads of its own, and the next one needs the cores.
_SPIN_MICROSECONDS = 400
_LEAST_WEIGHTS = 1024
# AVX2 adds two products of bytes in 16 bits. Weights up to this size cannot overflow them.
_LARGEST_WEIGHT = 64
_SMALLEST_SIZE = 1e-3
_ROWS_AT_ONCE = 2048  # so that rounding the output layer takes no further copy of it


class Program(NamedTuple):
    session: onnxruntime.InferenceSession
    outputs: list[str]
    updates: dict[str, str]

    def __call__(self, feed: Feed) -> list[np.ndarray]:
        """For a program that updates no input. Any number of threads may call it."""
        return self.session.run(self.outputs, feed)


class Blueprint(NamedTuple):
    """All that a program is made from. The runtime copies `weights` from here, and not by way of protobuf."""

    model: bytes
    weights: Feed
    outputs: list[str]
    updates: dict[str, str]

    def program(self, threads: int | None = None) -> Program:
        """By default it runs on as many threads as torch does."""
        options = onnxruntime.SessionOptions()
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self.weights.values()))
        if values:
            options.add_external_initializers(list(self.weights), values)
        options.intra_op_num_threads = threads or torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # it plans memory anew for each shape, and shapes seldom come twice
        session = onnxruntime.InferenceSession(self.model, options, providers=["CPUExecutionProvider"])
        session.disable_fallback()
        return Program(session, self.outputs, self.updates)


class BoundProgram:
    """Calls a program from one thread, with tables that stay bound from call to call."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._binding = program.session.io_binding()
        self._tables: Feed = {}

    def __call__(self, feed: Feed, tables: Feed, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
        """`shapes` are those of the outputs."""
        binding = self._binding
        program = self._program
        for name, array in tables.items():
            if self._tables.get(name) is not array:
                binding.bind_cpu_input(name, array)
                if name in program.updates:
                    binding.bind_output(program.updates[name], "cpu", 0, np.float32, array.shape, array.ctypes.data)
                self._tables[name] = array
        feed = {name: np.ascontiguousarray(array) for name, array in feed.items()}  # and alive until the run has ended
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        results = [np.empty(shape, dtype=np.float32) for shape in shapes]
        for name, result in zip(program.outputs, results, strict=True):
            binding.bind_output(name, "cpu", 0, np.float32, result.shape, result.ctypes.data)
        program.session.run_with_iobinding(binding)
        return results


class Graph:
    """Values go by their names. Any other argument of a node becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._numbers = count()
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._weights: Feed = {}  # large constants

    def input(self, name: str, rank: int, width: int | None = None, dtype: Any = np.float32) -> str:
        """`width` is the last dimension. Without it, ONNX infers a wrong one for an attention's output."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, [*[None] * (rank - 1), width]))
        return name

    def node(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        return self.nodes(operator, 1, *arguments, **attributes)[0]

    def nodes(self, operator: str, results: int | Sequence[bool], *arguments: Any, **attributes: Any) -> list[str]:
        """`results` counts the outputs, or says of each whether it is wanted."""
        names = [argument if isinstance(argument, str) else self._constant(argument) for argument in arguments]
        wanted = [True] * results if isinstance(results, int) else results
        outputs = [f"{operator}_{next(self._numbers)}" if is_wanted else "" for is_wanted in wanted]
        domain = "com.microsoft" if operator in _RUNTIME_OPS else None
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return list(filter(None, outputs))

    def either(self, condition: str, if_true: Callable[[], list[str]], if_false: Callable[[], list[str]]) -> list[str]:
        """Each function adds nodes and names their results. Only those of one are run."""
        branches = {}
        for name, add_nodes in (("then_branch", if_true), ("else_branch", if_false)):
            start = len(self._nodes)
            results = [helper.make_tensor_value_info(result, TensorProto.FLOAT, None) for result in add_nodes()]
            branches[name] = helper.make_graph(self._nodes[start:], name, [], results)
            del self._nodes[start:]
        return self.nodes("If", len(results), condition, **branches)

    def factor(self, values: str) -> Any:
        """Values [..., D] as `product` takes them."""
        return values

    def rectified(self, inputs: Any, weight: Tensor, bias: Tensor | None) -> Any:
        """The ReLU of `affine`, as a factor."""
        return self.node("Relu", self.affine(inputs, weight, bias))

    def product(self, inputs: Any, weight: Tensor) -> str:
        """A factor [..., D] times weight [N, D]."""
        return self.node("FusedMatMul", inputs, weight, transB=1)  # it needs no transposed copy

    def affine(self, inputs: Any, weight: Tensor, bias: Tensor | None) -> str:
        result = self.product(inputs, weight)
        return result if bias is None else self.node("Add", result, bias)

    def attention(
        self, heads: int, scale: float, queries: str, keys: str, values: str, bias: str, gives_weights: bool = False
    ) -> list[str]:
        """Queries [B, T, D], keys and values [B, K, D] to the context [B, T, D], and the weights [B, H, T, K].

        All three may have their heads apart instead, as in [B, H, T, D / H]. Then the context has too.
        """
        settings = {"q_num_heads": heads, "kv_num_heads": heads, "scale": float(scale)}
        if not gives_weights:
            return self.nodes("Attention", 1, queries, keys, values, bias, **settings)
        return self.nodes("Attention", WITH_WEIGHTS, queries, keys, values, bias, **settings, **_AFTER_SOFTMAX)

    def logits(self, states: str, sizes: Tensor, weight: Tensor, bias: Tensor | None) -> str:
        """States [N, D], whose channels are about as large as sizes [D], to logits [N, V] up to a shift of each row."""
        return self.affine(self.factor(states), weight, bias)

    def program(self, outputs: list[str], updates: dict[str, str] | None = None) -> Program:
        return self.blueprint(outputs, updates).program()

    def blueprint(self, outputs: list[str], updates: dict[str, str] | None = None) -> Blueprint:
        """Each input in `updates` is overwritten by the value named there. The graph gives its weights away."""
        updates = updates or {}
        names = [*outputs, *updates.values()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        graph = helper.make_graph(self._nodes, "pass", self._inputs, results, self._constants)
        operators = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=operators).SerializeToString()
        weights = self._weights
        self._weights = {}
        return Blueprint(model, weights, outputs, updates)

    def _constant(self, value: Any) -> str:
        if isinstance(value, Tensor):
            value = value.detach().contiguous().numpy()
        array = np.asarray(value, dtype=np.float32 if isinstance(value, float) else None)
        name = f"constant_{len(self._constants)}"
        if array.ndim < 2 or array.size < _LEAST_WEIGHTS:
            self._constants.append(numpy_helper.from_array(array, name))
        else:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            place = {"key": "location", "value": name}
            self._weights[name] = array
            self._constants.append(
                TensorProto(
                    name=name, dims=array.shape, data_type=kind, data_location="EXTERNAL", external_data=[place]
                )
            )
        return name


class Quantized(NamedTuple):
    """The names of bytes [..., D] and scales [..., 1], which stand for (values - zero) x step x scales."""

    values: str
    scales: str
    step: float
    zero: np.uint8


class Int8Graph(Graph):
    def factor(self, values: str) -> Quantized:
        """Each row of values [..., D] gets a scale of its own, so that no sentence shares one with another."""
        return self._bytes(values, self.node("ReduceMax", self.node("Abs", values), [-1]), 1 / 127, np.uint8(128))

    def rectified(self, inputs: Quantized, weight: Tensor, bias: Tensor | None) -> Quantized:
        """Unsigned bytes cut negative values off by themselves. With no bias, the input's scales just carry over."""
        values = self._unscaled(inputs, weight) if bias is None else self.affine(inputs, weight, bias)
        result = self._bytes(values, self.node("Relu", self.node("ReduceMax", values, [-1])), 1 / 255, np.uint8(0))
        return result._replace(scales=self.node("Mul", result.scales, inputs.scales)) if bias is None else result

    def product(self, inputs: Quantized, weight: Tensor) -> str:
        return self.node("Mul", self._unscaled(inputs, weight), inputs.scales)

    def logits(self, states: str, sizes: Tensor, weight: Tensor, bias: Tensor | None) -> str:
        """A few large channels would use up the bytes' range, and cause most of a model's rounding error."""
        weight = weight - weight.mean(0)  # what all tokens share decides nothing
        # Each channel's size is split evenly between states and weights, as in SmoothQuant (Xiao et al., 2023).
        shares = (sizes.clamp(min=_SMALLEST_SIZE) / weight.std(0).clamp(min=_SMALLEST_SIZE)).sqrt()
        return super().logits(self.node("Div", states, shares), sizes, weight.mul_(shares), bias)

    def _bytes(self, values: str, largest: str, step: float, zero: np.uint8) -> Quantized:
        # A row of zeros turns into arbitrary bytes, which its scale of 0 cancels.
        return Quantized(
            self.node("QuantizeLinear", self.node("Div", values, largest), step, zero), largest, step, zero
        )

    def _unscaled(self, inputs: Quantized, weight: Tensor) -> str:
        weight = weight.detach()
        steps = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-20) / _LARGEST_WEIGHT
        parts = zip(weight.split(_ROWS_AT_ONCE), steps[:, None].split(_ROWS_AT_ONCE), strict=True)
        integers = torch.cat([(part / step).round_().to(torch.int8) for part, step in parts]).T
        return self.node("MatMulIntegerToFloat", inputs.values, integers, inputs.step, steps, inputs.zero)
