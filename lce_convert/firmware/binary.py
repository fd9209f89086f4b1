"""LCE's four ops, on our portable kernels."""

import math

import numpy as np

from lce_convert.common.arrays import words
from lce_convert.firmware.layers import axes
from lce_convert.firmware.program import Program, width_of
from lce_convert.firmware.spelling import braces
from lce_convert.flatbuffer import Operator, lce

_PORTABLE, _BITS = "binary/bgemm_portable.c", "binary/bits.c"
_PATCH_ALIGNMENT = 16  # words, as in kernels.h
_RANGES = {lce.RELU: (0, math.inf), lce.RELU_N1_TO_1: (-1, 1), lce.RELU6: (0, 6)}


def pack(program: Program, op: Operator) -> None:
    x, step = op.input(0), program.step(op, _PORTABLE, width=width_of(op.output))
    row, shape = f"{program.rows(x, width_of(x))}(row)", f"(lce_matrix){{1, {width_of(x)}, 0}}"
    if x.dtype == "float32":
        step.body.append(f"lce_binary_portable.pack_floats({row}, {shape}, NULL, out, 0);")
    else:
        zero = x.quantization.zero_point[0] if x.quantization else int(x.dtype == "bool")
        call = f"lce_binary_portable.pack_bytes((const int8_t *){row}, {shape}, 0, {zero}, out, 0);"
        step.body.append(call)


def unpack(program: Program, op: Operator) -> None:
    step = program.step(op, _BITS, width=width_of(op.output))
    rows, signs = (
        program.rows(op.input(0), width_of(op.input(0))),
        program.floats(np.array([1, -1])),
    )
    step.body.append(
        f"lce_unpack_floats((const uint32_t *){rows}(row), 1, {step.width}, {signs}, out);"
    )


def pool(program: Program, op: Operator) -> None:
    x, step, given = op.input(0), program.step(op, _BITS), lce.options(op)
    window = given["filter_height"], given["filter_width"]
    both = ", ".join(f"(lce_axis){axis}" for axis in _axes(op, window))
    ends = f"(const uint32_t *){program.whole(x)}", program.name(op.output)
    step.body.append(f"lce_pool({ends[0]}, {x.shape[0]}, {both}, {width_of(x)}, {ends[1]});")


def convolution(program: Program, op: Operator) -> None:
    kernels = "binary/conv.c", _PORTABLE, "firmware/binary.h"
    step, given = program.step(op, *kernels, width=width_of(op.output)), lce.options(op)
    filters = op.input(1).array
    units, groups = len(filters), words(given["channels_in"]) // filters.shape[-1]
    taps, channels = math.prod(filters.shape[1:3]), given["channels_in"] // groups
    rows, columns = _axes(op, filters.shape[1:3])
    fields = {
        "kernels": "&lce_binary_portable",
        "rows": rows,
        "columns": columns,
        "groups": groups,
        "group_channels": channels,
        "channels_out": units,
        "pixels_at_once": 1,
        "filters": program.array(filters.view(np.uint32)),
        **_output(program, op, taps * channels),
    }
    if lce.pads_with_zeros(op):  # in flash, these would take as much as 32 more input channels
        fields["tap_sums"] = program.scratch("int32", taps * units)
    name = program.define("lce_conv", braces(**fields))
    if "tap_sums" in fields:
        step.setup.append(f"lce_sum_taps(&{name}, {name}.filters, {fields['tap_sums']});")
    patch = -(-filters[0].size // _PATCH_ALIGNMENT) * _PATCH_ALIGNMENT
    scratch = program.scratch("uint32", patch + _PATCH_ALIGNMENT + units + 1)
    x = f"(const uint32_t *){program.whole(op.input(0))}"
    step.body.append(f"lce_convolve_pixel(&{name}, {x}, row, {scratch}, out);")


def _output(program: Program, op: Operator, depth: int) -> dict[str, str]:
    """In terms of accumulators, folded as the delegate folds them."""
    if op.output.dtype == "int32":
        thresholds = 2 * np.clip(op.input(4).array, 0, depth) - (op.input(4).array < 0)
        return {"output_type": "LCE_BITS", "thresholds": program.array(thresholds.astype(np.int32))}
    multiplier, bias = (op.input(i).array.astype(np.float64) for i in (2, 3))
    given = op.output.quantization
    scale, zero = (given.scale[0], given.zero_point[0]) if given else (1, 0)
    low, high = _RANGES.get(lce.options(op)["fused_activation_function"], (-depth, depth))
    slopes, offsets = -multiplier / scale, (bias + depth * multiplier) / scale + zero
    limits = int(depth - min(high, depth)), depth - max(low, -depth)
    scaling = braces(*limits, program.floats(slopes), program.floats(offsets))
    return {"output_type": "LCE_INT8" if given else "LCE_FLOATS", "scaling": scaling}


def _axes(op: Operator, window: tuple[int, ...]) -> list[str]:
    given, sides = lce.options(op), ("height", "width")
    rates = [given.get(f"dilation_{side}_factor", 1) for side in sides]
    return axes(op, window, [given[f"stride_{side}"] for side in sides], rates, given["padding"])
