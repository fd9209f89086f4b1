"""Random networks against Keras, for every target and on every runtime setting."""

import contextlib
from importlib.metadata import version

import numpy as np
import pytest
import tensorflow as tf
from dyadic_networks import DyadicNetwork
from hypothesis import settings
from networks import assert_matches, stock
from random_networks import Network, WideNetwork

import lce_convert
from lce_convert import flatbuffer
from lce_convert.targets.lce.versions import too_new_for_lce
from lce_convert.testing import count_ops

pytestmark = pytest.mark.oldest
SETUPS = [("lce", 1)] * 3 + [("builtin", 1), ("xcore", 1), ("lce", 2), ("lce", "dynamic")]
SETUPS += [
    ("delegate", 1),
    ("delegate", 1),
    ("delegate", 2),
    ("delegate", "dynamic"),
    ("litert", 1),
    ("litert", "dynamic"),
]
LOW_BIT_OPS = {"LceBconv2d", "LceIntegerConv2d"}
# Of dyadic networks, each with a form that few have.
RARE_SEEDS = (42, 117, 120, 155, 170, 199, 290, 328, 425, 541, 629)
ABORTS_ONEDNN = 22  # a wide network whose reference must keep clear of its fusions


def left_in_float(report):
    """But for the target `builtin`, which computes every layer so."""
    layers = (x for x in report.layers if x.stayed_float and "builtin ops" not in x.advice)
    return [(x.name, x.advice) for x in layers]


@pytest.mark.parametrize("seed", sorted({*range(settings().max_examples // 2), ABORTS_ONEDNN}))
def test_layers_of_any_width_match_keras(seed):
    try:
        network = WideNetwork(seed)
    except tf.errors.InvalidArgumentError:
        pytest.skip("TensorFlow's own optimizer breaks this network")
    converter = lce_convert.Converter(network.model)
    converter.target, converter.batch_size = network.pick(*SETUPS, *[("delegate", 1)] * 9)
    converter.format = network.pick(
        "tflite", "tflite", "tflite", "c" if converter.batch_size == 1 else "tflite"
    )
    content = converter.convert()
    assert converter.report.verification.error < 1e-3
    assert not converter.report.verification.lossy or converter.target == "litert"
    if converter.batch_size == 1:
        assert_matches(network.model, content, calls=5, misses=3, tolerance=1e-2)


@pytest.mark.parametrize("seed", range(settings().max_examples))
def test_matches_keras(seed):
    try:
        network = Network(seed)
    except tf.errors.InvalidArgumentError:
        pytest.skip("TensorFlow's own optimizer breaks this network")
    converter = lce_convert.Converter(network.model)
    converter.target, converter.batch_size = target, batch = network.pick(*SETUPS)
    content = converter.convert()
    assert converter.report.verification.error < 1e-3
    ops = count_ops(content)
    codes = {diagnostic.code for diagnostic in converter.report.diagnostics}
    if batch == "dynamic" and codes & {"varying-size", "unknown-size"}:
        return
    assert not left_in_float(converter.report)
    assert bool(ops.keys() & LOW_BIT_OPS) == (target not in ("builtin", "litert"))
    assert target != "xcore" or not ops.keys() & {"LceBMaxPool2d", "BITWISE_XOR"}
    if target == "delegate" and batch != "dynamic":
        converter.format = "c"
        converter.convert()
        assert converter.report.verification.runtime == "c"
    if batch == 1:
        assert_matches(network.model, content, calls=5, misses=1, tolerance=1e-3)


@pytest.mark.parametrize("seed", range(settings().max_examples // 6))
def test_matches_keras_by_way_of_the_stock_converters_file(seed):
    model = Network(seed).model
    converter = lce_convert.Converter(stock(model, batch=[1, None][seed % 2]))
    converter.target = "delegate"
    content = converter.convert()
    assert converter.report.verification.error < 1e-3
    assert count_ops(content).keys() & LOW_BIT_OPS
    assert_matches(model, content, calls=5, misses=2, tolerance=1e-3)


@pytest.mark.parametrize("seed", sorted({*range(settings().max_examples), *RARE_SEEDS}))
def test_a_file_of_dyadic_numbers_gives_equal_outputs(seed):
    if seed == 425 and version("ai-edge-litert").startswith("1."):
        pytest.skip("its XNNPACK fails on the source's hybrid transposed convolution")
    network, rng = DyadicNetwork(seed), np.random.default_rng(seed)
    integers = {"optimizations": [tf.lite.Optimize.DEFAULT]} if network.integers else {}
    if network.integers == "activations":
        integers["representative_dataset"] = lambda: ([network.sample(rng)] for _ in range(4))
    converter = lce_convert.Converter(source := stock(network.function, **integers))
    converter.target = target = network.pick("lce", "lce", "delegate", "builtin", "litert")
    if target == "lce" and too_new_for_lce(flatbuffer.read(source)):
        with contextlib.suppress(lce_convert.ConversionError):  # unless nothing is packed
            converter.convert()
        converter.target = "delegate"  # as that error advises
    content = converter.convert()
    assert converter.report.verification
    if network.integers:  # which are carried over, and round as each runtime does
        return
    for x in (network.sample(rng), network.sample(rng), 0 * network.sample(rng)):
        # The XNNPACK of LiteRT 1.4 gets a source wrong whose stride passes its kernel.
        want = lce_convert.Interpreter(source, use_xnnpack=False).run(x)
        got = lce_convert.Interpreter(content).run(x)
        for name, y in want.items():
            np.testing.assert_array_equal(got[name], y)
    is_too_small_to_gain = target == "litert" and content == source
    if set(network.open_axes) <= {0} and not is_too_small_to_gain:
        assert not left_in_float(converter.report)
        assert target not in ("lce", "delegate") or count_ops(content).keys() & LOW_BIT_OPS
