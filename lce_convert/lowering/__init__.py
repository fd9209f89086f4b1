"""From `Bsign` and TensorFlow's ops to LCE's bit-packed kernels.

The stages run in this order because thresholds must be solved from the ops as the user wrote
them. Once a batch norm is folded into a multiplier and a bias, its exact ties are lost.
"""

from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Log, Pass
from lce_convert.lowering.binary_layers import FindBinaryLayers
from lce_convert.lowering.canonical import Canonicalize
from lce_convert.lowering.kernels import EmitKernels
from lce_convert.lowering.nodes import Filters
from lce_convert.lowering.outputs import FuseOutputs
from lce_convert.lowering.packing import KeepPacked, MaterializeFlips
from lce_convert.lowering.products import CanonicalizeProducts
from lce_convert.lowering.thresholds import PushThresholds
from lce_convert.targets import Target


def lower(graph: Graph, target: Target, log: Log) -> None:
    filters = Filters()
    stages: list[Pass] = [
        Canonicalize(),
        CanonicalizeProducts(),
        FindBinaryLayers(filters),
        PushThresholds(),
        FuseOutputs(),
        EmitKernels(target, filters),
        KeepPacked(target, filters),
        MaterializeFlips(target),
    ]
    for stage in stages:
        stage.run(graph, log)
    # Count what the user cares about, not each step of the way.
    log.changes.clear()
    for node in graph.nodes():
        if node.op in lce.OPS:
            log.changed(node.op if target.binary_ops else f"{node.op} as builtin ops")
