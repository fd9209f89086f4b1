"""The last stages: packed outputs, tensors' names, and the oldest runtime that loads the file."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache

from lce_convert.common.layers import tensor_names
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Model, Subgraph, Tensor, decoders, lce, pseudo_ops, storage
from lce_convert.flatbuffer.layers import constants_of
from lce_convert.graph import Context, Log, Pass

# The ops that we write after MLIR, where they need more than TensorFlow Lite 1.14.
_FIRST_RUNTIME = {
    **{(code, 2): (2, 5, 0) for code in ("ABS", "RSQRT", "SQUARED_DIFFERENCE", "SUM")},
    **{(code, 2): (2, 15, 0) for code in ("EXP", "GELU", "LOG")},
    ("BATCH_MATMUL", 2): (2, 3, 0),
    ("TRANSPOSE_CONV", 3): (2, 3, 0),
    ("FULLY_CONNECTED", 6): (2, 1, 0),
    ("GATHER", 5): (2, 5, 0),
    ("VAR_HANDLE", 1): (2, 6, 0),
    ("DEQUANTIZE", 5): (2, 7, 0),
    ("CONV_2D", 5): (2, 4, 0),
    ("CONV_2D", 6): (2, 9, 0),
    ("FULLY_CONNECTED", 12): (2, 17, 0),
    ("FULLY_CONNECTED", 14): (2, 21, 0),
}


class SuitStatedWeights(Pass):
    """Store the weights whose codes the source states in a form that suits the target."""

    name = "suit_stated_weights"

    def finish(self, model: Model, context: Context) -> None:
        storage.suit_stated(model, context.target.free_bits)


class LowerSigns(Pass):
    name = "lower_signs"

    def finish(self, model: Model, log: Log) -> None:
        pseudo_ops.lower_signs(model)


class EmitDecoders(Pass):
    name = "emit_decoders"

    def finish(self, model: Model, log: Log) -> None:
        decoders.emit_decoders(model)


class ReturnBits(Pass):
    name = "return_bits"

    def finish(self, model: Model, log: Log) -> None:
        results = {y for signature in model.signatures.values() for y in signature.outputs.values()}
        last = [
            op for op in model.operators() if op.code == lce.DEQUANTIZE and op.output in results
        ]
        if not last:
            raise UsageError(
                "The output type is bits, but no output is a sign that this target can pack. "
                "End the model in ste_sign, and use the target lce or delegate."
            )
        for signature in model.signatures.values():
            subgraph = signature.subgraph
            packed = {op.output: op.input(0) for op in last}
            signature.outputs = {name: packed.get(y, y) for name, y in signature.outputs.items()}
            subgraph.outputs = [packed.get(y, y) for y in subgraph.outputs]
            subgraph.drop_unread(lce.DEQUANTIZE)


@dataclass(frozen=True)
class Label(Pass):
    name = "label"
    description: bytes

    def finish(self, model: Model, log: Log) -> None:
        model.extras["description"] = self.description
        _share_small_constants(model)
        _name_tensors(model)
        ours = (_FIRST_RUNTIME.get((op.code, op.version), ()) for op in model.operators())
        model.oldest_runtime = max([model.oldest_runtime, (1, 14, 0), *ours])


def _share_small_constants(model: Model) -> None:
    """Have ops share a shape or a scalar, which takes less room than the tensor for it."""
    for subgraph in model.subgraphs:
        first: dict[object, Tensor] = {}
        for op in subgraph.operators:
            for index, t in enumerate(op.inputs):
                if t and t.is_constant and t.size <= {"float32": 1, "int32": 8}.get(t.dtype, 0):
                    key = t.dtype, t.shape, t.quantization, t.array.tobytes()
                    op.inputs[index] = t if op.is_custom else first.setdefault(key, t)


def _name_tensors(model: Model) -> None:
    """Name the tensors from which `inspect` finds the layers again. No two get the same name."""
    exposed: dict[Tensor, str] = {}
    for key, signature in model.signatures.items():
        signature.subgraph.name = key
        exposed |= {t: name for name, t in (*signature.outputs.items(), *signature.inputs.items())}
    taken, names_for = set(exposed.values()), cache(tensor_names)
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors():
            tensor.name = exposed.get(tensor, "")
        for tensor, layer in _markers(subgraph, exposed):
            if layer and not tensor.name:
                tensor.name = next(name for name in names_for(layer) if name not in taken)


def _markers(subgraph: Subgraph, exposed: Container[Tensor]) -> Iterator[tuple[Tensor, str]]:
    """The first result of each run of a layer's ops. Names for the others would only cost bytes."""
    latest, writers = None, subgraph.writers()
    for op in (op for op in subgraph.operators if op.outputs):
        if op.output in exposed:  # whose name is the signature's, so its weights tell the layer
            yield from ((largest, op.layer) for largest in constants_of(op, writers)[:1])
        elif op.layer != latest:
            yield op.output, op.layer
        latest = None if op.output in exposed else op.layer
