"""Sizes for the axes that a file leaves open: each its own, odd and even, short and long."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.data import Specs
from lce_convert.flatbuffer import Model, Operator, Tensor, lce

Axis = tuple[str, int]  # of an input
Shapes = dict[str, tuple[int, ...]]

_LARGEST_BATCH = 4
_LONG = 64  # past the strides and windows of most networks taken together
_MOST_ELEMENTS = 1 << 21
_LARGE = (9, 70, 300, 1100)
_MOST_ACTIVATIONS = 1 << 23  # in a call with a large size


class SizeGenerator:
    def __init__(self, specs: Specs, model: Model, follows: Mapping[Axis, Axis]) -> None:
        """An axis `follows` another if the source declares that their sizes are the same."""
        self.follows = follows
        self.declared = {name: shape for name, (_, shape) in specs.items()}
        self.axes = [
            (name, axis)
            for name, shape in self.declared.items()
            for axis, size in enumerate(shape)
            if size is None
        ]
        windows = [(_extent(op), op.input(0)) for op in model.operators() if _extent(op)]
        self.long = [(name, axis) for name, axis in self.axes if axis]
        if not self.long and any(any(x.resizable) for _, x in windows):
            self.long = self.axes  # what looks like a batch is a length
        self.activations = sum(t.size for op in model.operators() for t in op.outputs)
        self.shortest = _shortest_input(model)
        widest = max((extent for extent, _ in windows), default=0)
        # The sizes of band b lie around 2 ** b.
        self.bands = max(_LONG, 2 * widest).bit_length() + 1 if self.long else 1

    def calls(self, wanted: int) -> int:
        """How many calls to make. Long axes make them large, so each band gets two or three."""
        return min(max(wanted, 2 * self.bands), 3 * self.bands) if self.long else wanted

    def choices(self, call: int, rng: np.random.Generator) -> Iterator[Shapes]:
        """The shapes to try for this call, until the source takes one."""
        own = {axis: self._size(axis, call, rng) for axis in self.axes}
        return (x for x in self._ever_more_alike(own) if self._is_affordable(x) or not call)

    def large(self, like: Mapping[str, Array], landmarks: list[int]) -> Iterator[Shapes]:
        """The shapes for calls in which one axis is large, or has a size that the graph names.

        The other axes are as in the call `like`.
        """
        usual = {(name, axis): like[name].shape[axis] for name, axis in self.axes}
        named = [size + step for size in landmarks for step in (0, 1) if size > _LARGEST_BATCH]
        for position in sorted({axis for _, axis in self.axes}):
            for size in dict.fromkeys(n for n in (*_LARGE, *named) if n >= self.shortest):
                own = {axis: size if axis[1] == position else n for axis, n in usual.items()}
                growth = math.prod({axis: n for (_, axis), n in own.items()}.values())
                shapes = next(self._ever_more_alike(own))
                if growth * self.activations <= _MOST_ACTIVATIONS and self._is_affordable(shapes):
                    yield shapes

    def _is_affordable(self, shapes: Shapes) -> bool:
        return not self.long or max(map(math.prod, shapes.values())) <= _MOST_ELEMENTS

    def _ever_more_alike(self, own: dict[Axis, int]) -> Iterator[Shapes]:
        """Shapes with ever more equal sizes, since a model may need some of them to be equal."""
        own = {axis: own.get(self.follows.get(axis, axis), size) for axis, size in own.items()}
        by_position = {axis: size for (_, axis), size in reversed(own.items())}
        alike = {(name, axis): by_position[axis] for name, axis in own}
        tried = []
        equal = dict.fromkeys(own, max(own.values(), default=0))
        for sizes in (own, alike, equal, *self._with_a_total(alike)):
            shapes = {
                name: tuple(sizes.get((name, axis), size or 0) for axis, size in enumerate(shape))
                for name, shape in self.declared.items()
            }
            if shapes not in tried:
                tried.append(shapes)
                yield shapes

    def _with_a_total(self, sizes: dict[Axis, int]) -> Iterator[dict[Axis, int]]:
        """Sizes in which an input is as long as the others together, as a mask over a cache is."""
        lengths = {axis: sizes[name, axis] for name, axis in self.long}
        for name, axis in self.long:
            if len(lengths) > 1 and len(self.declared[name]) == 2:
                yield sizes | {(name, axis): sum(lengths.values())}

    def _size(self, axis: Axis, call: int, rng: np.random.Generator) -> int:
        turn = self.axes.index(axis)
        if axis not in self.long:
            return 1 + (call + turn) % _LARGEST_BATCH
        band, lap = call % self.bands, call // self.bands
        if lap > 1 and rng.random() < 0.5:  # one short axis beside a long one
            band = int(rng.integers(band + 1))
        size = int(rng.integers(1 << band, 2 << band))
        if size < self.shortest:
            size += self.shortest - 1
        return size + (size + lap + turn) % 2  # Odd and even sizes take turns.


def _shortest_input(model: Model) -> int:
    """A length at which every window fits. Below it, TensorFlow goes on with empty tensors."""
    needs: dict[Tensor, int] = {}
    for op in reversed(list(model.operators())):
        need = max((needs.get(y, 1) for y in op.outputs), default=1)
        if (extent := _extent(op)) and op.code != "TRANSPOSE_CONV":
            stride = max(op.options.strideH, op.options.strideW)
            need = (need - 1) * stride + (extent if op.options.padding == lce.VALID else 1)
        elif op.code in traits.PADS and op.input(1).is_constant:
            need -= int(op.input(1).array.sum(axis=1).max())
        elif op.code == "STRIDED_SLICE" and op.input(1).is_constant:
            starts = zip(op.input(1).array.tolist(), op.input(0).dims, strict=False)
            need += max([0, *(start for start, size in starts if size is None)])
        needs.update({x: max(needs.get(x, 1), need) for x in op.operands if any(x.resizable)})
    return max((needs.get(x, 1) for graph in model.subgraphs for x in graph.inputs), default=1)


def _extent(op: Operator) -> int:
    """The length of an op's window along the longer axis, or 0."""
    options = vars(op.options) if op.options else {}
    if "strideW" not in options:
        return 0
    window = [options["filterHeight"], options["filterWidth"]] if "filterWidth" in options else []
    rate = max(options.get("dilationHFactor", 1), options.get("dilationWFactor", 1))
    return int(max(window or op.input(1).shape[1:3]) * rate)
