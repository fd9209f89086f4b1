"""Signs as bits: packing, unpacking and binary convolutions."""

import numpy as np

from lce_convert.common.arrays import WORD, pack_bits, unpack_bits, words
from lce_convert.firmware.fixed_point import ACTIVATION_RANGES, scale_of, zero_of
from lce_convert.firmware.program import Program, width_of
from lce_convert.firmware.syntax import block, braces, each_pixel, each_row
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator, lce


def pack(program: Program, op: Operator) -> None:
    """A line is a word where words do not end with pixels, so that a long row can be streamed."""
    x, channels = op.input(0), width_of(op.input(0))
    per = WORD if x.size == channels or not channels % WORD else channels
    step = program.step_by_lines(op, "signs.h", width=words(per), like=x, per=per)
    value, end = f"{program.lines(x, per)}[start + i]", f"{x.size} - row * {per}"
    is_negative = f"lce_is_negative({value})"
    if x.dtype != "float32":
        is_negative = f"({value} < {zero_of(x) + (x.dtype == 'bool')})"
    step.body += each_row(
        words(per),
        *block(
            f"for (size_t word = 0; word < {words(per)}; word++)",
            f"const size_t start = (row - lines.first) * {per} + word * 32;",
            "uint32_t bits = 0;",
            f"for (size_t i = lce_min(lce_min({per}, {end}) - word * 32, 32); i--;)",
            f"  bits = bits << 1 | {is_negative};",
            "out[word] = bits;",
        ),
    )


def unpack(program: Program, op: Operator) -> None:
    x, channels = op.input(0), width_of(op.output)
    step = program.step_by_lines(op, width=channels, like=x, per=width_of(x))
    word = (
        f"(uint32_t){program.lines(x, width_of(x))}[(row - lines.first) * {width_of(x)} + i / 32]"
    )
    loop = f"for (size_t i = 0; i < {channels}; i++)"
    step.body += each_row(channels, *block(loop, f"out[i] = {word} >> i % 32 & 1 ? -1.0f : 1.0f;"))


def convolution(program: Program, op: Operator) -> None:
    given, filters = lce.options(op), op.input(1).array
    units, groups = len(filters), words(given["channels_in"]) // filters.shape[-1]
    window, channels = Window.of_custom(op, filters.shape[1:3]), given["channels_in"] // groups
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
    accums, layer = program.scratch("int32", units), program.define("lce_binary_layer", fields)
    kernel, scratch = "lce_accumulate_word", accums
    if tight.shape[1] > 1 or groups > 1 or not window.is_plain:
        kernel, scratch = "lce_accumulate", f"{program.scratch('uint32', tight.shape[1])}, {accums}"
    step.body += each_pixel(
        f"{kernel}(&{layer}, &band.window, (const uint32_t *){x}, at, {scratch});",
        *_epilogue(program, op, accums, window.taps * channels),
        f"out += {width_of(op.output)};",
    )


def _epilogue(program: Program, op: Operator, accums: str, depth: int) -> list[str]:
    """The C that turns accumulators into results, folded as the delegate folds them."""
    y, units = op.output, op.input(1).shape[0]
    if y.dtype == "int32":
        thresholds = 2 * np.clip(op.input(4).array, 0, depth) - (op.input(4).array < 0)
        return [f"lce_compare({accums}, {program.integers(thresholds)}, {units}, out);"]
    multiplier, bias = (op.input(i).array.astype(np.float64) for i in (2, 3))
    scale = float(scale_of(y)) if y.quantization else 1
    slopes, offsets = -multiplier / scale, (bias + depth * multiplier) / scale + zero_of(y)
    accum = f"{accums}[i]"
    if limits := ACTIVATION_RANGES.get(lce.options(op)["fused_activation_function"]):
        low, high = int(depth - min(limits[1], depth)), depth - max(limits[0], -depth)
        accum = f"lce_limited({accum}, {low}, {high})"
    offset, slope = (f"{program.floats(each)}[i]" for each in (offsets, slopes))
    value = f"lce_multiply_add({offset}, (float){accum}, {slope})"
    if y.quantization:
        program.use("clamp.h")
        value = f"(int8_t)lce_round({value}, -128, 127)"
    return block(f"for (size_t i = 0; i < {units}; i++)", f"out[i] = {value};")
