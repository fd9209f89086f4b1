"""Fuse or approximate Erf, which LiteRT lacks. MLIR finds only TensorFlow's own form of GELU.

Before: x * (Erf(x / 1.414) + 1) * 0.5
After:  GELU(x)
"""

import math

from lce_convert.graph import (
    Array,
    Capture,
    Constant,
    Graph,
    Pass,
    Value,
    monotone,
    op,
    ops,
    rule,
    traits,
)

GELU = "GELU"
# Abramowitz and Stegun's formula 7.1.26, which is off by at most 1.5e-7.
_RATE = 0.3275911
_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class FindGelu(Pass):
    name = "find_gelu"

    @rule(op.Mul(Capture("a"), Capture("b")))
    def fuse_gelu(self, graph: Graph, a: Value, b: Value) -> Value | None:
        if a.is_constant or b.is_constant:
            return None
        for linear, gate in ((a, b), (b, a)):
            erf, height, base = _scalings(graph, gate)[-1]
            if (erf.op, erf.dtype) != ("Erf", "float32") or not math.isclose(
                height, base, rel_tol=1e-6
            ):
                continue
            factors = {x: slope for x, slope, offset in _scalings(graph, linear) if not offset}
            for x, rate, shift in _scalings(graph, erf.node.inputs[0]):
                if x in factors and not shift and math.isclose(rate, 0.5**0.5, rel_tol=1e-6):
                    gelu = graph.node(GELU, [x], {}, [("float32", x.shape)]).output
                    return ops.affine(graph, gelu, 2 * height * factors[x], 0)
        return None

    @rule(op.Mul(op.Mul(Capture("x"), Constant("inner")), Constant("outer")))
    def cancel_factors(self, x: Value, inner: Array, outer: Array) -> Value | None:
        are_scalars = inner.ndim == outer.ndim == 0
        return x if x.op == GELU and are_scalars and inner * outer == 1 else None


class ApproximateErf(Pass):
    name = "approximate_erf"

    @rule(op.Erf(Capture("x")))
    def approximate(self, graph: Graph, x: Value) -> Value | None:
        if x.dtype != "float32":
            return None
        t = ops.build(
            graph, "RealDiv", 1.0, ops.affine(graph, ops.build(graph, "Abs", x), _RATE, 1)
        )
        tail = ops.affine(graph, t, _COEFFICIENTS[0], 0)
        for coefficient in _COEFFICIENTS[1:]:
            tail = ops.build(graph, "Mul", ops.affine(graph, tail, 1, coefficient), t)
        bell = ops.build(graph, "Exp", ops.build(graph, "Mul", x, ops.build(graph, "Neg", x)))
        size = ops.affine(graph, ops.build(graph, "Mul", tail, bell), -1, 1)
        return ops.build(graph, "Mul", size, ops.build(graph, "Sign", x))


def _scalings(graph: Graph, value: Value) -> list[tuple[Value, float, float]]:
    """The values of which this one is `slope * value + offset`, starting with itself."""
    found = [(value, 1.0, 0.0)]
    for chain in monotone.scalar_chains(graph, value):
        if found[-1][0].op not in traits.AFFINE:
            break
        slope, offset = map(float, chain.slope_and_offset())
        found.append((chain.operand, slope, offset))
    return found
