"""Resize along an axis of open size, with places and weights that are computed in each call."""

import functools

import numpy as np

from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import Builder, OpenSizeError
from lce_convert.loading.onnx.resize_modes import Change, Sampling
from lce_convert.loading.onnx.sizes import Size


def while_running(b: Builder, x: Value, axis: int, how: Sampling, change: Change) -> Value:
    places = _places(b, how.coordinates, *change)
    if how.mode == "nearest":
        return _picked(b, x, _nearest(b, places, how.rounding), axis)
    if how.mode == "cubic" and how.excludes_outside:
        raise OpenSizeError("with exclude_outside, along an axis of open size")
    below, terms = b.op("Floor", places), []
    for offset, coefficients in how.kernel.items():
        tap = b.op("AddV2", below, float(offset))
        weights = _polynomial(b, coefficients, b.op("Abs", b.op("Sub", tap, places)))
        terms.append(b.op("Mul", _picked(b, x, tap, axis), b.along(weights, axis, len(x.dims))))
    return functools.reduce(functools.partial(b.op, "AddV2"), terms)


def _places(b: Builder, coordinates: str, old: Size, new: Size, scale: float) -> Value:
    index = b.cast(b.places(new), "float32")
    before, after = b.number(old, "float32"), b.number(new, "float32")
    if coordinates == "align_corners" and scale % 1 == 0:
        spans = b.op("Sub", before, 1.0), b.op("Maximum", b.op("Sub", after, 1.0), 1.0)
        return b.op("RealDiv", b.op("Mul", index, spans[0]), spans[1])
    # MLIR would multiply by a constant's reciprocal, which moves a tie.
    factor = ops.sealed(b.graph, np.array(scale, "f")) if scale else b.op("RealDiv", after, before)
    if coordinates == "asymmetric":
        return b.op("RealDiv", index, factor)
    centred = b.op("Sub", b.op("RealDiv", b.op("AddV2", index, 0.5), factor), 0.5)
    if coordinates == "pytorch_half_pixel":
        return b.op("Mul", centred, b.op("Minimum", b.op("Sub", after, 1.0), 1.0))
    if coordinates != "half_pixel":
        raise OpenSizeError(f"with {coordinates}, along an axis of open size")
    return centred


def _nearest(b: Builder, places: Value, rounding: str) -> Value:
    if rounding == "round_prefer_floor":
        return b.op("Ceil", b.op("Sub", places, 0.5))
    if rounding == "round_prefer_ceil":
        return b.op("Floor", b.op("AddV2", places, 0.5))
    return b.op(rounding.capitalize(), places)


def _picked(b: Builder, x: Value, places: Value, axis: int) -> Value:
    last = b.number(b.shape(x)[axis] - 1)
    within = b.op("Minimum", b.op("Maximum", b.cast(places, "int32"), 0.0), last)
    return b.op("GatherV2", x, within, axis)


def _polynomial(b: Builder, coefficients: list[float], x: Value) -> Value:
    total = b.constant(coefficients[0], "float32")
    for coefficient in coefficients[1:]:
        total = b.op("AddV2", b.op("Mul", total, x), float(coefficient))
    return total
