"""If. Where its condition is known, only the branch that it takes is translated."""

from functools import partial

from lce_convert.bridge.bodies import shapes_attribute
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import Builder, Narrow, OpenSizeError, translates
from lce_convert.loading.onnx.network import Network
from lce_convert.loading.onnx.steps import translate_steps
from lce_convert.loading.onnx.subgraphs import function_of, inside, passed


@translates("If", narrow=Narrow.READS)
def _branch(
    b: Builder, condition: Value, *outer: Value, then_branch: Network, else_branch: Network
) -> tuple[Value, ...]:
    assert b.node
    names = b.node.captured

    def results(own: Builder, branch: Network, given: list[Value]) -> list[Value]:
        values = dict(zip(names, given, strict=True))
        translate_steps(own, branch, values)
        return [] if b.refusals else [values[name] for name in branch.outputs]

    def in_a_function(branch: Network, inner: Builder, given: list[Value]) -> list[Value]:
        return results(inner, branch, inside(b, inner, outer, given))

    if condition.is_constant:
        return tuple(results(b, then_branch if b.known(condition, "") else else_branch, [*outer]))
    arguments = passed(outer)
    yes, no = (
        function_of(b, arguments, partial(in_a_function, branch))
        for branch in (then_branch, else_branch)
    )
    if b.refusals:
        return ()
    types = [_common_type(*pair) for pair in zip(yes.results, no.results, strict=True)]
    attrs = {
        "then_branch": yes.attribute,
        "else_branch": no.attribute,
        "Tout": [dtype for dtype, _ in types],
        "output_shapes": shapes_attribute([shape for _, shape in types]),
    }
    inputs = [b.reshape(condition, ()), *arguments]
    return tuple(b.graph.node("StatelessIf", inputs, attrs, types).outputs)


def _common_type(one: Value, other: Value) -> tuple[str, tuple[int | None, ...]]:
    if len(one.dims) != len(other.dims):
        raise OpenSizeError("whose branches differ in their number of axes")
    return one.dtype, tuple(
        a if a == c else None for a, c in zip(one.dims, other.dims, strict=True)
    )
