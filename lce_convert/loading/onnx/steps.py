"""Translate a network's nodes one by one, and note each that cannot be."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx

from lce_convert.common.text import gist, plain
from lce_convert.graph import Node, Value, evaluate, ops, traits
from lce_convert.loading.onnx import linear
from lce_convert.loading.onnx.builder import (
    ANY_DOMAIN,
    NARROW_TYPES,
    TRANSLATORS,
    Builder,
    Codes,
    Narrow,
    OpenSizeError,
    RefusedNodeError,
    Translator,
    within_limits,
)
from lce_convert.loading.onnx.evaluator import has_channels_last
from lce_convert.loading.onnx.names import layers_of
from lce_convert.loading.onnx.network import Network, OnnxNode

TYPES = ("float32", "int32", "int64", "bool", *NARROW_TYPES)
LARGEST_ACTIVATION = 1 << 29  # elements
_CONSTANT_TYPES = (*TYPES, "float16", "float64", "uint32", "uint64")
_TABLE_TYPES = ("int8", "uint8")  # which LiteRT looks up as they are
_FOLDED = 1 << 16  # elements. A larger constant is computed only when a rule asks for it.


def translate_steps(b: Builder, network: Network, values: dict[str, Value]) -> dict[Node, OnnxNode]:
    """Add the network's tensors to the values, and return the step that made each new node."""
    for name, array in sorted(network.constants.items()):
        if array.dtype.name in _CONSTANT_TYPES and "float8" not in network.types[name]:
            values[name] = b.constant(array)
            b.true_types[values[name]] = network.types[name]
        else:
            b.refusals.add(f"a constant of {network.types[name]}", name)
    layers, makers, created = layers_of(network), {}, b.graph.created
    read = {*network.outputs, *(name for step in network.steps for name in step.inputs)}
    for step in network.steps:
        b.graph.created = []
        _translate(b, step, values, read)
        for name in (name for name in step.outputs if name in network.types and name in values):
            b.true_types[values[name]] = network.types[name]
        for node in (node for node in b.graph.created if not node.is_constant):
            makers[node] = step
            if not node.is_placed:  # as it is in a branch that was folded
                node.layer, node.is_placed = layers[step], True
        created += b.graph.created
    b.graph.created = created
    return makers


def note_unknown_ops(b: Builder, step: OnnxNode) -> None:
    """Note what is refused whatever the operands are, in a node and in its branches."""
    _translator_of(b, step)
    for inner in (inner for branch in step.branches for inner in branch.steps):
        note_unknown_ops(b, inner)


def _translator_of(b: Builder, step: OnnxNode) -> tuple[Translator, dict[str, Any]] | None:
    """The node's translator and its keywords, or None if the op or an attribute is refused."""
    domain = "" if has_channels_last(step) else step.domain
    translator = TRANSLATORS.get((domain, step.op)) or TRANSLATORS.get((ANY_DOMAIN, step.op))
    if translator is None:
        _refuse(b, step, f"of the domain {plain(step.domain)}" if step.domain else "")
        return None
    attrs = {name: value for name, value in step.attrs.items() if not _is_default(b, step, name)}
    if "rounding_mode" in attrs:
        attrs["rounding_mode"] = str(attrs["rounding_mode"]).upper()
    if unhandled := list(_unhandled(translator.function, attrs)):
        for reason in unhandled:
            _refuse(b, step, reason)
        return None
    taken = inspect.signature(translator.function).parameters
    return translator, {name: x for name, x in step.attrs.items() if name in taken} | attrs


def _refuse(b: Builder, step: OnnxNode, reason: str, *, for_its_size: bool = False) -> None:
    what = f"{plain(step.op)} {reason}".strip()
    b.refusals.add(what, step.name or step.outputs[0], for_its_size=for_its_size)


def _translate(b: Builder, step: OnnxNode, values: dict[str, Value], read: set[str]) -> None:
    """Translate a node, or note why not. After a refusal, only ops and attributes are judged."""
    has_operands = all(name in values for name in step.inputs if name)
    if not (has_operands and (found := _translator_of(b, step))):
        return note_unknown_ops(b, step)
    b.node, b.op_type, b.output_count = step, step.op, len(step.outputs)
    failures: tuple[type[Exception], ...] = (LookupError, ArithmeticError, StopIteration)
    failures += (MemoryError, *b.graph.kernels.errors)
    try:
        results = _results(b, step, *found, [values[x] if x else None for x in step.inputs])
        if b.refusals and not results:  # a branch has noted its own
            return None
        if read.intersection(filter(None, step.outputs[len(results) :])):
            raise RefusedNodeError(f"with more than {len(results)} of its outputs")
        for node in b.graph.created:
            b.sizes.follow(node)
        named = zip(step.outputs, results, strict=False)
        values.update({name: _checked(b, y) for name, y in named if name and name in read})
    except RefusedNodeError as reason:
        _refuse(b, step, str(reason), for_its_size=isinstance(reason, OpenSizeError))
    except failures as error:
        _refuse(b, step, f"whose inputs and attributes do not fit each other: {gist(error, 100)}")
    return None


def _results(
    b: Builder, step: OnnxNode, translator: Translator, attrs: dict[str, Any], inputs: list[Any]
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
    if b.has_int8_ranges and step.op == "Resize" and step.attrs.get("mode", "nearest") != "nearest":
        results = [b.op("Round", y) for y in results]  # as an int8 kernel does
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
    if y.shape is None:
        raise OpenSizeError("with a result of unknown rank")
    if (known := b.sizes.as_constant(y)) is not None:
        return b.constant(known)
    within_limits(y.dims)
    if not y.is_constant and math.prod(size or 1 for size in y.dims) > LARGEST_ACTIVATION:
        raise RefusedNodeError("with a result of more than 2 GiB")
    if not y.is_constant and (y.dtype not in TYPES or 0 in y.dims):
        raise RefusedNodeError("with an empty result" if 0 in y.dims else f"on {y.dtype}")
    if not y.is_constant or y.op == "Const" or math.prod(n or 1 for n in y.dims) > _FOLDED:
        return y
    if (
        y.op in traits.SUMS
        and y.dtype == "float32"
        and y.dims not in (x.dims for x in y.node.inputs)
    ):
        return y  # Its terms take less room.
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
