"""Translate a network node by node, and refuse at once all that cannot be."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx

from lce_convert.common.arrays import Shape
from lce_convert.common.text import gist, plain
from lce_convert.errors import ModelError
from lce_convert.graph import Graph, Node, Value, evaluate
from lce_convert.graph.ir import Signature
from lce_convert.loading.onnx import elementwise, moves, quantizers, reductions, resizing  # noqa: F401
from lce_convert.loading.onnx.builder import (
    KEEP_NARROW_TYPES,
    NARROW_TYPES,
    TRANSLATIONS,
    Builder,
    RefusedNodeError,
    within_limits,
)
from lce_convert.loading.onnx.evaluator import QONNX_OPS, has_channels_last
from lce_convert.loading.onnx.names import layers_of
from lce_convert.loading.onnx.network import Network, OnnxNode
from lce_convert.loading.onnx.open_sizes import OpenSize, OpenSizes

KEY = "serving_default"
_TYPES = ("float32", "int32", "int64", "bool", *NARROW_TYPES)
_CONSTANT_TYPES = (*_TYPES, "float16", "float64", "uint32", "uint64")
_READ_NARROW_TYPES = ("Cast", "CastLike", "QuantizeLinear", "DequantizeLinear")
_FOLDED = 1 << 16  # elements. A larger constant is computed only when a rule asks for it.
_LARGEST_ACTIVATION = 1 << 29  # elements
_NAMED_NODES = 3


@dataclass
class Translated:
    values: dict[str, Value] = field(default_factory=dict)  # by the tensor's name
    makers: dict[Node, OnnxNode] = field(default_factory=dict)


def translate(network: Network, shapes: Mapping[str, Shape], graph: Graph) -> Translated:
    b = Builder(graph, network.opset, OpenSizes(graph))
    made, layers = Translated(), layers_of(network)
    values, refused, inputs = made.values, defaultdict[str, list[str]](list), {}
    for name, (dtype, _) in network.inputs.items():
        inputs[name] = graph.node(
            "Placeholder", [], {"shape": shapes[name]}, [(dtype, shapes[name])], ""
        )
        inputs[name].is_pinned = True
        if None in shapes[name]:
            b.sizes.declare(inputs[name].output, OpenSize(network.batch_names.get(name) or (name,)))
        if dtype not in _TYPES:
            refused[f"an input of {dtype}"].append(name)
        elif math.prod(size or 1 for size in shapes[name]) > _LARGEST_ACTIVATION:
            refused["an input of more than 2 GiB"].append(name)
        else:
            values[name] = inputs[name].output
    for name, array in sorted(network.constants.items()):
        if array.dtype.name in _CONSTANT_TYPES and "float8" not in network.types[name]:
            values[name] = b.constant(array)
            b.true_types[values[name]] = network.types[name]
        else:
            refused[f"a constant of {network.types[name]}"].append(name)
    for step in network.steps:
        graph.created = []
        for reason in _translate(b, step, values):
            refused[f"{plain(step.op)} {reason}".strip()].append(step.name or step.outputs[0])
        for name in (name for name in step.outputs if name in network.types and name in values):
            b.true_types[values[name]] = network.types[name]
        for node in (node for node in graph.created if not node.is_constant):
            made.makers[node], node.layer, node.is_placed = step, layers[step], True
    if refused:
        listed = "; ".join(f"{what} ({_some(names)})" for what, names in refused.items())
        raise ModelError(
            f"The ONNX file has what lce-convert cannot translate: {listed}. "
            "Write those layers with other ops, and export the model again."
        )
    outputs = {}
    for name in network.outputs:
        y = values[name]
        outputs[name] = graph.node("Output", [y], {}, [(y.dtype, y.shape)], y.node.layer)
        outputs[name].is_pinned = True
    graph.signatures[KEY] = Signature(inputs, outputs)
    made.values = {name: b.as_computed(value) for name, value in values.items()}
    return made


def _translate(b: Builder, step: OnnxNode, values: dict[str, Value]) -> list[str]:
    """Returns why it is refused. After a refused node, only ops and attributes are judged."""
    is_known = not step.domain or step.op in QONNX_OPS or has_channels_last(step)
    if step.op not in TRANSLATIONS or not is_known:
        return [f"of the domain {plain(step.domain)}" if step.domain else ""]
    function = TRANSLATIONS[step.op]
    attrs = {name: value for name, value in step.attrs.items() if not _is_default(b, step, name)}
    if "rounding_mode" in attrs:
        attrs["rounding_mode"] = str(attrs["rounding_mode"]).upper()
    if unhandled := list(_unhandled(function, attrs)):
        return unhandled
    if any(name and name not in values for name in step.inputs):
        return []
    b.op_type, b.output_count = step.op, len(step.outputs)
    given = {
        name: value
        for name, value in step.attrs.items()
        if name in inspect.signature(function).parameters
    }
    failures: tuple[type[Exception], ...] = (
        LookupError,
        ArithmeticError,
        StopIteration,
        MemoryError,
        *b.graph.kernels.errors,
    )
    try:
        results = _results(
            b, step, function, [values[x] if x else None for x in step.inputs], given | attrs
        )
        if any(step.outputs[len(results) :]):
            raise RefusedNodeError(f"with more than {len(results)} of its outputs")
        named = {
            name: _checked(b, y) for name, y in zip(step.outputs, results, strict=False) if name
        }
        for node in b.graph.created:
            b.sizes.follow(node)
        values.update(named)
    except RefusedNodeError as reason:
        return [str(reason)]
    except failures as error:
        return [f"whose inputs and attributes do not fit each other: {gist(error, 100)}"]
    return []


def _results(
    b: Builder,
    step: OnnxNode,
    function: Callable[..., Any],
    inputs: list[Any],
    attrs: dict[str, Any],
) -> list[Value]:
    narrow = [
        x for x in inputs if x and x.dtype in NARROW_TYPES and step.op not in _READ_NARROW_TYPES
    ]
    if narrow and step.op not in KEEP_NARROW_TYPES:
        raise RefusedNodeError(f"on {narrow[0].dtype}")
    inputs = [b.cast(x, "float32") if x in narrow else x for x in inputs]
    moved = (2 if step.op == "Conv" else 1) * has_channels_last(step)
    inputs[:moved] = [b.move_axis(x, -1, 1) for x in inputs[:moved]]
    found = function(b, *inputs, **attrs)
    results = (
        list(found) if isinstance(found, tuple) else [b.move_axis(found, 1, -1) if moved else found]
    )
    return [
        b.narrowed(y, narrow[0].dtype) if narrow and y.dtype == "float32" else y for y in results
    ]


def _checked(b: Builder, y: Value) -> Value:
    if y.shape is None or y.dims.count(None) > 1:
        raise RefusedNodeError("with a result of unknown size")
    within_limits(y.dims)
    if not y.is_constant and math.prod(size or 1 for size in y.dims) > _LARGEST_ACTIVATION:
        raise RefusedNodeError("with a result of more than 2 GiB")
    if not y.is_constant and (y.dtype not in _TYPES or 0 in y.dims):
        raise RefusedNodeError("with an empty result" if 0 in y.dims else f"on {y.dtype}")
    if not y.is_constant or y.op == "Const" or math.prod(n or 1 for n in y.dims) > _FOLDED:
        return y
    return b.constant(evaluate(b.graph, y), y.dtype)


def _is_default(b: Builder, step: OnnxNode, name: str) -> bool:
    if step.op in QONNX_OPS or not onnx.defs.has(step.op):
        return False
    try:
        default = onnx.defs.get_schema(step.op, b.opset).attributes[name].default_value
    except (KeyError, onnx.defs.SchemaError):
        return False
    value: Any = onnx.helper.get_attribute_value(default) if default.type else None
    return bool(
        np.array_equal(step.attrs[name], value.decode() if isinstance(value, bytes) else value)
    )


def _unhandled(function: Callable[..., Any], attrs: Mapping[str, Any]) -> Iterator[str]:
    parameters = inspect.signature(function).parameters
    for name, value in attrs.items():
        taken = parameters.get(name)
        if taken is None or taken.kind is not taken.KEYWORD_ONLY or taken.annotation is None:
            yield f"with the attribute {plain(name)}"
        elif get_origin(taken.annotation) is Literal and value not in get_args(taken.annotation):
            yield f"with {plain(name)} = {value!r}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_NODES} more" if names[_NAMED_NODES:] else ""
    return ", ".join(map(repr, names[:_NAMED_NODES])) + more
