"""Load an ONNX model."""

from dataclasses import dataclass

from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.kernels import TensorFlowKernels
from lce_convert.bridge.traced import NoState
from lce_convert.graph import Graph
from lce_convert.loading.onnx.evaluator import Evaluator, WholeFile
from lce_convert.loading.onnx.network import Network, OnnxNode
from lce_convert.loading.onnx.reference import OnnxReference
from lce_convert.loading.onnx.translation import translate
from lce_convert.loading.options import LoadOptions
from lce_convert.loading.source import Source
from lce_convert.loading.transposes import CancelTransposes
from lce_convert.reference.perturbation import Noise
from lce_convert.reference.protocol import Reference
from lce_convert.reference.sites import Site


@dataclass(kw_only=True)
class OnnxSource(Source):
    evaluator: Evaluator
    whole_file: WholeFile
    tensors: dict[str, tuple[str, int]]  # the node of the graph that computes each, and its output
    makers: dict[str, OnnxNode]  # of each node of the graph

    tidying = (CancelTransposes(),)
    described = "the ONNX file"

    def reference(
        self, graph: Graph, sites: list[Site], *, xnnpack: bool, noise: Noise
    ) -> Reference:
        return OnnxReference(
            self.evaluator,
            graph,
            sites,
            self.tensors,
            self.makers,
            perturbed=noise is not Noise.NONE,
        )

    def has_a_second_opinion(self) -> bool:
        return self.whole_file.session is not None


def load(network: Network, options: LoadOptions) -> OnnxSource:
    declared = {name: shape for name, (_, shape) in network.inputs.items()}
    graph, whole_file = Graph(TensorFlowKernels()), WholeFile(network)
    made = translate(network, options.settle(declared, {name: name for name in declared}), graph)
    serialized, names = to_serialized(graph, whole=False)
    return OnnxSource(
        serialized,
        NoState(),
        call=lambda key, inputs: whole_file.run(inputs),
        evaluator=Evaluator(network),
        whole_file=whole_file,
        tensors={
            name: (names[v.node], v.index) for name, v in made.values.items() if v.node in names
        },
        makers={names[node]: step for node, step in made.makers.items() if node in names},
    )
