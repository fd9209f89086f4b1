"""Ask the converter's own analysis which layers of a file could have been packed."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from lce_convert.common import traits
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.model import Signature
from lce_convert.graph import Array, Graph, Log, Node, Value, ops
from lce_convert.graph.ir import Type
from lce_convert.loading.tflite import halves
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


def layers_with_low_bit_inputs(model: Model) -> set[str]:
    halves.widen_beside_signs(model := model.copy())
    graph, found = Graph(_NoKernels()), set()
    for key, subgraph in enumerate(model.subgraphs):
        unpacked = {op.output for op in subgraph.operators if op.code == lce.DEQUANTIZE}
        cut = lift(graph, str(key), Signature(subgraph, {}, {}))
        for name in (name for name, tensor in cut.inputs.items() if tensor in unpacked):
            signs = graph.signatures[str(key)].inputs[name].output
            readers = list(signs.users)
            graph.replace(signs, ops.bsign(graph, signs), readers)
    with contextlib.suppress(ValueError):  # where a constant is computed
        FuseBsign().run(graph, Log(""))
    for node in graph.nodes():
        with contextlib.suppress(ValueError):
            if node.op in traits.WEIGHTED and why_float(graph, node.output):
                found.add(node.layer)
    return found
