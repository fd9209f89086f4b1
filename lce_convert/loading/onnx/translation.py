"""Translate a whole network, and refuse at once all that cannot be."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lce_convert.bridge.kernels import TensorFlowKernels
from lce_convert.graph import Graph, Node, Value
from lce_convert.graph.ir import Signature
from lce_convert.loading.onnx import (  # noqa: F401
    branches,
    convolutions,
    detection,
    elementwise,
    indexing,
    integer_ops,
    linear,
    moves,
    pools,
    qonnx,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    slices,
    spectra,
    transposed,
)
from lce_convert.loading.onnx.builder import Builder
from lce_convert.loading.onnx.network import Network, OnnxNode
from lce_convert.loading.onnx.open_sizes import OpenSizes
from lce_convert.loading.onnx.quantization_kind import Quantizers, quantizers_of
from lce_convert.loading.onnx.sizes import Size, is_fixed
from lce_convert.loading.onnx.steps import (
    LARGEST_ACTIVATION,
    TYPES,
    note_unknown_ops,
    translate_steps,
)

KEY = "serving_default"


@dataclass
class Translated:
    graph: Graph
    values: dict[str, Value]  # by the tensor's name
    makers: dict[Node, OnnxNode]


def translate(
    network: Network,
    given: Mapping[str, Sequence[Size]],
    stated: Quantizers | None = None,
    *,
    spares_memory: bool,
) -> Translated:
    """The network for inputs of these shapes. Its quantizers become arithmetic, unless `stated`."""
    b, values, inputs = _builder(network, stated), {}, {}
    b.spares_memory = spares_memory
    b.has_int8_ranges = bool((found := stated or quantizers_of(network)) and found.is_static)
    for name, (dtype, _) in network.inputs.items():
        x = b.placeholder(dtype, given[name])
        inputs[name] = x.node
        if dtype not in TYPES:
            b.refusals.add(f"an input of {dtype}", name)
        elif math.prod(filter(is_fixed, given[name])) > LARGEST_ACTIVATION:
            b.refusals.add("an input of more than 2 GiB", name)
        else:
            values[name] = x
    makers = translate_steps(b, network, values)
    for name in (name for name in network.outputs if name in values and 0 in values[name].dims):
        b.refusals.add("an output that is always empty", name)
    b.refusals.raise_if_any()
    outputs = {name: b.output(values[name]) for name in network.outputs}
    b.graph.signatures[KEY] = Signature(inputs, outputs)
    return Translated(b.graph, {name: b.as_computed(y) for name, y in values.items()}, makers)


def refuse_unknown_ops(network: Network) -> None:
    """Refuse what no shapes would help with."""
    b = _builder(network, None)
    for step in network.steps:
        note_unknown_ops(b, step)
    b.refusals.raise_if_any()


def _builder(network: Network, stated: Quantizers | None) -> Builder:
    graph = Graph(TensorFlowKernels())
    return Builder(graph, network.opset, OpenSizes(graph), stated)
