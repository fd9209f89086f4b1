"""A Graph from a GraphDef, and back."""

import re
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import attributes, private
from lce_convert.bridge.kernels import TensorFlowKernels
from lce_convert.bridge.protos import reachable
from lce_convert.bridge.traced import Serialized, node_name
from lce_convert.common.arrays import Array, Shape, is_splat
from lce_convert.common.text import gist
from lce_convert.errors import ModelError
from lce_convert.graph.ir import Graph, Node, Signature, Type, Value

SEALED = "_lce_convert_sealed"
SHAPES = "_lce_convert_shapes"  # Grappler overwrites `_output_shapes`
LARGEST_INLINE_INDEX = 1024


def to_graph(serialized: Serialized) -> Graph:
    """Node for node. `tidy` then removes what only TensorFlow's executor needs."""
    graph = Graph(TensorFlowKernels())
    graph.library = serialized.graph_def.library
    definitions = list(reachable(serialized.graph_def, serialized.ends()))
    types = _infer_types(serialized, definitions)
    nodes: dict[str, Node] = {}

    def value_of(tensor: str) -> Value:
        name, _, index = tensor.partition(":")
        return nodes[name].outputs[int(index or 0)]

    back_edges = []
    for definition in definitions:
        tensors = [tensor for tensor in definition.input if not tensor.startswith("^")]
        # A TF1 loop is a cycle. Its last edge is closed once both ends exist.
        inputs = [value_of(t) for t in tensors if node_name(t) in nodes]
        if len(inputs) < len(tensors):
            back_edges.append((definition, tensors))
        node = _to_node(graph, definition, inputs, types.get(definition.name, []), serialized)
        nodes[definition.name] = node
    for definition, tensors in back_edges:
        node = nodes[definition.name]
        node.inputs, node.is_constant = [value_of(tensor) for tensor in tensors], False
        for value in node.inputs:
            value.users[node] = None
    for definition in definitions:
        nodes[definition.name].after = [nodes[t[1:]] for t in definition.input if t[0] == "^"]

    for key, outputs in serialized.outputs.items():
        graph.signatures[key] = Signature(
            {name: nodes[placeholder] for name, placeholder in serialized.inputs[key].items()},
            {name: _output(graph, value_of(tensor)) for name, tensor in outputs.items()},
        )
        for node in graph.signatures[key].inputs.values():
            node.is_pinned = True
    graph.initializers = [nodes[name] for name in serialized.initializers]
    return graph


def to_serialized(graph: Graph, *, whole: bool) -> tuple[Serialized, dict[Node, str]]:
    """The graph, and the name that each node has in it. Unless `whole`, weights stay outside."""
    nodes = graph.nodes()
    names = _unique_names(nodes)
    graph_def = tf.compat.v1.GraphDef(library=graph.library)
    graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
    signatures = graph.signatures.items()
    serialized = Serialized(
        graph_def,
        inputs={key: {n: names[node] for n, node in s.inputs.items()} for key, s in signatures},
        outputs={key: {n: names[node] for n, node in s.outputs.items()} for key, s in signatures},
        initializers=[names[node] for node in graph.initializers],
        layers={names[node]: node.layer for node in nodes},
    )
    for node in nodes:
        definition = graph_def.node.add(name=names[node])
        definition.input.extend(
            names[v.node] + (f":{v.index}" if v.index else "") for v in node.inputs
        )
        definition.input.extend("^" + names[earlier] for earlier in node.after)
        op, attrs = node.op, node.attrs
        if op == "Output":
            op = "Identity"
        elif op in ("Const", "Sealed"):
            marks = {SEALED: True} if op == "Sealed" else {}
            if "encoding" in attrs:
                serialized.encodings[names[node]] = attrs["encoding"]
            op, attrs = "Const", {"value": attrs["value"], **marks}
            if not whole and not _stays_inline(node):
                serialized.weights[names[node]] = attrs.pop("value")
                op, attrs["shape"] = "Placeholder", node.output.shape
        definition.op = op
        attributes.encode(Node(op, node.inputs, attrs, "", "", node.outputs), definition.attr)
        if graph_def.library.function or any(None in value.dims for value in node.outputs):
            definition.attr[SHAPES].list.shape.extend(
                tf.TensorShape(v.shape).as_proto() for v in node.outputs
            )
    return serialized, names


def infer_shapes(graph: Graph) -> None:
    """Fill in the sizes that have become known since the graph was made."""
    serialized, names = to_serialized(graph, whole=False)
    types = _infer_types(serialized, list(serialized.graph_def.node))
    for node, name in names.items():
        for value, (_, shape) in zip(node.outputs, types.get(name, []), strict=False):
            value.shape = shape


def _to_node(
    graph: Graph, definition: Any, inputs: list[Value], types: list[Type], serialized: Serialized
) -> Node:
    op, attrs = definition.op, attributes.decode(definition.attr)
    if definition.name in serialized.weights:
        op, attrs = "Const", {**attrs, "value": serialized.weights[definition.name]}
    if op == "Const":
        op, attrs = "Sealed" if attrs.get(SEALED) else op, {"value": attrs["value"]}
        stated = serialized.encodings.get(definition.name)
        is_untouched = definition.name in serialized.weights  # or else a pass may have changed it
        if stated and (is_untouched or np.array_equal(stated.real(), attrs["value"])):
            attrs["encoding"] = stated
    inherited = next((value.node.layer for value in inputs), "")
    node = graph.node(op, inputs, attrs, types, serialized.layers.get(definition.name, inherited))
    node.name, node.is_pinned = definition.name, node.is_stateful
    return node


def _output(graph: Graph, value: Value) -> Node:
    node = graph.node("Output", [value], {}, [(value.dtype, value.shape)], value.node.layer)
    node.is_pinned = True
    return node


def _infer_types(serialized: Serialized, definitions: list[Any]) -> dict[str, list[Type]]:
    source = serialized.graph_def
    graph_def = tf.compat.v1.GraphDef(
        node=definitions, library=source.library, versions=source.versions
    )
    for definition in graph_def.node:
        if definition.op == "Bsign":  # it has no shape function, and a cast has the same
            definition.op = "Cast"
            definition.attr["SrcT"].type = definition.attr["T"].type
            definition.attr["DstT"].type = tf.float32.as_datatype_enum
            del definition.attr["T"]
        elif definition.op == "RoundToInt8":
            definition.op = "Identity"
            definition.attr.clear()
            definition.attr["T"].type = tf.float32.as_datatype_enum
        elif private.op_def(definition.op) is None:
            raise ModelError(
                f"The op {definition.op!r} is not registered with TensorFlow. "
                "Pass --import with the module that provides it."
            )
    try:
        properties = private.output_properties(graph_def, serialized.ends())
    except (tf.errors.OpError, ValueError) as error:
        raise ModelError(
            f"The graph's shapes do not fit together: {gist(error)}. "
            "Check --input-shape and --batch-size, if you gave them."
        ) from error
    return {node.name: _types_of(node, properties.get(node.name, [])) for node in definitions}


def _types_of(definition: Any, outputs: list[Any]) -> list[Type]:
    shapes = [_as_shape(output.shape) for output in outputs]
    if any(shape is None or None in shape for shape in shapes):
        _add_recorded_sizes(definition, shapes)
    return [
        (attributes.dtype_name(y.dtype), shape) for y, shape in zip(outputs, shapes, strict=True)
    ]


def _add_recorded_sizes(definition: Any, shapes: list[Shape | None]) -> None:
    """Keras often knows a size that inference cannot derive, so what was recorded counts too."""
    for name in (SHAPES, "_output_shapes"):
        records = definition.attr[name].list.shape if name in definition.attr else []
        for index, recorded in enumerate(records[: len(shapes)]):
            inferred, known = shapes[index], _as_shape(recorded)
            if inferred is None or known is None or len(inferred) != len(known):
                shapes[index] = known if inferred is None else inferred
            else:
                pairs = zip(inferred, known, strict=True)
                shapes[index] = tuple(b if a is None else a for a, b in pairs)


def _as_shape(proto: Any) -> Shape | None:
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def _stays_inline(node: Node) -> bool:
    """Grappler gets the constants that shapes may depend on, and those that take no room."""
    array: Array = node.attrs["value"]
    if node.op == "Sealed":
        return False
    return is_splat(array) or (array.dtype.kind != "f" and array.size <= LARGEST_INLINE_INDEX)


def _unique_names(nodes: list[Node]) -> dict[Node, str]:
    names: dict[Node, str] = {}
    taken: set[str] = set()
    for number, node in enumerate(nodes):
        name = re.sub(r"[^A-Za-z0-9_./]|^[_/]", ".", node.name)
        while name in taken:
            name = f"{name}_{number}"
        taken.add(name)
        names[node] = name
    return names
