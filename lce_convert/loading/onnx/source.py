"""Load an ONNX model."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.traced import NoState, Traced
from lce_convert.errors import ModelError, UsageError
from lce_convert.graph import Graph
from lce_convert.loading.onnx.evaluator import Evaluator, WholeFile
from lce_convert.loading.onnx.input_shapes import input_shapes
from lce_convert.loading.onnx.interface import Interface
from lce_convert.loading.onnx.network import Network, OnnxNode
from lce_convert.loading.onnx.quantization_kind import Quantizers, quantizers_of
from lce_convert.loading.onnx.reference import OnnxReference
from lce_convert.loading.onnx.refusals import NeedsFixedSizesError
from lce_convert.loading.onnx.sizes import Size, is_fixed
from lce_convert.loading.onnx.translation import refuse_unknown_ops, translate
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
    shapes: dict[str, list[Size]]  # of the inputs
    spares_memory: bool
    quantizers: Quantizers | None

    tidying = (CancelTransposes(),)
    described = "the ONNX file"

    @property
    def rounds_to_int8(self) -> bool:
        is_rounded = bool(self.quantizers and self.quantizers.round_activations)
        return is_rounded and not self.evaluator.unrounded

    def equal_sizes(self) -> dict[tuple[str, int], tuple[str, int]]:
        first: dict[Size, tuple[str, int]] = {}
        axes = (((name, i), n) for name, shape in self.shapes.items() for i, n in enumerate(shape))
        return {axis: first.setdefault(size, axis) for axis, size in axes if not is_fixed(size)}

    def for_conversion(self) -> Traced:
        return self._with_stated_quantizers if self.quantizers else self

    def without_dynamic_rounding(self) -> Source | None:
        if not self.quantizers or not self.quantizers.dynamic or self.quantizers.is_static:
            return None
        twin = copy.copy(self)
        twin.evaluator = Evaluator(self.evaluator.network, self.quantizers.dynamic)
        return twin

    def reference(
        self, graph: Graph, sites: list[Site], *, xnnpack: bool, noise: Noise
    ) -> Reference:
        given = self.evaluator, graph, sites, self.tensors, self.makers
        return OnnxReference(*given, noise=noise, quantizers=self.quantizers)

    def has_a_second_opinion(self) -> bool:
        return self.whole_file.session is not None

    @cached_property
    def _with_stated_quantizers(self) -> Traced:
        graph = translate(
            self.evaluator.network, self.shapes, self.quantizers, spares_memory=self.spares_memory
        ).graph
        return Traced(to_serialized(graph, whole=False)[0], NoState())


def load(file: Network, options: LoadOptions) -> OnnxSource:
    interface, whole_file = Interface.of(file, options), WholeFile(file)
    network = interface.applied(file)
    try:
        shapes = input_shapes(network, options)
    except (ModelError, UsageError):
        refuse_unknown_ops(network)
        raise
    try:
        made = translate(network, shapes, spares_memory=options.spares_memory)
    except NeedsFixedSizesError as error:
        if options.fixed_for:
            raise
        return load(file, replace(options, fixed_for=error.listed))
    serialized, names = to_serialized(made.graph, whole=False)
    return OnnxSource(
        serialized,
        NoState(),
        call=lambda key, inputs: interface.call(whole_file.run, inputs),
        evaluator=Evaluator(network),
        whole_file=whole_file,
        tensors={
            name: (names[v.node], v.index) for name, v in made.values.items() if v.node in names
        },
        makers={names[node]: step for node, step in made.makers.items() if node in names},
        shapes=shapes,
        spares_memory=options.spares_memory,
        quantizers=quantizers_of(network),
    )
