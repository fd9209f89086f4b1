"""Node attributes, between protobuf and plain Python."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.kernels import group_inputs
from lce_convert.common.arrays import Array, is_splat
from lce_convert.graph.ir import Node

AttrValue = tf.compat.v1.AttrValue
_DROPPED = (
    "_output_shapes",
    "_lce_convert_shapes",
    "_class",
    "_user_specified_name",
    "_has_manual_control_dependencies",
)
_FIELDS = {bool: "b", int: "i", float: "f", str: "s"}


def decode(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A NodeDef's attributes, with numbers, strings, types, tensors and int lists as Python's."""
    return {name: _decode(name, value) for name, value in attrs.items() if name not in _DROPPED}


def encode(node: Node, attrs: Any) -> None:
    """Write the node's attributes, and those that follow from its inputs."""
    definition = private.op_def(node.op)
    kinds = {attr.name: attr.type for attr in definition.attr} if definition else {}
    for name, value in {**node.attrs, **_implied(node, kinds)}.items():
        _encode(attrs[name], value, kinds.get(name, ""))


def dtype_name(enum: int) -> str:
    return str(tf.as_dtype(enum).base_dtype.name)


def _implied(node: Node, kinds: Mapping[str, str]) -> dict[str, Any]:
    if not kinds:
        return {}
    if not node.inputs:
        return {"dtype": node.output.dtype} if "dtype" in kinds.keys() - node.attrs.keys() else {}
    implied: dict[str, Any] = {}
    for argument, operand in group_inputs(node.op, node.inputs):
        if argument.number_attr:
            implied[argument.number_attr] = len(operand)
        if argument.type_list_attr and argument.type_list_attr not in node.attrs:
            implied[argument.type_list_attr] = [value.dtype for value in operand]
        elif argument.type_attr and operand:
            implied[argument.type_attr] = (operand[0] if argument.number_attr else operand).dtype
    return implied


def _decode(name: str, value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind in ("b", "i", "f"):
        return getattr(value, kind)
    if kind == "s":
        return value.s.decode("utf-8", "surrogateescape")
    if kind == "type" and not name.startswith("_"):
        return dtype_name(value.type)
    if kind == "tensor":
        return _decode_tensor(value.tensor)
    if kind == "list" and value.list.i:
        return list(value.list.i)
    return value


def _decode_tensor(proto: Any) -> Array:
    lists = (proto.float_val, proto.int_val, proto.int64_val, proto.bool_val)
    if sum(map(len, lists)) != 1:
        return np.asarray(tf.make_ndarray(proto))
    # One value repeated. Expanded, `zeros_like(x)` would take as much room as x.
    element = np.asarray(next(filter(len, lists))[0], tf.as_dtype(proto.dtype).as_numpy_dtype)
    return np.broadcast_to(element, [dim.size for dim in proto.tensor_shape.dim])


def _encode(attr: Any, value: Any, kind: str) -> None:
    if isinstance(value, AttrValue):
        attr.CopyFrom(value)
    elif isinstance(value, np.ndarray):
        _encode_tensor(attr.tensor, value)
    elif kind == "type":
        attr.type = tf.as_dtype(value).as_datatype_enum
    elif kind == "shape":
        attr.shape.CopyFrom(tf.TensorShape(value).as_proto())
    elif kind == "list(type)":
        attr.list.SetInParent()
        attr.list.type.extend(tf.as_dtype(name).as_datatype_enum for name in value)
    elif isinstance(value, list | tuple):
        attr.list.SetInParent()
        attr.list.i.extend(value)
    elif isinstance(value, str):
        attr.s = value.encode("utf-8", "surrogateescape")
    elif is_dataclass(value):  # of an op that exists only during lowering, for a dump
        attr.s = repr(value).encode()
    else:
        number = value.item() if isinstance(value, np.generic) else value
        setattr(attr, "f" if kind == "float" else _FIELDS[type(number)], number)


def _encode_tensor(proto: Any, array: Array) -> None:
    if array.dtype.kind in "OS":
        proto.CopyFrom(tf.make_tensor_proto(array, tf.string))
    elif is_splat(array):
        proto.CopyFrom(tf.make_tensor_proto(array.flat[0], array.dtype, array.shape))
    else:
        proto.dtype = tf.as_dtype(array.dtype).as_datatype_enum
        proto.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
        proto.tensor_content = array.tobytes()
