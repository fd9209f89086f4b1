"""A transposed convolution is an ordinary one for each phase of its output.

Before: Conv2DBackpropInput(w, x), with a stride of 2
After:  the results of Conv2D(x, w[r::2, c::2]), interleaved for the four r and c
"""

import itertools
from dataclasses import dataclass

import numpy as np

from lce_convert.common.diagnostics import Code
from lce_convert.common.grids import FEW_STEPS
from lce_convert.flatbuffer import lce
from lce_convert.graph import Array, Capture, Graph, Pass, Skip, Value, evaluate, op, ops, rule
from lce_convert.graph.levels import ladder
from lce_convert.targets.lowering import planes
from lce_convert.targets.lowering.weights import low_bit_kernel


@dataclass(frozen=True)
class SplitPhases(Pass):
    name = "split_phases"
    most_steps: int = FEW_STEPS

    @rule(op.Conv2DBackpropInput(Capture("sizes"), Capture("w"), Capture("x")))
    def split_phases(self, graph: Graph, root: Value, w: Value, x: Value) -> Value | None:
        attrs, known = root.node.attrs, None if x.is_constant else ladder(graph, x, self.most_steps)
        is_plain = attrs.get("data_format") != "NCHW" and max(attrs.get("dilations", [1])) == 1
        if not (known and is_plain and w.is_constant) or attrs["padding"] == "EXPLICIT":
            return None
        kernel = evaluate(graph, w).swapaxes(2, 3)
        found = low_bit_kernel(graph, graph.constant(kernel), self.most_steps)
        if not found and low_bit_kernel(graph, w):
            cause = "its kernel has a scale for each input channel, which no sum of signs allows"
            raise Skip(cause, "use one scale for the whole kernel", Code.NO_BINARY_KERNEL)
        has_integers = self.most_steps > FEW_STEPS
        if not (
            found and (has_integers or planes.pay((len(known) - 1).bit_length(), found.level_bits))
        ):
            return None
        if len(x.dims) != 4 or len(root.dims) != 4 or None in (*x.dims[1:], *root.dims[1:]):
            raise Skip("its height, width or channel count is unknown", code=Code.UNKNOWN_SIZE)
        batch, (_, *strides, _) = x.dims[0], attrs["strides"]
        *sizes, units = (size or 0 for size in root.dims[1:])
        counts = [-(-size // stride) for size, stride in zip(sizes, strides, strict=True)]
        taps = [
            _taps(*axis, attrs["padding"])
            for axis in zip(sizes, kernel.shape, strides, strict=False)
        ]
        phases = [
            _phase(graph, x, kernel, pair, counts) if all(pair) else None
            for pair in itertools.product(*taps)
        ]
        some = next(filter(None, phases))
        y = ops.concat(graph, [each or ops.affine(graph, some, 0, 0) for each in phases])
        y = ops.reshape(
            graph, y, (batch and batch * counts[0], counts[1], strides[0], strides[1] * units)
        )
        y = ops.transpose(graph, y, [0, 2, 1, 3]) if strides[0] > 1 else y
        y = ops.reshape(graph, y, (batch, counts[0] * strides[0], counts[1] * strides[1], units))
        return ops.part(graph, ops.part(graph, y, 1, 0, sizes[0]), 2, 0, sizes[1])


def _taps(size: int, window: int, stride: int, padding: str) -> list[dict[int, int]]:
    """The taps that reach each phase along one axis, by how far ahead they read."""
    before = lce.same_padding(size, window, stride)[0] if padding == "SAME" else 0
    return [
        {(shift - tap) // stride: tap for tap in range(window)[shift % stride :: stride][::-1]}
        for shift in range(before, before + stride)
    ]


def _phase(
    graph: Graph, x: Value, kernel: Array, taps: tuple[dict[int, int], ...], counts: list[int]
) -> Value:
    pads = []
    for axis, (reads, count) in enumerate(zip(taps, counts, strict=True), 1):
        start, stop, size = min(reads), max(reads) + count, x.dims[axis] or 0
        x = ops.part(graph, x, axis, max(start, 0), min(stop, size))
        kernel = np.take(kernel, list(reads.values()), axis - 1)
        pads.append((max(-start, 0), max(stop - size, 0)))
    if np.any(pads):
        x = ops.build(graph, "Pad", x, np.array([(0, 0), *pads, (0, 0)], np.int32))
    return ops.build(graph, "Conv2D", x, kernel, strides=[1] * 4, padding="VALID")
