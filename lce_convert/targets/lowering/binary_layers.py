"""Lower each low-bit layer to convolutions of signs, unless integers are faster.

Before: LowBit(x), where x and the kernel each take two values
After:  BinaryConv(Step(x), packed kernel) * scale + offset

With more values the input is a sum of planes of signs, and each is one such op. So is the kernel,
unless the target multiplies integers, which hold all its levels at once.
"""

from dataclasses import dataclass, replace

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, compact
from lce_convert.common.diagnostics import Code
from lce_convert.common.floats import is_short
from lce_convert.graph import Capture, Graph, Log, Value, op, ops, rule
from lce_convert.targets.lowering import integers, weights
from lce_convert.targets.lowering.input_planes import Plane, input_planes, is_never_zero
from lce_convert.targets.lowering.kernel import pack_kernel
from lce_convert.targets.lowering.layouts import MergesLayouts
from lce_convert.targets.lowering.legal import padded_with_ones
from lce_convert.targets.lowering.nodes import NO_PADS, LowBit, binary_conv
from lce_convert.targets.lowering.planes import exact_units
from lce_convert.targets.target import Target


@dataclass(frozen=True)
class LowerLayers(MergesLayouts):
    name = "lower_layers"
    target: Target

    @rule(op.LowBit(Capture("x")))
    def point_out_a_zero(self, graph: Graph, log: Log, root: Value, x: Value) -> None:
        sign = ops.behind(x, *traits.PICKS)
        is_bare = sign.op == "Sign" and len(root.node.attrs["layer"].levels) == 3
        if is_bare and not is_never_zero(graph, x):
            cause = "the sign before it gives 0 at zero, a third value that doubles its work"
            cure = "write it as where(x >= 0, 1, -1), or use fuse_bsign:zero_is_positive"
            log.note(Code.SIGN_WITH_ZERO, cause, cure, layer=root.node.layer)

    @rule(op.LowBit(Capture("x")))
    def multiply_codes(self, graph: Graph, root: Value, x: Value) -> Value | None:
        layer = root.node.attrs["layer"]
        is_faster = integers.takes_integers(self.target, layer)
        return integers.multiply_codes(graph, root, x, layer) if is_faster else None

    @rule(op.LowBit(Capture("x")))
    def convolve_signs(self, graph: Graph, root: Value, x: Value) -> Value:
        """Lower a layer to signs: x = scale * signs + offset gives scale * dot + offset * sum.

        The terms are added up in units in which they are exact, so that a zero stays one.
        """
        layer: LowBit = root.node.attrs["layer"]
        conv, kernel, known = layer.conv, layer.kernel, layer.levels
        inputs = input_planes(graph, x, known, None if conv.pads == NO_PADS else conv.pad_value)
        conv = replace(conv, widths=(len(inputs), kernel.bits))
        is_whole = kernel.steps > 1 and self.target.multiplies_integers
        filters = [kernel.as_integers()] if is_whole else list(kernel.as_planes())
        middle = (known[0] + known[-1]) / 2
        input_unit, (*scales, offset) = exact_units(*(plane.scale for plane in inputs), middle)
        kernel_unit, (*factors, rest) = exact_units(*(x for _, x in filters), kernel.middle)

        def product(w: Array, factor: Array) -> Value:
            sums = weights.tap_sums(w, conv.channels).sum(axis=(1, 2)) if offset else 0

            def term(plane: Plane, scale: Array, bias: Array) -> Value:
                padded = replace(conv, pad_value=plane.fill)
                if is_short(plane.fill):
                    dot = binary_conv(graph, plane.signs, w, padded, root.dims)
                    return ops.affine(graph, dot, factor * scale, bias)
                padded = replace(padded, multiplier=factor * scale, bias=bias)
                dot = binary_conv(graph, plane.signs, w, padded, root.dims)
                return padded_with_ones(graph, dot) or dot  # whose table is exact only if scaled

            # Equal biases are stored once, and halves and quarters are exact.
            shares = 1 if len(inputs) == 3 else len(inputs)
            biases = [factor * offset * sums / shares * (i < shares) for i in range(len(inputs))]
            return ops.total(graph, list(map(term, inputs, scales, biases)))

        terms = [product(w, factor) for (w, _), factor in zip(filters, factors, strict=True)]
        if rest.any():  # a kernel of 0 and 1, say, also adds up its input
            rows = 1 if conv.groups == 1 else len(rest)
            ones = pack_kernel(np.zeros((*kernel.codes.shape[:3], rows), bool))
            terms.append(ops.build(graph, "Mul", product(ones, np.ones(rows)), rest.astype("f")))
        return ops.affine(graph, ops.total(graph, terms), compact(input_unit * kernel_unit), 0)
