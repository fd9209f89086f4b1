"""Where int8 meets LCE's ops and the outside: fuse the QUANTIZE and DEQUANTIZE ops there."""

from collections.abc import Callable
from dataclasses import replace

from lce_convert.common import traits
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Editor, edit, editing, lce, pseudo_ops
from lce_convert.flatbuffer.model import Model, Operator, Quantization, SignatureDef, Tensor


@edit("DEQUANTIZE")
def skip_round_trip(at: Editor, widen: Operator) -> None:
    """An op that needs a float, such as a sign, reads it from before it was rounded."""
    source = widen.input(0)
    while source in at.writers and at.writers[source].code == "QUANTIZE":
        source = at.writers[source].input(0)
    if source.dtype != "float32":
        widen.inputs = [source]
    elif widen.output not in at.subgraph.outputs:
        at.forward(widen.output, source)


def move_in_float(at: Editor, widen: Operator, *, outputs_too: bool) -> None:
    """Floats that are only moved or pooled, and then widened again, need not be rounded."""
    tensor, moves = widen.input(0), []
    while (op := at.writers.get(tensor)) and op.code in traits.MOVES:
        if len(at.readers[tensor]) > 1:
            return
        moves.append(op)
        tensor = op.input(0)
    is_rounded = op and op.code == "QUANTIZE" and op.input(0).dtype == "float32"
    if op and moves and is_rounded and (outputs_too or widen.output not in at.subgraph.outputs):
        for move in moves:
            move.output.dtype, move.output.quantization = "float32", None
        moves[-1].inputs[0] = op.input(0)
        at.forward(widen.output, moves[0].output)


def tidy(model: Model, *rules: Callable[[Editor, Operator], None]) -> None:
    """Apply each rule, and drop the conversions that it leaves unread."""
    for rule in rules:
        editing.apply(model, rule)
        for subgraph in model.subgraphs:
            subgraph.drop_unread("QUANTIZE", "DEQUANTIZE")


def fuse_conversions(model: Model) -> None:
    tidy(model, _read_integers, _write_integers)


@edit("QUANTIZE", lce.QUANTIZE)
def _read_integers(at: Editor, op: Operator) -> None:
    earlier = at.writers.get(op.input(0))
    if earlier and earlier.code == "DEQUANTIZE" and not (source := earlier.input(0)).is_constant:
        if op.code == "QUANTIZE" and _encoding(source) == _encoding(op.output):
            at.forward(op.output, source)
        elif op.code == "QUANTIZE" or source.dtype == "int8":
            op.inputs = [source]


@edit("QUANTIZE")
def _write_integers(at: Editor, op: Operator) -> None:
    x, y, earlier = op.input(0), op.output, at.writers.get(op.input(0))
    if earlier and earlier.code in (lce.CONV, lce.DEQUANTIZE) and not lce.pads_with_zeros(earlier):
        if y.dtype == "int8" and len(at.readers[x]) == 1 and x not in at.subgraph.outputs:
            x.dtype, x.quantization = y.dtype, y.quantization
            at.forward(y, x)


def _encoding(tensor: Tensor) -> tuple[str, Quantization | None]:
    return tensor.dtype, tensor.quantization


def retype_inputs(signature: SignatureDef, dtype: str) -> None:
    subgraph, readers = signature.subgraph, signature.subgraph.readers()
    for name, tensor in signature.inputs.items():
        if tensor.dtype == "float32":
            known = [op.output for op in readers[tensor] if op.code == "QUANTIZE"]
            if not readers[tensor] and tensor not in subgraph.outputs:  # so any range serves
                known = [pseudo_ops.codes_like(tensor, Quantization.covering(0, 1))]
            stored = signature.inputs[name] = _as_integers(tensor, dtype, known, name)
            subgraph.inputs[subgraph.inputs.index(tensor)] = stored
            widen = Operator("DEQUANTIZE", [stored], [tensor], version=2, layer=name)
            subgraph.operators.insert(0, widen)


def retype_outputs(signature: SignatureDef, dtype: str) -> None:
    subgraph, writers = signature.subgraph, signature.subgraph.writers()
    for name, tensor in signature.outputs.items():
        if tensor.dtype == "float32":
            writer = writers.get(tensor)
            known = writer.operands if writer and writer.code == "DEQUANTIZE" else []
            stored = signature.outputs[name] = _as_integers(tensor, dtype, known, name)
            subgraph.outputs[subgraph.outputs.index(tensor)] = stored
            subgraph.operators.append(Operator("QUANTIZE", [tensor], [stored], layer=name))


def _as_integers(tensor: Tensor, dtype: str, known: list[Tensor], name: str) -> Tensor:
    grid = known[0].quantization if known and known[0].dtype == "int8" else None
    if grid is None:
        raise UsageError(
            f"{name!r} has no range, so it cannot be {dtype}. Give it a fake-quant node, "
            "or pass quantize with --data, or --default-int8-range."
        )
    zero_point = grid.zero_point[0] + (128 if dtype == "uint8" else 0)
    return replace(tensor.twin(dtype), quantization=Quantization(grid.scale, (zero_point,)))
