"""Find the scores behind an output that a last op has squashed.

A softmax that is saturated gives the same output whatever the weights are. Its input does not.
"""

from lce_convert.common import traits
from lce_convert.flatbuffer import Subgraph, Tensor
from lce_convert.graph import Value, ops

_IN_A_FILE = {"Softmax": "SOFTMAX", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "ArgMax": "ARG_MAX"}
_PASSING = {"QUANTIZE", "DEQUANTIZE", *traits.CASTS, *traits.RESHAPES}

Squashes = tuple[str, ...]


def in_source(output: Value) -> tuple[Value, Squashes]:
    value, squashes = ops.behind(output, *traits.RESHAPES, "Cast"), []
    while value.op in _IN_A_FILE:
        squashes.append(_IN_A_FILE[value.op])
        value = ops.behind(value.node.inputs[0], *traits.RESHAPES)
    return value, tuple(squashes)


def in_file(subgraph: Subgraph, output: Tensor) -> tuple[Tensor, Squashes]:
    writers, tensor, squashes = subgraph.writers(), output, []
    while (op := writers.get(tensor)) and op.code in (*_PASSING, *_IN_A_FILE.values()):
        if getattr(op.options, "beta", 1) != 1:
            break
        tensor = op.input(0)
        if op.code not in _PASSING:
            output = tensor
            squashes.append(op.code)
    return output, tuple(squashes)
