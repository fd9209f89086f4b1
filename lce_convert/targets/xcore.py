"""XMOS's tools, which take LCE's ops."""

from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Value, op, rule
from lce_convert.targets.lce import FAULTS
from lce_convert.targets.lowering.legal import padded_with_ones
from lce_convert.targets.target import Fault, Target


class NoZeroPadding(Fault):
    name = "no_zero_padding"

    @rule(op.BinaryConv)
    def pad_with_ones(self, graph: Graph, root: Value) -> Value | None:
        return padded_with_ones(graph, root)


TARGET = Target(
    ("xcore",), "XMOS's tools", (NoZeroPadding(), *FAULTS), frozenset((lce.POOL, "BitwiseXor"))
)
