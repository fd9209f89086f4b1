"""A source that is a file, run by LiteRT one site at a time. Nothing of its lifting is trusted."""

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.model import Signature
from lce_convert.graph import Graph, Log, Value
from lce_convert.loading.tflite.lifting import Cut
from lce_convert.reference import squashing
from lce_convert.reference.protocol import Decide, Reference
from lce_convert.reference.rounding import given_behind
from lce_convert.reference.sites import Site
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.targets.lce_builtins import StridePastKernel


class FileReference(Reference):
    """The ops up to each site become a signature, so that all share the file's state."""

    def __init__(
        self, model: Model, cuts: dict[str, Cut], graph: Graph, sites: list[Site], *, xnnpack: bool
    ) -> None:
        super().__init__()
        self.model, self.cuts, self.signatures = model, cuts, model.signatures
        self.scores: dict[str, dict[str, Tensor]] = {}
        self.watched: dict[str, dict[Value, Tensor]] = {}  # what sites and their rounding read
        entries = [signature.subgraph for signature in self.signatures.values()]
        bodies = [Subgraph("", [], [], []) if g in entries else g for g in model.subgraphs]
        self.pieces = Model(bodies, {})
        for key, signature in self.signatures.items():
            self._prepare(key, signature, tensors := cuts[key].tensors, sites)
            values = {tensors[n.name]: n.output for n in graph.nodes() if n.name in tensors}
            for name, y in signature.outputs.items():
                self.results[key, name] = values.get(y), values.get(self.scores[key].get(name, y))
        runnable = self.pieces.copy()
        runnable.move_to_front(runnable.subgraphs[-1])  # XNNPACK stops at an empty first one
        if xnnpack:  # which must take the same layers as in the result, or int8 rounds apart
            StridePastKernel().finish(runnable, Log(""))
        self.runner = Runner(runnable, Switches(xnnpack=xnnpack), isolated=True)

    def reset(self) -> None:
        self.runner.reset()

    def run_with_scores(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        signature = self.signatures[key]
        known = {x: inputs[name] for name, x in signature.inputs.items()}
        watched, fresh = self.watched[key], dict(known)
        values = {tensor: value for value, tensor in watched.items()}
        for number, site in enumerate([*self.sites[key], None]):
            if piece := self.pieces.signatures.get(name := f"{number}:{key}"):
                results = self.runner.run(name, {n: known[x] for n, x in piece.inputs.items()})
                fresh.update({y: results[n] for n, y in piece.outputs.items()})
                known.update(fresh)
            if site:
                seen = {values[t]: array for t, array in fresh.items() if t in values}
                seen |= {value: known[watched[value]] for value in (site.operand, site.value)}
                y, fresh = watched[site.value], {}
                known[y] = decide(site, seen).astype(y.dtype)

        def real(tensor: Tensor) -> Array:
            return tensor.real(tensor.array if tensor.is_constant else known[tensor])

        outputs = {name: real(y) for name, y in signature.outputs.items()}
        return outputs, {name: real(y) for name, y in self.scores[key].items()}

    def ends_of_the_graph(self, key: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        """The graph has only the lifted ops."""
        cut, model = self.cuts[key], self.model.copy()
        old, new = self.signatures[key], model.signatures[key]
        twins = dict(zip(old.subgraph.tensors(), new.subgraph.tensors(), strict=True))
        taps = new.expose({twins[t] for t in (*cut.inputs.values(), *cut.outputs.values())})
        results = Runner(model, Switches(xnnpack=False), isolated=True).run(key, inputs)
        seen = {tensor: results[name] for name, tensor in taps.items()}
        read, made = ({n: seen[twins[t]] for n, t in x.items()} for x in (cut.inputs, cut.outputs))
        return read, made

    def _prepare(
        self, key: str, signature: Signature, tensors: dict[str, Tensor], sites: list[Site]
    ) -> None:
        subgraph, writers = signature.subgraph, signature.subgraph.writers()
        ends = {y: place + 1 for place, op in enumerate(subgraph.operators) for y in op.outputs}
        own = [s for s in sites if {s.operand.node.name, s.value.node.name} <= tensors.keys()]
        known = {site.value for site in own}
        read = [v for s in own for v in (s.operand, s.value, *given_behind(s.operand, known))]
        watched = {v: tensors[v.node.name] for v in read if v.node.name in tensors and not v.index}
        self.watched[key] = watched
        self.sites[key] = sorted(own, key=lambda site: ends[watched[site.value]])
        found = {name: squashing.in_file(subgraph, y) for name, y in signature.outputs.items()}
        self.squashes[key] = {name: squashes for name, (_, squashes) in found.items()}
        self.scores[key] = {name: scores for name, (scores, squashes) in found.items() if squashes}
        for name, y in signature.outputs.items():
            self.last_layers[key, name] = [writers[y].layer] if y in writers else []
        wanted = {*subgraph.outputs, *self.scores[key].values()}
        wanted.update(watched.values())
        cuts = [0, *(ends[watched[site.value]] for site in self.sites[key]), None]
        for number in reversed(range(len(own) + 1)):
            if operators := subgraph.operators[cuts[number] : cuts[number + 1]]:
                piece = self.pieces.signatures[f"{number}:{key}"] = _piece(
                    operators, wanted, writers
                )
                self.pieces.subgraphs.append(piece.subgraph)
                wanted.update(piece.subgraph.inputs)


def _piece(
    operators: list[Operator], wanted: set[Tensor], writers: dict[Tensor, Operator]
) -> Signature:
    written = [y for op in operators for y in op.outputs]
    read = dict.fromkeys(x for op in operators for x in op.operands)
    earlier = [x for x in read if x not in written and x.size and not x.is_constant]
    handles = [writers[x] for x in earlier if x.dtype == "resource"]  # these cannot be fed
    inputs = [x for x in earlier if x.dtype != "resource" and (x in writers or not x.is_variable)]
    outputs = [y for y in written if y in wanted]
    named = ({f"t{i}": tensor for i, tensor in enumerate(ends)} for ends in (inputs, outputs))
    return Signature(Subgraph("", inputs, outputs, [*handles, *operators]), *named)
