"""Resize. Each place of the result is a weighted sum of a few places, on each axis in turn."""

from typing import Literal

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import (
    UNPROVEN,
    Builder,
    Narrow,
    RefusedNodeError,
    axis_of,
    fixed,
    translates,
    within_limits,
)
from lce_convert.loading.onnx.windows import Ints, from_image, to_image

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Nearest = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Taps = tuple[Array, Array]  # the places and their weights, with a row for each tap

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
    if b.opset < 11 and any(scale < 1 for _, _, scale in changes.values()):
        raise RefusedNodeError("to a smaller size, before opset 11")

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
                size = [changes[axis][1] if axis in changes else x.dims[axis] for axis in (2, 3)]
                name = "ResizeBilinear" if mode == "linear" else "ResizeNearestNeighbor"
                return from_image(
                    b, b.op(name, to_image(b, x), np.array(size, np.int32), **flags), x
                )
    for axis, (places, weights) in wanted.items():
        picked = [ops.gather(b.graph, x, row.astype(np.int32), axis) for row in places]
        factors = (b.along(b.constant(row, "float32"), axis, len(x.dims)) for row in weights)
        terms = [b.op("Mul", *pair) for pair in zip(picked, factors, strict=True)]
        x = picked[0] if mode == "nearest" else ops.total(b.graph, terms)
    return x


def _changes(
    b: Builder, x: Value, axes: list[int], scales: Value | None, sizes: Value | None
) -> dict[int, tuple[int, int, float]]:
    """The old size, the new one and the scale of each axis that changes."""
    found = {}
    if sizes and 0 not in sizes.dims:
        for axis, new in zip(axes, b.shape_in(sizes, "sizes"), strict=True):
            if new != (old := b.sizes.shape_of(x)[axis]):
                if not (isinstance(old, int) and isinstance(new, int)):
                    raise RefusedNodeError(UNPROVEN)
                found[axis] = old, new, new / old
    elif scales:
        for axis, scale in zip(axes, b.known(scales, "scales"), strict=True):
            if scale != 1:
                (old,) = fixed(x.dims[axis : axis + 1])
                found[axis] = old, int(np.float32(old) * scale), float(scale)
    within_limits([found[axis][1] if axis in found else size for axis, size in enumerate(x.dims)])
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
