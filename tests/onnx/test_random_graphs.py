"""Random quantized ONNX graphs. A refusal is a failure, and so is a file that is not verified."""

import pytest
from hypothesis import settings
from random_onnx import RandomOnnx

import lce_convert

pytestmark = pytest.mark.newest


@pytest.mark.parametrize("seed", range(settings().max_examples))
def test_a_random_graph_is_verified(seed):
    graph = RandomOnnx(seed)
    converter = lce_convert.Converter(graph.model)
    converter.target = graph.pick("lce", "lce", "delegate", "delegate", "builtin", "litert")
    converter.batch_size = "dynamic" if graph.has_open_batch else None
    converter.convert()
    result = converter.report.verification
    assert not result.lossy
    assert result.error < 1e-3
    assert result.hard_calls
