"""Each claim of the report, against the file that is written."""

import re

import pytest
import tensorflow as tf
from networks import BINARY, WEIGHTS, K, Q, chain, convert, stock, trained

import lce_convert
from lce_convert.testing import count_ops

UNITS = {"B": 1, "KB": 1e3, "MB": 1e6}
MODELS = {
    "float": lambda: chain((8, 8, 16), K.Conv2D(64, 3), K.BatchNormalization()),
    "three channels": lambda: chain((8, 8, 3), K.Conv2D(128, 5), K.BatchNormalization()),
    "recurrent": lambda: chain((5, 32), K.GRU(64)),
    "binary weights": lambda: chain((8, 8, 16), Q.QuantConv2D(64, 3, **WEIGHTS)),
    "depthwise": lambda: chain(
        (9, 9, 256), Q.QuantDepthwiseConv2D(5, depthwise_quantizer="ste_sign")
    ),
    "binary": lambda: chain((8, 8, 32), Q.QuantConv2D(64, 3, **BINARY)),
    "table": lambda: chain((4,), K.Embedding(2000, 16), dtype="int32"),
}


def report_of(model, passes, target="lce"):
    converter = lce_convert.Converter(model)
    converter.passes, converter.target = passes, target
    converter.convert()
    return converter.report


@pytest.mark.parametrize("name", MODELS)
def test_a_loss_saves_what_it_claims(name):
    model = trained(MODELS[name]())
    plain, clustered = report_of(model, "default"), report_of(model, "default,cluster")
    claimed = sum(loss.bytes_before - loss.bytes_after for loss in clustered.losses)
    assert bool(claimed) == (name in ("float", "three channels", "recurrent", "table"))
    if claimed:
        assert plain.size - clustered.size == pytest.approx(claimed, rel=0.1)


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "lce") for name in MODELS if name != "binary"), ("binary", "builtin")],
)
def test_following_the_advice_saves_what_it_says_and_ends_it(name, target):
    model = trained(MODELS[name]())
    before = report_of(model, "fuse_bsign", target)
    offers = re.findall(
        r"`(\w+)` would save ([\d.]+) (\w+)", " ".join(x.advice for x in before.layers)
    )
    (advised,) = {offer[0] for offer in offers}
    after = report_of(model, f"fuse_bsign,{advised}", target)
    promised = sum(float(count) * UNITS[unit] for _, count, unit in offers)
    assert before.size - after.size == pytest.approx(promised, rel=0.1)
    assert not any("would save" in layer.advice for layer in after.layers)
    assert not any("builtin ops" in x.advice for x in before.layers) or target == "builtin"


def test_a_pass_that_ran_is_not_advised_again():
    report = report_of(MODELS["table"](), "cast_tables:dtype=int8")
    assert [layer.advice for layer in report.layers if layer.advice] == []


@pytest.mark.parametrize(
    ("quantizer", "is_packed"),
    [
        (lambda x: tf.where(x > 0, 1.0, -1.0), True),
        (lambda x: tf.cast(x >= 0.5, tf.float32), True),
        (lambda x: tf.concat([lce_convert.ste_sign(x), lce_convert.ste_sign(x - 1)], -1), True),
        (lambda x: tf.round(3 * tf.clip_by_value(x, 0, 1)), True),
        (tf.sign, True),
        (tf.tanh, False),
    ],
)
def test_inspect_and_convert_agree_on_what_can_be_packed(quantizer, is_packed):
    model = chain((8, 8, 32), K.Lambda(quantizer), Q.QuantConv2D(64, 3, name="conv", **WEIGHTS))
    content = stock(model, 1)
    (advice,) = (x.advice for x in lce_convert.inspect(content).layers if x.name == "conv")
    assert ("binary, but not packed" if is_packed else "input is not binarized") in advice
    assert ("LceBconv2d" in count_ops(convert(content))) == is_packed
