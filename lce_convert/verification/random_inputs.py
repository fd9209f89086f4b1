"""Seeded inputs that suit what the graph does with them."""

from collections.abc import Mapping

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.common.data import Specs
from lce_convert.graph import Graph
from lce_convert.verification.edge_cases import Pattern, as_type
from lce_convert.verification.input_uses import InputUse, InputUses

Range = tuple[float, float]
GENTLE = (0.1, 1.0)  # for a source that rejects the usual inputs, which are normal around zero
OTHER_RANGES = ((0, 1), (-0.05, 0.05), (-30, 30), (0, 255), (-100, 0))  # for one that ignores them


class RandomInputs:
    def __init__(self, graph: Graph, names: Mapping[str, list[str]]) -> None:
        self.nodes = {
            key: {name: graph.signatures[key].inputs[name] for name in own}
            for key, own in names.items()
        }
        self.specs: dict[str, Specs] = {
            key: {name: (x.output.dtype, x.output.dims) for name, x in inputs.items()}
            for key, inputs in self.nodes.items()
        }
        self.uses = InputUses(graph, (x for inputs in self.nodes.values() for x in inputs.values()))

    def use_of(self, key: str, name: str) -> InputUse:
        return self.uses[self.nodes[key][name]]

    def draw(
        self,
        key: str,
        rng: np.random.Generator,
        spread: Range | None = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> Arrays:
        """The inputs of one call. Without `shapes`, every open axis gets the same small size."""
        batch = 1 if shapes else int(rng.integers(1, 4))
        inputs = {}
        for name, (dtype, shape) in self.specs[key].items():
            use = self.use_of(key, name)
            sizes = shapes[name] if shapes else tuple(size or batch for size in shape)
            values = _draw(rng, dtype, sizes, use, spread)
            inputs[name] = _thin_out(values, rng) if use.is_sparse else values
        return self.paired(key, inputs)

    def filled(self, key: str, like: Arrays, pattern: Pattern, rng: np.random.Generator) -> Arrays:
        """Inputs of this pattern. Ids must stay valid, so they come from the call `like`."""
        inputs = dict(like)
        numbers = self.numbers(key)
        for name, x in like.items():
            use = self.use_of(key, name)
            if name in numbers and not (pattern.is_large and use.is_counted):
                inputs[name] = as_type(pattern.floats(rng, x.shape), x.dtype)
            elif pattern.is_steady and x.size and not use.is_sparse:
                is_zero = not pattern.size and x.dtype != object
                inputs[name] = np.full_like(x, 0 if is_zero else rng.choice(x.ravel()))
        return inputs

    def numbers(self, key: str) -> list[str]:
        """The inputs that may hold any value of their type."""
        uses = {name: self.use_of(key, name) for name in self.specs[key]}
        return [
            name
            for name, (dtype, _) in self.specs[key].items()
            if dtype in ("float32", "int8", "uint8", "int16")
            and not (uses[name].limit or uses[name].keys or uses[name].is_sparse)
        ]

    def paired(self, key: str, inputs: Arrays) -> Arrays:
        """The inputs without the ids that lack a weight, which TensorFlow would pair wrongly."""
        inputs = dict(inputs)
        for pair in self.uses.pairs:
            names = [name for name, node in self.nodes[key].items() if node in pair]
            if len(names) > 1 and len({inputs[name].shape for name in names}) == 1:
                present = np.logical_and.reduce([inputs[name] != 0 for name in names])
                for name in names:
                    inputs[name] = np.where(present, inputs[name], 0).astype(inputs[name].dtype)
        return inputs


def _draw(
    rng: np.random.Generator,
    dtype: str,
    shape: tuple[int, ...],
    use: InputUse,
    spread: Range | None,
) -> Array:
    is_gentle = spread is GENTLE
    if use.keys:
        known = np.asarray(rng.choice(use.keys[int(rng.integers(len(use.keys)))], shape))
        unknown = np.asarray(b"no such key" if dtype == "string" else 1_000_003, known.dtype)
        return np.where(rng.random(shape) < 0.1, unknown, known).astype(
            object if dtype == "string" else dtype
        )
    if dtype == "string":
        words = np.array([b"1", b"2"] if is_gentle else [b"a", b"b c", b"1"], object)
        return np.asarray(rng.choice(words, shape), object)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if np.dtype(dtype).kind in "iu":
        return np.asarray(rng.integers(*_integer_range(dtype, use, is_gentle), shape), dtype)
    if use.limit:
        return np.asarray(rng.integers(0, use.limit, shape), dtype)
    spread = GENTLE if use.is_sparse else spread
    return np.asarray(rng.uniform(*spread, shape) if spread else rng.normal(size=shape), dtype)


def _integer_range(dtype: str, use: InputUse, is_gentle: bool) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    if use.limit:
        return 0, min(use.limit, limits.max + 1)
    if is_gentle:
        return 0, 2
    return (limits.min, limits.max + 1) if limits.bits == 8 else (0, 10)


def _thin_out(values: Array, rng: np.random.Generator) -> Array:
    """The values with a third of the entries empty, and a tenth of the rows."""
    keep = rng.random(values.shape) < 2 / 3
    if values.ndim > 1:
        keep[rng.random(len(values)) < 0.1] = False
    return np.where(keep, values, np.asarray(b"" if values.dtype == object else 0, values.dtype))
