"""The fused LSTM, without peepholes, a projection or norms."""

import math

from lce_convert.firmware import integer_layers
from lce_convert.firmware.fixed_point import Multiplier, is_int8, scale_of, zero_of
from lce_convert.firmware.integer_layers import Epilogue
from lce_convert.firmware.layers import on_floats
from lce_convert.firmware.program import Program, UnsupportedFormError, bytes_of, width_of
from lce_convert.firmware.syntax import braces, each, number
from lce_convert.firmware.tables import sigmoid_table
from lce_convert.firmware.weights import kernel_of
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator, Tensor
from lce_convert.flatbuffer.options import is_a_plain_lstm

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_KERNELS, _BIASES, _HIDDEN, _CELL = 1, 12, 18, 19  # places among the op's inputs
_TANH = 4  # among the fused activations
_SUM_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15


def _check(program: Program, op: Operator) -> None:
    """Refuse an LSTM that the kernels cannot run."""
    if not is_a_plain_lstm(op) or op.options.fusedActivationFunction != _TANH:
        raise UnsupportedFormError("of this kind")
    x, y, hidden, cell = op.input(0), op.output, op.input(_HIDDEN), op.input(_CELL)
    is_float = {t.dtype for t in (x, y, hidden, cell)} == {"float32"}
    if not is_float and not (is_int8(x, y, hidden) and cell.dtype == "int16" and cell.quantization):
        raise UnsupportedFormError(f"on {x.dtype}")
    written = {y for step in program.steps for y in step.op.outputs}
    if not all(program.root(t) in written or t in program.state for t in (hidden, cell)):
        raise UnsupportedFormError("with a state that it cannot overwrite")


def lstm(program: Program, op: Operator) -> None:
    _check(program, op)
    x, y, hidden, cell = op.input(0), op.output, op.input(_HIDDEN), op.input(_CELL)
    is_float = x.dtype == "float32"
    units = width_of(y)
    kernel = "lstm" if is_float else "lstm_int8"
    step = program.step(op, f"{kernel}.h")
    step.stands_alone = True
    sums = program.scratch("float32" if is_float else "int16", 8 * units)
    scratch = [] if is_float else [integer_layers.scratch_for(program, max(units, width_of(x)), 1)]
    batch = f"row % {x.shape[1]}" if op.options.timeMajor else f"row / {x.shape[1]}"
    products = []
    for gate in range(8):
        source, pointer = (x, "x") if gate < 4 else (hidden, "hidden")
        biases = [op.input(_BIASES + gate)] if gate < 4 else []
        call = _product(program, source, op.input(_KERNELS + gate), biases)
        products.append(", ".join([call, pointer, *scratch, f"{sums} + {gate * units});"]))
    given = number(float(op.options.cellClip)) if is_float else _int8_cell(program, op)
    own_cell = f"{program.whole(cell)} + {batch} * {units}"
    each_time_step = each(
        "row",
        y.size // units,
        f"const {program.type_of(x)} *x = {program.whole(x)} + row * {width_of(x)};",
        f"{program.type_of(hidden)} *hidden = {program.whole(hidden)} + {batch} * {units};",
        *products,
        f"lce_{kernel}({given}, {sums}, {units}, {own_cell}, hidden);",
        f"memcpy({program.name(y)} + row * {units}, hidden, {bytes_of(y, units)});",
    )
    step.body.append(each_time_step)


def _product(program: Program, x: Tensor, w: Tensor, biases: list[Tensor]) -> str:
    """The start of a C call that multiplies by one gate's weights, up to its input argument."""
    coded = kernel_of(w)
    if not all(bias.is_constant for bias in biases):
        raise UnsupportedFormError("with weights that are not constant")
    if x.dtype == "float32":
        bias = biases[0].array if biases else None
        return f"lce_multiply({on_floats(program, coded, coded.codes, bias)}"
    weights = integer_layers.integer_weights(coded, coded.codes)
    factors = integer_layers.multipliers(x, w, _SUM_SCALE, is_dense=True)
    scaling = integer_layers.int8_scaling(program, weights, zero_of(x), biases, factors, (0, 0, 0))
    epilogue = Epilogue("lce_to_int16", scaling, result_bytes=2)
    layer = integer_layers.define_layer(program, weights, groups=1, fill=0, epilogue=epilogue)
    window = program.define("lce_window", Window.of_rows(1).in_c(width_of(x)))
    return f"lce_convolve_int8({layer}, &{window}"


def _int8_cell(program: Program, op: Operator) -> str:
    hidden, scale = op.input(_HIDDEN), float(scale_of(op.input(_CELL)))
    if not math.log2(scale).is_integer() or not 2**-20 <= scale <= 1:
        raise UnsupportedFormError("whose cell has this scale")
    fields = braces(
        sigmoid=program.array(sigmoid_table()),
        cell_shift=int(math.log2(scale / _SUM_SCALE)),
        clip=int(min(op.options.cellClip / scale, 32767)) if op.options.cellClip > 0 else 32768,
        zero=zero_of(hidden),
        kept=braces(*Multiplier.of(_GATE_SCALE)),
        added=braces(*Multiplier.of(_GATE_SCALE**2 / scale)),
        shown=braces(*Multiplier.of(_GATE_SCALE**2 / float(scale_of(hidden)))),
    )
    return f"&{program.define('lce_lstm_cell', fields)}"
