"""Build the body of a loop or a branch, as a function that the graph calls."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lce_convert.bridge.bodies import add_function, new_body
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import Builder
from lce_convert.loading.onnx.open_sizes import OpenSizes

Build = Callable[[Builder, list[Value]], Sequence[Value]]


class Function(NamedTuple):
    attribute: Any  # that names it in its caller
    results: Sequence[Value]


def function_of(b: Builder, arguments: Sequence[Value], build: Build) -> Function:
    """The function that `build` makes of values like these."""
    body = new_body(b.graph)
    inner = Builder(body, b.opset, OpenSizes(body), refusals=b.refusals)
    parameters = [inner.placeholder(x.dtype, x.dims) for x in arguments]
    results = build(inner, parameters)
    ends = [x.node for x in parameters], [inner.output(y) for y in results]
    return Function(add_function(body, *ends), results)


def passed(values: Sequence[Value]) -> list[Value]:
    """Those of the values that a function takes as arguments. It holds the constants itself."""
    return [x for x in values if not x.is_constant]


def inside(b: Builder, inner: Builder, values: Sequence[Value], given: list[Value]) -> list[Value]:
    """The values as a function sees them, which is `given` those that are passed."""
    rest = iter(given)
    own = [inner.constant(b.known(x, "")) if x.is_constant else next(rest) for x in values]
    pairs = zip(values, own, strict=True)
    inner.true_types.update({y: b.true_types[x] for x, y in pairs if x in b.true_types})
    return own
