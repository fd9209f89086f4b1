"""From a model to the steps of a program. Any op for which there is no C is refused."""

from collections.abc import Callable
from dataclasses import replace

from lce_convert.common import traits
from lce_convert.common.text import plain
from lce_convert.errors import ConversionError
from lce_convert.firmware import binary, layers, moves
from lce_convert.firmware.elementwise import EXPRESSIONS, elementwise
from lce_convert.firmware.program import Program, RefusedError
from lce_convert.firmware.splitting import split
from lce_convert.firmware.weights import drop_decoders
from lce_convert.flatbuffer import Model, Operator, lce
from lce_convert.flatbuffer.model import Signature
from lce_convert.flatbuffer.options import Watched
from lce_convert.flatbuffer.quantization import Kind, kind_of
from lce_convert.targets.integer_expansion import expand_integer_ops

_WRITERS: dict[str, Callable[[Program, Operator], None]] = {
    **dict.fromkeys(EXPRESSIONS, elementwise),
    **dict.fromkeys(layers.POOLS, layers.pool),
    **dict.fromkeys(layers.REDUCTIONS, layers.reduction),
    **dict.fromkeys(layers.NORMALIZATIONS, layers.normalization),
    **dict.fromkeys(traits.of_files(traits.VIEWS), moves.view),
    **dict.fromkeys(traits.of_files(moves.COPIES), moves.copy),
    **dict.fromkeys(traits.of_files(traits.LOOKUPS), moves.gather),
    **dict.fromkeys(traits.PLAIN_LAYERS, layers.layer),
    "ARG_MAX": layers.largest,
    lce.QUANTIZE: binary.pack,
    lce.DEQUANTIZE: binary.unpack,
    lce.POOL: binary.pool,
    lce.CONV: binary.convolution,
}


def generate(model: Model) -> tuple[Program, Signature]:
    """Each output of the signature is a tensor that a step writes, and no other output is."""
    model = model.copy()
    signature, *others = model.entry_points().values()
    if others:
        raise ConversionError("The C runs one signature of a model. Choose it with --signature.")
    if any(x.resizable for x in signature.inputs.values()):
        raise ConversionError("The C needs fixed sizes. Give --batch-size a number.")
    model.move_to_front(signature.subgraph)
    expand_integer_ops(model)
    drop_decoders(model)
    subgraph = signature.subgraph
    program = Program(set(lce.packed_channels(subgraph)))
    refused: dict[str, str] = {}
    for op in (part for whole in subgraph.operators for part in split(whole)):
        try:
            if op.code not in _WRITERS or not all(t.size for t in (*op.operands, *op.outputs)):
                raise RefusedError
            _decode_operands(program, op)
            _check_kinds(op)
            _WRITERS[op.code](program, replace(op, options=(options := Watched(op.options))))
            if options.unread():
                raise RefusedError(f"with the option {options.unread()[0]}")
        except RefusedError as form:
            refused.setdefault(f"{plain(op.code)} {form}".strip(), op.layer)
    if refused:
        listed = ", ".join(f"{what} (layer {layer!r})" for what, layer in refused.items())
        raise ConversionError(
            f"There is no C for {listed}. Write that layer with other ops, or leave out --format c."
        )
    _own_outputs(program, signature)
    return program, signature


def _check_kinds(op: Operator) -> None:
    """Only a layer reads its weights and its bias in other forms."""
    data = [*(op.operands[:1] if op.code in traits.PLAIN_LAYERS else op.operands), *op.outputs]
    for kind in map(kind_of, data):
        if kind not in (Kind.PLAIN, Kind.PER_TENSOR):
            raise RefusedError(f"on a tensor {kind.value}")


def _decode_operands(program: Program, op: Operator) -> None:
    """Each reader gets a decoder of its own, so that none need store its result."""
    op.inputs = list(op.inputs)
    for index, tensor in enumerate(op.inputs[:1] if op.code in traits.PLAIN_LAYERS else op.inputs):
        if tensor and tensor.encoding:
            op.inputs[index] = own = replace(tensor)
            if (coded := tensor.encoding.without_zero()).goes_by(0):
                moves.decode(program, own, coded, op.layer)
            else:
                own.set_array(tensor.encoding.real())


def _own_outputs(program: Program, signature: Signature) -> None:
    free = {y for step in program.steps for y in step.outputs}
    for name, y in signature.outputs.items():
        if program.root(y) not in free or program.root(y).dtype != y.dtype:
            twin = signature.outputs[name] = y.twin()
            twin.quantization = y.quantization
            moves.copy(program, Operator("COPY", [y], [twin], layer=name))
        free.discard(program.root(y))
