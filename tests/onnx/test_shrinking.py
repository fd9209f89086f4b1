"""Shrinking float files whose values differ widely in size, judged on inputs of their own kind."""

import numpy as np
import pytest
from onnx_models import Writer, evaluated

import lce_convert
from lce_convert import Interpreter
from lce_convert.testing import count_ops

rng = np.random.default_rng(0)
SPREADS = np.float32([2e4, 12, 0.2, 1, 300, 1, 0.01, 1])  # as of a table's columns


def normal(*shape):
    return rng.standard_normal(shape, "f")


def loss(model, content, x):
    (want,) = evaluated(model, {"x": x}).values()
    return np.linalg.norm(Interpreter(content).predict(x) - want) / np.linalg.norm(want)


@pytest.mark.parametrize("has_samples", [False, True])
def test_a_model_that_standardizes_its_own_input(has_samples):
    w = Writer(x=(1, 8))
    y = w.Relu(w.MatMul(w.Div(w.Sub("x", SPREADS), SPREADS), normal(8, 256)))
    model = w.model(w.MatMul(y, normal(256, 32)))
    x = (normal(64, 8) + 1) * SPREADS
    content = lce_convert.convert(model, "quantize", data=x if has_samples else None)
    assert len(content) < model.ByteSize() / 2
    assert loss(model, content, x[:1]) < 0.03


def test_unlike_channels_that_come_first():
    w, spreads = Writer(x=(1, 8, 32)), SPREADS[:, None]
    y = w.Relu(w.Conv(w.Div("x", spreads), normal(32, 8, 5)))
    model, x = w.model(w.Conv(y, normal(16, 32, 3))), normal(32, 8, 32) * spreads
    assert loss(model, lce_convert.convert(model, "quantize", data=x), x[:1]) < 0.04


def test_a_softplus_between_int8_layers():
    w = Writer(x=(1, 64))
    model = w.model(w.MatMul(w.Softplus(w.MatMul("x", normal(64, 64) / 4)), normal(64, 64)))
    content = lce_convert.convert(model, "quantize", data=(x := normal(64, 64)), target="builtin")
    assert loss(model, content, x[:1]) < 0.05


def test_attention_over_more_steps_than_the_samples_have():
    w = Writer(x=("float32", (1, "steps", 32)))
    y = w.Relu(w.MatMul("x", normal(32, 64) / 6))
    weights = w.Softmax(w.Transpose(w.MatMul(y, normal(64, 1) / 8), perm=[0, 2, 1]))
    model = w.model(w.MatMul(w.MatMul(weights, y), normal(64, 32)))
    content = lce_convert.convert(model, "quantize", data=normal(32, 24, 32), target="builtin")
    assert loss(model, content, normal(1, 2000, 32)) < 0.05


def test_boxes_beside_scores_can_be_an_int8_output():
    w = Writer(x=(1, 64))
    y = w.MatMul("x", normal(64, 64))
    model = w.model(w.Concat(w.Mul(y, 40.0), w.Sigmoid(y), axis=1))
    options = {"data": normal(64, 64), "inference_output_type": "int8", "max_loss": 100}
    with pytest.warns(lce_convert.ConversionWarning, match="Lossy steps moved"):
        content = lce_convert.convert(model, "quantize", **options)
    assert lce_convert.flatbuffer.read(content).subgraphs[0].outputs[0].dtype == "int8"


def test_a_small_weight_keeps_eight_bits_where_fewer_would_save_nothing():
    w = Writer(x=(1, 32))
    model, x = w.model(w.MatMul("x", normal(32, 32))), normal(64, 32)
    content = lce_convert.convert(model, "quantize:bits=3", data=x, target="builtin")
    assert loss(model, content, x[:1]) < 0.03


def test_labels_for_each_pixel_need_no_transpose_and_are_counted():
    w = Writer(x=(1, 16, 12, 12))
    model = w.model(w.ArgMax(w.Conv("x", normal(8, 16, 3, 3)), axis=1))
    assert "TRANSPOSE" not in count_ops(lce_convert.convert(model, channels_last=True, format="c"))
    converter = lce_convert.Converter(model)
    converter.passes = "quantize"
    converter.convert()
    found = converter.report.verification
    assert 0 < found.error < 0.05
    assert found.top1_agreement == pytest.approx(1 - found.error)
