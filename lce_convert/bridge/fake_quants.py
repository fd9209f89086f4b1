"""Expand a fake-quant into plain ops, unless it is one of a model that was trained for int8.

MLIR would give it 4 or 8 bits, whatever was asked.

Before: FakeQuantWithMinMaxVars(x, low, high), with 3 bits
After:  floor((clip(x, low, high) - low) / step + 0.5) * step + low, for a range that holds zero
"""

from dataclasses import dataclass

import numpy as np

from lce_convert.graph import Array, Capture, Graph, Pass, Value, evaluate, op, ops, rule

_WIDTHS_OF_MLIR = (4, 8)
_OPS = [f"FakeQuantWithMinMax{kind}" for kind in ("Args", "Vars", "VarsPerChannel")]


def is_trained_for_int8(graph: Graph) -> bool:
    """Whether activations are fake-quantized to 8 bits. If not, int8 ops would round anew."""
    activations = (n for n in graph.nodes() if n.op in _OPS and not n.is_constant)
    return {node.attrs.get("num_bits", 8) for node in activations} == {8}


@dataclass(frozen=True)
class ExpandFakeQuants(Pass):
    name = "expand_fake_quants"
    for_int8: bool  # if so, only those that MLIR would refuse, or give another width

    @rule(op(*_OPS)(Capture("x")))
    def expand(self, graph: Graph, root: Value, x: Value) -> Value | None:
        attrs, ends = root.node.attrs, root.node.inputs[1:]
        bits = attrs.get("num_bits", 8)
        # It has no op for an activation with a range for each channel.
        is_for_mlir = bits in _WIDTHS_OF_MLIR and (x.is_constant or "PerChannel" not in root.op)
        if (self.for_int8 and is_for_mlir) or not all(end.is_constant for end in ends):
            return None
        given = [evaluate(graph, end) for end in ends] or [
            attrs.get("min", -6),
            attrs.get("max", 6),
        ]
        low, high = (np.asarray(end, np.float32) for end in given)
        if not (low < high).all():
            return None
        low, high, step, inverse = _nudged(low, high, attrs.get("narrow_range", False), bits)
        clipped = ops.build(graph, "Maximum", ops.build(graph, "Minimum", x, high), low)
        steps = ops.affine(graph, ops.affine(graph, clipped, 1, -low), inverse, 0.5)
        return ops.affine(
            graph,
            ops.affine(graph, ops.build(graph, "Floor", steps), 1, np.rint(low / step)),
            step,
            0,
        )


def _nudged(low: Array, high: Array, is_narrow: bool, bits: int) -> tuple[Array, ...]:
    """The ends, moved so that zero is a level; the step, and its inverse."""
    first, last = np.float32(is_narrow), np.float32((1 << bits) - 1)
    step = (high - low) / (last - first)
    zero = np.clip(np.floor(first - low / step + np.float32(0.5)), first, last)
    parts = (first - zero) * step, (last - zero) * step, step, (last - first) / (high - low)
    return tuple(np.asarray(part, np.float32) for part in parts)
