"""The convolutions that one of LCE's kernels refuses or gets wrong."""

from lce_convert.graph import Capture, Graph, Value, op, rule
from lce_convert.targets.lowering.legal import one_for_each_group, padded_with_ones
from lce_convert.targets.lowering.nodes import layer_of
from lce_convert.targets.target import Workaround


class WrongZeroPadding(Workaround):
    """LCE's zero padding is wrong for a window past the input, and refused for odd channels."""

    name = "wrong_zero_padding"

    @rule(op.LowBit(Capture("x")))
    def pad_with_ones(self, graph: Graph, root: Value, x: Value) -> Value | None:
        layer = layer_of(root)
        fits = all(n <= (size or 0) for n, size in zip(layer.extents, x.dims[1:3], strict=False))
        return None if fits and layer.channels % 2 == 0 else padded_with_ones(graph, root)


class RefusedGroups(Workaround):
    """LCE's default kernel takes no grouped filter, and neither does an old CONV_2D."""

    name = "refused_groups"

    @rule(op.LowBit)
    def split_groups(self, graph: Graph, root: Value) -> Value | None:
        return one_for_each_group(graph, root)


class NoZeroPadding(Workaround):
    """Some runtimes pad with +1 alone."""

    name = "no_zero_padding"

    @rule(op.LowBit)
    def pad_with_ones(self, graph: Graph, root: Value) -> Value | None:
        return padded_with_ones(graph, root)
