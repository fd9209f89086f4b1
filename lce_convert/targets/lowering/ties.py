"""Keep a sum exact where a later sign could tell the difference.

The kernels compute `(K - count) * multiplier + bias` with K folded into the bias, which rounds. A
value that is exactly on a threshold in the source would then fall on either side.

Before: LowBit(x), with the multiplier 0.1 and the bias 0.3
After:  LowBit(x), with the bias 3, times 0.1
"""

import numpy as np

from lce_convert.common import traits
from lce_convert.common.floats import is_short
from lce_convert.graph import Graph, Log, Pass, Value, ops
from lce_convert.graph.ir import upstream
from lce_convert.targets.low_bit import NO_PADS
from lce_convert.targets.lowering.nodes import is_on_signs, layer_of, with_layer
from lce_convert.targets.ties import cancelling_sums


class KeepTies(Pass):
    name = "keep_ties"

    def run(self, graph: Graph, log: Log) -> None:
        nodes = graph.nodes()
        jumps = [node for node in nodes if node.op in (*traits.JUMPS, "Bsign", "Step")]
        results = [y for key in graph.bodies for y in graph.signatures[key].outputs.values()]
        for node in list(upstream([*jumps, *results])):
            readers = list(node.output.users) if node.outputs and is_on_signs(node.output) else []
            if readers and (apart := _scaled_apart(graph, node.output)):
                graph.replace(node.output, apart, readers)


def _scaled_apart(graph: Graph, y: Value) -> Value | None:
    layer = layer_of(y)
    multiplier, bias = np.broadcast_arrays(np.float64(layer.multiplier), layer.bias)
    sums = cancelling_sums(multiplier, bias)
    cancels = ~np.isnan(sums)
    is_met = cancels | (16 * bias % 1 == 0)  # by some sum, or by a sum of zero
    # Without a bias K cancels exactly, unless a correction for the padding is added.
    is_uncorrected = layer.pad_value == 1 or layer.pads == NO_PADS
    is_exact = is_short(multiplier) | ((bias == 0) & is_uncorrected)
    if (is_exact | ~is_met).all():
        return None
    plain = with_layer(graph, y, multiplier=1.0, bias=np.nan_to_num(sums))
    factor = ops.sealed(graph, multiplier.astype(np.float32))  # or MLIR would multiply it out
    return ops.affine(graph, ops.build(graph, "Mul", plain, factor), 1, np.where(cancels, 0, bias))
