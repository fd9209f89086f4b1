"""Resize. Each place of the result is a weighted sum of a few places, on each axis in turn."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    Narrow,
    OpenSizeError,
    RefusedNodeError,
    axis_of,
    translates,
    within_limits,
)
from lce_convert.loading.onnx.open_resizing import while_running
from lce_convert.loading.onnx.resize_modes import Change, Coordinates, Nearest, Sampling
from lce_convert.loading.onnx.sizes import Size, is_fixed, quotient
from lce_convert.loading.onnx.windows import from_image, to_image

Taps = tuple[Array, Array]  # the places and their weights, with a row for each tap
_SHORT = 4
_FINEST = 64  # parts of a scale, by which float32 multiplies a size exactly

# What LiteRT's own ops can do, with the rounding of their nearest neighbour.
_BUILTIN: dict[Coordinates, tuple[Nearest, dict[str, bool]]] = {
    "asymmetric": ("floor", {}),
    "half_pixel": ("round_prefer_ceil", {"half_pixel_centers": True}),
    "align_corners": ("round_prefer_ceil", {"align_corners": True}),
}


@translates("Resize", "Upsample", narrow=Narrow.MOVES)
def _resize(
    b: Builder,
    x: Value,
    *given: Value | None,
    antialias: Literal[0] = 0,
    axes: Ints = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Nearest = "round_prefer_floor",
) -> Value:
    coordinates, (_, scales, sizes) = coordinate_transformation_mode, [*given, None, None, None][:3]
    if b.opset < 11:
        coordinates, nearest_mode, scales = "asymmetric", "floor", given[0]
    listed = [axis_of(x, axis) for axis in axes or range(len(x.dims))]
    changes = _changes(b, x, listed, scales, sizes)
    if b.opset < 11 and any(scale and scale < 1 for _, _, scale in changes.values()):
        raise RefusedNodeError("to a smaller size, before opset 11")
    new_sizes = [changes[i][1] if i in changes else size for i, size in enumerate(b.shape(x))]
    how = Sampling(mode, coordinates, nearest_mode, cubic_coeff_a, bool(exclude_outside))
    is_image = len(x.dims) == 4 and bool(changes) and changes.keys() <= {2, 3}
    is_by_sizes = bool(sizes and 0 not in sizes.dims)
    flags = _builtin_flags(how, list(changes.values()), is_by_sizes) if is_image else None
    if flags is not None:
        return _builtin(b, x, new_sizes, mode, flags)
    for axis, change in changes.items():
        x = (_by_known_taps if _is_fixed(change) else while_running)(b, x, axis, how, change)
    return x


def _is_fixed(change: Change) -> bool:
    return is_fixed(change[0]) and is_fixed(change[1])


def _builtin_flags(
    how: Sampling, changes: list[Change], is_by_sizes: bool
) -> dict[str, bool] | None:
    """The flags with which LiteRT's own op gives the same, or None if there are none."""
    if how.mode == "cubic":
        return None
    if not all(map(_is_fixed, changes)):
        if not all(scale and scale % 1 == 0 for _, _, scale in changes):
            is_so = how.mode == "linear" and is_by_sizes and how.coordinates in _BUILTIN
            return _BUILTIN[how.coordinates][1] if is_so else None
        # A whole scale repeats one pattern, so a short axis shows all of it.
        changes = [(_SHORT, int(_SHORT * scale), scale) for _, _, scale in changes]
    wanted = [_taps(how, change) for change in changes]
    for coordinates, (rounding, flags) in _BUILTIN.items():
        own = replace(how, coordinates=coordinates, rounding=rounding)
        given = [_taps(own, (old, new, new / old)) for old, new, _ in changes]
        is_exact = how.mode == "linear" or all(
            new % old == 0 and coordinates != "align_corners" for old, new, _ in changes
        )
        if is_exact and all(map(partial(np.allclose, atol=1e-6), given, wanted)):
            return flags
    return None


def _taps(how: Sampling, change: Change) -> Taps:
    places = _places(how.coordinates, *change)
    if how.mode == "nearest":
        return _nearest(places, how.rounding, change[0])
    return _interpolated(places, change[0], how)


def _by_known_taps(b: Builder, x: Value, axis: int, how: Sampling, change: Change) -> Value:
    places, weights = _taps(how, change)
    picked = [ops.gather(b.graph, x, row.astype(np.int32), axis) for row in places]
    if how.mode == "nearest":
        return picked[0]
    factors = (b.along(b.constant(row, "float32"), axis, len(x.dims)) for row in weights)
    return ops.total(b.graph, [b.op("Mul", *pair) for pair in zip(picked, factors, strict=True)])


def _builtin(b: Builder, x: Value, shape: list[Size], mode: str, flags: dict[str, bool]) -> Value:
    name = "ResizeBilinear" if mode == "linear" else "ResizeNearestNeighbor"
    batch, channels, *size = shape
    y = b.op(name, to_image(b, x), b.sizes.vector(size), shape=[batch, *size, channels], **flags)
    return from_image(b, y, x)


def _changes(
    b: Builder, x: Value, axes: list[int], scales: Value | None, sizes: Value | None
) -> dict[int, Change]:
    """The old size, the new one and the scale of each axis that changes. An open scale is 0."""
    found, shape = {}, b.shape(x)
    if sizes and 0 not in sizes.dims:
        for axis, new in zip(axes, b.shape_in(sizes, "sizes"), strict=True):
            if new != (old := shape[axis]):
                ratio = new / old
                found[axis] = old, new, float(ratio) if getattr(ratio, "is_number", True) else 0
    elif scales:
        for axis, scale in zip(axes, b.known(scales, "scales"), strict=True):
            if scale != 1 and is_fixed(old := shape[axis]):
                found[axis] = old, int(np.float32(old) * scale), float(scale)
            elif scale != 1:
                top, bottom = float(scale).as_integer_ratio()
                if bottom > _FINEST:
                    raise OpenSizeError(f"by the scale {scale:g}, along an axis of open size")
                found[axis] = old, quotient(old * top, bottom), float(scale)
    within_limits(
        [*filter(is_fixed, (found[i][1] if i in found else n for i, n in enumerate(shape)))]
    )
    return found


def _places(how: Coordinates, old: int, new: int, scale: float) -> Array:
    """The coordinates to sample, in float32 as in runtimes, since a tie picks a neighbour."""
    index, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    centred = (index + np.float32(0.5)) / factor - np.float32(0.5)
    if how == "align_corners" and new != round(old * scale, 3):
        raise RefusedNodeError("with align_corners and a scale that gives no whole size")
    return {
        "asymmetric": index / factor,
        "align_corners": index * np.float32(old - 1) / np.float32(max(new - 1, 1)),
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (new > 1),
        "half_pixel_symmetric": centred + np.float32(old / 2 * (1 - new / (scale * old))),
    }[how]


def _nearest(places: Array, rounding: Nearest, size: int) -> Taps:
    whole = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
    }[rounding]
    return np.clip(whole, 0, size - 1)[None], np.ones((1, len(places)))


def _interpolated(places: Array, size: int, how: Sampling) -> Taps:
    whole = np.floor(places) + np.array([*how.kernel])[:, None]
    weights = np.array([*map(np.polyval, how.kernel.values(), np.abs(whole - places))])
    if how.excludes_outside:
        weights = weights * ((whole >= 0) & (whole < size))
        weights /= weights.sum(axis=0)
    return np.clip(whole, 0, size - 1), weights
