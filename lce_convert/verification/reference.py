"""The source, run by TensorFlow one site at a time, so that each can be given the file's value."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.session import open_session
from lce_convert.bridge.source import Arrays
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value
from lce_convert.graph.ir import upstream
from lce_convert.verification import squashing
from lce_convert.verification.sites import Site, fresh_layers

Decide = Callable[[Site, Array, Array], Array]  # from the operand and the source's own value


class Reference:
    def __init__(self, graph: Graph, sites: list[Site]) -> None:
        """The graph is used up."""
        self.sites: dict[str, list[Site]] = {}
        self.last_layers: dict[tuple[str, str], list[str]] = {}
        self.squashes: dict[str, dict[str, squashing.Squashes]] = defaultdict(dict)
        scores: dict[tuple[str, str], Node] = {}
        for key, signature in graph.signatures.items():
            needed = set(upstream(signature.outputs.values()))
            self.sites[key] = [site for site in sites if site.value.node in needed]
            checked = set(upstream(site.value.node for site in self.sites[key]))
            for name, output in signature.outputs.items():
                self.last_layers[key, name] = fresh_layers(output.inputs[0], set(checked))
                value, self.squashes[key][name] = squashing.in_source(output.inputs[0])
                if self.squashes[key][name] and not any(n.op == "Switch" for n in needed):
                    scores[key, name] = _output(graph, value)
        # Last first, so that a site whose operand is an earlier site sees that one's forced value.
        probes = {site: _cut(graph, site) for site in reversed(sites)}
        setup = list(graph.initializers)
        graph.initializers += [node for probe in probes.values() for node in probe]
        graph.initializers += scores.values()
        self.serialized, names = to_serialized(graph, whole=False)
        self.scores = {output: f"{names[node]}:0" for output, node in scores.items()}
        self.probes = {
            site: [f"{names[node]}:0" for node in probe] for site, probe in probes.items()
        }
        self.weights = {f"{name}:0": array for name, array in self.serialized.weights.items()}
        self.session = open_session(self.serialized.graph_def)
        if setup:
            self.session.run([names[node] for node in setup], self.weights)

    def run(self, key: str, inputs: Arrays) -> Arrays:
        return self.run_with_scores(key, inputs, lambda site, x, own: own)[0]

    def run_with_scores(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        """The outputs, and the scores behind those that are squashed."""
        feeds = self.weights | {
            f"{node}:0": inputs[name] for name, node in self.serialized.inputs[key].items()
        }
        outputs = {name: f"{node}:0" for name, node in self.serialized.outputs[key].items()}
        wanted = outputs, {name: tensor for (k, name), tensor in self.scores.items() if k == key}
        run = self._run_by_sites if self.sites[key] else lambda *_: self.session.run(wanted, feeds)
        first, second = (
            {n: np.asarray(y) for n, y in part.items()} for part in run(key, wanted, feeds, decide)
        )
        return first, second

    def _run_by_sites(self, key: str, wanted: Any, feeds: Arrays, decide: Decide) -> Any:
        probes = [self.probes[site] for site in self.sites[key]]
        fetches = [
            *(t for part in wanted for t in part.values()),
            *(t for p in probes for t in p[:2]),
        ]
        with private.silence_deprecations():  # of partial runs, which have no successor
            handle = self.session.partial_run_setup(fetches, [*feeds, *(p[2] for p in probes)])
            for site, (operand, own, forced) in zip(self.sites[key], probes, strict=True):
                found = self.session.partial_run(handle, [operand, own], feeds)
                feeds = {forced: decide(site, *found)}
            return self.session.partial_run(handle, wanted, feeds)


def _cut(graph: Graph, site: Site) -> list[Node]:
    """Outputs for the site's operand and value, and a placeholder that its readers read instead."""
    value, readers = site.value, list(site.value.users)
    forced = graph.node("Placeholder", [], {"shape": None}, [(value.dtype, value.shape)])
    probe = [_output(graph, site.operand), _output(graph, value), forced]
    graph.replace(value, forced.output, readers)
    return probe


def _output(graph: Graph, value: Value) -> Node:
    return graph.node("Output", [value], {}, [(value.dtype, value.shape)])
