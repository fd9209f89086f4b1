"""Spell a fake-quant with plain ops, where MLIR would change its width or refuse it.

Before: FakeQuantWithMinMaxVars(x, low, high), with 3 bits
After:  floor((clip(x, low, high) - low) / step + 0.5) * step + low, for a range that holds zero
"""

import numpy as np

from lce_convert.graph import Array, Capture, Graph, Pass, Value, evaluate, op, ops, rule

_WIDTHS_OF_MLIR = (4, 8)
_KINDS = ("Args", "Vars", "VarsPerChannel")


class SpellOutFakeQuants(Pass):
    name = "spell_out_fake_quants"

    @rule(op(*(f"FakeQuantWithMinMax{kind}" for kind in _KINDS))(Capture("x")))
    def spell_out(self, graph: Graph, root: Value, x: Value) -> Value | None:
        attrs, ends = root.node.attrs, root.node.inputs[1:]
        bits = attrs.get("num_bits", 8)
        # It has no op for an activation with a range for each channel.
        is_for_mlir = bits in _WIDTHS_OF_MLIR and (x.is_constant or "PerChannel" not in root.op)
        if is_for_mlir or not all(end.is_constant for end in ends):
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
