"""Run single ops, and infer their types, on behalf of the graph library."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.common.arrays import Array
from lce_convert.graph.ir import Node, Type, Value

_PURE = ("Bsign", "RoundToInt8")  # ours, which claim a state only to keep clear of MLIR
SHAPE_SIZED = 64  # constants up to this size may decide an output's shape


class TensorFlowKernels:
    errors: tuple[type[Exception], ...] = (tf.errors.OpError, ValueError, TypeError, AttributeError)

    def is_stateful(self, op: str, attrs: Mapping[str, Any]) -> bool:
        definition = private.op_def(op)
        return op not in _PURE and definition is not None and bool(definition.is_stateful)

    def infer(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> list[Type]:
        with tf.Graph().as_default():
            outputs = _call(op, [_stand_in(value) for value in inputs], attrs)
        return [(y.dtype.name, shape_of(y.shape)) for y in outputs]

    def run(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        tensors = [as_tensor(x, value.dtype) for x, value in zip(inputs, node.inputs, strict=True)]
        return [as_array(y) for y in _call(node.op, tensors, node.attrs)]


def shape_of(shape: tf.TensorShape) -> tuple[int | None, ...] | None:
    return None if shape.rank is None else tuple(shape.as_list())


def as_tensor(values: Array, dtype: str) -> tf.Tensor:
    """An array as a tensor. A weight is copied once, where `tf.constant` would copy it twice."""
    array = np.asarray(values)
    if array.dtype == np.float32:
        return tf.raw_ops.Identity(input=array)
    return tf.constant(array, dtype)


def as_array(tensor: tf.Tensor) -> Array:
    """The tensor's contents, without a copy where NumPy can share them."""
    if tensor.dtype == tf.string:
        return np.asarray(tensor.numpy(), object)
    if tensor.dtype == tf.float32 and "CPU" in tensor.backing_device and 0 not in tensor.shape:
        return np.asarray(memoryview(tensor))
    return np.asarray(tensor.numpy())


def group_inputs(op: str, inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Pair each of the op's arguments with its input, or its list of inputs."""
    arguments = private.op_def(op).input_arg
    remaining = list(inputs)
    grouped = []
    for position, argument in enumerate(arguments):
        if argument.number_attr or argument.type_list_attr:
            later = arguments[position + 1 :]
            lists = 1 + sum(bool(a.number_attr or a.type_list_attr) for a in later)
            count = (len(remaining) - (len(later) + 1 - lists)) // lists
            grouped.append((argument, remaining[:count]))
            del remaining[:count]
        else:
            grouped.append((argument, remaining.pop(0)))
    return grouped


def _stand_in(value: Value) -> tf.Tensor:
    if value.op == "Const" and value.node.attrs["value"].size <= SHAPE_SIZED:
        return tf.constant(value.node.attrs["value"], value.dtype)
    return tf.compat.v1.placeholder(value.dtype, value.shape)


def _as_argument(attribute: Any) -> Any:
    """An attribute as `tf.raw_ops` takes it."""
    # An empty list stays a protobuf in a node, since that does not say what it would hold.
    is_proto = isinstance(attribute, tf.compat.v1.AttrValue) and attribute.HasField("list")
    return [] if is_proto and not attribute.list.ListFields() else attribute


def _call(op: str, inputs: Sequence[tf.Tensor], attrs: Mapping[str, Any]) -> list[tf.Tensor]:
    function = getattr(tf.raw_ops, op)
    parameters = inspect.signature(function).parameters
    # Arguments come first and in order, though Python keywords among them are renamed.
    grouped = [tensors for _, tensors in group_inputs(op, inputs)]
    arguments = dict(zip(parameters, grouped, strict=False))
    given = attrs.keys() & parameters.keys()
    arguments.update({name: _as_argument(attrs[name]) for name in given})
    return list(tf.nest.flatten(function(**arguments)))
