"""A source that is a file, run by LiteRT one site at a time. Nothing of its lifting is trusted."""

from lce_convert.bridge.source import Arrays
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.model import Signature
from lce_convert.loading.tflite.source import FileSource
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.verification import squashing
from lce_convert.verification.reference import Decide
from lce_convert.verification.sites import Site


class FileReference:
    """The ops up to each site become a signature, so that all share the file's state."""

    def __init__(self, source: FileSource, sites: list[Site], *, xnnpack: bool) -> None:
        self.signatures = source.model.signatures
        self.sites: dict[str, list[Site]] = {}
        self.last_layers: dict[tuple[str, str], list[str]] = {}
        self.squashes: dict[str, dict[str, squashing.Squashes]] = {}
        self.scores: dict[str, dict[str, Tensor]] = {}
        self.probes: dict[Site, tuple[Tensor, Tensor]] = {}
        entries = [signature.subgraph for signature in self.signatures.values()]
        bodies = [Subgraph("", [], [], []) if g in entries else g for g in source.model.subgraphs]
        self.pieces = Model(bodies, {})
        for key, signature in self.signatures.items():
            self._prepare(key, signature, source.cuts[key].tensors, sites)
        runnable = self.pieces.copy()
        runnable.move_to_front(runnable.subgraphs[-1])  # XNNPACK stops at an empty first one
        self.runner = Runner(runnable, Switches(xnnpack=xnnpack))

    def run(self, key: str, inputs: Arrays) -> Arrays:
        return self.run_with_scores(key, inputs, lambda site, x, own: own)[0]

    def run_with_scores(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        signature = self.signatures[key]
        known = {x: inputs[name] for name, x in signature.inputs.items()}
        for number, site in enumerate([*self.sites[key], None]):
            if piece := self.pieces.signatures.get(name := f"{number}:{key}"):
                results = self.runner.run(name, {n: known[x] for n, x in piece.inputs.items()})
                known.update({y: results[n] for n, y in piece.outputs.items()})
            if site:
                x, y = self.probes[site]
                known[y] = decide(site, known[x], known[y]).astype(y.dtype)

        def real(tensor: Tensor) -> Array:
            return tensor.real(tensor.array if tensor.is_constant else known[tensor])

        outputs = {name: real(y) for name, y in signature.outputs.items()}
        return outputs, {name: real(y) for name, y in self.scores[key].items()}

    def _prepare(
        self, key: str, signature: Signature, tensors: dict[str, Tensor], sites: list[Site]
    ) -> None:
        subgraph, writers = signature.subgraph, signature.subgraph.writers()
        ends = {y: place + 1 for place, op in enumerate(subgraph.operators) for y in op.outputs}
        own = [s for s in sites if {s.operand.node.name, s.value.node.name} <= tensors.keys()]
        self.probes |= {s: (tensors[s.operand.node.name], tensors[s.value.node.name]) for s in own}
        self.sites[key] = sorted(own, key=lambda site: ends[self.probes[site][1]])
        found = {name: squashing.in_file(subgraph, y) for name, y in signature.outputs.items()}
        self.squashes[key] = {name: squashes for name, (_, squashes) in found.items()}
        self.scores[key] = {name: scores for name, (scores, squashes) in found.items() if squashes}
        for name, y in signature.outputs.items():
            self.last_layers[key, name] = [writers[y].layer] if y in writers else []
        wanted = {*subgraph.outputs, *self.scores[key].values()}
        wanted.update(tensor for site in own for tensor in self.probes[site])
        cuts = [0, *(ends[self.probes[site][1]] for site in self.sites[key]), None]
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
