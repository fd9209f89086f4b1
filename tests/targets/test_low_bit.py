"""Layers beyond Larq's one-bit Dense and Conv: more levels, other spellings, other places."""

import keras
import numpy as np
import pytest
import qkeras
import tensorflow as tf
from networks import (
    BINARY,
    WEIGHTS,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    lq,
    needs_lce,
    noise,
    trained,
)

import lce_convert
from lce_convert import Interpreter, flatbuffer
from lce_convert.common.arrays import as_signs, unpack_bits
from lce_convert.testing import count_ops, trace

DoReFa, SteTern = lq.quantizers.DoReFa, lq.quantizers.SteTern


def converted(model, **settings):
    converter = lce_convert.Converter(model)
    vars(converter).update(settings)
    content = converter.convert()
    assert converter.verify().is_telling
    return content, converter.report


def with_zeros(model, rng):
    return [x * (rng.random(x.shape) < 0.8) for x in noise(model, rng)]


@pytest.mark.parametrize(
    ("inputs", "kernel", "products", "planes"),
    [
        (DoReFa(2), "ste_sign", 2, 1),
        (DoReFa(4), "ste_sign", 4, 1),
        (tf.sign, "ste_sign", 2, 1),
        ("ste_sign", DoReFa(3, "weights"), 3, 3),
        (DoReFa(2, "weights"), DoReFa(2, "weights"), 4, 2),
        (SteTern(0.3), SteTern(0.03), 4, 2),
    ],
)
def test_few_levels_become_planes_that_are_stored_once(inputs, kernel, products, planes):
    layer = Q.QuantConv2D(64, 3, padding="same", input_quantizer=inputs, kernel_quantizer=kernel)
    model = trained(chain((5, 5, 64), layer))
    content, _ = converted(model, strict=True)
    convs = [op for op in flatbuffer.read(content).operators() if op.code == "LceBconv2d"]
    assert (len(convs), len({op.input(1).data.ctypes.data for op in convs})) == (products, planes)
    assert_matches(model, content, with_zeros)


@pytest.mark.parametrize(("width", "bias", "products"), [(32, 0, 3), (32, 1, 2), (33, 0, 2)])
def test_a_sign_that_no_zero_can_reach_is_one_plane(width, bias, products):
    first = Q.QuantDense(32, **BINARY)
    last = Q.QuantDense(8, input_quantizer=tf.sign, **WEIGHTS)
    model = chain((width,), first, K.Lambda(lambda x: x + bias), last)
    content, _ = converted(model, strict=True)
    assert count_ops(content)["LceBconv2d"] == products
    assert_matches(model, content)


@pytest.mark.parametrize(
    ("inputs", "kernel"),
    [
        ("binary()", "binary()"),
        ("binary(use_01=1)", "binary(alpha='auto')"),
        ("ternary(alpha=1)", "ternary()"),
        ("quantized_relu(2)", "quantized_bits(2,0,1)"),
        ("quantized_tanh(2)", "binary(alpha=1)"),
    ],
)
def test_qkeras(inputs, kernel):
    conv = qkeras.QConv2D(32, 3, kernel_quantizer=kernel, name="conv")
    model = trained(chain((6, 6, 32), qkeras.QActivation(inputs), conv))
    content, report = converted(model, strict=True)
    assert [layer.stored for layer in report.layers if layer.name == "conv"] == [
        "1 bit" if "binary" in kernel else "2 bits"
    ]
    assert_matches(model, content)


def test_a_custom_keras_3_layer():
    def binarize(x):
        clipped = keras.ops.clip(x, -1, 1)
        return clipped + keras.ops.stop_gradient(keras.ops.where(x >= 0, 1.0, -1.0) - clipped)

    class BinaryDense(keras.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(shape=(shape[-1], 64), initializer="random_normal")

        def call(self, x):
            return binarize(x) @ keras.ops.sign(self.kernel)

    model = keras.Sequential([keras.Input((64,)), BinaryDense()])
    assert count_ops(converted(model, strict=True)[0])["LceBconv2d"] == 1


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [(2, 2, "valid"), (3, 2, "same"), (4, (1, 3), "same"), ((1, 3), 2, "valid")],
)
def test_a_transposed_convolution(size, strides, padding):
    model = chain((4, 5, 64), Q.QuantConv2DTranspose(32, size, strides, padding, **BINARY))
    content, _ = converted(model, strict=True)
    assert "TRANSPOSE_CONV" not in count_ops(content)
    assert_matches(model, content)


class BinaryLstmCell(K.Layer):
    state_size = (64, 64)

    def build(self, shape):
        self.forward, self.recurrent = (Q.QuantDense(256, **BINARY) for _ in "12")

    def call(self, x, states):
        gates = (self.forward(x) + self.recurrent(states[0])) * 0.1 + 0.01
        into, forget, new, out = tf.split(gates, 4, -1)
        cell = tf.sigmoid(forget) * states[1] + tf.sigmoid(into) * tf.tanh(new)
        return (y := tf.sigmoid(out) * tf.tanh(cell)), (y, cell)


@pytest.mark.parametrize("saved", [False, True])
def test_the_delegate_target_packs_inside_a_loop(tmp_path, saved):
    source = model = chain((5, 64), K.RNN(BinaryLstmCell(), name="lstm"))
    if saved:
        model.save(source := tmp_path / "m")
    assert "--target delegate" in converted(source)[1].layers[0].advice
    content, report = converted(source, target="delegate", strict=True)
    assert (report.layers[0].name, report.layers[0].stored) == ("lstm", "1 bit")
    assert len(content) < 12_000
    assert "Larq" not in report.runtime
    assert Interpreter(content, use_indirect_bgemm=True).runtime == "litert"
    assert_matches(model, content)


def test_the_delegate_target_packs_inside_a_branch(rng):
    kernels = [tf.Variable(as_signs(rng.random((64, 64)) < 0.5)) for _ in "12"]

    def either(x):
        return tf.cond(x[0, 0] > 0, *(lambda w=w: lq.math.sign(x) @ w for w in kernels))

    content, _ = converted(trace(either, (1, 64)), target="delegate", strict=True)
    assert (count_ops(content)["LceBconv2d"], len(content) < 6000) == (2, True)


def test_the_delegate_target_packs_beside_any_number_of_nodes_and_edges(rng):
    message, update = (Q.QuantDense(128, **BINARY) for _ in "12")

    def graph_network(nodes, edges):
        sent = message(tf.gather(nodes, edges[:, 0]))
        return update(tf.math.unsorted_segment_sum(sent, edges[:, 1], tf.shape(nodes)[0]))

    model = trace(graph_network, tf.TensorSpec((None, 128)), tf.TensorSpec((None, 2), tf.int32))
    content = convert(model, target="delegate", batch_size="dynamic", strict=True)
    assert len(content) < 10_000
    interpreter = Interpreter(content)
    for nodes, edges in ((5, 9), (20, 80), (3, 2)):
        x = rng.normal(size=(nodes, 128)).astype("f"), rng.integers(0, nodes, (edges, 2), np.int32)
        (got,) = interpreter.run(list(x)).values()
        np.testing.assert_array_equal(got, model(*map(tf.constant, x)))


def test_the_delegate_target_needs_no_workaround():
    layers = (Q.QuantConv2D(64, 5, padding="same", groups=2, **BINARY) for _ in "12")
    model = chain((4, 4, 64), *layers)
    content, _ = converted(model, target="delegate")
    assert count_ops(content) == {"LceQuantize": 1, "LceBconv2d": 2}
    assert_matches(model, content)


@needs_lce
def test_a_final_sign_can_be_stripped_or_returned_as_bits(rng):
    from larq_compute_engine.mlir.python.util import strip_lcedequantize_ops

    layers = Q.QuantDense(40, **BINARY), K.BatchNormalization(), lq.quantizers.SteSign()
    model = trained(chain((64,), *layers))
    (x,) = noise(model, rng)
    bits, _ = converted(model, inference_output_type="bits")
    for content in (bits, strip_lcedequantize_ops(converted(model)[0])):
        words = Interpreter(bytes(content)).predict(x)
        np.testing.assert_array_equal(as_signs(unpack_bits(words, 40)), model(x))
    with pytest.raises(lce_convert.UsageError, match="no output is a sign"):
        convert(chain((64,), layers[0]), inference_output_type="bits")


@pytest.mark.parametrize(
    ("quantizer", "code", "words"),
    [
        (lambda x: x / tf.sqrt(x * x + 1e-30), "unknown-spelling", "Sqrt"),
        (
            lambda x: tf.cast(tf.cast(x > 0, tf.int32) * 2 - 1, tf.float32),
            "unknown-spelling",
            "Cast",
        ),
    ],
)
def test_no_low_bit_layer_stays_float_in_silence(quantizer, code, words):
    kernel = DoReFa(3, "weights")
    layer = Q.QuantDense(64, input_quantizer=quantizer, kernel_quantizer=kernel, name="low")
    model = chain((64,), K.Dense(64), layer)
    assert code in [each.code for each in converted(model)[1].diagnostics]
    with pytest.raises(lce_convert.ConversionError, match=f"'low' stayed float.*{words}"):
        convert(model, strict=True)


def test_few_values_from_a_table_or_unevenly_spaced_are_reported_too(rng):
    table = chain((4,), K.Embedding(50, 32), Q.QuantDense(64, **WEIGHTS), dtype="int32")
    table.layers[0].set_weights([rng.choice([-1, 1], (50, 32))])
    uneven = chain((64,), Q.QuantDense(8, input_quantizer="ste_sign", use_bias=False))
    uneven.set_weights([rng.choice([-1, 0.07, 0.9], (64, 8))])
    for model, words in ((table, "in the way are GatherV2"), (uneven, "unevenly spaced")):
        assert any(words in each.cause for each in converted(model)[1].diagnostics)


@pytest.mark.parametrize("activation", ["relu", "tanh", "hard_sigmoid", "softmax"])
def test_a_float_input_is_no_miss(activation):
    model = chain((64,), K.Dense(32, activation), Q.QuantDense(64, **WEIGHTS))
    assert not converted(model, strict=True)[1].warnings


def test_a_product_of_two_signs_gets_a_row():
    pair = [K.Input((4, 32)) for _ in "12"]
    scores = K.Dot(2, name="attention")([lq.math.sign(x) for x in pair])
    (row,) = [x for x in converted(tf.keras.Model(pair, scores), strict=True)[1].layers if x.advice]
    assert (row.name, "computed in float" in row.advice) == ("attention", True)


def test_recurrent_layers_have_names_and_the_overhead_its_parts():
    layers = K.LSTM(16, return_sequences=True, name="first"), K.GRU(16, name="second")
    _, report = converted(chain((5, 8), *layers))
    assert [layer.name for layer in report.layers] == ["first", "second"]
    assert sum(report.overhead_parts.values()) == report.overhead
    assert min(report.overhead_parts.values()) > 0


CHOICES = {
    "mean": lambda x: tf.where(x >= tf.reduce_mean(x, (1, 2), keepdims=True), 1.0, -1.0),
    "neighbours": lambda x: tf.cast(x > tf.nn.avg_pool2d(x, 3, 1, "SAME"), "float32") * 2 - 1,
    "band": lambda x: tf.where((x < -0.3) | (x > 0.8), 0.5, -2.0),
    "argmax": lambda x: tf.one_hot(tf.argmax(x, -1), 32),
}


@pytest.mark.parametrize("target", ["lce", "litert"])
@pytest.mark.parametrize("name", CHOICES)
def test_a_choice_between_two_numbers_is_binary_whatever_decides_it(name, target):
    layer = Q.QuantConv2D(32, 3, padding="same", **WEIGHTS)
    model = chain((6, 6, 32), K.Lambda(CHOICES[name]), layer)
    content, _ = converted(model, strict=True, target=target)
    assert len(content) < (5000 if target == "lce" else 14_000)
    assert_matches(model, content)


def test_a_bool_input_is_binary(rng):
    layers = K.Lambda(lambda x: tf.where(x, 1.0, -1.0)), Q.QuantDense(64, **WEIGHTS)
    model, x = chain((128,), *layers, dtype="bool"), rng.random((4, 128)) < 0.5
    content, _ = converted(model, strict=True)
    assert count_ops(content)["LceBconv2d"] == 1
    np.testing.assert_array_equal(Interpreter(content).predict(x), model(x))


def clamped(x, low, high):
    x = tf.where(x > high, high, x)
    return tf.where(x < low, low, x)


def test_thresholds_pass_a_clamp_of_two_selects():
    def block():
        clamp = K.Lambda(lambda x: clamped(x, -1.0, 1.0))
        return clamp, Q.QuantConv2D(32, 3, **BINARY), K.BatchNormalization()

    model = trained(chain((8, 8, 32), *block(), *block(), *block()))
    content, _ = converted(model, strict=True)
    ops = count_ops(content)
    assert (ops["LceQuantize"], ops["SELECT_V2"]) == (1, 0)
    assert_matches(model, content)


@pytest.mark.parametrize("clip", [clamped, tf.clip_by_value])
@pytest.mark.parametrize("rounds_first", [False, True])
def test_round_and_clip_in_either_order(clip, rounds_first):
    def quantizer(x):
        return clip(tf.round(x * 2), -2.0, 1.0) if rounds_first else tf.round(clip(x, -2.0, 1.0))

    model = chain((6, 6, 32), K.Lambda(quantizer), Q.QuantConv2D(32, 3, **WEIGHTS))
    content, _ = converted(model, strict=True)
    assert count_ops(content)["LceBconv2d"] == 2
    assert_matches(model, content)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_model_that_keras_3_has_quantized(mode, rng):
    model = keras.Sequential([keras.Input((64,)), *map(keras.layers.Dense, (32, 10))])
    model.quantize(mode)
    x = rng.normal(size=(8, 64)).astype("f")
    np.testing.assert_allclose(Interpreter(converted(model)[0]).predict(x), model(x), atol=1e-4)
