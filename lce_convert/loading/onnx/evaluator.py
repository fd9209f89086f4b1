"""Run an ONNX file node by node. It shares no code with the translation.

onnxruntime runs each op, with no optimizer. It lacks QONNX's quantizers, and NumPy cannot hand it
int4, so all quantizers are computed here, as their standards define them.
"""

import os
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lce_convert.common.arrays import Array
from lce_convert.common.text import gist
from lce_convert.errors import InterpreterError
from lce_convert.loading.onnx.network import OLDEST_OPSET, Network, OnnxNode, type_name

QONNX_OPS = ("Quant", "IntQuant", "BipolarQuant", "Trunc", "MultiThreshold", "XnorPopcountMatMul")
_MOST_BYTES_TO_COPY = 1 << 28
_ROUND: dict[str, Callable[[Array], Any]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "UP": lambda x: np.copysign(np.ceil(np.abs(x)), x),
    "DOWN": np.trunc,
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
    def __init__(self, network: Network) -> None:
        self.network, self.sessions = network, dict[OnnxNode, Any]()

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

    def outputs_of(self, step: OnnxNode, known: dict[str, Array]) -> dict[str, Array]:
        inputs: list[Any] = [known[name] if name else None for name in step.inputs]
        with np.errstate(all="ignore"):
            if step.op in QONNX_OPS:
                floats = (np.asarray(x, np.float32) for x in inputs)
                return {step.outputs[0]: np.asarray(_qonnx(step, *floats), np.float32)}
            if step.op in ("QuantizeLinear", "DequantizeLinear"):
                return {step.outputs[0]: self._linear(step, *inputs)}
        moved = (2 if step.op == "Conv" else 1) * has_channels_last(step)
        inputs[:moved] = [np.moveaxis(x, -1, 1) for x in inputs[:moved]]
        results = self._on_onnxruntime(step, inputs)
        names = filter(None, step.outputs)
        return {
            n: np.moveaxis(y, 1, -1) if moved else y for n, y in zip(names, results, strict=True)
        }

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
        kind = type_name(step.attrs.get("output_dtype") or onnx.TensorProto.UINT8)
        kind = kind if zero is None else self.network.types.get(step.inputs[2], zero.dtype.name)
        is_signed, bits = kind[0] == "i", int(kind.partition("int")[2])
        codes = np.clip(np.rint(x / spread(scale)) + shift, *_limits(bits, is_signed, False))
        return np.asarray(codes, f"{'i' if is_signed else 'u'}{-(-bits // 8)}")

    def _on_onnxruntime(self, step: OnnxNode, inputs: Sequence[Array | None]) -> list[Array]:
        fed = {
            f"x{i}": np.require(x, requirements="C") for i, x in enumerate(inputs) if x is not None
        }
        try:
            if step not in self.sessions:
                self.sessions[step] = self._session(step, fed)
            return list(self.sessions[step].run(None, fed))
        except Exception as error:  # its errors have no common base
            raise InterpreterError(
                f"onnxruntime fails on {step.name or step.op!r}: {gist(error)}"
            ) from error

    def _session(self, step: OnnxNode, fed: dict[str, Array]) -> Any:
        names = [(f"x{i}" if name else "") for i, name in enumerate(step.inputs)]
        node = helper.make_node(
            step.op, names, [(f"y{i}" if name else "") for i, name in enumerate(step.outputs)]
        )
        node.attribute.extend(step.proto.attribute)
        inputs = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for n, x in fed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        # The oldest opset in which the op is the same, since onnxruntime may not know the file's.
        opset = max(OLDEST_OPSET, onnx.defs.get_schema(step.op, self.network.opset).since_version)
        graph = helper.make_graph([node], "step", inputs, outputs)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8
        )
        return _open(model)


class WholeFile:
    """The file on onnxruntime in one piece. It shares not even our reading of the protobuf."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @cached_property
    def session(self) -> Any:
        """A session, or None if onnxruntime lacks an op or a copy would take much memory."""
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
        axis = (attrs.get("data_layout") or ("NWC" if x.ndim == 3 else "NC")).find("C")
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
