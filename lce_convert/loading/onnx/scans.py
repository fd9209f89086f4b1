"""Repeat a step along the first axis: written out if it is short, and otherwise as a loop."""

from collections.abc import Callable, Sequence

from lce_convert.bridge.bodies import shapes_attribute
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import Builder
from lce_convert.loading.onnx.sizes import is_fixed
from lce_convert.loading.onnx.subgraphs import function_of, inside, passed

# In steps. Each takes about a kilobyte, but runs faster than a loop's round.
_LONGEST_UNROLLED = 48
# From the states, one element of each sequence and the weights, to the next states.
Step = Callable[[Builder, list[Value], list[Value], list[Value]], list[Value]]


def scan(
    b: Builder, step: Step, states: list[Value], sequences: list[Value], weights: list[Value]
) -> tuple[Value, list[Value]]:
    """The first state after each step, and all the states after the last."""
    length = b.shape(sequences[0])[0]
    if not is_fixed(length) or length > (1 if b.spares_memory else _LONGEST_UNROLLED):
        return _in_a_loop(b, step, states, sequences, weights)
    history = []
    for elements in zip(*(_unstacked(b, x) for x in sequences), strict=True):
        states = step(b, states, list(elements), weights)
        history.append(states[0])
    return b.reshape(b.concat(history, 0), (length, *b.shape(states[0]))), states


def _unstacked(b: Builder, x: Value) -> Sequence[Value]:
    length, *rest = b.shape(x)
    if length == 1:
        return [b.reshape(x, rest)]
    return [b.sizes.declare(y, rest) for y in b.op("Unpack", x, num=length).node.outputs]


def _in_a_loop(
    b: Builder, step: Step, states: list[Value], sequences: list[Value], weights: list[Value]
) -> tuple[Value, list[Value]]:
    length = b.shape(sequences[0])[0]
    if b.spares_memory:
        history = b.filled((length, *b.shape(states[0])), 0)
    else:  # Every row is overwritten. Zeros would take room in a .tflite for each step.
        history = b.op("Slice", sequences[0], [0, 0, 0], [-1, -1, states[0].dims[-1]])
    carried = [b.number(0), b.number(length), history, *states, *sequences, *passed(weights)]

    def body(inner: Builder, given: list[Value]) -> list[Value]:
        turn, count, past, *rest = given
        own, unchanged = rest[: len(states)], rest[len(states) :]
        elements = [inner.op("GatherV2", x, turn, 0) for x in unchanged[: len(sequences)]]
        own = step(inner, own, elements, inside(b, inner, weights, unchanged[len(sequences) :]))
        latest = inner.reshape(own[0], (1, *own[0].dims))
        operands = [past, latest, inner.op("Pack", turn, 0, 0)]
        past = inner.graph.node(
            "XlaDynamicUpdateSlice", operands, {}, [("float32", past.shape)]
        ).output
        return [inner.op("AddV2", turn, 1), count, past, *own, *unchanged]

    attrs = {
        "cond": function_of(b, carried, lambda inner, x: [inner.op("Less", *x[:2])]).attribute,
        "body": function_of(b, carried, body).attribute,
        "output_shapes": shapes_attribute([x.dims for x in carried]),
    }
    loop = b.graph.node("StatelessWhile", carried, attrs, [(x.dtype, x.dims) for x in carried])
    history = b.sizes.declare(loop.outputs[2], (length, *b.shape(states[0])))
    last = zip(loop.outputs[3:], states, strict=False)
    return history, [b.sizes.declare(y, b.shape(x)) for y, x in last]
