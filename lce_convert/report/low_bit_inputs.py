"""Ask the converter's own analysis which layers of a file have inputs of few bits."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lce_convert.common import traits
from lce_convert.common.grids import MOST_STEPS
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.graph import Array, Context, Graph, Node, Value, ops
from lce_convert.graph.ir import Type
from lce_convert.graph.levels import ladder
from lce_convert.loading.tflite import widening
from lce_convert.loading.tflite.lifting import lift
from lce_convert.passes import FuseBsign
from lce_convert.targets.lowering.missed import why_float


class _NoKernels:
    """The file gives every type, and the analysis runs only NumPy's ops."""

    errors: tuple[type[Exception], ...] = (ValueError, TypeError, AttributeError)

    def is_stateful(self, op: str, attrs: Mapping[str, Any]) -> bool:
        return False

    def infer(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> list[Type]:
        data = next((x for x in inputs if x.dtype == "float32"), inputs[0])
        return [(attrs.get("out_type", data.dtype), None)] * int(attrs.get("num_split", 1))

    def run(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        raise ValueError(f"{node.op} needs TensorFlow")


class LowBitInputs(NamedTuple):
    bits: dict[str, int]  # by layer
    missed: set[str]  # the layers that could have been packed


def low_bit_inputs(model: Model) -> LowBitInputs:
    found = LowBitInputs({}, set())
    widening.widen_beside_signs(model := model.copy())
    graph, operands = Graph(_NoKernels()), list[tuple[str, Node]]()
    for key, subgraph in enumerate(model.subgraphs):
        unpacked = {op.output for op in subgraph.operators if op.code == lce.DEQUANTIZE}
        cut, ends = (
            lift(graph, str(key), SignatureDef(subgraph, {}, {})),
            graph.signatures[str(key)],
        )
        for name in (name for name, tensor in cut.inputs.items() if tensor in unpacked):
            signs = ends.inputs[name].output
            readers = list(signs.users)
            graph.replace(signs, ops.bsign(graph, signs), readers)
        given = {tensor: ends.outputs[name] for name, tensor in cut.outputs.items()}
        layers = (op for op in cut.carried if op.code in traits.WEIGHTED)
        operands += [
            (op.layer, given[x])
            for op in layers
            for x in op.operands
            if x in given and not x.is_constant
        ]
    with contextlib.suppress(ValueError):  # where a constant is computed
        FuseBsign().run(graph, Context(""))
    lifted = [node for node in graph.nodes() if node.op in traits.WEIGHTED]
    values = [(node.layer, ops.operand_and_kernel(node.output)[0]) for node in lifted]
    for layer, x in (*values, *((layer, end.inputs[0]) for layer, end in operands)):
        with contextlib.suppress(ValueError):
            if known := ladder(graph, ops.behind(x, *traits.PADS), MOST_STEPS):
                found.bits[layer] = (len(known) - 1).bit_length()
    for node in lifted:
        with contextlib.suppress(ValueError):
            if why_float(graph, node.output):
                found.missed.add(node.layer)
    return found
