"""Random networks against Keras, for every target and on every runtime setting."""

import pytest
import tensorflow as tf
from hypothesis import settings
from networks import assert_matches, stock
from random_networks import Network

import lce_convert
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


@pytest.mark.parametrize("seed", range(settings().max_examples))
def test_matches_keras(seed):
    try:
        network = Network(seed)
    except tf.errors.InvalidArgumentError:
        pytest.skip("TensorFlow's own optimizer breaks this network")
    converter = lce_convert.Converter(network.model)
    converter.target, converter.batch_size = target, batch = network.pick(*SETUPS)
    content = converter.convert()
    assert converter.verify().error < 1e-3
    ops = count_ops(content)
    codes = {diagnostic.code for diagnostic in converter.report.diagnostics}
    if batch == "dynamic" and codes & {"varying-size", "unknown-size"}:
        return
    assert not [(x.name, x.advice) for x in converter.report.layers if x.stayed_float]
    assert ("LceBconv2d" in ops) == (target not in ("builtin", "litert"))
    assert target != "xcore" or not ops.keys() & {"LceBMaxPool2d", "BITWISE_XOR"}
    if target == "delegate" and batch != "dynamic":
        converter.format = "c"
        converter.convert()
        assert converter.verify().runtime == "c"
    if batch == 1:
        assert_matches(network.model, content, calls=5, misses=1, tolerance=1e-3)


@pytest.mark.parametrize("seed", range(settings().max_examples // 6))
def test_matches_keras_by_way_of_the_stock_converters_file(seed):
    model = Network(seed).model
    converter = lce_convert.Converter(stock(model, batch=[1, None][seed % 2]))
    converter.target = "delegate"
    content = converter.convert()
    assert converter.verify().error < 1e-3
    assert_matches(model, content, calls=5, misses=2, tolerance=1e-3)
