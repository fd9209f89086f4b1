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
from lce_convert.graph import Graph, Node, Value, evaluate, ops, traits
from lce_convert.graph.ir import Signature
from lce_convert.loading.onnx import (  # noqa: F401
    elementwise,
    integer_ops,
    linear,
    moves,
    qonnx,
    reductions,
    resizing,
)
from lce_convert.loading.onnx.builder import (
    ANY_DOMAIN,
    NARROW_TYPES,
    TRANSLATORS,
    Builder,
    Codes,
    Narrow,
    RefusedNodeError,
    Translator,
    within_limits,
)
from lce_convert.loading.onnx.evaluator import has_channels_last
from lce_convert.loading.onnx.names import layers_of
from lce_convert.loading.onnx.network import Network, OnnxNode
from lce_convert.loading.onnx.open_sizes import OpenSize, OpenSizes
from lce_convert.loading.onnx.quantization_kind import Quantizers

KEY = "serving_default"
_TYPES = ("float32", "int32", "int64", "bool", *NARROW_TYPES)
_CONSTANT_TYPES = (*_TYPES, "float16", "float64", "uint32", "uint64")
_TABLE_TYPES = ("int8", "uint8")  # which LiteRT looks up as they are
_FOLDED = 1 << 16  # elements. A larger constant is computed only when a rule asks for it.
_LARGEST_ACTIVATION = 1 << 29  # elements
_NAMED_NODES = 3


@dataclass
class Translated:
    values: dict[str, Value] = field(default_factory=dict)  # by the tensor's name
    makers: dict[Node, OnnxNode] = field(default_factory=dict)


def translate(
    network: Network, shapes: Mapping[str, Shape], graph: Graph, stated: Quantizers | None = None
) -> Translated:
    """Build a network in the graph. Its quantizers become arithmetic, unless `stated`."""
    b = Builder(graph, network.opset, OpenSizes(graph), stated)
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
    """Translate a node, or say why not. After a refusal, only ops and attributes are judged."""
    domain = "" if has_channels_last(step) else step.domain
    translator = TRANSLATORS.get((domain, step.op)) or TRANSLATORS.get((ANY_DOMAIN, step.op))
    if translator is None:
        return [f"of the domain {plain(step.domain)}" if step.domain else ""]
    function = translator.function
    attrs = {name: value for name, value in step.attrs.items() if not _is_default(b, step, name)}
    if "rounding_mode" in attrs:
        attrs["rounding_mode"] = str(attrs["rounding_mode"]).upper()
    if unhandled := list(_unhandled(function, attrs)):
        return unhandled
    if any(name and name not in values for name in step.inputs):
        return []
    b.node, b.op_type, b.output_count = step, step.op, len(step.outputs)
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
            b, step, translator, [values[x] if x else None for x in step.inputs], given | attrs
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
    b: Builder, step: OnnxNode, translator: Translator, inputs: list[Any], attrs: dict[str, Any]
) -> list[Value]:
    def applied(operands: list[Any]) -> list[Value]:
        if has_channels_last(step):
            count = 2 if step.op == "Conv" else 1
            moved = [b.move_axis(x, -1, 1) for x in operands[:count]]
            return [b.move_axis(translator.function(b, *moved, *operands[count:], **attrs), 1, -1)]
        found = translator.function(b, *operands, **attrs)
        return list(found) if isinstance(found, tuple) else [found]

    narrow = [x for x in inputs if x and x.dtype in NARROW_TYPES]
    is_a_table = step.op == "Gather" and inputs[0].is_constant and inputs[0].dtype in _TABLE_TYPES
    if not narrow or translator.narrow is Narrow.READS or (is_a_table and narrow == inputs[:1]):
        return applied(inputs)
    if translator.narrow is Narrow.REFUSES:
        raise RefusedNodeError(f"on {narrow[0].dtype}")
    if grid := _shared_grid(b, step, narrow):
        results = applied([_real(b, x, grid) if x in narrow else x for x in inputs])
        return [linear.rounded(b, grid._replace(real=y)) if _are_floats(y) else y for y in results]
    results = applied([b.cast(x, "float32") if x in narrow else x for x in inputs])
    return [b.narrowed(y, narrow[0].dtype) if _are_floats(y) else y for y in results]


def _shared_grid(b: Builder, step: OnnxNode, narrow: list[Value]) -> Codes | None:
    """The grid of the codes that an op moves, if it can move what they stand for instead."""
    grids = {b.codes[x][1:] if x in b.codes else None for x in narrow if not x.is_constant}
    adds_zeros = step.op == "Trilu" or (step.op == "Pad" and len(narrow) == 1)
    if len(grids) != 1 or None in grids or (adds_zeros and b.codes[narrow[0]].zero):
        return None
    return next(b.codes[x] for x in narrow if x in b.codes)


def _real(b: Builder, codes: Value, grid: Codes) -> Value:
    if codes in b.codes:
        return b.codes[codes].real
    return b.constant((evaluate(b.graph, codes) - np.float32(grid.zero)) * grid.scale, "float32")


def _are_floats(y: Value) -> bool:
    return y.dtype == "float32"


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
    if "encoding" in ops.behind(y, *traits.PICKS).node.attrs:  # which a layer will look for
        return y
    folded = b.constant(evaluate(b.graph, y), y.dtype)
    b.true_types[folded] = b.true_types.get(y, y.dtype)
    return folded


def _is_default(b: Builder, step: OnnxNode, name: str) -> bool:
    if not onnx.defs.has(step.op):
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
