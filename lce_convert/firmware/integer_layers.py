"""Layers that multiply whole numbers: those in int8, and those on codes of a few bits."""

from dataclasses import dataclass, replace

import numpy as np

from lce_convert.common.arrays import WORD, Array
from lce_convert.common.fields import spans_bytes, unpack_rows
from lce_convert.firmware.fixed_point import Multiplier, code_range, scale_of, zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import braces
from lce_convert.firmware.windows import PADDED_BY, Window
from lce_convert.flatbuffer import Operator, Tensor, lce
from lce_convert.flatbuffer.encoding import Encoding

# As in the kernels.
_PIXELS, _UNITS, _CHANNELS, _OVERRUN = 4, 32, 64, 12
_DEEPEST_PACKED = 1 << 16  # whose sums fit in 32 bits although they are shifted up


@dataclass(frozen=True)
class IntegerKernel:
    numbers: Array  # a row for each unit
    bits: int = 8
    palette: tuple[Array, Array] | None = None  # indices and values, if the numbers need more bits

    @classmethod
    def of(cls, coded: Encoding, rows: Array) -> "IntegerKernel":
        values = coded.values
        numbers = rows if values is None else np.take_along_axis(values, rows.astype(np.intp), 1)
        if rows.dtype.kind == "f" or not np.array_equal(numbers, numbers.astype(np.int8)):
            raise UnsupportedFormError("on int8, with these weights")
        if values is None or coded.bits == 8 or rows.shape[1] > _DEEPEST_PACKED:
            return cls(numbers.astype(np.int8))
        half = 1 << coded.bits - 1
        fits = -half <= numbers.min() and numbers.max() < half
        values = np.pad(values, ((0, 0), (0, 2 * half - values.shape[1]))).astype(np.int8)
        return cls(numbers.astype(np.int8), coded.bits, None if fits else (rows, values))

    @property
    def totals(self) -> Array:
        return np.asarray(self.numbers.sum(axis=1, dtype=np.int64))

    def stored(self, program: Program) -> dict[str, str]:
        """The first two fields of an `lce_int8_layer`."""
        depth = self.numbers.shape[1]
        if self.bits == 8:
            rows = np.pad(np.pad(self.numbers, ((0, 0), (0, -depth % 4))).ravel(), (0, _OVERRUN))
            return {"products": "lce_byte_products", "weights": program.array(rows)}
        header = "packed_in_parts" if spans_bytes(self.bits) else "packed"
        program.use(f"{header}.h")
        codes, values = self.palette or (self.numbers.view(np.uint8), None)
        fields = _in_parts(codes, self.bits)
        packed = braces(
            fields=program.array(fields),
            values="NULL" if values is None else program.array(values),
            values_apart=0 if values is None or len(values) == 1 else values.shape[1],
            bits=self.bits,
        )
        return {
            "products": f"lce_{header}_products",
            "weights": f"&{program.define('lce_packed', packed)}",
        }


def _in_parts(codes: Array, bits: int) -> Array:
    """Pack each row in whole words, as packed.h and packed_in_parts.h describe them."""
    parts, below = [], bits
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


def in_int8(
    program: Program, op: Operator, window: Window, coded: Encoding, rows: Array, groups: int
) -> None:
    x, y, kernel = op.input(0), op.output, IntegerKernel.of(coded, rows)
    step, inputs = program.step_by_window(op, window)
    factors = multipliers(x, op.input(1), scale_of(y), is_dense=op.code == "FULLY_CONNECTED")
    limits = zero_of(y), *code_range(y, op.options.fusedActivationFunction)
    scaling = int8_scaling(program, kernel, zero_of(x), op.operands[2:], factors, limits)
    if 1 < groups == width_of(x) == len(rows):
        program.use("depthwise.h")
        fours = np.pad(kernel.numbers, ((0, -groups % 4), (0, 0))).reshape(-1, 4, window.taps)
        fields = braces(program.array(fours.swapaxes(1, 2)), zero_of(x), scaling)
        patch = "NULL" if window.is_plain else program.scratch("int8", rows.size)
        scratch = f"{patch}, {program.scratch('int32', min(groups, _CHANNELS))}"
        layer = program.define("lce_depthwise", fields)
        step.body.append(
            f"lce_convolve_channels(&{layer}, &band.window, {inputs}, {scratch}, out);"
        )
        return
    layer = described(program, kernel, groups, zero_of(x), Epilogue("lce_to_int8", scaling, 1))
    scratch = scratch_for(program, rows.shape[1], window.pixels)
    step.body.append(f"lce_convolve_int8({layer}, &band.window, {inputs}, {scratch}, out);")


def on_codes(program: Program, op: Operator) -> None:
    given, x, units = lce.options(op), op.input(0), width_of(op.output)
    taps, strides, rates, before, _ = (
        [given[f"{n}_{side}"] for side in lce.SIDES] for n in lce.WINDOW
    )
    window = Window.of_rows(op.output.size // units)
    if len(x.shape) == 4:
        window = Window.of(replace(op, extras={PADDED_BY: before}), taps, strides, rates, lce.VALID)
    step, inputs = program.step_by_window(op, window, "to_floats.h")
    bits, depth, packed = given["filter_bits"], window.taps * width_of(x), op.input(1).array
    fields = unpack_rows(packed, bits, depth)
    kernel = IntegerKernel((fields << 8 - bits).view(np.int8) >> 8 - bits, bits)
    scale, bias, *zero = (t.array for t in op.operands[2:])
    offset = 128 - given["input_zero"]  # of the codes as the kernel has them
    scaling = braces(
        start=program.integers(offset * kernel.totals),
        zero=program.floats(zero[0] if zero else None),
        before=program.floats(bias if given["bias_first"] else None),
        scale=program.floats(scale),
        after=program.floats(None if given["bias_first"] else bias),
        inputs_start=offset * depth,
    )
    epilogue = Epilogue("lce_to_floats", f"&{program.define('lce_float_scaling', scaling)}", 4)
    layer = described(program, kernel, 1, given["input_zero"], epilogue)
    scratch = scratch_for(program, depth, window.pixels, on_codes=True)
    step.body.append(f"lce_convolve_int8({layer}, &band.window, {inputs}, {scratch}, out);")


def multipliers(
    x: Tensor, w: Tensor, result: float | np.float32, *, is_dense: bool
) -> list[Multiplier]:
    """TFLite Micro multiplies the two scales of a Dense layer in float32, if it has only those."""
    if not w.quantization:
        raise UnsupportedFormError("on int8, with these weights")
    if is_dense and len(w.quantization.scale) == 1:
        return [Multiplier.of(float(scale_of(x) * scale_of(w)) / float(result))]
    return [Multiplier.of(float(scale_of(x)) * s / float(result)) for s in w.quantization.scale]


def int8_scaling(
    program: Program,
    kernel: IntegerKernel,
    input_zero: int,
    biases: list[Tensor],
    factors: list[Multiplier],
    limits: tuple[int, int, int],
) -> str:
    """`limits` are the result's zero point, and its lowest and highest code."""
    if not all(bias.is_constant and bias.dtype == "int32" for bias in biases):
        raise UnsupportedFormError("on int8, with this bias")
    program.use("to_int8.h")
    bias = sum(bias.array.ravel() for bias in biases) - input_zero * kernel.totals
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


def described(
    program: Program, kernel: IntegerKernel, groups: int, fill: int, epilogue: Epilogue
) -> str:
    program.use("int8_layer.h")
    units, depth = kernel.numbers.shape
    fields = braces(
        **kernel.stored(program),
        depth=depth,
        groups=groups,
        group_units=units // groups,
        fill=fill,
        reads_codes=epilogue.function == "lce_to_floats",
        epilogue=epilogue.function,
        scaling=epilogue.scaling,
        out_bytes=units * epilogue.result_bytes,
    )
    return f"&{program.define('lce_int8_layer', fields)}"


def scratch_for(program: Program, depth: int, pixels: int, *, on_codes: bool = False) -> str:
    """The last three arguments of `lce_convolve_int8` but one."""
    slots = _PIXELS if pixels >= _PIXELS - 1 else 1
    patch = program.scratch("int8", depth + -depth % WORD + _OVERRUN)
    wide = program.scratch("int16", slots * (depth + -depth % 16))
    return f"{patch}, {wide}, {program.scratch('int32', (slots + _PIXELS * on_codes) * _UNITS)}"
