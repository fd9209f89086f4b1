"""An ONNX file, run by its evaluator, and stopped at each site.

A site may lie inside a node, as the rounding of a `Quant` does. The translation then says which
elements of the node's result the file's decision changes, and all others stay the evaluator's.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Value, evaluate
from lce_convert.graph.ir import upstream
from lce_convert.loading.onnx.evaluator import Evaluator
from lce_convert.loading.onnx.network import Step
from lce_convert.loading.onnx.translation import KEY
from lce_convert.reference import squashing
from lce_convert.reference.protocol import Decide, Reference
from lce_convert.reference.rounding import given_behind
from lce_convert.reference.sites import Site, fresh_layers


class OnnxReference(Reference):
    def __init__(
        self,
        evaluator: Evaluator,
        graph: Graph,
        sites: list[Site],
        tensors: Mapping[str, tuple[str, int]],
        makers: Mapping[str, Step],
    ) -> None:
        """The last two know the graph's nodes by their names."""
        super().__init__()
        self.evaluator, self.graph, nodes = evaluator, graph, {n.name: n for n in graph.nodes()}
        self.values = {
            name: nodes[node].outputs[i] for name, (node, i) in tensors.items() if node in nodes
        }
        self.values = {name: value for name, value in self.values.items() if not value.is_constant}
        places = {step: place for place, step in enumerate(evaluator.network.steps)}
        own = [site for site in sites if site.value.node.name in makers]
        self.sites[KEY] = sorted(own, key=lambda site: places[makers[site.value.node.name]])
        self.inside: dict[Step, list[tuple[Site, list[Value]]]] = defaultdict(list)
        known = {site.value for site in own}
        for site in self.sites[KEY]:
            watched = [site.operand, site.value, *given_behind(site.operand, known)]
            self.inside[makers[site.value.node.name]].append((site, watched))
        checked = set(upstream(site.value.node for site in own))
        for name, output in graph.signatures[KEY].outputs.items():
            self.last_layers[KEY, name] = fresh_layers(output.inputs[0], set(checked))
            scores, self.squashes[KEY][name] = squashing.in_source(output.inputs[0])
            self.results[KEY, name] = output.inputs[0], scores

    def reset(self) -> None:
        """It has no state."""

    def run_with_scores(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        constants, steps = self.evaluator.start
        tensors, known = constants | inputs, self._by_value(inputs)
        for step in steps:
            outputs = self.evaluator.outputs_of(step, tensors)
            for site, watched in self.inside[step]:
                fresh = {v: self._value_of(v, known | self._by_value(outputs)) for v in watched}
                decided = np.asarray(decide(site, fresh), site.value.dtype)
                if (decided != fresh[site.value]).any():
                    outputs = self._changed(outputs, known, site.value, fresh[site.value], decided)
                known[site.value] = decided
            tensors.update(outputs)
            known.update(self._by_value(outputs))
        squashed = (name for name, squashes in self.squashes[KEY].items() if squashes)
        scores = {
            name: self._value_of(y, known) for name in squashed if (y := self.results[KEY, name][1])
        }
        return {name: tensors[name] for name in self.evaluator.network.outputs}, scores

    def _by_value(self, tensors: Arrays) -> dict[Value, Array]:
        pairs = ((self.values[name], x) for name, x in tensors.items() if name in self.values)
        return {value: np.asarray(x, value.dtype) for value, x in pairs}

    def _value_of(self, value: Value, known: dict[Value, Array]) -> Array:
        return known[value] if value in known else evaluate(self.graph, value, known)

    def _changed(
        self, outputs: Arrays, known: dict[Value, Array], site: Value, own: Array, decided: Array
    ) -> Arrays:
        changed = dict(outputs)
        for name in outputs.keys() & self.values.keys():
            old, new = (
                self._value_of(self.values[name], known | {site: x}) for x in (own, decided)
            )
            changed[name] = np.where(old != new, new, outputs[name]).astype(outputs[name].dtype)
        return changed
