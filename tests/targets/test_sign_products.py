"""Products of two tensors of signs, as in the attention of a binary transformer."""

import numpy as np
import pytest
import tensorflow as tf
from c_programs import SANITIZED, built
from networks import convert, lq

import lce_convert
from lce_convert import flatbuffer
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.testing import count_ops, trace

sign = lq.math.sign
HEADS = (2, 3, 5, 40), (2, 3, 7, 40)
SPELLINGS = {
    "heads": (lambda a, b: tf.matmul(sign(a), sign(b), transpose_b=True), *HEADS),
    "scaled": (lambda a, b: tf.matmul(0.5 * sign(a), sign(b) * -4, transpose_b=True), *HEADS),
    "matrices": (lambda a, b: sign(a) @ sign(b), (5, 70), (70, 9)),
    "transposed": (lambda a, b: tf.matmul(sign(a), sign(b), True, True), (33, 5), (9, 33)),
    "shared keys": (lambda a, b: sign(a) @ sign(b), (2, 3, 5, 64), (2, 1, 64, 7)),
    "other ranks": (lambda a, b: sign(a) @ sign(b), (3, 5, 64), (2, 3, 64, 7)),
    "einsum": (
        lambda a, b: tf.einsum("bqhd,bkhd->bhqk", sign(a), sign(b)),
        (2, 5, 3, 32),
        (2, 7, 3, 32),
    ),
    "with itself": (
        lambda a, b: tf.matmul(sign(a), sign(a), transpose_b=True) + b,
        (6, 50),
        (6, 6),
    ),
    "thresholds": (
        lambda a, b: sign(a * np.resize(np.float32([1, -2]), 40) - 0.25) @ sign(1 - b),
        (5, 40),
        (40, 7),
    ),
}


def function_and_inputs(name, rng):
    network, *shapes = SPELLINGS[name]
    inputs = [np.float32(np.round(rng.normal(size=shape) * 4) / 4) for shape in shapes]
    return trace(network, *map(tf.TensorSpec, shapes)), inputs


def outputs_of(content, inputs, **switches):
    runner = Runner(flatbuffer.read(content), Switches(**switches))
    return runner.call(next(iter(runner.signatures)), inputs)[0]


@pytest.mark.parametrize("name", SPELLINGS)
def test_it_is_packed_and_exact(name, rng, tmp_path):
    function, inputs = function_and_inputs(name, rng)
    content, want = convert([function], target="delegate", verify=True), function(*inputs).numpy()
    assert count_ops(content)["LceBmatmul"] == 1
    np.testing.assert_array_equal(outputs_of(content, inputs), want)
    np.testing.assert_array_equal(outputs_of(content, inputs, kernel="builtin"), want)
    ((in_c,),) = built(content, tmp_path, *SANITIZED)(inputs)
    np.testing.assert_array_equal(in_c.reshape(want.shape), want)


@pytest.mark.parametrize(
    "network",
    [
        lambda a, b: tf.matmul(tf.sign(a), sign(b), transpose_b=True),
        lambda a, b: tf.matmul(sign(a) + 1, sign(b), transpose_b=True),
        lambda a, b: tf.matmul(sign(a) * np.arange(40, dtype="f"), sign(b), transpose_b=True),
        lambda a, b: tf.matmul(a, sign(b), transpose_b=True),
    ],
)
def test_other_levels_stay_float(network):
    content = convert([trace(network, *map(tf.TensorSpec, HEADS))], target="delegate", verify=True)
    assert not count_ops(content)["LceBmatmul"]


def test_the_batch_may_vary(rng):
    network = SPELLINGS["heads"][0]
    function = trace(network, (None, 5, 40), (None, 7, 40))
    content = convert([function], target="delegate", batch_size="dynamic", verify=True)
    assert count_ops(content)["LceBmatmul"] == 1
    for batches in ((1, 1), (6, 6), (1, 3)):
        a, b = (
            np.float32(rng.normal(size=(n, rows, 40)))
            for n, rows in zip(batches, (5, 7), strict=True)
        )
        np.testing.assert_array_equal(outputs_of(content, [a, b]), network(a, b))


def test_its_file_converts_again_and_to_int8(rng):
    function, inputs = function_and_inputs("heads", rng)
    converter = lce_convert.Converter([function])
    converter.target = "delegate"
    content = converter.convert()
    assert [layer.computed for layer in converter.report.layers] == ["binary -> float32"]
    np.testing.assert_array_equal(
        outputs_of(convert(content, target="builtin"), inputs), function(*inputs)
    )
    in_int8 = convert([function], "default,quantize", target="delegate", data=lambda: [inputs])
    assert count_ops(in_int8)["LceBmatmul"] == 1
