"""Random networks against Keras, for every target and on every runtime setting."""

import pytest
from hypothesis import settings
from networks import assert_matches
from random_networks import Network

import lce_convert
from lce_convert.testing import count_ops

pytestmark = pytest.mark.oldest
SETUPS = [("lce", 1)] * 3 + [("builtin", 1), ("xcore", 1), ("lce", 2), ("lce", "dynamic")]


@pytest.mark.parametrize("seed", range(settings().max_examples))
def test_matches_keras(seed):
    network = Network(seed)
    converter = lce_convert.Converter(network.model)
    converter.target, converter.batch_size = target, batch = network.pick(*SETUPS)
    content = converter.convert()
    assert converter.verify().error < 1e-3
    ops = count_ops(content)
    codes = {diagnostic.code for diagnostic in converter.report.diagnostics}
    if batch == "dynamic" and "varying-size" in codes:
        return
    assert not any(layer.stayed_float for layer in converter.report.layers)
    assert ("LceBconv2d" in ops) == (target != "builtin")
    assert target != "xcore" or not ops.keys() & {"LceBMaxPool2d", "BITWISE_XOR"}
    if batch == 1:
        assert_matches(network.model, content, calls=5, misses=1, tolerance=1e-3)
