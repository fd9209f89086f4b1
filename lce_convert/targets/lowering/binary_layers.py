"""Split each low-bit layer into those that the target has a kernel for.

Before: LowBit(x), where x and the kernel each take a few values
After:  LowBit(Step(x)) * scale + offset, with a kernel of signs; or LowBit(LceEncode(x)), on codes

With more than two values the input is a sum of planes of signs, and each is one such layer. So is
the kernel, unless the target multiplies integers, which hold all its levels at once.
"""

from dataclasses import dataclass, replace

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, compact
from lce_convert.common.diagnostics import Code
from lce_convert.common.floats import is_short
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.graph import Capture, Graph, Log, Value, op, ops, rule
from lce_convert.targets.low_bit import NO_PADS, SIGNS, LowBit, signs_kernel
from lce_convert.targets.lowering import integers, weights
from lce_convert.targets.lowering.input_planes import Plane, input_planes, is_never_zero
from lce_convert.targets.lowering.layouts import MergesLayouts
from lce_convert.targets.lowering.legal import padded_with_ones
from lce_convert.targets.lowering.nodes import layer_of, low_bit
from lce_convert.targets.lowering.planes import exact_units
from lce_convert.targets.target import Target


@dataclass(frozen=True)
class LowerLayers(MergesLayouts):
    name = "lower_layers"
    target: Target

    @rule(op.LowBit(Capture("x")))
    def split(self, graph: Graph, log: Log, root: Value, x: Value) -> Value | None:
        layer = layer_of(root)
        if layer.kernel.values is None:  # it has whole numbers already
            return None
        _point_out_a_zero(graph, log, root, x)
        if integers.takes_integers(self.target, layer):
            return integers.on_codes(graph, root, x)
        return self._on_signs(graph, root, x)

    def _on_signs(self, graph: Graph, y: Value, x: Value) -> Value:
        """The layer as sums of signs: x = scale * signs + offset gives scale * dot + offset * sum.

        The terms are added up in units in which they are exact, so that a zero stays one.
        """
        layer = layer_of(y)
        kernel, known = layer.kernel, layer.levels
        inputs = input_planes(graph, x, known, None if layer.pads == NO_PADS else layer.pad_value)
        layer = replace(layer, levels=SIGNS, widths=(len(inputs), kernel.level_bits))
        if kernel.steps > 1 and self.target.multiplies_integers:
            kernels = [weights.as_integers(kernel)]
        else:
            kernels = list(weights.as_planes(kernel))
        middle = (known[0] + known[-1]) / 2
        input_unit, (*scales, offset) = exact_units(*(plane.scale for plane in inputs), middle)
        kernel_unit, (*factors, rest) = exact_units(*(x for _, x in kernels), kernel.middle.ravel())

        def product(w: Encoding, factor: Array) -> Value:
            sums = weights.tap_sums(w).sum(axis=(1, 2)) if offset else 0
            biases = _shares_of(factor * offset * sums, len(inputs))
            terms = [
                _term(graph, y, replace(layer, kernel=w), plane, factor * scale, bias)
                for plane, scale, bias in zip(inputs, scales, biases, strict=True)
            ]
            return ops.total(graph, terms)

        terms = [product(w, factor) for (w, _), factor in zip(kernels, factors, strict=True)]
        if rest.any():  # a kernel of 0 and 1, say, also adds up its input
            units = 1 if layer.groups == 1 else layer.units
            ones = signs_kernel(np.zeros((units, *kernel.shape[1:]), bool))
            terms.append(ops.build(graph, "Mul", product(ones, np.ones(units)), rest.astype("f")))
        return ops.affine(graph, ops.total(graph, terms), compact(input_unit * kernel_unit), 0)


def _term(graph: Graph, y: Value, layer: LowBit, plane: Plane, scale: Array, bias: Array) -> Value:
    """The layer on one plane of its input."""
    layer = replace(layer, pad_value=plane.fill)
    if is_short(plane.fill):
        return ops.affine(graph, low_bit(graph, plane.signs, layer, y.dims), scale, bias)
    # The table that corrects such a padding is exact only if it is scaled.
    dot = low_bit(graph, plane.signs, replace(layer, multiplier=scale, bias=bias), y.dims)
    return padded_with_ones(graph, dot) or dot


def _shares_of(bias: Array, count: int) -> list[Array]:
    """A bias in so many exact parts. Equal ones are stored once."""
    if count == 3:
        return [bias, bias * 0, bias * 0]
    return [bias / count] * count


def _point_out_a_zero(graph: Graph, log: Log, y: Value, x: Value) -> None:
    is_bare = ops.behind(x, *traits.PICKS).op == "Sign" and len(layer_of(y).levels) == 3
    if is_bare and not is_never_zero(graph, x):
        cause = "the sign before it gives 0 at zero, a third value that doubles its work"
        cure = "write it as where(x >= 0, 1, -1), or use fuse_bsign:zero_is_positive"
        log.note(Code.SIGN_WITH_ZERO, cause, cure, layer=y.node.layer)
