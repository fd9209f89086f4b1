"""Each file is of a network that differs from the source only on inputs that noise never is."""

from dataclasses import replace

import numpy as np
import pytest
from onnx_models import Writer

import lce_convert
from lce_convert import flatbuffer
from lce_convert.flatbuffer import Tensor, lce

rng = np.random.default_rng(0)
TABLE, KERNEL = rng.standard_normal((5000, 16), "f"), rng.standard_normal((32, 12), "f") / 4
IDS, FLOATS, BATCH = ("int64", (1, 8)), ("float32", (1, 32)), ("float32", ("batch", 8))


def without_row(row):
    return TABLE * (np.arange(len(TABLE)) != row)[:, None]


def where(w, condition, x):
    return w.Mul(x, w.Cast(condition, to=1))


# The input, what is built from it, and the right and the wrong value of its parameter.
FAULTS = {
    "the first row": (IDS, lambda w, table: w.Gather(table, "x"), TABLE, without_row(0)),
    "the last row": (IDS, lambda w, table: w.Gather(table, "x"), TABLE, without_row(4999)),
    "negative ids": (IDS, lambda w, low: w.Gather(TABLE, w.Max("x", low)), -5000, 0),
    "large ids": (IDS, lambda w, cap: w.Gather(TABLE, w.Mod(w.Min("x", cap), 5000)), 2**40, 2**20),
    "a modulus": (IDS, lambda w, count: w.Gather(TABLE, w.Mod("x", count)), 5000, 16),
    "a special id": (IDS, lambda w, token: w.Cast(w.Equal("x", token), to=1), 50256, 50257),
    "a missing value": (FLOATS, lambda w, x: w.Where(w.Equal("x", x), 0.0, "x"), -999.0, -9999.0),
    "a tie at a constant": (
        FLOATS,
        lambda w, test: where(w, getattr(w, test)("x", 37.3), "x"),
        "Greater",
        "GreaterOrEqual",
    ),
    "a tie in each channel": (
        FLOATS,
        lambda w, test: where(w, getattr(w, test)("x", KERNEL[:, 0]), "x"),
        "Less",
        "LessOrEqual",
    ),
    "scores beside boxes": (
        FLOATS,
        lambda w, score: w.Mul(w.Sigmoid(w.MatMul("x", KERNEL)), [1280.0] * 4 + [score] * 8),
        1.0,
        0.5,
    ),
    "a large batch": (
        BATCH,
        lambda w, n: where(w, w.Less(w.Shape("x", end=1), n), "x"),
        10**9,
        200,
    ),
    "one batch": (BATCH, lambda w, n: where(w, w.Equal(w.Shape("x", end=1), n), "x"), 48, 10**9),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_with_no_samples(name):
    x, build, *parameters = FAULTS[name]
    right, wrong = ((w := Writer(x=x)).model(build(w, each)) for each in parameters)
    assert lce_convert.convert(right, batch_size="dynamic" if x is BATCH else None)
    content = lce_convert.convert(wrong, batch_size="dynamic" if x is BATCH else None, verify=False)
    with pytest.raises(lce_convert.VerificationError, match="differs from the source"):
        lce_convert.verify(right, content)


def test_a_quantizer_that_rounds_ties_the_other_way_is_found():
    w = Writer(x=(1, 64))
    codes = w.Quant("x", 0.125, 0.0, 4.0, domain="qonnx.custom_op.general")
    model = w.model(w.MatMul(codes, np.float32(rng.integers(-7, 8, (64, 64)))))
    file = flatbuffer.read(lce_convert.convert(model, target="delegate"))
    (encode,) = (op for op in file.operators() if op.code == lce.ENCODE)
    rounding = lce.Rounding(*encode.input(1).array.tolist())
    encode.inputs[1] = Tensor.of(replace(rounding, offset=0.5, rounds_down=1).array)
    with pytest.raises(lce_convert.VerificationError, match="on values that the model compares"):
        lce_convert.verify(model, flatbuffer.write(file))
