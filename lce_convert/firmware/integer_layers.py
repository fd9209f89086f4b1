"""Layers that multiply whole numbers: those in int8, and those on codes of a few bits."""

from dataclasses import dataclass, replace

import numpy as np

from lce_convert.common.arrays import WORD, Array
from lce_convert.common.fields import signed_bits, spans_bytes, unpack_rows
from lce_convert.firmware.fixed_point import Multiplier, code_range, scale_of, zero_of
from lce_convert.firmware.program import Program, ProgramStep, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import CStatement, braces, loop
from lce_convert.firmware.windows import PADDED_BY, Window
from lce_convert.flatbuffer import Operator, Tensor, lce
from lce_convert.flatbuffer.encoding import Encoding

# These must equal the sizes that sums.h and depthwise.h assume.
_PIXELS, _UNITS, _CHANNELS, _OVERRUN = 4, 32, 64, 12
_LONGEST_PIECE = 256
_DEEPEST_PACKED = 1 << 16  # whose sums fit in 32 bits although they are shifted up


def integer_weights(coded: Encoding, rows: Array) -> Encoding:
    """A layer's weights as a matrix of int8 without scales. `rows` has each unit's codes."""
    values = coded.values
    numbers = rows if values is None else np.take_along_axis(values, rows.astype(np.intp), 1)
    if rows.dtype.kind == "f" or not np.array_equal(numbers, numbers.astype(np.int8)):
        raise UnsupportedFormError("on int8, with these weights")
    if values is None or coded.bits == 8 or rows.shape[1] > _DEEPEST_PACKED:
        return Encoding(rows.shape, numbers.astype(np.int8))
    unused = (1 << coded.bits) - values.shape[1]
    return Encoding.of_indices(rows, np.pad(values, ((0, 0), (0, unused))).astype(np.int8))


def _signed_weights(packed: Array, bits: int, depth: int) -> Encoding:
    """The matrix whose rows are packed as numbers in two's complement."""
    values = np.arange(1 << bits)
    values[len(values) // 2 :] -= len(values)
    return Encoding.of_indices(unpack_rows(packed, bits, depth), values.astype(np.int8))


def _totals(weights: Encoding) -> Array:
    """The sum of each unit's weights."""
    return np.asarray(weights.real().sum(axis=1, dtype=np.int64))


def _define_weights(program: Program, weights: Encoding) -> tuple[str, str]:
    """Store a matrix. Return the kernel that multiplies by it, and a pointer for that kernel."""
    numbers = weights.real()
    if weights.values is None or weights.bits == 8:
        rows = np.pad(numbers, ((0, 0), (0, -numbers.shape[1] % 4)))
        return "lce_byte_products", program.array(np.pad(rows.ravel(), (0, _OVERRUN)))
    header = "packed_in_parts" if spans_bytes(weights.bits) else "packed"
    program.use(f"{header}.h")
    if signed_bits(numbers) <= weights.bits:  # The fields can hold the numbers without a palette.
        fields = program.array(_in_parts(numbers.view(np.uint8), weights.bits))
        values, values_apart = "NULL", 0
    else:
        fields = program.array(_in_parts(weights.codes, weights.bits))
        values = program.array(weights.values)
        values_apart = weights.values.shape[1] if len(weights.values) > 1 else 0
    packed = braces(fields=fields, values=values, values_apart=values_apart, bits=weights.bits)
    return f"lce_{header}_products", f"&{program.define('lce_packed', packed)}"


def _in_parts(codes: Array, bits: int) -> Array:
    """Pack each row in whole words, as packed.h and packed_in_parts.h describe them."""
    parts = []
    below = bits
    for width in (4, 2, 1):
        if bits & width:
            below -= width
            fields = codes >> below & (1 << width) - 1
            padded = np.pad(fields, ((0, 0), (0, -codes.shape[1] % (WORD // width))))
            shifts = np.arange(0, 8, width, dtype=np.uint8)[:, None]
            by_word = padded.reshape(len(codes), -1, len(shifts), 4)
            parts.append((by_word << shifts).sum(axis=2, dtype=np.uint8))
    return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Epilogue:
    """The C function that turns a layer's sums into its results, with what it reads."""

    function: str
    scaling: str
    result_bytes: int
    reads_codes: bool = False  # The inputs are unsigned codes, and it needs their total.


def in_int8(
    program: Program, op: Operator, window: Window, coded: Encoding, rows: Array, groups: int
) -> None:
    """Write the step of a layer whose input and result are int8."""
    x, y = op.input(0), op.output
    weights = integer_weights(coded, rows)
    piece = _piece_for(op, *rows.shape)
    step, inputs = (
        _step_by_pieces(program, op, piece) if piece else program.step_by_window(op, window)
    )
    factors = multipliers(x, op.input(1), scale_of(y), is_dense=op.code == "FULLY_CONNECTED")
    limits = zero_of(y), *code_range(y, op.options.fusedActivationFunction)
    scaling = int8_scaling(program, weights, zero_of(x), op.operands[2:], factors, limits)
    if 1 < groups == width_of(x) == len(rows):
        program.use("depthwise.h")
        blocks = np.pad(weights.real(), ((0, -groups % 8), (0, 0))).reshape(-1, 8, window.taps)
        fields = braces(program.array(blocks.swapaxes(1, 2)), zero_of(x), scaling)
        patch = "NULL" if window.is_plain else program.scratch("int8", rows.size)
        scratch = f"{patch}, {program.scratch('int32', min(groups, _CHANNELS))}"
        layer = program.define("lce_depthwise", fields)
        step.body.append(
            f"lce_convolve_channels(&{layer}, &band.window, {inputs}, {scratch}, out);"
        )
        return
    epilogue = Epilogue("lce_to_int8", scaling, 1)
    if piece:
        step.body.append(_each_piece(program, op, weights, piece, epilogue, inputs))
        return
    layer = define_layer(program, weights, groups, zero_of(x), epilogue)
    scratch = scratch_for(program, rows.shape[1], window.pixels)
    step.body.append(f"lce_convolve_int8({layer}, &band.window, {inputs}, {scratch}, out);")


def _piece_for(op: Operator, units: int, depth: int) -> int | None:
    """How many inputs a Dense layer should take at a time, if that saves much of its scratch."""
    if op.code != "FULLY_CONNECTED" or 3 * depth < 4 * units + 6 * _LONGEST_PIECE:
        return None
    lengths = range(_LONGEST_PIECE, _LONGEST_PIECE // 4, -4)
    if op.output.size > units:  # whose rows must each start with a piece
        return next((length for length in lengths if depth % length == 0), None)
    return min(lengths, key=lambda length: -depth % length + depth // length)


def _step_by_pieces(program: Program, op: Operator, piece: int) -> tuple[ProgramStep, str]:
    step = program.step(op, "int8_pieces.h")
    step.lines = -(-op.input(0).size // piece)
    return step, program.lines(op.input(0), piece)


def _each_piece(
    program: Program, op: Operator, weights: Encoding, piece: int, epilogue: Epilogue, inputs: str
) -> CStatement:
    (units, depth), count = weights.shape, -(-weights.shape[1] // piece)
    padded = np.pad(weights.codes, ((0, 0), (0, count * piece - depth)))
    rows = padded.reshape(units, count, piece).swapaxes(0, 1).reshape(-1, piece)
    stacked = Encoding(rows.shape, rows)
    if (values := weights.values) is not None:
        stacked = Encoding.of_indices(rows, np.tile(values, (count if len(values) > 1 else 1, 1)))
    layer = define_layer(program, stacked, count, 0, epilogue)
    pieces = program.define("lce_pieces", braces(layer, count, depth - (count - 1) * piece))
    memory = f"{scratch_for(program, piece, 1)}, {program.accumulator('int32', units)}"
    out = f"{program.name(op.output)} + row / {count} * {units}"
    return loop(
        "size_t row = lines.first; row < lines.first + lines.count; row++",
        f"const int8_t *piece = {inputs} + (row - lines.first) * {piece};",
        f"lce_add_piece(&{pieces}, row % {count}, piece, {memory}, {out});",
    )


def on_codes(program: Program, op: Operator) -> None:
    """Write the step of an integer convolution, which reads codes and writes floats."""
    given = lce.options(op)
    x = op.input(0)
    taps, strides, rates, before, _ = (
        [given[f"{n}_{side}"] for side in lce.SIDES] for n in lce.WINDOW
    )
    window = Window.of_rows(op.output.size // width_of(op.output))
    if len(x.shape) == 4:
        window = Window.of(replace(op, extras={PADDED_BY: before}), taps, strides, rates, lce.VALID)
    step, inputs = program.step_by_window(op, window, "to_floats.h")
    depth = window.taps * width_of(x)
    weights = _signed_weights(op.input(1).array, given["filter_bits"], depth)
    scale, bias, *zero = (t.array for t in op.operands[2:])
    offset = 128 - given["input_zero"]  # of the codes as the kernel has them
    scaling = braces(
        start=program.integers(offset * _totals(weights)),
        zero=program.floats(zero[0] if zero else None),
        before=program.floats(bias if given["bias_first"] else None),
        scale=program.floats(scale),
        after=program.floats(None if given["bias_first"] else bias),
        inputs_start=offset * depth,
    )
    pointer = f"&{program.define('lce_float_scaling', scaling)}"
    epilogue = Epilogue("lce_to_floats", pointer, result_bytes=4, reads_codes=True)
    layer = define_layer(program, weights, 1, given["input_zero"], epilogue)
    scratch = scratch_for(program, depth, window.pixels, on_codes=True)
    step.body.append(f"lce_convolve_int8({layer}, &band.window, {inputs}, {scratch}, out);")


def multipliers(
    x: Tensor, w: Tensor, result: float | np.float32, *, is_dense: bool
) -> list[Multiplier]:
    """The multiplier from a layer's sums to the scale `result`, for each scale of its weights."""
    if not w.quantization:
        raise UnsupportedFormError("on int8, with these weights")
    # TFLite Micro multiplies the two scales of a Dense layer in float32, if it has only those.
    if is_dense and len(w.quantization.scale) == 1:
        return [Multiplier.of(float(scale_of(x) * scale_of(w)) / float(result))]
    return [Multiplier.of(float(scale_of(x)) * s / float(result)) for s in w.quantization.scale]


def int8_scaling(
    program: Program,
    weights: Encoding,
    input_zero: int,
    biases: list[Tensor],
    factors: list[Multiplier],
    limits: tuple[int, int, int],
) -> str:
    """Define a layer's `lce_int8_scaling`, and return a pointer to it.

    `limits` are the result's zero point, and its lowest and highest code.
    """
    if not all(bias.is_constant and bias.dtype == "int32" for bias in biases):
        raise UnsupportedFormError("on int8, with this bias")
    program.use("to_int8.h")
    bias = sum(bias.array.ravel() for bias in biases) - input_zero * _totals(weights)
    is_shared = len(set(factors)) == 1
    count = 4 if is_shared else len(bias) + -len(bias) % 4
    values, shifts = np.resize(np.array(factors), (count, 2)).T
    fields = braces(
        program.integers(np.pad(bias, (0, -len(bias) % 4))),
        program.integers(values),
        program.array(shifts.astype(np.int8)),
        not is_shared,
        *limits,
        shifts.min() > 0,
    )
    return f"&{program.define('lce_int8_scaling', fields)}"


def define_layer(
    program: Program, weights: Encoding, groups: int, fill: int, epilogue: Epilogue
) -> str:
    """Define an `lce_int8_layer`, and return a pointer to it."""
    program.use("int8_layer.h")
    units, depth = weights.shape
    products, stored = _define_weights(program, weights)
    fields = braces(
        products=products,
        weights=stored,
        depth=depth,
        groups=groups,
        group_units=units // groups,
        fill=fill,
        reads_codes=epilogue.reads_codes,
        epilogue=epilogue.function,
        scaling=epilogue.scaling,
        out_bytes=units * epilogue.result_bytes,
    )
    return f"&{program.define('lce_int8_layer', fields)}"


def scratch_for(program: Program, depth: int, pixels: int, *, on_codes: bool = False) -> str:
    """Reserve the scratch of `lce_convolve_int8`, and return it as that kernel's arguments."""
    slots = _PIXELS if pixels >= _PIXELS - 1 else 1
    patch = program.scratch("int8", depth + -depth % WORD + _OVERRUN)
    wide = program.scratch("int16", slots * (depth + -depth % 16))
    # With codes, the totals of the inputs follow the sums.
    rows_of_sums = slots + _PIXELS if on_codes else slots
    return f"{patch}, {wide}, {program.scratch('int32', rows_of_sums * _UNITS)}"
