"""Make each step a sign.

Before: Step(x)
After:  Bsign(x - threshold)
"""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT
from lce_convert.graph import Capture, Graph, Value, op, ops, rule
from lce_convert.targets.lowering.layouts import MergesLayouts, peel, rearrange


class LowerSteps(MergesLayouts):
    name = "lower_steps"

    @rule(op.Step(Capture("x")))
    def shift_to_zero(self, graph: Graph, root: Value, x: Value) -> Value:
        threshold = np.clip(root.node.attrs["threshold"], -LIMIT, LIMIT)
        if x.dtype == "bool":
            if ((threshold > 0) & (threshold <= 1)).all():
                return ops.bsign(graph, x)
            x = ops.cast(graph, x, "float32")
        if not threshold.any():
            return ops.bsign(graph, x)
        shift = np.asarray(0 - threshold, np.float32)  # -threshold could be -0.0
        # MLIR would add the shift to a convolution's bias, and so turn `x > 3` into `x >= 3`.
        constant = ops.sealed(graph, shift) if _excludes_a_tie(threshold) else graph.constant(shift)
        return ops.bsign(graph, ops.build(graph, "AddV2", x, constant))

    @rule(op.LowBit(Capture("x")))
    def take_the_sign_last(self, graph: Graph, root: Value, x: Value) -> Value | None:
        sign, layouts = peel(x)
        if sign.op != "Bsign" or sign.is_shared or not layouts:
            return None
        moved = ops.bsign(graph, rearrange(graph, sign.node.inputs[0], layouts))
        moved.node.layer = sign.node.layer
        return ops.like(graph, root, moved)


def _excludes_a_tie(threshold: Array) -> bool:
    """Whether a threshold lies just above a number that sums of whole numbers may hit."""
    above = threshold - np.floor(threshold * 2) / 2
    return bool(((above > 0) & (above <= 1e-6 * np.maximum(1, np.abs(threshold)))).any())
