"""Keep a sum exact where a later sign could tell the difference.

The kernels compute `(K - count) * multiplier + bias` with K folded into the bias, which rounds. A
value that is exactly on a threshold in the source would then fall on either side.

Before: BinaryConv(x), with the multiplier 0.1 and the bias 0.3
After:  BinaryConv(x), with the bias 3, times 0.1
"""

import numpy as np

from lce_convert.common import traits
from lce_convert.common.floats import is_short
from lce_convert.graph import Graph, Log, Pass, Value, ops
from lce_convert.graph.ir import upstream
from lce_convert.targets.lowering.nodes import NO_PADS, conv_of, with_conv


class KeepTies(Pass):
    name = "keep_ties"

    def run(self, graph: Graph, log: Log) -> None:
        nodes = graph.nodes()
        jumps = [node for node in nodes if node.op in (*traits.JUMPS, "Bsign", "Step")]
        results = [y for key in graph.bodies for y in graph.signatures[key].outputs.values()]
        for node in list(upstream([*jumps, *results])):
            readers = list(node.output.users) if node.op == "BinaryConv" else []
            if readers and (apart := _scaled_apart(graph, node.output)):
                graph.replace(node.output, apart, readers)


def _scaled_apart(graph: Graph, y: Value) -> Value | None:
    conv = conv_of(y)
    multiplier, bias = np.broadcast_arrays(np.float64(conv.multiplier), conv.bias)
    sums = bias / np.where(multiplier, multiplier, np.inf)
    whole = np.rint(4 * sums) / 4
    cancels = np.abs(sums - whole) < 1e-9
    is_met = cancels | (16 * bias % 1 == 0)  # by some sum, or by a sum of zero
    # Without a bias K cancels exactly, unless a correction for the padding is added.
    is_exact = is_short(multiplier) | ((bias == 0) & (conv.pad_value == 1 or conv.pads == NO_PADS))
    if (is_exact | ~is_met).all():
        return None
    inner = np.where(cancels, whole, 0)
    plain = with_conv(graph, y, multiplier=1.0, bias=inner)
    factor = ops.sealed(graph, multiplier.astype(np.float32))  # or MLIR would multiply it out
    rest = np.where(cancels & (multiplier != 0), 0, bias)
    return ops.affine(graph, ops.build(graph, "Mul", plain, factor), 1, rest)
