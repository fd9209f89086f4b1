"""The source, run by TensorFlow one site at a time, so that each can be given the file's value."""

from collections.abc import Callable

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.session import open_session
from lce_convert.bridge.source import Arrays
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value
from lce_convert.graph.ir import upstream
from lce_convert.verification.sites import Site, fresh_layers

Decide = Callable[[Site, Array, Array], Array]  # from the operand and the source's own value


class Reference:
    def __init__(self, graph: Graph, sites: list[Site]) -> None:
        """The graph is used up."""
        self.sites: dict[str, list[Site]] = {}
        self.last_layers: dict[tuple[str, str], list[str]] = {}
        for key, signature in graph.signatures.items():
            needed = set(upstream(signature.outputs.values()))
            self.sites[key] = [site for site in sites if site.value.node in needed]
            checked = set(upstream(site.value.node for site in self.sites[key]))
            for name, output in signature.outputs.items():
                self.last_layers[key, name] = fresh_layers(output.inputs[0], set(checked))
        # Last first, so that a site whose operand is an earlier site sees that one's forced value.
        probes = {site: _cut(graph, site) for site in reversed(sites)}
        setup = list(graph.initializers)
        graph.initializers += [node for probe in probes.values() for node in probe]
        self.serialized, names = to_serialized(graph, whole=False)
        self.probes = {
            site: [f"{names[node]}:0" for node in probe] for site, probe in probes.items()
        }
        self.weights = {f"{name}:0": array for name, array in self.serialized.weights.items()}
        self.session = open_session(self.serialized.graph_def)
        if setup:
            self.session.run([names[node] for node in setup], self.weights)

    def run(self, key: str, inputs: Arrays, decide: Decide) -> Arrays:
        feeds = self.weights | {
            f"{node}:0": inputs[name] for name, node in self.serialized.inputs[key].items()
        }
        outputs = {name: f"{node}:0" for name, node in self.serialized.outputs[key].items()}
        probes = [self.probes[site] for site in self.sites[key]]
        if not probes:
            return dict(self.session.run(outputs, feeds))
        fetches = [*outputs.values(), *(tensor for probe in probes for tensor in probe[:2])]
        with private.silence_deprecations():  # of partial runs, which have no successor
            handle = self.session.partial_run_setup(
                fetches, [*feeds, *(probe[2] for probe in probes)]
            )
            for site, (operand, own, forced) in zip(self.sites[key], probes, strict=True):
                feeds = {
                    forced: decide(site, *self.session.partial_run(handle, [operand, own], feeds))
                }
            return dict(self.session.partial_run(handle, outputs, feeds))


def _cut(graph: Graph, site: Site) -> list[Node]:
    """Outputs for the site's operand and value, and a placeholder that its readers read instead."""
    value, readers = site.value, list(site.value.users)
    forced = graph.node("Placeholder", [], {"shape": None}, [(value.dtype, value.shape)])
    probe = [_output(graph, site.operand), _output(graph, value), forced]
    graph.replace(value, forced.output, readers)
    return probe


def _output(graph: Graph, value: Value) -> Node:
    return graph.node("Output", [value], {}, [(value.dtype, value.shape)])
