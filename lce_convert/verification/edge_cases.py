"""The inputs on which faults hide: gentle noise reaches no tie, no clip and no overflow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.verification.input_uses import InputUse

Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape], Array]

FEWEST = 6  # the first of `PATTERNS`, which even the largest model gets
RUN_OF_CALLS = 48  # for a model that keeps a state
_TURN = 0.6  # of the way. What has built up in a cell shows only when it has to come down again.
_MOST_CALLS_A_LIST = 12  # for an input that has fewer elements than there are values to try
_BESIDE = 2.0**-12  # of a landmark


@dataclass(frozen=True)
class Pattern:
    """A way to fill the inputs that may hold any number."""

    description: str  # as an error message gives it
    draw: Draw
    size: float = 1.0
    is_steady: bool = False  # whether ids repeat too
    is_a_run: bool = False

    @property
    def is_large(self) -> bool:
        return abs(self.size) > 100

    def floats(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.asarray(self.size * self.draw(rng, shape))


def over_time(x: Array) -> list[Array]:
    """The inputs for the calls of a long run: first `x`, and then its opposite."""
    opposite = -x if x.dtype.kind == "f" else ~x
    return [x if call < _TURN * RUN_OF_CALLS else opposite for call in range(RUN_OF_CALLS)]


def special_values(
    like: Array, use: InputUse, rng: np.random.Generator, *, is_free: bool
) -> Iterator[tuple[str, Array]]:
    """The values that the graph tells apart in one input, each with a description.

    An input that is not `is_free` must not leave its usual range, unless it holds ids.
    """
    lists: dict[str, list[Any]] = {}
    if use.limit:
        lists["the first and last rows of a table"] = [0, use.limit - 1]
    if use.landmarks and (is_free or like.dtype.kind == "f") and not use.keys:
        # In calls of their own, since a tie is exact only where no other element has to round.
        lists["values that the model compares with"] = use.landmarks
        lists["values beside those that it compares with"] = _beside_each(use.landmarks, like.dtype)
    if like.dtype in (np.int32, np.int64) and (is_free or use.limit) and not use.sets_a_size:
        reach = use.limit or 1000
        lists["negative integers"] = [-1, -reach, *rng.integers(-reach, 0, 6)]
        if not (use.limit or use.keys):
            lists["large integers"] = [*np.geomspace(17, 2**30, 12).astype(np.int64)]
    for description, values in lists.items():
        for x in _spread_over_calls(values, like):
            yield description, x


def _beside_each(landmarks: list[Array], dtype: np.dtype[Any]) -> list[Array]:
    if dtype.kind == "f":
        return [x * (1 + side * _BESIDE) for side in (-1, 1) for x in landmarks]
    return [np.rint(x) + side for side in (-1, 1) for x in landmarks]


def _spread_over_calls(values: list[Any], like: Array) -> Iterator[Array]:
    """Inputs whose elements take the values in turn. A value may have one for each channel."""
    if not like.size:
        return
    turns = np.arange(like.size).reshape(like.shape)
    for start in range(0, len(values), like.size)[:_MOST_CALLS_A_LIST]:
        x = np.zeros(like.shape)
        turn = (start + turns) % len(values)
        for index, value in enumerate(values):
            x = np.where(turn == index, _fitted(np.asarray(value), like.shape), x)
        yield as_type(x, like.dtype)


def _fitted(value: Array, shape: Shape) -> Array:
    """The value broadcast to the shape, or else repeated to fill it."""
    try:
        return np.broadcast_to(value, shape)
    except ValueError:
        return np.resize(value, shape)


def as_type(values: Array, dtype: np.dtype[Any]) -> Array:
    """The nearest numbers that the type holds."""
    if dtype.kind in "fb":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.rint(values), limits.min, min(limits.max, 2**62)), dtype)


def _ones(rng: np.random.Generator, shape: Shape) -> Array:
    return np.ones(shape)


def _noise(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(rng.standard_normal(shape, np.float32))


def _multiples_of_a_half(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(rng.integers(-4, 5, shape) / 2)


def _sparse(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(_noise(rng, shape) * (rng.random(shape) < 0.1))


def _run(rng: np.random.Generator, shape: Shape) -> Array:
    """Noise that is steady along the first long axis after the batch, and then changes sign."""
    if not shape:
        return np.ones(shape)
    axis = next((i for i, size in enumerate(shape) if i and size > 1), 0)
    level = _noise(rng, (*shape[:axis], 1, *shape[axis + 1 :]))
    turn = np.where(np.arange(shape[axis]) < _TURN * shape[axis], 1, -1)
    return np.asarray((level + np.sign(level)) * turn.reshape(-1, *[1] * (len(shape) - axis - 1)))


def _constant(value: float) -> Pattern:
    description = f"the constant {value:g}" if value else "zeros"
    return Pattern(description, _ones, value, is_steady=True)


def _runs(size: float) -> Pattern:
    return Pattern("long steady runs", _run, size, is_steady=True, is_a_run=True)


def _around(size: float) -> Pattern:
    return Pattern(f"values of about {size:g}", _noise, size)


_TIES = Pattern("whole numbers and halves", _multiples_of_a_half)
PATTERNS = (
    _constant(0.0),
    _constant(1.0),
    _runs(1),
    _around(1e4),
    _around(1e-8),
    _TIES,
    _around(1e8),
    _around(100),
    _constant(-1.0),
    _runs(4),
    _constant(-0.0),
    _around(1e-4),
    _constant(255),
    _constant(-1e4),
    Pattern("mostly zeros", _sparse),
    _runs(30),
    _TIES,
    _constant(1e8),
    _constant(0.5),
    _around(10),
    _around(1e-16),
    _runs(-1),
    _constant(-100),
    _constant(1e-8),
    _constant(-1e-8),
    _runs(0.3),
    _runs(10),
)
