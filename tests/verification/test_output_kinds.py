"""A loss is measured as its kind of output needs, and sentinels stay out of int8 ranges."""

import numpy as np
import pytest
import tensorflow as tf
from networks import stock
from onnx_models import Writer, outputs_of

import lce_convert
from lce_convert import Converter, Interpreter, flatbuffer

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def quantized(model, samples, passes="default,quantize", **settings):
    converter = Converter(model)
    vars(converter).update(settings, passes=passes, representative_dataset=samples)
    return converter.convert(), converter.report


@pytest.mark.parametrize("has_softmax", [True, False])
def test_a_segmenters_classes_lie_on_their_own_axis(has_softmax):
    w = Writer(x=(1, 3, 12, 12))
    scores = w.Conv(w.Relu(w.Conv("x", normal(32, 3, 1, 1))), normal(4, 32, 1, 1))
    model = w.model(w.Softmax(scores, axis=1) if has_softmax else scores)
    images = normal(16, 3, 1, 1) + normal(16, 3, 12, 12) / 100
    labels = outputs_of(model, x=images)[0].argmax(axis=1)
    for form in (labels, np.moveaxis(np.eye(4)[labels], -1, 1)):
        result = quantized(model, images, labels=form, max_loss=20)[1].verification
        assert (result.accuracy.metric, result.accuracy.source) == ("accuracy", 1)
        assert result.accuracy.file > 0.8
    assert result.top1_agreement == (pytest.approx(result.accuracy.file) if has_softmax else None)


def test_embeddings_are_judged_by_their_direction_without_padding():
    def encoder(table):
        w = Writer(ids=("int64", (1, 6)), attention_mask=("int64", (1, 6)))
        return w.model(w.LayerNormalization(w.Gather(table, "ids"), np.ones(32, "f")))

    table, ids = normal(20, 32), rng.integers(2, 20, (8, 6))
    ids[:, 4:] = 1
    samples = {"ids": ids, "attention_mask": np.int64(ids != 1)}
    moved = table + normal(20, 32) / 50
    moved[1] = -moved[1]
    content = lce_convert.convert(encoder(moved))
    result = lce_convert.verify(encoder(table), content, data=samples, lossy=True)
    assert result.top1_agreement is None
    assert (result.error, result.cosine) == pytest.approx((0.02, 1), abs=0.005)
    samples["attention_mask"][:] = 1
    with pytest.raises(lce_convert.VerificationError, match=r"changed 33\.3% of the answers"):
        lce_convert.verify(encoder(table), content, data=samples, lossy=True)


@pytest.mark.oldest
@pytest.mark.parametrize("before", ["Relu", "Identity"])
def test_a_pools_padding_sets_no_range(before):
    w = Writer(x=(1, 3, 16, 16))
    y = getattr(w, before)(w.Conv("x", normal(16, 3, 3, 3) / 5, pads=[1] * 4))
    y = w.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    model, images = w.model(w.Conv(y, normal(8, 16, 3, 3) / 12)), normal(16, 3, 16, 16)
    content, _ = quantized(model, images)
    (want,) = outputs_of(model, x=images)
    np.testing.assert_allclose(Interpreter(content).predict(images), want, atol=0.05 * want.max())
    pools = (op for op in flatbuffer.read(content).operators() if op.code == "MAX_POOL_2D")
    assert [op.output.dtype for op in pools] == ["int8"]


MASKINGS = {
    "added": lambda scores, mask: scores + (1 - mask) * -1e4,
    "subtracted": lambda scores, mask: scores - 1e9 * (1 - mask),
    "chosen": lambda scores, mask: tf.where(mask > 0, scores, tf.float32.min),
    "causal": lambda scores, mask: scores * mask + np.triu(np.full((8, 8), -100, "f"), 1),
}


@pytest.mark.parametrize("are_samples_masked", [True, False])
@pytest.mark.parametrize("name", MASKINGS)
def test_an_attention_mask_sets_no_range(name, are_samples_masked):
    q, v = normal(2, 16, 16) / 4

    def attend(x, mask):
        return tf.nn.softmax(MASKINGS[name](x @ q @ tf.transpose(x) / 4, mask)) @ (x @ v)

    x, mask = normal(32, 8, 16), np.float32([[[1] * 5 + [0] * 3]] * 32)
    specs = tf.TensorSpec((8, 16), name="x"), tf.TensorSpec((1, 8), name="mask")
    samples = {"x": x, "mask": mask if are_samples_masked else np.ones_like(mask)}
    content, _ = quantized(lce_convert.testing.trace(attend, *specs), samples, max_loss=100)
    got = next(iter(Interpreter(content).run({"x": x[0], "mask": mask[0]}).values()))
    np.testing.assert_allclose(got, attend(x[0], mask[0]), atol=0.15)


def test_exact_int8_c_gets_no_word_of_loss():
    kernel = normal(256, 256) / 8
    function = lce_convert.testing.trace(
        lambda x: tf.nn.softmax(tf.tanh(x @ kernel) @ kernel), (1, 256)
    )
    samples = lambda: ([normal(1, 256)] for _ in range(8))  # noqa: E731
    converter = Converter(
        stock(function, optimizations=[tf.lite.Optimize.DEFAULT], representative_dataset=samples)
    )
    converter.format = "c"
    converter.convert()
    assert not converter.report.verification.lossy
    assert "Lossy" not in " ".join(converter.report.warnings)
    assert "TFLite Micro's arithmetic" in str(converter.report)
