"""Files that some runtime would get wrong, but for a known fault of their target."""

import functools
import math

import numpy as np
import pytest
import tensorflow as tf
from networks import (
    BINARY,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    lce,
    lq,
    needs_lce,
    noise,
    trained,
)

import lce_convert
from lce_convert import Interpreter, flatbuffer
from lce_convert.targets.lce.tensor_table import MovingTensorTable
from lce_convert.testing import count_ops, trace

pytestmark = pytest.mark.oldest

DEEP = {
    "dense": lambda: [
        K.Input((64, 64, 3)),
        K.Conv2D(20, 3),
        K.Flatten(),
        Q.QuantDense(10, **BINARY),
    ],
    "padded": lambda: [K.Input((4, 4, 3072)), Q.QuantConv2D(2, 7, padding="same", **BINARY)],
    "long": lambda: [
        K.Input((4300, 3)),
        Q.QuantConv1D(2, 2100, dilation_rate=2, activation="relu", **BINARY),
    ],
}


@pytest.mark.parametrize("name", DEEP)
def test_no_filter_is_too_deep_for_lce_on_arm(name):
    model = trained(tf.keras.Sequential([*DEEP[name](), K.BatchNormalization()]))
    content = convert(model, strict=True)
    filters = [
        op.input(1) for op in flatbuffer.read(content).operators() if op.code == "LceBconv2d"
    ]
    assert max(128 * math.ceil(math.prod(w.shape[1:]) / 4) for w in filters) < 65_024
    assert_matches(model, content, calls=3, misses=1)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [K.Dense(32), K.PReLU()],
        lambda: [K.Lambda(lambda x: x * tf.round(x)), K.Permute((2, 1))],
        lambda: [K.Lambda(lambda x: x * tf.round(x) + x * tf.floor(x))],
    ],
)
def test_no_negative_zero_reaches_a_sign(rng, layers):
    model = chain((32, 32), *layers(), Q.QuantDense(8, **BINARY))
    file = flatbuffer.read(convert(model))
    signs = {op.input(0) for op in file.operators() if op.code == "LceQuantize"}
    taps = file.signatures["serving_default"].expose(signs)
    x = rng.choice(np.float32([-0.0, 0.25, -0.25, -1, 1]), (1, 32, 32))
    for xnnpack in (True, False):
        results = Interpreter(flatbuffer.write(file), use_xnnpack=xnnpack).run(x)
        zeros = np.concatenate([results[tap][results[tap] == 0] for tap in taps])
        assert zeros.size
        assert not np.signbit(zeros).any()


def read_twice():
    image = K.Input((4, 4, 3))
    x = K.Dense(32)(image)
    x += K.BatchNormalization()(Q.QuantConv2D(32, 3, padding="same", **BINARY)(x))
    heads = K.ReLU()(K.BatchNormalization()(K.Flatten()(x))), K.GlobalAvgPool2D()(x)
    return tf.keras.Model(image, [K.Dense(4)(head) for head in heads])


class ScaledCell(K.Layer):
    state_size = 32

    def build(self, shape):
        self.kernel = self.add_weight("kernel", (shape[-1] + 32, 32))

    def call(self, x, states):
        signs = lq.math.sign(tf.concat([x, *states], -1))
        y = (signs @ lq.math.sign(self.kernel)) * 0.1
        return y, [y]


@pytest.mark.parametrize("target", ["lce", "builtin"])
@pytest.mark.parametrize(
    "build",
    [
        read_twice,
        lambda: chain((8, 8, 8), K.Conv2D(16, (1, 3), strides=2, padding="same")),
        lambda: chain((12, 9, 8), K.DepthwiseConv2D(2, strides=4, padding="same")),
        lambda: chain((4, 32), K.RNN(ScaledCell())),
    ],
)
def test_right_on_every_setting(build, target):
    model = trained(build())
    assert_matches(model, convert(model, target=target))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x + np.float32([1])) @ tf.ones((2, 3)) + [1, 2, 3], (1, 2)),
        (lambda x: x @ [[2.0, 3.0]] @ np.arange(8, dtype="f").reshape(2, 4), (4, 4, 1)),
        (lambda x: tf.math.top_k(x, np.int64(3)).values, (1, 8)),
    ],
)
def test_what_tensorflows_own_fusions_break(function, shape):
    model = trace(function, shape)
    assert lce_convert.verify(model, convert(model)).error < 1e-5


def test_int8_only_is_honoured_for_builtin_ops(rng):
    model = chain((6, 6, 8), K.Conv2D(32, 1), Q.QuantConv2D(8, 3, name="binary", **BINARY))
    converter = lce_convert.Converter(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (noise(model, rng) for _ in range(4))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    assert "LceBconv2d" in count_ops(converter.convert())
    converter.target = "builtin"
    with pytest.raises(lce_convert.ConversionError, match="layer 'binary' stays float"):
        converter.convert()


def test_a_negative_zero_at_the_input_is_cleared():
    content = convert(chain((32,), Q.QuantDense(8, **BINARY)))
    assert [op.code for op in flatbuffer.read(content).operators()][:1] == ["ADD"]


def test_sums_of_planes_that_are_zero_stay_zero():
    first = Q.QuantConv2D(32, 3, **{**BINARY, "input_quantizer": lq.quantizers.DoReFa(2)})
    model = chain((8, 8, 32), first, Q.QuantConv2D(8, 3, **BINARY))
    content = convert(model, verify=False, strict=True)
    assert_matches(model, content, make=lambda *_: [np.zeros((1, 8, 8, 32), "f")], calls=1)


def test_a_threshold_lies_where_its_quantizer_jumps():
    """This one gives -1 up to about 6e-8, since 0.5 and so little are 0.5."""
    gain, quantizer = np.float32(np.arange(64) >= 8), lq.quantizers.DoReFa(1, mode="weights")
    layer = Q.QuantDense(32, **{**BINARY, "input_quantizer": quantizer})
    model = chain((64,), K.Lambda(lambda x: x * gain + 2e-8), layer)
    assert_matches(model, convert(model, verify=False, strict=True))


@pytest.mark.parametrize("bits", [2, 3, 6])
def test_a_fake_quant_keeps_its_width(bits):
    model = trace(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 1, bits), (1, 512))
    x = np.linspace(-1.2, 1.2, 512, dtype="f")[None]
    got = Interpreter(convert(model)).predict(x)
    np.testing.assert_allclose(got, model(tf.constant(x)), atol=1e-6)


@pytest.mark.parametrize("bits", [3, 4, 8])
def test_an_activation_may_have_a_range_for_each_channel(bits, rng):
    top, x = np.linspace(1, 3, 64, dtype="f"), rng.normal(size=(4, 64)).astype("f")
    quantize = tf.quantization.fake_quant_with_min_max_vars_per_channel
    model = trace(lambda x: quantize(x, -top / 2, top, bits), x.shape)
    got = Interpreter(convert(model, verify=True)).predict(x)
    np.testing.assert_allclose(got, model(tf.constant(x)), atol=1e-6)


@needs_lce
def test_lces_table_of_tensors_does_not_move_in_the_first_call(rng):
    """With these counts of tensors, the scratch of the last convolution nearly fills the table."""
    for count in range(110, 113):
        model = flatbuffer.read(convert(ends_in_a_convolution()))
        subgraph, out = model.subgraphs[0], flatbuffer.Emitter()
        last = subgraph.operators.pop()
        for _ in range(count - len(subgraph.tensors()) - 2):
            last.inputs[0] = out.op("ABS", [last.input(0)], last.input(0).twin())
        subgraph.operators += [*out.operators, last]
        MovingTensorTable().finish(model, None)
        content = flatbuffer.write(model)
        assert len(flatbuffer.read(content).subgraphs[0].as_read[0]) > 112
        interpreter, x = (
            lce.testing.Interpreter(content),
            rng.normal(size=(1, 8, 8, 32)).astype("f"),
        )
        np.testing.assert_array_equal(interpreter.predict(x), interpreter.predict(x))


@functools.cache
def ends_in_a_convolution():
    return chain((8, 8, 32), Q.QuantConv2D(8, 1, **BINARY), K.Conv2D(4, 3, 2))
