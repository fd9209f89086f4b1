"""In int8, the C must equal the real TFLite Micro bit for bit, and use no float."""

import os

import numpy as np
import pytest
from against_micro import assert_as_micro, on_micro
from int8_networks import UNARY, Builder, network, wide_apart

from lce_convert import flatbuffer
from lce_convert.firmware import tables
from lce_convert.firmware.plan import Plan
from lce_convert.flatbuffer import Tensor, table
from lce_convert.verification.integer_c import check_pieces

SEEDS = range(int(os.environ.get("EXAMPLES", "24")) // 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(seed, tmp_path):
    builder, content = network(seed)
    assert_as_micro(builder.calls(), content, tmp_path)


def test_most_of_those_networks_keep_only_some_rows():
    plans = [Plan.of(flatbuffer.read(network(seed)[1])) for seed in range(12)]
    kept = [[b.size < y.size for s in p.stages for y, b in s.buffers.items()] for p in plans]
    assert sum(map(any, kept)) >= 8


def test_each_kind_of_layer(tmp_path):
    builder, content = wide_apart()
    assert_as_micro(builder.calls(), content, tmp_path)


@pytest.mark.parametrize("code", [*UNARY, "RSQRT"])
def test_a_table_for_any_scale(code):
    b, codes = Builder(1), np.arange(-128, 128, dtype=np.int8)
    for scale in np.geomspace(0.002, 0.5, 40):
        b.unary(b.input(256, scale=scale, zero=-128 if code == "RSQRT" else None), code)
    (want,) = on_micro(b.content(*(op.output for op in b.operators)), [[codes] * 40])
    np.testing.assert_array_equal([tables.table_of(op, codes) for op in b.operators], want)


def arithmetic(b):
    x, y, above_zero = b.input(2, 9, 40), b.input(9, 40), b.tensor((40,), 0.04, 0)
    above_zero.set_array(b.rng.integers(20, 64, 40, np.int8))
    yield from (b.pair(code, x, y) for code in ("ADD", "SUB", "MUL", "PRELU") for _ in range(2))
    yield b.pair("SQUARED_DIFFERENCE", x, y, 0.3)
    yield b.pair("DIV", x, above_zero, 0.02)  # TFLite Micro overflows on a smaller quotient
    for code in ("LESS", "GREATER_EQUAL", "EQUAL"):
        yield b.op(code, [x, y], Tensor("bool", x.shape), version=2)
    unsigned = b.op("QUANTIZE", [x], b.tensor(x.shape, 0.03, 100, "uint8"))
    yield from (unsigned, b.op("QUANTIZE", [unsigned], b.tensor(x.shape, 0.03, -28)))


def rows(b):
    for scale in (0.003, 0.05, 0.4):
        x = b.input(50, 11, scale=scale)
        yield from (b.unary(x, code) for code in ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"))
    x = b.input(2, 5, 7, 6)
    yield b.op(
        "ARG_MAX",
        [x, np.int32(3)],
        Tensor("int32", x.shape[:3]),
        table("ArgMaxOptions", outputType=2),
    )
    for code in ("SUM", "MEAN", "REDUCE_MAX"):
        yield from (b.reduced(x, code, axes) for axes in ((1, 2), (3,), (2,)))


def products(b):
    for first in (False, True):
        for second in (False, True):
            x, y = b.input(2, 3, *(5, 7)[:: 1 - 2 * first]), b.input(3, *(7, 4)[:: 1 - 2 * second])
            options = table("BatchMatMulOptions", adjX=first, adjY=second)
            yield b.op("BATCH_MATMUL", [x, y], b.tensor((2, 3, 5, 4), 0.6), options, 2)
    x = b.input(1, 4, 5, 3)
    for taps, stride, padding in ((3, 2, 0), (3, 2, 1), (2, 2, 0), (4, 3, 1), (5, 1, 0), (2, 3, 0)):
        sizes = [n * stride + padding * max(taps - stride, 0) for n in (4, 5)]
        y, (w, bias) = b.tensor((1, *sizes, 6)), b.weights(x, (6, taps, taps, 3))
        options = table("TransposeConvOptions", strideH=stride, strideW=stride, padding=padding)
        yield b.op("TRANSPOSE_CONV", [np.int32(y.shape), w, x, bias], y, options, 3)


def resizes(b):
    x = b.input(2, 5, 7, 3)
    for code in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for how in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            for size in ((10, 14), (3, 11)):
                options = table(code.title().replace("_", "") + "Options", **how)
                yield b.op(code, [x, np.int32(size)], b.like(x, (2, *size, 3)), options, 3)
    for mode in (0, 1):
        pads, options = (
            np.int32([(0, 0), (2, 1), (0, 3), (1, 1)]),
            table("MirrorPadOptions", mode=mode),
        )
        yield b.op("MIRROR_PAD", [x, pads], b.like(x, (2, 8, 10, 5)), options, 2)


def with_a_state(b):
    earlier, joined = b.remembered(b.input(1, 2, 1, 6), 5)
    yield from (b.depthwise(joined), b.unary(earlier, "RELU"))
    yield from (b.lstm(b.input(2, 5, 7), 9, time_major=major) for major in (False, True, False))


@pytest.mark.parametrize("ops", [arithmetic, rows, products, resizes, with_a_state])
def test_the_other_ops(ops, tmp_path):
    b = Builder(2)
    content = b.content(*list(ops(b)))
    assert_as_micro(b.calls(), content, tmp_path)
    names = (model := flatbuffer.read(content)).entry_points()["serving_default"].inputs
    check_pieces(model, [dict(zip(names, inputs, strict=True)) for inputs in b.calls()])
