"""Turn each spelling of binarization into one op.

Before: Sign(AddV2(Sign(x), 0.1))        Sign(Relu(x))
After:  Bsign(x)                         Bsign(Greater(x, 0)) * 0.5 + 0.5

Most spellings are not listed here: a chain of elementwise ops is fused if it is provably a step.
"""

from dataclasses import dataclass

import numpy as np

from lce_convert.graph import (
    Capture,
    Graph,
    Pass,
    Scalar,
    Skip,
    Value,
    evaluate,
    monotone,
    op,
    ops,
    rule,
    walk,
)

HINT_NAME = "larq.bsign"
_X = Capture("x")
_PROBES = (0.0, 1e-30, -1e-30, 1e-3, -1e-3, 0.4, -0.4, 0.9, -0.9, 1.0, -1.0, 3.0, -3.0, 1e4, -1e4)


@dataclass(frozen=True)
class FuseBsign(Pass):
    """Recognize binarization, so that the target can pack it into bits."""

    name = "fuse_bsign"

    @rule(op(*monotone.MONOTONE))
    def fuse_step(self, graph: Graph, root: Value) -> Value | None:
        is_open = root.dtype == "float32" and root.op not in ("Bsign", "Identity")
        if not is_open or not _follows(root, monotone.JUMPS):
            return None
        step = monotone.find_step(graph, root)
        if step is None:
            if root.op == "Sign" and root.node.inputs[0].op != "Sign" and _feeds_a_layer(root):
                raise Skip("this sign is 0 at zero, so it has three values; use ste_sign")
            return None
        x, threshold = step.operand, np.float32(step.threshold)
        if threshold:
            x = _at_least(graph, x, threshold)
        scale, offset = (step.above - step.below) / 2, (step.above + step.below) / 2
        return ops.affine(graph, ops.bsign(graph, x), scale, offset)

    @rule(op(*monotone.AFFINE, "Minimum", "Maximum"))
    def cancel_rescaling(self, graph: Graph, root: Value) -> Value | None:
        """`2 * heaviside(x) - 1` has become `2 * (Bsign * 0.5 + 0.5) - 1`."""
        if root.is_constant or not _follows(root, ("Bsign",)):
            return None  # a kernel is judged by its values
        for chain in monotone.scalar_chains(graph, root):
            if chain.operand.op == "Bsign":
                return chain.operand if chain.at([-1, 1]).tolist() == [-1, 1] else None
        return None

    @rule(
        op("Select", "SelectV2")(op.Equal(_X, Scalar("zero")), Scalar("fill"), op.Sign(_X)),
        op("Select", "SelectV2")(
            op.Equal(op.Sign(_X), Scalar("zero")), Scalar("fill"), op.Sign(_X)
        ),
        op("Select", "SelectV2")(op.NotEqual(_X, Scalar("zero")), op.Sign(_X), Scalar("fill")),
    )
    def fuse_patched_sign(
        self, graph: Graph, root: Value, x: Value, zero: float, fill: float
    ) -> Value | None:
        if zero != 0 or x.dtype != "float32" or x.shape != root.shape:
            return None
        if abs(fill) != 1:
            raise Skip(f"this sign is {fill:g} at zero, so it has three values")
        return ops.bsign(graph, x if fill == 1 else ops.build(graph, "Greater", x, 0.0))

    @rule(op("Add", "AddV2")(_X, op.Sub(op.Bsign.named("sign"), _X)))
    def fuse_straight_through(self, root: Value, sign: Value) -> Value | None:
        """`x + stop_gradient(sign - x)`"""
        return sign if sign.shape == root.shape else None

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


def _at_least(graph: Graph, x: Value, threshold: np.float32) -> Value:
    """`x >= 0.50000006` is written as `x > 0.5`."""
    just_below = monotone.previous(np.asarray(threshold))
    if len(str(just_below)) < len(str(threshold)):
        return ops.build(graph, "Greater", x, just_below)
    return ops.build(graph, "GreaterEqual", x, threshold)


def _follows(value: Value, kinds: tuple[str, ...], depth: int = monotone.LONGEST_CHAIN) -> bool:
    """A cheap look upstream, before any constant is computed."""
    if value.op in kinds:
        return True
    if not depth or value.op not in monotone.MONOTONE or value.op == "Bsign":
        return False
    return any(_follows(operand, kinds, depth - 1) for operand in value.node.inputs)


def _feeds_a_layer(value: Value) -> bool:
    return not value.is_constant and any(user.op in ops.WEIGHTED for user in value.users)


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
    """A hint is a claim. It is believed only if the region acts like a sign when tried."""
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
