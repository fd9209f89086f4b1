"""Signs as bits: packing, unpacking and binary convolutions."""

import numpy as np

from lce_convert.common.arrays import WORD, pack_bits, unpack_bits, words
from lce_convert.firmware.fixed_point import ACTIVATION_RANGES, scale_of, zero_of
from lce_convert.firmware.program import Program, width_of
from lce_convert.firmware.syntax import CStatement, braces, each, each_pixel, each_row, loop
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator, lce

_NARROW_WORDS, _NARROW_TAPS = 4, 32  # as binary_layer.h has them, and as compilers unroll


def pack(program: Program, op: Operator) -> None:
    """Write the step that packs the signs of its input into words."""
    x = op.input(0)
    channels = width_of(x)
    # Where no padding lies between pixels, a line is one word, so that a long row can be streamed.
    per = WORD if x.size == channels or not channels % WORD else channels
    step = program.step_by_lines(op, "signs.h", width=words(per), like=x, per=per)
    value = f"{program.lines(x, per)}[start + i]"
    if x.dtype == "float32":
        is_negative = f"lce_is_negative({value})"
    elif x.dtype == "bool":
        is_negative = f"({value} < {zero_of(x) + 1})"
    else:
        is_negative = f"({value} < {zero_of(x)})"
    count = f"lce_min(lce_min({per}, {x.size} - row * {per}) - word * 32, 32)"
    each_word = each(
        "word",
        words(per),
        f"const size_t start = (row - lines.first) * {per} + word * 32;",
        "uint32_t bits = 0;",
        loop(f"size_t i = {count}; i--;", f"bits = bits << 1 | {is_negative};"),
        "out[word] = bits;",
    )
    step.body.append(each_row(words(per), each_word))


def unpack(program: Program, op: Operator) -> None:
    x, channels = op.input(0), width_of(op.output)
    step = program.step_by_lines(op, width=channels, like=x, per=width_of(x))
    word = (
        f"(uint32_t){program.lines(x, width_of(x))}[(row - lines.first) * {width_of(x)} + i / 32]"
    )
    each_channel = each("i", channels, f"out[i] = {word} >> i % 32 & 1 ? -1.0f : 1.0f;")
    step.body.append(each_row(channels, each_channel))


def convolution(program: Program, op: Operator) -> None:
    given = lce.options(op)
    filters = op.input(1).array
    units = len(filters)
    groups = words(given["channels_in"]) // filters.shape[-1]
    channels = given["channels_in"] // groups
    window = Window.of_custom(op, filters.shape[1:3])
    step, x = program.step_by_window(op, window, "binary_layer.h")
    tight = pack_bits(unpack_bits(filters, channels).reshape(units, -1)).view(np.uint32)
    fields = braces(
        filters=program.array(tight),
        words=tight.shape[1],
        groups=groups,
        group_channels=channels,
        group_units=units // groups,
        pads_with_zeros=lce.pads_with_zeros(op),
    )
    accums = program.scratch("int32", units)
    layer = program.define("lce_binary_layer", fields)
    is_narrow = groups == 1 and tight.shape[1] <= _NARROW_WORDS and window.taps <= _NARROW_TAPS
    kernel = "lce_accumulate_narrow" if is_narrow and channels <= WORD else "lce_accumulate"
    scratch = f"{program.scratch('uint32', tight.shape[1])}, {accums}"
    step.body += each_pixel(
        f"{kernel}(&{layer}, &band.window, (const uint32_t *){x}, at, {scratch});",
        _epilogue(program, op, accums, window.taps * channels),
        f"out += {width_of(op.output)};",
    )


def _epilogue(program: Program, op: Operator, accums: str, depth: int) -> CStatement:
    """The C that turns accumulators into results, folded as the delegate folds them."""
    y = op.output
    units = op.input(1).shape[0]
    if y.dtype == "int32":
        given = op.input(4).array
        thresholds = np.where(given < 0, -1, 2 * np.minimum(given, depth))
        return f"lce_compare({accums}, {program.integers(thresholds)}, {units}, out);"
    multiplier, bias = (op.input(i).array.astype(np.float64) for i in (2, 3))
    scale = float(scale_of(y)) if y.quantization else 1
    slopes = -multiplier / scale
    offsets = (bias + depth * multiplier) / scale + zero_of(y)
    accum = f"{accums}[i]"
    if limits := ACTIVATION_RANGES.get(lce.options(op)["fused_activation_function"]):
        low, high = int(depth - min(limits[1], depth)), depth - max(limits[0], -depth)
        accum = f"lce_limited({accum}, {low}, {high})"
    offset, slope = (f"{program.floats(array)}[i]" for array in (offsets, slopes))
    value = f"lce_multiply_add({offset}, (float){accum}, {slope})"
    if y.quantization:
        program.use("clamp.h")
        value = f"(int8_t)lce_round({value}, -128, 127)"
    return each("i", units, f"out[i] = {value};")
