"""Run an ONNX file node by node. It shares no code with the translation.

onnxruntime runs each op, with no optimizer. It lacks QONNX's quantizers, and NumPy cannot hand it
int4, so all quantizers are computed here, as their standards define them.
"""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lce_convert.common.arrays import Array
from lce_convert.common.text import gist
from lce_convert.errors import InterpreterError
from lce_convert.loading.onnx.network import OLDEST_OPSET, Network, OnnxNode
from lce_convert.loading.onnx.quantization_kind import INTEGER_PRODUCTS, QONNX_OPS

# Without VNNI, onnxruntime's products of int8 saturate. These are the places of their zero points.
SATURATING = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), ((0, 2), (3, 5))),
    "QGemm": ((0, 2), (3, 5)),
    **dict.fromkeys(INTEGER_PRODUCTS, ((0, 2), (1, 3))),
}
_MOST_BYTES_TO_COPY = 1 << 28
_ROUND: dict[str, Callable[[Array], Any]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "UP": lambda x: np.copysign(np.ceil(np.abs(x)), x),
    "DOWN": np.trunc,
    "ROUND_TO_ZERO": np.trunc,
    "HALF_UP": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "HALF_DOWN": lambda x: np.copysign(np.ceil(np.abs(x) - 0.5), x),
}


def has_channels_last(step: OnnxNode) -> bool:
    """Whether a node, and its kernel too, has channels last, as in hls4ml's files."""
    return step.domain.endswith(".channels_last") and step.op in (
        "Conv",
        "MaxPool",
        "BatchNormalization",
    )


class Evaluator:
    def __init__(self, network: Network, unrounded: Collection[OnnxNode] = ()) -> None:
        """The `unrounded` dynamic quantizers give their floats for codes, with a scale of 1."""
        self.network, self.sessions = network, dict[OnnxNode, Any]()
        self.unrounded = unrounded

    @cached_property
    def start(self) -> tuple[dict[str, Array], list[OnnxNode]]:
        """The tensors that no input changes, and the steps that are left."""
        known, left = dict(self.network.constants), []
        for step in self.network.steps:
            if all(name in known for name in step.inputs if name):
                known.update(self.outputs_of(step, known))
            else:
                left.append(step)
        needed = {*self.network.outputs, *(name for step in left for name in step.inputs)}
        return {name: array for name, array in known.items() if name in needed}, left

    def run(self, inputs: dict[str, Array]) -> list[Array]:
        constants, steps = self.start
        known = constants | inputs
        for step in steps:
            known.update(self.outputs_of(step, known))
        return [known[name] for name in self.network.outputs]

    def outputs_of(self, step: OnnxNode, known: dict[str, Array]) -> dict[str, Array]:
        inputs: list[Any] = [known[name] if name else None for name in step.inputs]
        with np.errstate(all="ignore"):
            if step.op in QONNX_OPS:
                floats = (np.asarray(x, np.float32) for x in inputs)
                return {step.outputs[0]: np.asarray(_qonnx(step, *floats), np.float32)}
            if step.op in ("QuantizeLinear", "DequantizeLinear"):
                return {step.outputs[0]: self._linear(step, *inputs)}
        if step.op == "DynamicQuantizeLinear" and step in self.unrounded:
            one, zero = np.ones((), np.float32), np.zeros((), np.uint8)
            return dict(zip(step.outputs, (inputs[0], one, zero), strict=True))
        if step.op == "If":
            results = self._branch(step, *inputs)
        elif step.op in INTEGER_PRODUCTS and "float32" in (inputs[0].dtype, inputs[1].dtype):
            results = self._product_of_floats(step, *inputs)
        elif step.op in SATURATING:
            results = self._without_saturation(step, inputs)
        elif step.op == "GatherBlockQuantized":
            results = [self._gather_blocks(step, *inputs)]
        elif has_channels_last(step):
            count = 2 if step.op == "Conv" else 1
            inputs[:count] = [np.moveaxis(x, -1, 1) for x in inputs[:count]]
            results = [np.moveaxis(y, 1, -1) for y in self._on_onnxruntime(step, inputs)]
        else:
            results = self._on_onnxruntime(step, inputs)
        return dict(zip(filter(None, step.outputs), results, strict=True))

    def _branch(self, step: OnnxNode, condition: Array, *captured: Array) -> list[Array]:
        if step not in self.sessions:
            self.sessions[step] = [Evaluator(step.attrs[f"{x}_branch"]) for x in ("else", "then")]
        taken: Evaluator = self.sessions[step][bool(condition)]
        results = taken.run(dict(zip(step.captured, captured, strict=True)))
        return [y for name, y in zip(step.outputs, results, strict=True) if name]

    def _without_saturation(self, step: OnnxNode, inputs: list[Any]) -> list[Array]:
        """Run a product on uint8, in which onnxruntime is exact on every processor."""
        inputs += [None] * (4 - len(inputs))
        for codes, zero in SATURATING[step.op]:
            if inputs[codes].dtype == np.int8 and inputs[zero] is None:
                inputs[zero] = np.zeros((), np.int8)
        signed = [x is not None and x.dtype == np.int8 for x in inputs]
        shifted = [
            x.view(np.uint8) ^ np.uint8(128) if is_so else x
            for x, is_so in zip(inputs, signed, strict=True)
        ]
        (y,) = self._on_onnxruntime(step, shifted)
        is_signed = y.dtype == np.uint8 and signed[8 if step.op == "QGemm" else 7]
        return [(y ^ np.uint8(128)).view(np.int8) if is_signed else y]

    def _product_of_floats(self, step: OnnxNode, *inputs: Any) -> list[Array]:
        x, w, x_zero, w_zero = (0 if x is None else x for x in (*inputs, None, None)[:4])
        if step.op == "ConvInteger":
            w_zero = np.reshape(w_zero, (-1, *[1] * (np.ndim(w) - 1)))
        operands = [np.subtract(x, x_zero, dtype="f"), np.subtract(w, w_zero, dtype="f")]
        return self._on_onnxruntime(step, operands, step.op.removesuffix("Integer"))

    def _gather_blocks(self, step: OnnxNode, table: Array, ids: Array, *parts: Any) -> Array:
        """Look up rows of 4 bits, for which NumPy has no type to give onnxruntime."""
        axis, block = step.attrs.get("quantize_axis", 1), step.attrs.get("block_size", 128)
        real = replace(step, op="DequantizeLinear", attrs={"axis": axis, "block_size": block})
        if step not in self.sessions:
            self.sessions[step] = self._linear(real, table, *parts)
        try:
            return np.take(self.sessions[step], ids, step.attrs.get("gather_axis", 0))
        except IndexError as error:
            raise InterpreterError(f"{step.name or step.op!r} fails: {error}") from error

    def _linear(self, step: OnnxNode, x: Array, scale: Array, zero: Array | None = None) -> Array:
        def spread(numbers: Array) -> Array:
            axis, block = step.attrs.get("axis", 1), step.attrs.get("block_size", 0)
            if block and numbers.ndim:
                return np.take(np.repeat(numbers, block, axis), range(x.shape[axis]), axis)
            return (
                numbers.reshape(())
                if numbers.size == 1
                else numbers.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
            )

        shift = np.float32(0) if zero is None else spread(zero.astype(np.float32))
        if step.op == "DequantizeLinear":
            return np.asarray((x.astype(np.float32) - shift) * spread(scale))
        if np.isnan(x).any():
            raise InterpreterError(f"{step.name or step.op!r} reads NaN, which has no code")
        kind = self.network.type_of_codes(step)
        is_signed, bits = kind[0] == "i", int(kind.partition("int")[2])
        codes = np.clip(np.rint(x / spread(scale)) + shift, *_limits(bits, is_signed, False))
        return np.asarray(codes, f"{'i' if is_signed else 'u'}{-(-bits // 8)}")

    def _on_onnxruntime(
        self, step: OnnxNode, inputs: Sequence[Array | None], as_op: str = ""
    ) -> list[Array]:
        fed = {
            f"x{i}": np.require(x, requirements="C") for i, x in enumerate(inputs) if x is not None
        }
        try:
            if step not in self.sessions:
                self.sessions[step] = self._session(step, as_op or step.op, fed, len(inputs))
            return list(self.sessions[step].run(None, fed))
        except Exception as error:  # its errors have no common base
            raise InterpreterError(
                f"onnxruntime fails on {step.name or step.op!r}: {gist(error)}"
            ) from error

    def _session(self, step: OnnxNode, op: str, fed: dict[str, Array], count: int) -> Any:
        names = [f"x{i}" if f"x{i}" in fed else "" for i in range(count)]
        results = [f"y{i}" if name else "" for i, name in enumerate(step.outputs)]
        domain = step.domain if step.domain == "com.microsoft" else ""
        node = helper.make_node(op, names, results, domain=domain)
        node.attribute.extend(step.proto.attribute)
        inputs = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for n, x in fed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = [helper.make_opsetid("com.microsoft", 1), helper.make_opsetid("", OLDEST_OPSET)]
        if not domain:
            # The oldest opset in which the op is the same, since onnxruntime may lack the file's.
            since = onnx.defs.get_schema(op, self.network.opset).since_version
            opsets[1].version = max(OLDEST_OPSET, since)
        graph = helper.make_graph([node], "step", inputs, outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return _open(model)


class WholeFile:
    """The file on onnxruntime in one piece. It shares not even our reading of the protobuf."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @cached_property
    def session(self) -> Any:
        """A session, or None if onnxruntime lacks an op or a copy would take much memory."""
        if any(step.op in (*SATURATING, "MatMulNBits") for step in self.network.steps):
            return None  # what it gives for those depends on the processor
        if sum(x.nbytes for x in self.network.constants.values()) > _MOST_BYTES_TO_COPY:
            return None
        try:
            return _open(self.network.origin)
        except Exception:  # its errors have no common base
            return None

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        names = self.network.outputs
        try:
            return dict(zip(names, self.session.run(names, inputs), strict=True))
        except Exception as error:
            raise InterpreterError(f"onnxruntime fails on the file: {gist(error)}") from error


def _open(model: onnx.ModelProto | Path) -> Any:
    runtime = _onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    given = str(model) if isinstance(model, Path) else model.SerializeToString()
    return runtime.InferenceSession(given, options, ["CPUExecutionProvider"])


@cache
def _onnxruntime() -> Any:
    """Import onnxruntime without its telemetry, which would report each model."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _limits(bits: Any, is_signed: bool, is_narrow: bool) -> tuple[float, float]:
    count = 2 ** float(np.ravel(bits)[0])
    return (is_narrow - count / 2, count / 2 - 1) if is_signed else (0, count - 1 - is_narrow)


def _qonnx(step: OnnxNode, x: Array, *given: Array) -> Any:
    attrs, one = step.attrs, np.float32(1)
    if step.op == "BipolarQuant":
        return np.where(x >= 0, one, -one) * given[0]
    if step.op == "XnorPopcountMatMul":
        return x @ given[0] + (1 - x) @ (1 - given[0])
    if step.op == "MultiThreshold":
        layout = attrs.get("data_layout") or ("NWC" if x.ndim == 3 else "NCHW")
        axis = -1 if layout[-1] == "C" or x.ndim < 2 else 1
        reached = (np.moveaxis(x, axis, -1)[..., None] >= given[0]).sum(axis=-1, dtype=np.float32)
        return np.moveaxis(reached, -1, axis) * attrs.get("out_scale", 1.0) + attrs.get(
            "out_bias", 0.0
        )
    scale, zero, *rest = given
    rounded = _ROUND[attrs.get("rounding_mode", "FLOOR" if step.op == "Trunc" else "ROUND").upper()]
    limits = _limits(rest[-1], attrs.get("signed", 1), attrs.get("narrow", 0))
    place = x / scale + zero
    if step.op != "Trunc":
        is_sign = np.ravel(rest[0])[0] == 1 and attrs.get("signed", 1)
        return (
            (np.where(place >= 0, one, -one) if is_sign else rounded(np.clip(place, *limits)))
            - zero
        ) * scale
    if len(rest) == 2:
        return (rounded(np.rint(place) / 2 ** (rest[0] - rest[1])) - zero) * scale
    shift = 2 ** np.rint(np.log2(rest[1] / scale))
    return (rounded(np.clip(np.rint(place) / shift, *limits)) - zero / shift) * rest[1]
