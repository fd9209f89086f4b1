"""Resize. Each place of the result is a weighted sum of a few places, on each axis in turn."""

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
from lce_convert.loading.onnx.sizes import Size, is_fixed
from lce_convert.loading.onnx.windows import from_image, to_image

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Nearest = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Taps = tuple[Array, Array]  # the places and their weights, with a row for each tap
Change = tuple[Size, Size, float]
_SHORT = 4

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
    is_open = not all(is_fixed(old) and is_fixed(new) for old, new, _ in changes.values())
    if is_open and not all(scale and scale % 1 == 0 for _, _, scale in changes.values()):
        return _to_open_sizes(b, x, changes, new_sizes, mode, coordinates, nearest_mode)
    if is_open:  # a whole scale repeats one pattern, so a short axis shows all of it
        changes = {i: (_SHORT, int(_SHORT * scale), scale) for i, (_, _, scale) in changes.items()}

    def taps(how: Coordinates, rounding: Nearest, change: tuple[int, int, float]) -> Taps:
        places = _places(how, *change)
        if mode == "nearest":
            return _nearest(places, rounding, change[0])
        return _interpolated(
            places, change[0], cubic_coeff_a if mode == "cubic" else None, exclude_outside
        )

    wanted = {axis: taps(coordinates, nearest_mode, change) for axis, change in changes.items()}
    if len(x.dims) == 4 and changes and changes.keys() <= {2, 3} and mode != "cubic":
        for how, (rounding, flags) in _BUILTIN.items():
            own = {
                axis: taps(how, rounding, (old, new, new / old))
                for axis, (old, new, _) in changes.items()
            }
            is_exact = mode == "linear" or all(
                new % old == 0 and how != "align_corners" for old, new, _ in changes.values()
            )
            if is_exact and all(
                np.allclose(own[axis], wanted[axis], atol=1e-6) for axis in changes
            ):
                return _builtin(b, x, new_sizes, mode, flags)
    if is_open:
        raise OpenSizeError(f"in the mode {mode}, along an axis of open size")
    for axis, (places, weights) in wanted.items():
        picked = [ops.gather(b.graph, x, row.astype(np.int32), axis) for row in places]
        factors = (b.along(b.constant(row, "float32"), axis, len(x.dims)) for row in weights)
        terms = [b.op("Mul", *pair) for pair in zip(picked, factors, strict=True)]
        x = picked[0] if mode == "nearest" else ops.total(b.graph, terms)
    return x


def _builtin(b: Builder, x: Value, shape: list[Size], mode: str, flags: dict[str, bool]) -> Value:
    name = "ResizeBilinear" if mode == "linear" else "ResizeNearestNeighbor"
    batch, channels, *size = shape
    y = b.op(name, to_image(b, x), b.sizes.vector(size), shape=[batch, *size, channels], **flags)
    return from_image(b, y, x)


def _to_open_sizes(
    b: Builder,
    x: Value,
    changes: dict[int, Change],
    shape: list[Size],
    mode: str,
    how: Coordinates,
    rounding: Nearest,
) -> Value:
    """Resize by a scale that is known only when the model runs."""
    is_image = len(x.dims) == 4 and changes.keys() <= {2, 3}
    if mode == "linear" and is_image and how in _BUILTIN:
        return _builtin(b, x, shape, mode, _BUILTIN[how][1])
    if (mode, how, rounding) != ("nearest", "asymmetric", "floor"):
        raise OpenSizeError(f"in the modes {mode} and {how}, along an axis of open size")
    for axis, (old, new, _) in changes.items():
        scale = b.op("RealDiv", b.number(new, "float32"), b.number(old, "float32"))
        places = b.op("RealDiv", b.cast(b.places(new), "float32"), scale)
        x = b.op("GatherV2", x, b.op("Minimum", b.cast(places, "int32"), b.number(old - 1)), axis)
    return x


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
            elif scale % 1:
                raise OpenSizeError(
                    "by a scale that is no whole number, along an axis of open size"
                )
            elif scale != 1:
                found[axis] = old, old * int(scale), float(scale)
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


def _interpolated(places: Array, size: int, cubic: float | None, excludes_outside: int) -> Taps:
    whole = np.floor(places) + (np.arange(2) if cubic is None else np.arange(-1, 3))[:, None]
    distance = np.abs(whole - places)
    weights = 1 - distance
    if cubic is not None:
        near, far = (
            np.polyval([cubic + 2, -cubic - 3, 0, 1], distance),
            cubic * np.polyval([1, -5, 8, -4], distance),
        )
        weights = np.where(distance <= 1, near, far)
    if excludes_outside:
        weights = weights * ((whole >= 0) & (whole < size))
        weights /= weights.sum(axis=0)
    return np.clip(whole, 0, size - 1), weights
