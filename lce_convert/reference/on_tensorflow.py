"""The source, run by TensorFlow one site at a time, so that each can be given the file's value."""

from collections import defaultdict
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.session import open_session
from lce_convert.bridge.traced import Arrays
from lce_convert.common import traits
from lce_convert.graph import Graph, Value
from lce_convert.graph.ir import upstream
from lce_convert.reference import squashing
from lce_convert.reference.protocol import Decide, Reference
from lce_convert.reference.rounding import given_behind
from lce_convert.reference.sites import Site, fresh_layers


class OnTensorFlow(Reference):
    def __init__(self, graph: Graph, sites: list[Site]) -> None:
        super().__init__()
        self.serialized, self.names = to_serialized(graph, whole=False)
        self.forced = {site.value: self._placeholder(site.value) for site in sites}
        self._read_forced_values()
        self.scores: dict[str, dict[str, str]] = defaultdict(dict)
        self.probes: dict[tuple[str, Site], dict[Value, str]] = {}
        for key, signature in graph.signatures.items():
            needed, known = set(upstream(signature.outputs.values())), set(self.forced)
            self.sites[key] = [site for site in sites if site.value.node in needed]
            for site in self.sites[key]:
                watched = {
                    v: self._probe(v) for v in (site.operand, *given_behind(site.operand, known))
                }
                self.probes[key, site] = watched | {site.value: self._probe(site.value, own=True)}
            checked = set(upstream(site.value.node for site in self.sites[key]))
            for name, output in signature.outputs.items():
                self.last_layers[key, name] = fresh_layers(output.inputs[0], set(checked))
                value, self.squashes[key][name] = squashing.in_source(output.inputs[0])
                self.results[key, name] = output.inputs[0], value
                if self.squashes[key][name] and not any(n.op == "Switch" for n in needed):
                    self.scores[key][name] = self._probe(value)
        self.weights = {f"{name}:0": array for name, array in self.serialized.weights.items()}
        self.session = open_session(self.serialized.graph_def)
        self._initialize(self.serialized.initializers)
        self._quantize_kernels_once(graph)
        variables = (node for node in graph.initializers if node.op == "AssignVariableOp")
        self.variables = [self.names[node] for node in variables]

    def reset(self) -> None:
        self._initialize(self.variables)

    def run_with_scores(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        feeds = self.weights | {
            f"{node}:0": inputs[name] for name, node in self.serialized.inputs[key].items()
        }
        outputs = {name: f"{node}:0" for name, node in self.serialized.outputs[key].items()}
        wanted = outputs, self.scores[key]
        run = self._run_by_sites if self.sites[key] else lambda *_: self.session.run(wanted, feeds)
        first, second = (
            {n: np.asarray(y) for n, y in part.items()} for part in run(key, wanted, feeds, decide)
        )
        return first, second

    def _run_by_sites(self, key: str, wanted: Any, feeds: Arrays, decide: Decide) -> Any:
        probes = [self.probes[key, site] for site in self.sites[key]]
        fetches = [tensor for part in (*wanted, *probes) for tensor in part.values()]
        forced = [self.forced[site.value] for site in self.sites[key]]
        with private.silence_deprecations():  # of partial runs, which have no successor
            handle = self.session.partial_run_setup(fetches, [*feeds, *forced])
            for site, probe, placeholder in zip(self.sites[key], probes, forced, strict=True):
                found = self.session.partial_run(handle, list(probe.values()), feeds)
                fresh = dict(zip(probe, map(np.asarray, found), strict=True))
                feeds = {placeholder: decide(site, fresh)}
            return self.session.partial_run(handle, wanted, feeds)

    def _initialize(self, nodes: list[str]) -> None:
        if nodes:
            self.session.run(nodes, self.weights)

    def _quantize_kernels_once(self, graph: Graph) -> None:
        """That can take longer than the rest of a call."""
        layers = (node for node in graph.nodes() if node.op in traits.WEIGHTED)
        operands = (x for node in layers for x in node.inputs[1:2])
        kernels = dict.fromkeys(x for x in operands if x.is_constant and x.node.inputs)
        names = [f"{self.names[x.node]}:{x.index}" for x in kernels if x.node in self.names]
        self.weights |= zip(names, self.session.run(names, self.weights), strict=True)

    def _tensor(self, value: Value) -> str:
        return self.names[value.node] + f":{value.index}" * bool(value.index)

    def _add(self, op: str, type_attribute: str, like: Value, *inputs: str) -> str:
        nodes = self.serialized.graph_def.node
        node = nodes.add(name=f"lce_convert/{op}_{len(nodes)}", op=op, input=inputs)
        node.attr[type_attribute].type = tf.as_dtype(like.dtype).as_datatype_enum
        return f"{node.name}:0"

    def _placeholder(self, value: Value) -> str:
        return self._add("Placeholder", "dtype", value)

    def _probe(self, value: Value, *, own: bool = False) -> str:
        """A tensor can be fetched only once, and not if it is fed."""
        tensor = self._tensor(value) if own else self.forced.get(value, self._tensor(value))
        return self._add("Identity", "T", value, tensor)

    def _read_forced_values(self) -> None:
        successors = {self._tensor(value): name for value, name in self.forced.items()}
        for node in self.serialized.graph_def.node if successors else ():
            node.input[:] = [successors.get(tensor, tensor) for tensor in node.input]
