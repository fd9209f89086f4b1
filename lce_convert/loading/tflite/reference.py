"""A source that is a file, run by LiteRT piece by piece. Nothing of its lifting is trusted."""

import itertools
from dataclasses import dataclass

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.graph import Context
from lce_convert.loading.tflite.lifting import Cut
from lce_convert.reference import final_activations
from lce_convert.reference.perturbation import Noise, OpRounding
from lce_convert.reference.protocol import Outputs, Reference, Stop, Trace
from lce_convert.reference.sites import Site
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.targets.lce_builtins import StridePastKernel


@dataclass
class _Piece:
    """Ops that follow each other. Each piece is a signature, so that all share the file's state."""

    name: str
    signature: SignatureDef
    rounding: OpRounding | None  # if it is one op, which is perturbed
    stop: tuple[Site, Tensor, Tensor] | None  # the site that it ends in, with its operand and value


class FileReference(Reference):
    def __init__(
        self,
        model: Model,
        cuts: dict[str, Cut],
        sites: list[Site],
        *,
        xnnpack: bool,
        noise: Noise,
    ) -> None:
        super().__init__()
        self.model = model
        self.cuts = cuts
        self.signatures = model.signatures
        self.noise = noise
        self.scores: dict[str, dict[str, Tensor]] = {}
        self.weights: set[Tensor] = set()  # the constants, and what is computed from them alone
        self.pieces: dict[str, list[_Piece]] = {}
        for key, signature in self.signatures.items():
            self._describe_outputs(key, signature)
            self.weights |= _weights_of(signature.subgraph)
            roundings = self._roundings(signature.subgraph)
            self.pieces[key] = self._cut(key, sites, roundings)
        self.runner = Runner(self._runnable(xnnpack), Switches(xnnpack=xnnpack), isolated=True)

    def reset(self) -> None:
        self.runner.reset()

    def trace(self, key: str, inputs: Arrays, perturbation: int = 0) -> Trace:
        signature = self.signatures[key]
        known = {x: inputs[name] for name, x in signature.inputs.items()}
        for piece in self.pieces[key]:
            known.update(self._run_piece(piece, known, perturbation))
            if piece.stop:
                site, x, y = piece.stop
                stop = Stop(site, known[x], known[y])
                yield stop
                known[y] = stop.value.astype(y.dtype)

        def real(tensor: Tensor) -> Array:
            return tensor.real(tensor.array if tensor.is_constant else known[tensor])

        outputs = {name: real(y) for name, y in signature.outputs.items()}
        yield Outputs(outputs, {name: real(y) for name, y in self.scores[key].items()})

    def ends_of_the_graph(self, key: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        """The lifted graph's inputs and outputs in this call, which may lie inside the file."""
        cut = self.cuts[key]
        model = self.model.copy()
        old, new = self.signatures[key], model.signatures[key]
        twins = dict(zip(old.subgraph.tensors(), new.subgraph.tensors(), strict=True))
        taps = new.expose({twins[t] for t in (*cut.inputs.values(), *cut.outputs.values())})
        results = Runner(model, Switches(xnnpack=False), isolated=True).run(key, inputs)
        seen = {tensor: results[name] for name, tensor in taps.items()}
        read, made = ({n: seen[twins[t]] for n, t in x.items()} for x in (cut.inputs, cut.outputs))
        return read, made

    def _run_piece(
        self, piece: _Piece, known: dict[Tensor, Array], perturbation: int
    ) -> dict[Tensor, Array]:
        inputs, outputs, rounding = piece.signature.inputs, piece.signature.outputs, piece.rounding
        fed = {name: known[x] for name, x in inputs.items()}
        for index, (name, x) in enumerate(inputs.items()):
            if rounding and self._takes_noise(x):
                fed[name] = rounding.operand(fed[name], index, perturbation)
        results = self.runner.run(piece.name, fed)
        for index, (name, y) in enumerate(outputs.items()):
            if rounding and self._takes_noise(y):
                perturb = rounding.result if y.dtype == "float32" else rounding.codes
                results[name] = perturb(results[name], index, perturbation)
        return {y: results[name] for name, y in outputs.items()}

    def _takes_noise(self, tensor: Tensor) -> bool:
        if self.noise is Noise.NONE or tensor in self.weights:
            return False
        is_quantized = bool(tensor.quantization) and "int" in tensor.dtype
        return tensor.dtype == "float32" or (is_quantized and self.noise is Noise.FLOATS_AND_CODES)

    def _describe_outputs(self, key: str, signature: SignatureDef) -> None:
        writers = signature.subgraph.writers()
        self.scores[key] = {}
        for name, y in signature.outputs.items():
            self.last_layers[key, name] = [writers[y].layer] if y in writers else []
            scores, activations = final_activations.in_file(signature.subgraph, y)
            self.final_activations[key][name] = activations
            if activations:
                self.scores[key][name] = scores

    def _roundings(self, subgraph: Subgraph) -> dict[Operator, OpRounding]:
        roundings = {}
        for place, op in enumerate(subgraph.operators):
            if any(map(self._takes_noise, (*op.operands, *op.outputs))):
                operands = [_float_constant(x) for x in op.inputs]
                roundings[op] = OpRounding.of(op.code, place, operands)
        return {op: rounding for op, rounding in roundings.items() if rounding}

    def _cut(
        self, key: str, sites: list[Site], roundings: dict[Operator, OpRounding]
    ) -> list[_Piece]:
        """Cut after each site, and on both sides of each op that is perturbed."""
        subgraph, tensors = self.signatures[key].subgraph, self.cuts[key].tensors
        writers = subgraph.writers()
        operators = subgraph.operators
        stops = {}
        for site in sites:
            x, y = (tensors.get(value.node.name) for value in (site.operand, site.value))
            if x and y:
                stops[writers[y]] = site, x, y
        cuts = {0, len(operators)}
        cuts.update(i + 1 for i, op in enumerate(operators) if op in stops or op in roundings)
        cuts.update(i for i, op in enumerate(operators) if op in roundings)
        wanted = {*subgraph.outputs, *self.scores[key].values()}
        wanted.update(tensor for _, x, y in stops.values() for tensor in (x, y))
        pieces = []
        for start, end in reversed(list(itertools.pairwise(sorted(cuts)))):
            signature = _signature_of(operators[start:end], wanted, writers)
            last = operators[end - 1]
            pieces.append(_Piece(f"{start}:{key}", signature, roundings.get(last), stops.get(last)))
            wanted.update(signature.subgraph.inputs)
        return pieces[::-1]

    def _runnable(self, xnnpack: bool) -> Model:
        entries = [signature.subgraph for signature in self.signatures.values()]
        bodies = [Subgraph("", [], [], []) if g in entries else g for g in self.model.subgraphs]
        pieces = {x.name: x.signature for listed in self.pieces.values() for x in listed}
        model = Model([*bodies, *(each.subgraph for each in pieces.values())], pieces).copy()
        model.move_to_front(model.subgraphs[-1])  # XNNPACK stops at an empty first one
        if xnnpack:  # which must take the same layers as in the result, or int8 rounds apart
            StridePastKernel().finish(model, Context(""))
        return model


def _weights_of(subgraph: Subgraph) -> set[Tensor]:
    weights = {tensor for tensor in subgraph.tensors() if tensor.is_constant}
    for op in subgraph.operators:
        if op.operands and weights.issuperset(op.operands):
            weights.update(op.outputs)
    return weights


def _float_constant(x: Tensor | None) -> Array | None:
    is_plain = x and x.is_constant and x.dtype == "float32" and "sparsity" not in x.extras
    return x.array if x and is_plain else None


def _signature_of(
    operators: list[Operator], wanted: set[Tensor], writers: dict[Tensor, Operator]
) -> SignatureDef:
    written = dict.fromkeys(y for op in operators for y in op.outputs)
    read = dict.fromkeys(x for op in operators for x in op.operands)
    earlier = [x for x in read if x not in written and x.size and not x.is_constant]
    handles = [writers[x] for x in earlier if x.dtype == "resource"]  # these cannot be fed
    inputs = [x for x in earlier if x.dtype != "resource" and (x in writers or not x.is_variable)]
    outputs = [y for y in written if y in wanted]
    return SignatureDef(
        Subgraph("", inputs, outputs, [*handles, *operators]),
        {f"t{i}": x for i, x in enumerate(inputs)},
        {f"t{i}": y for i, y in enumerate(outputs)},
    )
