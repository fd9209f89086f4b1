"""From a model to the steps of a program. Any op for which there is no C is refused."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from lce_convert.common import traits
from lce_convert.common.text import plain
from lce_convert.errors import ConversionError
from lce_convert.firmware import binary, integer_layers, layers, moves, reductions, resampling
from lce_convert.firmware.elementwise import EXPRESSIONS, INTEGER_DIVISIONS, elementwise, encode
from lce_convert.firmware.loops import write_loop
from lce_convert.firmware.normalizations import NORMALIZATIONS, normalization
from lce_convert.firmware.products import batch_matmul, sign_product
from lce_convert.firmware.program import Program, UnsupportedFormError
from lce_convert.firmware.recurrent import LSTM, lstm
from lce_convert.firmware.simplifying import simplify
from lce_convert.firmware.splitting import split
from lce_convert.firmware.state import lower_variables
from lce_convert.firmware.updates import UPDATE_IN_PLACE, update_in_place
from lce_convert.firmware.weights import drop_decoders
from lce_convert.flatbuffer import Model, Operator, Subgraph, lce
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.flatbuffer.options import Watched
from lce_convert.flatbuffer.quantization import QuantizationKind, kind_of

_WRITERS: dict[str, Callable[[Program, Operator], None]] = {
    **dict.fromkeys((*EXPRESSIONS, *INTEGER_DIVISIONS), elementwise),
    **dict.fromkeys((*reductions.POOLS, lce.POOL), reductions.pool),
    **dict.fromkeys(reductions.REDUCTIONS, reductions.reduction),
    **dict.fromkeys(NORMALIZATIONS, normalization),
    **dict.fromkeys(traits.of_files(traits.VIEWS), moves.view),
    **dict.fromkeys(traits.of_files(moves.COPIES), moves.copy),
    **dict.fromkeys(traits.of_files(traits.LOOKUPS), moves.gather),
    **dict.fromkeys(traits.PLAIN_LAYERS, layers.layer),
    **dict.fromkeys(resampling.PICKS, resampling.pick),
    "ARG_MAX": reductions.largest,
    "BATCH_MATMUL": batch_matmul,
    "RESIZE_BILINEAR": resampling.bilinear,
    LSTM: lstm,
    UPDATE_IN_PLACE: update_in_place,
    layers.TO_SIGNS: layers.to_signs,
    lce.QUANTIZE: binary.pack,
    lce.DEQUANTIZE: binary.unpack,
    lce.CONV: binary.convolution,
    lce.PRODUCT: sign_product,
    lce.ENCODE: encode,
    lce.INTEGER_CONV: integer_layers.on_codes,
}
# These read their weights in any form, and only their first operand is data.
_WITH_WEIGHTS = traits.PLAIN_LAYERS | {"BATCH_MATMUL", LSTM}


def generate(model: Model) -> tuple[Program, SignatureDef]:
    """The program for a model, and its signature, in which each output has its own tensor."""
    model = model.copy()
    program, signature = _prepared(model)
    refused: dict[str, str] = {}

    def write(subgraph: Subgraph) -> None:
        used = {*subgraph.readers(), *subgraph.outputs}
        for whole in subgraph.operators:
            try:
                if whole.code == "WHILE":
                    write_loop(program, model, whole, used, write)
                    continue
                unused = set(whole.outputs) - used if whole.code in traits.SPLITS else set()
                for op in split(whole):
                    if unused.isdisjoint(op.outputs):
                        _write(program, op)
            except UnsupportedFormError as form:
                refused.setdefault(f"{plain(whole.code)} {form}".strip(), whole.layer)

    write(signature.subgraph)
    if refused:
        listed = ", ".join(f"{what} (layer {layer!r})" for what, layer in refused.items())
        raise ConversionError(
            f"There is no C for {listed}. Write that layer with other ops, or leave out --format c."
        )
    _own_outputs(program, signature)
    return program, signature


def _write(program: Program, op: Operator) -> None:
    """Add the steps of one op, unless it has an option that its writer does not read."""
    if op.code not in _WRITERS or not all(t.size for t in (*op.operands, *op.outputs)):
        raise UnsupportedFormError
    _decode_operands(program, op)
    _check_kinds(op)
    options = Watched(op.options)
    _WRITERS[op.code](program, replace(op, options=options))
    if options.unread():
        raise UnsupportedFormError(f"with the option {options.unread()[0]}")


def _prepared(model: Model) -> tuple[Program, SignatureDef]:
    """Simplify a model in place, and return an empty program and the model's only signature."""
    model.signatures = model.entry_points()
    signature, *others = model.signatures.values()
    if others:
        raise ConversionError("The C runs one signature of a model. Choose it with --signature.")
    if any(x.resizable for x in signature.inputs.values()):
        raise ConversionError("The C needs fixed sizes. Give --batch-size a number.")
    model.move_to_front(signature.subgraph)
    packed = {x for subgraph in model.subgraphs for x in lce.packed_channels(subgraph)}
    drop_decoders(model)
    simplify(model)
    operators = signature.subgraph.operators
    for named, op in itertools.pairwise([*operators, *reversed(operators)]):
        op.layer = op.layer or named.layer  # so that the report has a row for its bytes
    return Program(packed, lower_variables(model)), signature


def _check_kinds(op: Operator) -> None:
    data = [*(op.operands[:1] if op.code in _WITH_WEIGHTS else op.operands), *op.outputs]
    for kind in map(kind_of, data):
        if kind not in (QuantizationKind.PLAIN, QuantizationKind.PER_TENSOR):
            raise UnsupportedFormError(f"on a tensor {kind.value}")


def _decode_operands(program: Program, op: Operator) -> None:
    """Give each encoded operand a decoder of its own, so that none need store its result."""
    op.inputs = list(op.inputs)
    for index, tensor in enumerate(op.inputs[:1] if op.code in _WITH_WEIGHTS else op.inputs):
        if tensor and tensor.encoding and op.code not in traits.LOOKUPS:
            op.inputs[index] = own = replace(tensor, encoding=None, data=None)
            moves.decode(program, Operator("decoding", [tensor], [own], layer=op.layer))


def _own_outputs(program: Program, signature: SignatureDef) -> None:
    """Copy each output that shares its memory with an input, a constant, or another tensor."""
    free = {y for step in program.steps for y in step.op.outputs} - program.state.keys()
    for name, y in signature.outputs.items():
        if program.root(y) not in free or program.root(y).dtype != y.dtype:
            twin = signature.outputs[name] = y.twin()
            twin.quantization = y.quantization
            copy = Operator("COPY", [y], [twin], layer=name)
            _decode_operands(program, copy)
            moves.copy(program, copy)
        free.discard(program.root(y))
