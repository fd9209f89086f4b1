"""A frozen graph, run by TensorFlow."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.session import open_session
from lce_convert.bridge.traced import Arrays
from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, evaluate
from lce_convert.graph.ir import upstream
from lce_convert.reference import final_activations
from lce_convert.reference.perturbation import OpRounding
from lce_convert.reference.protocol import Outputs, Reference, Stop, Trace
from lce_convert.reference.sites import Site, fresh_layers

Perturb = Callable[[Array, int], Array]  # takes a tensor, and the number of the perturbation


class OnTensorFlow(Reference):
    """A source's graph in a TensorFlow session, which can pause at each site.

    Whatever reads a site reads a placeholder instead, which a partial run feeds.
    """

    def __init__(self, graph: Graph, sites: list[Site], *, perturbed: bool = False) -> None:
        super().__init__()
        self.serialized, self.names = to_serialized(graph, whole=False)
        self.definitions = {node.name: node for node in self.serialized.graph_def.node}
        self.weights = {f"{name}:0": array for name, array in self.serialized.weights.items()}
        self.forced = {
            site.value: self._add("Placeholder", dtype=site.value.dtype) for site in sites
        }
        self.successors = dict(self.forced)  # what is read in place of a value
        self.perturbation = self._add("Placeholder", dtype="int32")
        self.callbacks = _Callbacks()
        self._rewire(graph, perturbed=perturbed)
        self.sites: dict[str, list[Site]] = {}
        self.scores: dict[str, dict[str, str]] = defaultdict(dict)
        for key in graph.signatures:
            self._prepare_signature(graph, key, sites)
        self.probes = {
            site: [self._probe(site.operand), self._probe(site.value, own=True)] for site in sites
        }
        self.session = open_session(self.serialized.graph_def)
        self._initialize(self.serialized.initializers)
        self._quantize_kernels_once(graph)
        variables = (node for node in graph.initializers if node.op == "AssignVariableOp")
        self.variables = [self.names[node] for node in variables]

    def reset(self) -> None:
        self._initialize(self.variables)

    def trace(self, key: str, inputs: Arrays, perturbation: int = 0) -> Trace:
        feeds = self.weights | {self.perturbation: np.asarray(perturbation, np.int32)}
        feeds |= {f"{node}:0": inputs[name] for name, node in self.serialized.inputs[key].items()}
        outputs = {name: f"{node}:0" for name, node in self.serialized.outputs[key].items()}
        sites = self.sites[key]
        run = self.session.run
        if sites:
            fetches = [*outputs.values(), *self.scores[key].values()]
            fetches += [probe for site in sites for probe in self.probes[site]]
            fed = [*feeds, *(self.forced[site.value] for site in sites)]
            with private.silence_deprecations():  # of partial runs, which have no successor
                run = partial(self._resume, self.session.partial_run_setup(fetches, fed))
        for site in sites:
            operand, value = run(self.probes[site], feeds)
            stop = Stop(site, np.asarray(operand), np.asarray(value))
            yield stop
            feeds = {self.forced[site.value]: stop.value}
        found = run((outputs, self.scores[key]), feeds)
        yield Outputs(*({name: np.asarray(y) for name, y in part.items()} for part in found))

    def _resume(self, handle: str, fetches: Any, feeds: Arrays) -> Any:
        with private.silence_deprecations():
            return self.session.partial_run(handle, fetches, feeds)

    def _prepare_signature(self, graph: Graph, key: str, sites: list[Site]) -> None:
        outputs = graph.signatures[key].outputs
        needed = set(upstream(outputs.values()))
        self.sites[key] = [site for site in sites if site.value.node in needed]
        checked = set(upstream(site.value.node for site in self.sites[key]))
        has_branches = any(node.op == "Switch" for node in needed)  # which cannot be fetched from
        for name, output in outputs.items():
            self.last_layers[key, name] = fresh_layers(output.inputs[0], set(checked))
            scores, activations = final_activations.in_source(output.inputs[0])
            self.final_activations[key][name] = activations
            if activations and not has_branches:
                self.scores[key][name] = self._probe(scores)

    def _rewire(self, graph: Graph, *, perturbed: bool) -> None:
        nodes = graph.nodes()
        roundings = dict(_roundings(graph, nodes)) if perturbed else {}
        for node, rounding in roundings.items():
            for y in filter(_is_activation, node.outputs):
                perturb = partial(_result, rounding, y.index)
                self.successors.setdefault(y, self._perturbed(self._tensor(y), perturb))
        if self.successors:
            for node in nodes:
                for index, x in enumerate(node.inputs):
                    tensor = self.successors.get(x, self._tensor(x))
                    if node in roundings and _is_activation(x):
                        tensor = self._perturbed(tensor, partial(_operand, roundings[node], index))
                    self.definitions[self.names[node]].input[index] = tensor

    def _perturbed(self, tensor: str, perturb: Perturb) -> str:
        node = self.callbacks.node_for(perturb)
        node.name = f"lce_convert/perturb_{len(self.serialized.graph_def.node)}"
        node.input[:] = tensor, self.perturbation
        self.serialized.graph_def.node.append(node)
        return f"{node.name}:0"

    def _initialize(self, nodes: list[str]) -> None:
        if nodes:
            self.session.run(nodes, self.weights)

    def _quantize_kernels_once(self, graph: Graph) -> None:
        """Feed the kernels that are computed, which can take longer than the rest of a call."""
        layers = (node for node in graph.nodes() if node.op in traits.WEIGHTED)
        operands = (x for node in layers for x in node.inputs[1:2])
        kernels = dict.fromkeys(x for x in operands if x.is_constant and x.node.inputs)
        names = [f"{self.names[x.node]}:{x.index}" for x in kernels if x.node in self.names]
        if names:
            self.weights |= zip(names, self.session.run(names, self.weights), strict=True)

    def _tensor(self, value: Value) -> str:
        return f"{self.names[value.node]}:{value.index}"

    def _add(self, op: str, *inputs: str, **types: str) -> str:
        nodes = self.serialized.graph_def.node
        node = nodes.add(name=f"lce_convert/{op}_{len(nodes)}", op=op, input=inputs)
        for attribute, dtype in types.items():
            node.attr[attribute].type = tf.as_dtype(dtype).as_datatype_enum
        return f"{node.name}:0"

    def _probe(self, value: Value, *, own: bool = False) -> str:
        """A copy to fetch, since a partial run gives a tensor only once, and not if it is fed."""
        tensor = self._tensor(value) if own else self.successors.get(value, self._tensor(value))
        return self._add("Identity", tensor, T=value.dtype)


class _Callbacks:
    """Nodes that call back into Python. TensorFlow keeps those functions while this graph lives."""

    def __init__(self) -> None:
        self.graph = tf.Graph()

    def node_for(self, perturb: Perturb) -> Any:
        with self.graph.as_default():
            y = tf.numpy_function(perturb, [0.0, 0], tf.float32, stateful=False)
        return y.op.node_def


def _roundings(graph: Graph, nodes: list[Node]) -> Iterator[tuple[Node, OpRounding]]:
    for place, node in enumerate(nodes):
        if node.inputs and not node.is_constant and node not in graph.initializers:
            operands = [_constant(graph, x) for x in node.inputs]
            if rounding := OpRounding.of(node.op, place, operands):
                yield node, rounding


def _constant(graph: Graph, x: Value) -> Array | None:
    return evaluate(graph, x) if x.is_constant and x.dtype == "float32" else None


def _is_activation(x: Value) -> bool:
    return x.dtype == "float32" and not x.is_constant


def _operand(rounding: OpRounding, index: int, x: Array, perturbation: int) -> Array:
    return rounding.operand(np.asarray(x), index, int(perturbation))


def _result(rounding: OpRounding, index: int, y: Array, perturbation: int) -> Array:
    return rounding.result(np.asarray(y), index, int(perturbation))
