"""Dense layers and convolutions. Those on floats are written here."""

import numpy as np

from lce_convert.common.arrays import WORD, Array
from lce_convert.firmware import int16_layers, integer_layers
from lce_convert.firmware.fixed_point import has_codes
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import braces
from lce_convert.firmware.weights import kernel_of, weights_initializer
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator
from lce_convert.flatbuffer.encoding import Encoding

TO_SIGNS = "CONV_2D and its sign"
MOST_INPUTS = 32  # of a unit of that op
# By the type of the weights: the file, and the function in it.
_DOTS = {
    "float32": ("f32_f32", "f32_f32"),
    "int8": ("f32_s8", "f32_s8"),
    "uint8": ("palette", "f32_palette"),
}


def layer(program: Program, op: Operator) -> None:
    x, w = op.input(0), op.input(1)
    units = width_of(op.output)
    is_depthwise = op.code == "DEPTHWISE_CONV_2D"
    if w.encoding and w.encoding.block and not is_depthwise:
        coded = w.encoding
    else:
        coded = kernel_of(w, len(w.shape) - 1 if is_depthwise else 0)
    rows = coded.codes.reshape(-1, units).T if is_depthwise else coded.codes.reshape(units, -1)
    if op.code == "FULLY_CONNECTED":
        window = Window.of_rows(op.output.size // units)
        channels = w.shape[1]
    else:
        window, channels = Window.of_builtin(op, w.shape[1:3]), width_of(x)
    groups = channels * window.taps // rows.shape[1]
    if has_codes(x, op.output):
        write = integer_layers.in_int8 if x.dtype == "int8" else int16_layers.in_int16
        write(program, op, window, coded, rows, groups)
        return
    if {x.dtype, op.output.dtype} != {"float32"}:
        raise UnsupportedFormError(f"on {x.dtype}, with these weights")
    step, inputs = program.step_by_window(op, window)
    what = on_floats(program, coded, rows, bias_of(op), groups, window.taps)
    patch = "NULL" if window.is_one_run else program.scratch("float32", window.taps * channels)
    step.body.append(f"lce_convolve({what}, &band.window, {inputs}, {patch}, out);")


def on_floats(
    program: Program,
    coded: Encoding,
    rows: Array,
    bias: Array | None,
    groups: int = 1,
    taps: int = 1,
) -> str:
    """Define an `lce_layer`, and return its `lce_dot` and a pointer to it, as C arguments."""
    if rows.dtype.name not in _DOTS:
        raise UnsupportedFormError("on float32, with these weights")
    units, depth = rows.shape
    file, dot = ("blocks", "f32_blocks") if coded.block else _DOTS[rows.dtype.name]
    program.use(f"dot_{file}.h")
    group_channels = depth // taps
    channels = group_channels * groups
    if groups == 1:
        runs, stride = 1, 1
    elif group_channels == 1:
        runs, stride = 1, channels
    else:
        runs, stride = taps, 1
    scale = None
    if coded.scale is not None and not coded.block:
        scale = np.broadcast_to(coded.scale.ravel(), units)
    if bias is not None and bias.dtype.kind == "i" and scale is not None:
        bias = bias * scale  # whatever scale it claims
    fields = braces(
        weights=weights_initializer(program, coded, rows),
        groups=groups,
        group_units=units // groups,
        groups_apart=group_channels,
        runs=runs,
        runs_apart=channels,
        stride=stride,
        count=depth // runs,
        scale=program.floats(scale),
        bias=program.floats(bias),
    )
    return f"lce_dot_{dot}, &{program.define('lce_layer', fields)}"


def to_signs(program: Program, op: Operator) -> None:
    """Write the step of a small float convolution of which only the signs are kept."""
    w = op.input(1)
    bias = bias_of(op)
    units = w.shape[0]
    depth = w.size // units
    window = Window.of_builtin(op, w.shape[1:3])
    step, x = program.step_by_window(op, window, "sign_layer.h")
    rows = np.column_stack(
        [w.array.reshape(units, -1), np.zeros(units) + (0 if bias is None else bias)]
    )
    weights = np.concatenate([rows[first : first + WORD][::-1] for first in range(0, units, WORD)])
    patch = "NULL" if window.is_plain else program.scratch("float32", depth)
    given = f"{program.floats(weights)}, {depth}, {units}"
    step.body.append(f"lce_convolve_to_signs({given}, &band.window, {x}, {patch}, out);")


def bias_of(op: Operator) -> Array | None:
    """The bias of a layer, or None if it has none or only zeros."""
    if not all(bias.is_constant for bias in op.operands[2:]):
        raise UnsupportedFormError("with weights that are not constant")
    return next((bias.array for bias in op.operands[2:] if bias.array.any()), None)
