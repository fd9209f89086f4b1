"""An ONNX file, run by its evaluator, and stopped at each site.

A site may lie inside a node, as the rounding of a `Quant` does. The translation then says which
elements of the node's result a new value of the site changes. All others stay the evaluator's.
"""

from collections import defaultdict
from collections.abc import Generator, Mapping

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Value, evaluate
from lce_convert.graph.ir import upstream
from lce_convert.loading.onnx.evaluator import Evaluator
from lce_convert.loading.onnx.network import OnnxNode
from lce_convert.loading.onnx.quantization_kind import Quantizers
from lce_convert.loading.onnx.translation import KEY
from lce_convert.reference import final_activations
from lce_convert.reference.perturbation import Noise, OpRounding
from lce_convert.reference.protocol import Outputs, Reference, Stop, Trace
from lce_convert.reference.sites import Site, fresh_layers

Known = dict[Value, Array]


class OnnxReference(Reference):
    def __init__(
        self,
        evaluator: Evaluator,
        graph: Graph,
        sites: list[Site],
        tensors: Mapping[str, tuple[str, int]],
        makers: Mapping[str, OnnxNode],
        *,
        noise: Noise,
        quantizers: Quantizers | None,
    ) -> None:
        """`tensors` and `makers` know the graph's nodes by their names."""
        super().__init__()
        self.evaluator, self.graph = evaluator, graph
        nodes = {node.name: node for node in graph.nodes() if not node.is_constant}
        self.values = {
            name: nodes[node].outputs[i] for name, (node, i) in tensors.items() if node in nodes
        }
        dynamic = quantizers.dynamic if quantizers else frozenset()
        # No file shows the codes of a dynamic quantizer, so nothing is gained by stopping there.
        own = [site for site in sites if makers.get(site.value.node.name) not in (None, *dynamic)]
        self.sites: dict[OnnxNode, list[Site]] = defaultdict(list)
        for site in own:
            self.sites[makers[site.value.node.name]].append(site)
        self.scores: dict[str, Value] = {}
        checked = set(upstream(site.value.node for site in own))
        for name, output in graph.signatures[KEY].outputs.items():
            self.last_layers[KEY, name] = fresh_layers(output.inputs[0], set(checked))
            scores, activations = final_activations.in_source(output.inputs[0])
            self.final_activations[KEY][name] = activations
            if activations:
                self.scores[name] = scores
        self.roundings = {} if noise is Noise.NONE else self._roundings()
        # Where integer kernels may round otherwise than the source does.
        self.is_static = noise is Noise.FLOATS_AND_CODES and bool(
            quantizers and quantizers.is_static
        )
        self.dynamic = dynamic if noise is Noise.FLOATS_AND_CODES else frozenset()

    def reset(self) -> None:
        """Do nothing, since an ONNX file has no state."""

    def trace(self, key: str, inputs: Arrays, perturbation: int = 0) -> Trace:
        constants, steps = self.evaluator.start
        tensors = constants | inputs
        known = self._by_value(inputs)
        for step in steps:
            operands, rounding = (
                self._operands(step, tensors, perturbation),
                self.roundings.get(step),
            )
            results = self.evaluator.outputs_of(step, constants | operands)
            if step in self.sites:
                results = yield from self._stop_in(step, known, operands, results, perturbation)
            if rounding:
                listed = enumerate(results.items())
                results = {name: rounding.result(y, i, perturbation) for i, (name, y) in listed}
            tensors.update(results)
            known.update(self._by_value(results))
        scores = {name: self._value_of(y, known) for name, y in self.scores.items()}
        yield Outputs({name: tensors[name] for name in self.evaluator.network.outputs}, scores)

    def _roundings(self) -> dict[OnnxNode, OpRounding]:
        constants, steps = self.evaluator.start
        found = {
            step: OpRounding.of(step.op, place, [constants.get(name) for name in step.inputs])
            for place, step in enumerate(steps)
        }
        return {step: rounding for step, rounding in found.items() if rounding}

    def _operands(self, step: OnnxNode, tensors: Arrays, perturbation: int) -> Arrays:
        """The operands of a node that are not constant."""
        constants, _ = self.evaluator.start
        operands = {name: tensors[name] for name in step.inputs if name and name not in constants}
        if rounding := self.roundings.get(step):
            if step in self.dynamic:
                first = step.inputs[0]
                operands[first] = rounding.over_its_range(operands[first], perturbation)
            listed = enumerate(operands.items())
            return {name: rounding.operand(x, i, perturbation) for i, (name, x) in listed}
        return operands

    def _stop_in(
        self, step: OnnxNode, known: Known, operands: Arrays, results: Arrays, perturbation: int
    ) -> Generator[Stop, None, Arrays]:
        """Stop at the step's sites, and return its results as their new values make them."""
        inside = known | self._by_value(operands)
        for site in self.sites[step]:
            inside[site.operand] = self._value_of(site.operand, inside)
            own = self._value_of(site.value, inside | self._by_value(results))
            stop = Stop(site, inside[site.operand], own)
            if self.is_static and step in self.roundings and _are_codes(step, results):
                stop.operand = self.roundings[step].in_steps(stop.operand, perturbation)
            if stop.operand is not inside[site.operand] or step.op == "Resize":
                stop.value = site.function.at(stop.operand)  # onnxruntime's Resize would truncate
            yield stop
            known[site.value] = inside[site.value] = np.asarray(stop.value, site.value.dtype)
            if stop.value is not own:
                results = self._changed(results, inside | {site.value: own}, inside)
        return results

    def _changed(self, results: Arrays, before: Known, after: Known) -> Arrays:
        changed = dict(results)
        for name in results.keys() & self.values.keys():
            old, new = (self._value_of(self.values[name], known) for known in (before, after))
            changed[name] = np.where(old != new, new, results[name]).astype(results[name].dtype)
        return changed

    def _by_value(self, tensors: Arrays) -> Known:
        if not (self.sites or self.scores):
            return {}
        pairs = ((self.values[name], x) for name, x in tensors.items() if name in self.values)
        return {value: np.asarray(x, value.dtype) for value, x in pairs}

    def _value_of(self, value: Value, known: Known) -> Array:
        return known[value] if value in known else evaluate(self.graph, value, known)


def _are_codes(step: OnnxNode, results: Arrays) -> bool:
    return step.op == "QuantizeLinear" or results[step.outputs[0]].dtype in (np.int8, np.uint8)
