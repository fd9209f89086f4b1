"""The graph library: all that a pass needs, and nothing of TensorFlow."""

from lce_convert.common import traits
from lce_convert.common.arrays import Array, relative_error, row_scales
from lce_convert.common.diagnostics import Log
from lce_convert.common.walks import walk
from lce_convert.flatbuffer.context import Context
from lce_convert.graph import bounds, levels, monotone, ops, stairs
from lce_convert.graph.dump import dump
from lce_convert.graph.evaluation import broadcast_constant, evaluate
from lce_convert.graph.ir import Graph, Node, Value
from lce_convert.graph.patterns import Capture, Constant, Scalar, op
from lce_convert.graph.rewriting import Pass, Skip, rule

__all__ = [
    "Array",
    "Capture",
    "Constant",
    "Context",
    "Graph",
    "Log",
    "Node",
    "Pass",
    "Scalar",
    "Skip",
    "Value",
    "bounds",
    "broadcast_constant",
    "dump",
    "evaluate",
    "levels",
    "monotone",
    "op",
    "ops",
    "relative_error",
    "row_scales",
    "rule",
    "stairs",
    "traits",
    "walk",
]
