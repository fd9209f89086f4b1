"""An ONNX file as plain objects. A damaged one is refused here, before TensorFlow is loaded."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from lce_convert.common.arrays import Array, Shape
from lce_convert.common.text import gist
from lce_convert.errors import ModelError
from lce_convert.loading.onnx.functions import inferred_types, inlined_nodes

OLDEST_OPSET = 7
LARGEST_PROTO = 1 << 31
_AGAIN = "Copy or export it again."
_NIBBLES = {"int4": np.int8, "uint4": np.uint8, "int2": np.int8, "uint2": np.uint8}
_DAMAGE: tuple[type[Exception], ...] = (
    DecodeError,
    ValueError,
    KeyError,
    TypeError,
    RuntimeError,
    OverflowError,
)
_DAMAGE += (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """A node. An input or an output that is left out has an empty name."""

    op: str
    domain: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    proto: onnx.NodeProto
    captured: list[str] = field(default_factory=list)  # its last inputs, as its branches call them

    @property
    def branches(self) -> list["Network"]:
        return [each for each in self.attrs.values() if isinstance(each, Network)]


@dataclass
class Network:
    opset: int
    inputs: dict[str, tuple[str, Shape | None]]
    outputs: list[str]
    steps: list[OnnxNode]  # those that the outputs need, in order
    constants: dict[str, Array]
    types: dict[str, str]  # of the constants and the zero points, since NumPy has no int4
    size_names: dict[str, list[str]]  # what each input calls its sizes, if anything
    origin: Path | onnx.ModelProto
    data_files: list[Path]  # that hold its external weights

    def type_of_codes(self, quantizer: OnnxNode) -> str:
        """The type that a QuantizeLinear gives."""
        zero_points = [name for name in quantizer.inputs[2:] if name]
        given = type_name(quantizer.attrs.get("output_dtype") or onnx.TensorProto.UINT8)
        return self.types.get(zero_points[0], "int8") if zero_points else given


def read(path: Path) -> Network:
    """Read an ONNX file. An error completes a sentence that starts with the file's name."""
    if path.stat().st_size >= LARGEST_PROTO:
        raise ModelError("is over 2 GiB, which ONNX cannot be. Save its weights as external data.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except _DAMAGE as error:
        raise ModelError(f"is truncated or damaged. {_AGAIN}") from error
    return network_of(model, path)


def network_of(model: onnx.ModelProto, path: Path | None = None) -> Network:
    try:
        return _network(model, path)
    except ModelError:
        raise
    except _DAMAGE as error:
        raise ModelError(f"is damaged ({gist(error, 80)}). {_AGAIN}") from error


def type_name(code: int) -> str:
    name = str(onnx.TensorProto.DataType.Name(code)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def _network(model: onnx.ModelProto, path: Path | None) -> Network:
    graph = model.graph
    versions = [x.version for x in model.opset_import if x.domain in ("", "ai.onnx")]
    if not (graph.output and versions):
        raise ModelError(f"is truncated, or has no outputs. {_AGAIN}")
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= versions[0] <= newest:
        cure = "Upgrade the package onnx" if versions[0] > newest else "Export it with a later one"
        raise ModelError(
            f"has opset {versions[0]}, not one from {OLDEST_OPSET} to {newest}. {cure}."
        )
    _check_names(graph)
    return _graph(model, graph, inlined_nodes(model), path, None)


def _graph(
    model: onnx.ModelProto,
    graph: onnx.GraphProto,
    nodes: list[onnx.NodeProto],
    path: Path | None,
    outer: Mapping[str, onnx.TensorProto] | None,
) -> Network:
    """A model's graph. Given `outer` constants, a branch, whose inputs are what it captures."""
    if graph.sparse_initializer:
        raise ModelError("has sparse initializers. Export it with dense ones.")
    tensors, others = {tensor.name: tensor for tensor in graph.initializer}, []
    for node in (node for node in nodes if node.output):
        if node.op_type == "Constant" and [a.name for a in node.attribute] == ["value"]:
            tensors[node.output[0]] = node.attribute[0].t
        else:
            others.append(node)
    visible = {**(outer or {}), **tensors}
    steps = [_step(model, node, path, visible) for node in others]
    outputs = [y.name for y in graph.output]
    if outer is None:
        inputs = {x.name: _declared(x) for x in graph.input if x.name not in tensors}
        outputs = list(dict.fromkeys(outputs))
    else:
        own = {"", *tensors, *(name for step in steps for name in step.outputs)}
        read = (*outputs, *(name for step in steps for name in step.inputs))
        inputs = {name: ("", None) for name in read if name not in own}
    steps = _needed(steps, outputs, {*inputs, *tensors})
    used = {*outputs, *(name for step in steps for name in step.inputs)}
    if outer is not None:  # the body of a loop has inputs of its own
        inputs = {n: x for n, x in inputs.items() if n not in {end.name for end in graph.input}}
    return Network(
        opset=next(x.version for x in model.opset_import if x.domain in ("", "ai.onnx")),
        inputs=inputs,
        outputs=outputs,
        steps=steps,
        constants={name: _array(tensors[name], path) for name in used & tensors.keys()},
        types=_types(model, steps, {name: visible[name] for name in used & visible.keys()}),
        size_names={
            x.name: [n.dim_param for n in x.type.tensor_type.shape.dim] for x in graph.input
        },
        origin=path or model,
        data_files=sorted({*_data_files(graph.initializer, nodes, path)}) if path else [],
    )


def _step(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    path: Path | None,
    constants: Mapping[str, onnx.TensorProto],
) -> OnnxNode:
    attrs = {a.name: _attribute(a, path) for a in node.attribute}
    graphs = {name: x for name, x in attrs.items() if isinstance(x, onnx.GraphProto)}
    branches = {name: _graph(model, x, list(x.node), path, constants) for name, x in graphs.items()}
    captured = list(dict.fromkeys(name for each in branches.values() for name in each.inputs))
    domain = "" if node.domain == "ai.onnx" else node.domain
    ends = [*node.input, *captured], list(node.output)
    return OnnxNode(node.op_type, domain, node.name, *ends, attrs | branches, node, captured)


def _data_files(
    tensors: Iterable[onnx.TensorProto], nodes: Iterable[onnx.NodeProto], path: Path
) -> Iterator[Path]:
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for tensor in (*tensors, *(attribute.t for attribute in attributes)):
        yield from (path.parent / x.value for x in tensor.external_data if x.key == "location")
    for graph in (attribute.g for attribute in attributes if attribute.HasField("g")):
        yield from _data_files(graph.initializer, graph.node, path)


def _types(
    model: onnx.ModelProto, steps: list[OnnxNode], tensors: dict[str, onnx.TensorProto]
) -> dict[str, str]:
    """A zero point may pass through nodes, and its type decides the range of the codes."""
    codes = {name: tensor.data_type for name, tensor in tensors.items()}
    zero_points = (
        step.inputs[2] for step in steps if step.op == "QuantizeLinear" and step.inputs[2:]
    )
    if any(name and name not in codes for name in zero_points):
        codes = inferred_types(model, (step.proto for step in steps), codes)
    return {name: type_name(code) for name, code in codes.items()}


def _check_names(graph: onnx.GraphProto) -> None:
    for kind, parts in (("an input", graph.input), ("an output", graph.output)):
        if not all(part.name for part in parts):
            raise ValueError(f"{kind} has no name")


def _needed(steps: list[OnnxNode], outputs: list[str], given: set[str]) -> list[OnnxNode]:
    """The nodes that the outputs need, in order. Some tools leave them out of order."""
    writers = {name: step for step in steps for name in step.outputs}
    ordered: dict[OnnxNode, None] = {}
    pending, entered = outputs[::-1], set[OnnxNode]()
    while pending:
        name = pending[-1]
        if not name or name in given or writers.get(name) in ordered:
            pending.pop()
            continue
        if (step := writers.get(name)) is None:
            raise ValueError(f"nothing computes {name!r}")
        waiting = [x for x in step.inputs if x and x not in given and writers.get(x) not in ordered]
        if waiting and step in entered:
            raise ValueError(f"{name!r} is computed from itself")
        entered.add(step)
        pending += waiting[::-1]
        ordered.update({} if waiting else {step: None})
    return list(ordered)


def _declared(end: onnx.ValueInfoProto) -> tuple[str, Shape | None]:
    if not end.type.HasField("tensor_type"):
        raise ModelError(f"has an input {end.name!r} that is no tensor. Export it with tensors.")
    given = end.type.tensor_type
    shape = tuple(size.dim_value if size.dim_value > 0 else None for size in given.shape.dim)
    return type_name(given.elem_type), shape if given.HasField("shape") else None


def _attribute(attribute: onnx.AttributeProto, path: Path | None) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value, path)
    return value.decode() if isinstance(value, bytes) else value


def _array(tensor: onnx.TensorProto, path: Path | None) -> Array:
    kind = type_name(tensor.data_type)
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"{tensor.name!r} has a negative size")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        data = _external(tensor, path)
        if kind in np.sctypeDict and kind not in _NIBBLES:
            count = math.prod(tensor.dims) * np.dtype(kind).itemsize
            return np.require(data[:count].view(kind).reshape(tensor.dims), requirements="A")
        tensor = onnx.TensorProto(
            dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data)
        )
    array = numpy_helper.to_array(tensor)
    return np.asarray(array.astype(_NIBBLES[kind]) if kind in _NIBBLES else array)


def _external(tensor: onnx.TensorProto, path: Path | None) -> Array:
    """A cache of downloads may hold the model and its data as links into one other folder."""
    given = {entry.key: entry.value for entry in tensor.external_data}
    location = given["location"]
    if path is None:
        raise ModelError(f"keeps weights in {location!r}. Give the path of the model instead.")
    file = (path.parent / location).resolve()
    is_beside = not Path(location).is_absolute() and ".." not in Path(location).parts
    if not (
        is_beside
        and (file.is_relative_to(path.parent.resolve()) or file.parent == path.resolve().parent)
    ):
        raise ModelError(f"keeps weights in {location!r}, outside its folder. Move them beside it.")
    if not file.is_file():
        raise ModelError(f"keeps weights in {location!r}, which is missing. Copy that beside it.")
    start, size = int(given.get("offset", 0)), file.stat().st_size
    length = int(given.get("length", size - start))
    if min(start, length) < 0 or start + length > size:
        raise ModelError(f"keeps weights in {location!r}, which is truncated. Copy that again.")
    return np.asarray(
        np.memmap(file, np.uint8, "r", start, length) if length else np.zeros(0, np.uint8)
    )
