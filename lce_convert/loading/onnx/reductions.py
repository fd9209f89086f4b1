"""Products of matrices, reductions and norms."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    Builder,
    Narrow,
    RefusedNodeError,
    axis_of,
    translates,
)
from lce_convert.loading.onnx.sizes import product

# What is done to each element, the reduction, and what is done to its result.
_REDUCTIONS = {
    **{f"Reduce{name}": ("", name, "") for name in ("Sum", "Mean", "Max", "Min", "Prod")},
    "ReduceL1": ("Abs", "Sum", ""),
    "ReduceL2": ("Square", "Sum", "Sqrt"),
    "ReduceSumSquare": ("Square", "Sum", ""),
    "ReduceLogSum": ("", "Sum", "Log"),
}


@translates("MatMul")
def _multiply(b: Builder, x: Value, w: Value) -> Value:
    if len(w.dims) == 1:
        y = _multiply(b, x, b.reshape(w, (*b.shape(w), 1)))
        return b.reshape(y, b.shape(y)[:-1])
    if len(w.dims) == 2:
        *outer, depth = b.shape(x)
        rows = b.reshape(x, (product(outer), w.dims[0] or depth))
        return b.reshape(b.op("MatMul", rows, w), (*outer, b.shape(w)[1]))
    if len(x.dims) == 1:
        y = b.op("BatchMatMulV2", b.reshape(x, (1, *b.shape(x))), w)
        return b.reshape(y, (*b.shape(y)[:-2], b.shape(y)[-1]))
    return b.op("BatchMatMulV2", x, w)


@translates("Gemm")
def _multiply_and_add(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    y = b.op(
        "MatMul", b.transpose(x, [1, 0]) if transA else x, b.transpose(w, [1, 0]) if transB else w
    )
    y = y if alpha == 1 else b.op("Mul", y, alpha)
    return b.op("AddV2", y, bias if beta == 1 else b.op("Mul", bias, beta)) if bias else y


@translates("Einsum")
def _einsum(b: Builder, *operands: Value, equation: str) -> Value:
    if len(operands) != 2 or "->" not in equation:
        raise RefusedNodeError("without two operands and the axes of its result")
    return b.op("Einsum", *operands, equation=equation.replace(" ", ""))


@translates(*_REDUCTIONS, "ReduceLogSumExp")
def _reduce(
    b: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    listed = b.ints(given or axes, "axes") or ([] if noop_with_empty_axes else range(len(x.dims)))
    over = np.array(sorted({axis_of(x, axis) for axis in listed}), np.int32)

    def reduced(name: str, value: Value, keeps: int = keepdims) -> Value:
        return b.op(name, value, over, keep_dims=bool(keeps)) if over.size else value

    if b.op_type == "ReduceLogSumExp":
        powers = b.op("Exp", b.op("Sub", x, reduced("Max", x, 1)))
        return b.op("AddV2", b.op("Log", reduced("Sum", powers)), reduced("Max", x))
    before, name, after = _REDUCTIONS[b.op_type]
    if x.dtype == "bool":
        name = {"Max": "Any", "Min": "All"}[name]
    y = reduced(name, b.op(before, x) if before else x)
    return b.op(after, y) if after else y


@translates("GlobalAveragePool", "GlobalMaxPool")
def _pool_globally(b: Builder, x: Value) -> Value:
    name = "Max" if b.op_type == "GlobalMaxPool" else "Mean"
    return b.op(name, x, np.arange(2, len(x.dims), dtype=np.int32), keep_dims=True)


@translates("ArgMax", "ArgMin", narrow=Narrow.MOVES)
def _find_extreme(
    b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_of(x, axis)
    rows, last = b.move_axis(x, axis, -1), len(x.dims) - 1  # as a layer before it writes them
    if select_last_index:
        rows = b.op("ReverseV2", rows, np.array([last], np.int32))
    y = b.op(b.op_type, rows, last)
    if select_last_index:
        y = b.op("Sub", b.number(b.shape(x)[axis] - 1, "int64"), y)
    return b.reshape(y, (*b.shape(x)[:axis], *[1] * keepdims, *b.shape(x)[axis + 1 :]))


@translates("TopK", narrow=Narrow.MOVES)
def _top(
    b: Builder,
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Value, Value]:
    axis, (k,) = axis_of(x, axis), b.shape_in(count or [k], "a count")
    last = b.move_axis(x, axis, -1)
    shape = [*b.shape(last)[:-1], k]
    values = b.op("TopKV2", last if largest else b.op("Neg", last), b.number(k), shape=shape)
    indices = b.sizes.declare(values.node.outputs[1], shape)
    values = values if largest else b.op("Neg", values)
    return b.move_axis(values, -1, axis), b.cast(b.move_axis(indices, -1, axis), "int64")


@translates("CumSum")
def _accumulate(
    b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    along = axis_of(x, int(b.known(axis, "an axis").item()))
    return b.op("Cumsum", x, along, exclusive=bool(exclusive), reverse=bool(reverse))


@translates("Softmax", "LogSoftmax")
def _softmax(b: Builder, x: Value, *, axis: int | None = None) -> Value:
    """A softmax, which up to opset 12 took all the axes from the given one on."""
    axis = axis_of(x, (-1 if b.opset >= 13 else 1) if axis is None else axis)
    if b.opset >= 13:
        return b.move_axis(b.op(b.op_type, b.move_axis(x, axis, -1)), -1, axis)
    rows = b.reshape(x, (*b.shape(x)[:axis], product(b.shape(x)[axis:])))
    return b.reshape(b.op(b.op_type, rows), b.shape(x))


@translates("BatchNormalization")
def _normalize_by_batch(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
) -> Value:
    scale = b.op("RealDiv", gamma, b.op("Sqrt", b.op("AddV2", variance, epsilon)))
    shift = b.op("Sub", beta, b.op("Mul", mean, scale))
    return _scaled(b, x, b.along(scale, 1, len(x.dims)), b.along(shift, 1, len(x.dims)))


@translates("InstanceNormalization")
def _normalize_by_instance(
    b: Builder, x: Value, gamma: Value, beta: Value, *, epsilon: float = 1e-5
) -> Value:
    y = _standardized(b, x, 2, epsilon)[0]
    return _scaled(b, y, b.along(gamma, 1, len(x.dims)), b.along(beta, 1, len(x.dims)))


@translates("GroupNormalization")
def _normalize_by_group(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    """A group norm, whose weights went by group up to opset 20."""
    groups = b.reshape(x, (b.shape(x)[0], num_groups, None))
    y = _standardized(b, groups, 2, epsilon)[0]
    y = y if b.opset < 21 else b.reshape(y, b.shape(x))
    return b.reshape(
        _scaled(b, y, b.along(gamma, 1, len(y.dims)), b.along(beta, 1, len(y.dims))), b.shape(x)
    )


@translates("LayerNormalization", "RMSNormalization")
def _normalize_by_layer(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Value, ...]:
    centres = b.op_type == "LayerNormalization"
    y, *statistics = _standardized(b, x, axis_of(x, axis), epsilon, centres=centres)
    return _scaled(b, y, gamma, beta), *statistics


def _standardized(
    b: Builder, x: Value, first: int, epsilon: float, *, centres: bool = True
) -> tuple[Value, ...]:
    """The value standardized over the axes from `first` on, its mean and its inverse spread."""
    axes = np.arange(first, len(x.dims), dtype=np.int32)
    mean = b.op("Mean", x, axes, keep_dims=True)
    x = b.op("Sub", x, mean) if centres else x
    variance = b.op("Mean", b.op("Square", x), axes, keep_dims=True)
    inverse = b.op("Rsqrt", b.op("AddV2", variance, epsilon))
    return b.op("Mul", x, inverse), mean, inverse


def _scaled(b: Builder, x: Value, scale: Value, shift: Value | None) -> Value:
    y = b.op("Mul", x, scale)
    return b.op("AddV2", y, shift) if shift else y
