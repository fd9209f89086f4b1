"""The inputs on which faults hide: gentle noise reaches no tie, no clip and no overflow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array

Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape], Array]

FEWEST = 6  # the first of `HARDSHIPS`, which even the largest model gets
RUN_OF_CALLS = 48  # for a model that keeps a state
_TURN = 0.6  # of the way. What has built up in a cell shows only when it has to come down again.


@dataclass(frozen=True)
class Hardship:
    name: str  # as an error message gives it
    draw: Draw
    size: float = 1.0
    is_steady: bool = False  # whether ids repeat too
    is_a_run: bool = False

    @property
    def is_large(self) -> bool:
        return abs(self.size) > 100

    def floats(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.asarray(self.size * self.draw(rng, shape))

    def over_time(self, x: Array) -> Iterator[Array]:
        """One input for each call of a long run."""
        opposite = -x if x.dtype.kind == "f" else ~x
        return (x if call < _TURN * RUN_OF_CALLS else opposite for call in range(RUN_OF_CALLS))


def _ones(rng: np.random.Generator, shape: Shape) -> Array:
    return np.ones(shape)


def _noise(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(rng.standard_normal(shape, np.float32))


def _halves(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(rng.integers(-4, 5, shape) / 2)


def _sparse(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(_noise(rng, shape) * (rng.random(shape) < 0.1))


def _run(rng: np.random.Generator, shape: Shape) -> Array:
    """Steady along the first long axis after the batch, and then of the opposite sign."""
    if not shape:
        return np.ones(shape)
    axis = next((i for i, size in enumerate(shape) if i and size > 1), 0)
    level = _noise(rng, (*shape[:axis], 1, *shape[axis + 1 :]))
    turn = np.where(np.arange(shape[axis]) < _TURN * shape[axis], 1, -1)
    return np.asarray((level + np.sign(level)) * turn.reshape(-1, *[1] * (len(shape) - axis - 1)))


def _constant(value: float) -> Hardship:
    name = f"the constant {value:g}" if value else "zeros"
    return Hardship(name, _ones, value, is_steady=True)


def _runs(size: float) -> Hardship:
    return Hardship("long steady runs", _run, size, is_steady=True, is_a_run=True)


def _around(size: float) -> Hardship:
    return Hardship(f"values of about {size:g}", _noise, size)


_TIES = Hardship("whole numbers and halves", _halves)
HARDSHIPS = (
    *(_constant(0.0), _constant(1.0), _runs(1), _around(1e4), _around(1e-8), _TIES),
    *(_around(1e8), _around(100), _constant(-1.0), _runs(4), _constant(-0.0), _around(1e-4)),
    *(_constant(255), _constant(-1e4), Hardship("mostly zeros", _sparse), _runs(30), _TIES),
    *(_constant(1e8), _constant(0.5), _around(10), _around(1e-16), _runs(-1), _constant(-100)),
    *(_constant(1e-8), _constant(-1e-8), _runs(0.3), _runs(10)),
)
