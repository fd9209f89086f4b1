"""Turn each spelling of binarization into one op.

Before: Sign(AddV2(Sign(x), 0.1))        Sign(Relu(x))
After:  Bsign(x)                         Bsign(Greater(x, 0)) * 0.5 + 0.5

Most spellings are not listed here: an elementwise expression is fused if it is provably a step.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from lce_convert.graph import (
    Capture,
    Context,
    Graph,
    Pass,
    Skip,
    Value,
    bounds,
    evaluate,
    monotone,
    op,
    ops,
    rule,
    stairs,
    traits,
    walk,
)

HINT_NAME = "larq.bsign"
_JUMPS = traits.JUMPS | traits.EQUALITIES
_SIGNS_OF_TERMS = {"Add": (1.0, 1.0), "AddV2": (1.0, 1.0), "Sub": (1.0, -1.0), "Neg": (-1.0,)}
_PROBES = (0.0, 1e-30, -1e-30, 1e-3, -1e-3, 0.4, -0.4, 0.9, -0.9, 1.0, -1.0, 3.0, -3.0, 1e4, -1e4)


@dataclass(frozen=True)
class FuseBsign(Pass):
    """Recognize binarization, so that it can be packed. With zero_is_positive it is lossy."""

    name = "fuse_bsign"
    zero_is_positive: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "lossy", self.zero_is_positive)

    def run(self, graph: Graph, context: Context) -> None:
        _CancelTerms().run(graph, context)
        super().run(graph, context)
        if self.zero_is_positive:
            _ZeroIsPositive().run(graph, context)

    @rule(op(*stairs.OPS))
    def fuse_step(self, graph: Graph, root: Value) -> Value | None:
        if root.dtype != "float32" or root.op in ("Bsign", "Identity"):
            return None
        rejoins = not root.is_constant and sum(not v.is_constant for v in root.node.inputs) > 1
        if not _follows(root, (*_JUMPS, "Bsign") if rejoins else _JUMPS):
            return None
        step = monotone.find_step(graph, root)
        if step is None:
            return None
        scale, offset = (step.above - step.below) / 2, (step.above + step.below) / 2
        rebuilt = np.array([-scale, scale], np.float32) + np.float32(offset)
        if not np.allclose(rebuilt, [step.below, step.above], rtol=1e-5, atol=0):
            raise Skip("one of its two values is so large that the other would be lost")
        x, threshold = _before_scaling(graph, step.operand, np.float32(step.threshold))
        if threshold:
            x = _at_least(graph, x, threshold)
        return ops.affine(graph, ops.bsign(graph, x), scale, offset)

    @rule(op(*traits.AFFINE, *traits.EXTREMES))
    def cancel_rescaling(self, graph: Graph, root: Value) -> Value | None:
        """Drop scalings that cancel after a sign, as in `2 * (Bsign * 0.5 + 0.5) - 1`."""
        if root.is_constant or not _follows(root, ("Bsign",)):
            return None  # a kernel is judged by its values
        for chain in monotone.scalar_chains(graph, root):
            if chain.operand.op == "Bsign":
                return chain.operand if chain.at([-1, 1]).tolist() == [-1, 1] else None
        return None

    @rule(op.Identity)
    def fuse_hint(self, graph: Graph, root: Value) -> Value | None:
        attrs = root.node.attrs
        is_hinted = attrs.get("_tflite_function_name") == HINT_NAME
        if not is_hinted or "_tflite_function_output_index" not in attrs:
            return None
        marker = _hinted_input(root)
        x = marker.node.inputs[0]
        if x.dtype != "float32" or root.dtype != "float32" or x.shape != root.shape:
            raise Skip(f"the {HINT_NAME} hint does not map float32 to float32 of the same shape")
        inner = root.node.inputs[0]
        if not (inner.op == "Bsign" and inner.node.inputs[0] is marker):
            _check_is_sign(graph, marker, root)
        return ops.bsign(graph, x)


class _CancelTerms(Pass):
    """Cancels the terms of a sum, so that `x + stop_gradient(sign - x)` becomes the sign."""

    name = "cancel_terms"

    @rule(op(*traits.SUMS))
    def fuse_straight_through(self, graph: Graph, root: Value) -> Value | None:
        if root.dtype != "float32" or not _follows(root, (*_JUMPS, "Bsign")):
            return None
        terms: dict[Value, float] = defaultdict(float)
        visits = Counter(part for part, _, _ in _terms(graph, root, 1, ()))
        for term, factor, is_last in _terms(graph, root, 1, [v for v in visits if visits[v] > 1]):
            if is_last:
                terms[term] += factor
        kept = {term: factor for term, factor in terms.items() if factor}
        if len(kept) in (0, len(terms)):
            return None
        total = ops.total(graph, [ops.affine(graph, v, factor, 0) for v, factor in kept.items()])
        return total if total.shape == root.shape else None


class _ZeroIsPositive(Pass):
    name = "zero_is_positive"

    @rule(op.Sign(Capture("x")))
    def take_zero_for_one(self, graph: Graph, root: Value, x: Value) -> Value | None:
        """Fuse a bare sign only, since the signs within a ternary quantizer need their zeros."""
        later = walk([root], lambda v: [n.output for n in v.users if n.op in stairs.OPS])
        is_part = _follows(x, _JUMPS) or any(v.op in _JUMPS and v is not root for v in later)
        return None if is_part or root.is_constant or x.dtype != "float32" else ops.bsign(graph, x)


def _terms(
    graph: Graph, value: Value, factor: float, whole: Collection[Value], depth: int = 4
) -> Iterator[tuple[Value, float, bool]]:
    """The value as a weighted sum: each part, its weight, and whether it is split no further."""
    inputs = value.node.inputs
    parts = list(zip(inputs, _SIGNS_OF_TERMS.get(value.op, ()), strict=False))
    if value.op == "Mul":
        for scale, rest in (inputs, inputs[::-1]):
            if scale.is_constant and scale.shape == ():
                parts = [(rest, float(evaluate(graph, scale)))]
    is_last = value in whole or not (parts and depth)
    yield value, factor, is_last
    if is_last:
        return
    for part, weight in parts:
        yield from _terms(graph, part, factor * weight, whole, depth - 1)


def _before_scaling(graph: Graph, x: Value, threshold: np.float32) -> tuple[Value, np.float32]:
    """The dividend in place of a quotient, if a positive divisor leaves its sign as it is."""
    is_at_zero = 0 <= threshold <= np.finfo(np.float32).tiny  # `round(q + 0.5)` jumps at 3e-8
    if x.op not in traits.DIVISIONS or x.is_constant or not is_at_zero:
        return x, threshold
    dividend, divisor = x.node.inputs
    is_positive = bounds.peak_factor(graph, dividend, divisor) or bounds.least(graph, divisor) > 0
    if divisor.is_constant or not is_positive or dividend.shape != x.shape:
        return x, threshold
    return ops.behind(dividend, "Tanh"), threshold


def _at_least(graph: Graph, x: Value, threshold: np.float32) -> Value:
    """Build `x >= threshold` in its shorter form, so `x >= 0.50000006` becomes `x > 0.5`."""
    just_below = monotone.previous(np.asarray(threshold))
    if len(str(just_below)) < len(str(threshold)):
        return ops.build(graph, "Greater", x, just_below)
    return ops.build(graph, "GreaterEqual", x, threshold)


def _follows(value: Value, kinds: Collection[str], depth: int = monotone.LONGEST_CHAIN) -> bool:
    """Whether one of these ops lies a few elementwise ops upstream. It computes no constant."""
    if value.op in kinds:
        return True
    if not depth or value.op not in stairs.OPS or value.op == "Bsign":
        return False
    return any(_follows(operand, kinds, depth - 1) for operand in value.node.inputs)


def _hinted_input(output: Value) -> Value:
    uuid = output.node.attrs.get("_tflite_function_uuid")

    def is_marker(value: Value) -> bool:
        attrs = value.node.attrs
        return (
            attrs.get("_tflite_function_uuid") == uuid and "_tflite_function_input_index" in attrs
        )

    region = walk(output.node.inputs, lambda value: [] if is_marker(value) else value.node.inputs)
    markers = list(filter(is_marker, region))
    if len(markers) != 1:
        raise Skip(f"the {HINT_NAME} hint has {len(markers)} inputs, not one")
    return markers[0]


def _check_is_sign(graph: Graph, marker: Value, output: Value) -> None:
    """Raise `Skip` unless a region that is hinted to be a sign acts like one when tried."""
    if marker.is_constant:
        trials = [evaluate(graph, marker)]
    else:
        shape = [size or 1 for size in marker.dims]
        values = np.array(_PROBES, np.float32)
        starts = range(0, len(values), np.prod(shape, dtype=int))
        trials = [np.resize(np.roll(values, -start), shape) for start in starts]
    for trial in trials:
        try:
            result = evaluate(graph, output, {marker: trial})
        except ValueError as error:
            raise Skip(f"the region hinted as {HINT_NAME} reads more than its input") from error
        wrong = ~np.isclose(result, np.where(trial < 0, -1, 1), rtol=0, atol=1e-3)
        if wrong.any():
            given, got = trial[wrong][0], result[wrong][0]
            raise Skip(f"the region hinted as {HINT_NAME} maps {given:g} to {got:g}, unlike a sign")
