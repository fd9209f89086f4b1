"""Find the scores behind an output that ends in a softmax, a sigmoid, a tanh or an argmax.

A softmax that is saturated gives the same output whatever the weights are. Its input does not.
"""

from lce_convert.common import traits
from lce_convert.flatbuffer import Subgraph, Tensor
from lce_convert.graph import Value, ops

_IN_A_FILE = {"Softmax": "SOFTMAX", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "ArgMax": "ARG_MAX"}
_PASSING = {"QUANTIZE", "DEQUANTIZE", *traits.CASTS, *traits.RESHAPES}

FinalActivations = tuple[str, ...]  # by their names in a file, the last first


def in_source(output: Value) -> tuple[Value, FinalActivations]:
    """The scores behind a graph's output, and the activations between the two."""
    value = ops.behind(output, *traits.RESHAPES, "Cast")
    activations = []
    while value.op in _IN_A_FILE:
        activations.append(_IN_A_FILE[value.op])
        value = ops.behind(value.node.inputs[0], *traits.RESHAPES)
    return value, tuple(activations)


def in_file(subgraph: Subgraph, output: Tensor) -> tuple[Tensor, FinalActivations]:
    """The scores behind a file's output, and the activations between the two."""
    writers = subgraph.writers()
    tensor = scores = output
    activations = []
    while (op := writers.get(tensor)) and op.code in (*_PASSING, *_IN_A_FILE.values()):
        if getattr(op.options, "beta", 1) != 1:
            break
        tensor = op.input(0)
        if op.code not in _PASSING:
            scores = tensor
            activations.append(op.code)
    return scores, tuple(activations)
