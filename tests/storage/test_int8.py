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
    error,
    lce,
    needs_lce,
    noise,
    residual_cnn,
    small_cnn,
    trained,
)

import lce_convert
from lce_convert import Converter, Interpreter, flatbuffer
from lce_convert.testing import count_ops, trace


def fake_quant(limit=4.0):
    return K.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -limit, limit))


def types(content, code):
    return [
        (op.input(0).dtype, op.output.dtype)
        for op in flatbuffer.read(content).operators()
        if op.code == code
    ]


def assert_no_needless_pairs(content):
    subgraph = flatbuffer.read(content).subgraphs[0]
    writers = subgraph.writers()
    pairs = {
        (writers[op.input(0)].code, op.code) for op in subgraph.operators if op.input(0) in writers
    }
    assert not pairs & {
        ("QUANTIZE", "DEQUANTIZE"),
        ("DEQUANTIZE", "QUANTIZE"),
        ("DEQUANTIZE", "LceQuantize"),
        ("LceBconv2d", "QUANTIZE"),
    }


@pytest.mark.oldest
def test_weights_only_on_lce_with_and_without_xnnpack():
    model = chain(
        (9, 9, 64),
        K.Conv2D(128, 3),
        K.DepthwiseConv2D(3),
        K.Conv2DTranspose(16, 2),
        K.Flatten(),
        K.Dense(64),
    )
    content = convert(model, "quantize", target="lce")
    assert len(content) < 0.28 * len(convert(model))
    assert_matches(model, content, tolerance=0.02)


def test_optimizations_mean_quantize():
    converter = Converter.from_keras_model(model := residual_cnn())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    assert converter.convert() == convert(model, "default,quantize")


def test_stock_float16_is_honoured():
    converter = Converter.from_keras_model(model := residual_cnn())
    converter.optimizations, converter.target_spec.supported_types = (
        [tf.lite.Optimize.DEFAULT],
        [tf.float16],
    )
    assert ("float16", "float32") in types(converter.convert(), "DEQUANTIZE")
    assert converter.verify().top1_agreement > 0.8
    assert len(converter.convert()) < len(convert(model))


@pytest.mark.oldest
def test_calibrated_activations_meet_the_binary_ops_in_int8(rng):
    converter = Converter.from_keras_model(model := residual_cnn())
    (x,) = noise(model, rng, 16)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in x)
    content = converter.convert(verify=False)
    assert types(content, "LceQuantize") == [("int8", "int32")] * 3
    assert types(content, "LceBconv2d") == [("int32", "int8")] * 3
    assert_no_needless_pairs(content)
    assert_matches(model, content, tolerance=0.2)
    assert (
        sum("rounded to int8 before the sign" in d.reason for d in converter.report.declines) == 3
    )
    assert [layer.name for layer in converter.report.layers if layer.bytes > 1000] == [
        "stem",
        "block0",
        "block1",
        "block2",
        "head",
    ]


def test_a_small_negative_value_keeps_its_sign(rng):
    model = chain(
        (1,), K.Dense(32, use_bias=False, kernel_initializer="ones"), Q.QuantDense(1, **BINARY)
    )
    model.layers[-1].kernel.assign(np.ones((32, 1)))
    model.layers[0].kernel.assign(np.full((1, 32), 1.0))
    samples = np.array([[100], [-100], [3000], [-3000]], "f") / 3000
    content = convert(model, "default,quantize", data=samples, inference_input_type=tf.int8)
    interpreter = Interpreter(content)
    assert types(content, "LceQuantize") == [("int8", "int32")]
    steps = np.array([[-1], [0], [1]]) + interpreter.input_zero_points[0]
    assert interpreter.predict(steps.astype("int8")).ravel().round().tolist() == [-32, 32, 32]


def test_signs_after_an_int8_layer_are_not_biased_upwards(rng):
    model = trained(chain((64,), K.Dense(256), K.BatchNormalization(), Q.QuantDense(1, **BINARY)))
    model.layers[-1].kernel.assign(np.ones((256, 1)))
    model.layers[1].gamma.assign(np.r_[0, np.ones(255)])
    (x,) = noise(model, rng, 500)
    content = convert(model, "default,quantize", data=x)
    assert abs(np.mean(Interpreter(content).predict(x) - model(x))) < 0.4


@pytest.mark.parametrize("target", ["lce", "builtin"])
@pytest.mark.parametrize(
    "passes", ["default,quantize", "default,cluster:clusters=64,palettize,quantize"]
)
def test_combinations_with_samples(rng, passes, target):
    (x,) = noise(model := residual_cnn(), rng, 8)
    content = convert(model, passes, data=x, target=target, max_loss=100)
    assert error(Interpreter(content).predict(x), model(x)) < 0.25
    assert ("int8", "int8") in types(content, "CONV_2D")


def test_samples_with_tables_and_a_recurrent_layer(rng):
    model = chain((6,), K.Embedding(500, 32), K.LSTM(32), K.Dense(64), dtype="int32")
    content = convert(model, "default,quantize", data=rng.integers(0, 500, (16, 6)), tolerance=0.1)
    assert len(content) < 0.45 * len(convert(model))


def test_a_zero_padded_layer_keeps_its_float_output(rng):
    model = trained(
        chain((6, 6, 32), Q.QuantConv2D(32, 3, padding="same", **BINARY), K.Conv2D(8, 1))
    )
    content = convert(model, "default,quantize", data=noise(model, rng, 256))
    assert types(content, "LceBconv2d") == [("int32", "float32")]
    assert_matches(model, content, tolerance=0.1)


def fake_quantized():
    binary = [Q.QuantConv2D(32, 3, padding="same", pad_values=1.0, **BINARY) for _ in "12"]
    layers = (
        fake_quant(),
        binary[0],
        K.BatchNormalization(),
        fake_quant(),
        binary[1],
        K.BatchNormalization(),
        fake_quant(),
    )
    return trained(chain((6, 6, 32), *layers))


@pytest.mark.oldest
@pytest.mark.parametrize("ends", [tf.float32, tf.int8])
@needs_lce
def test_fake_quant_models_convert_as_with_lce(rng, ends):
    model, options = fake_quantized(), {"inference_input_type": ends, "inference_output_type": ends}
    ours, theirs = (package.convert_keras_model(model, **options) for package in (lce_convert, lce))
    assert count_ops(ours) == count_ops(theirs)
    mine, peer = Interpreter(ours), lce.testing.Interpreter(theirs)
    for name in (
        "input_types",
        "output_types",
        "input_zero_points",
        "output_zero_points",
        "input_scales",
    ):
        assert (
            getattr(mine, name) == pytest.approx(getattr(peer, name))
            if "scale" in name and ends == tf.int8
            else getattr(mine, name) == getattr(peer, name)
        )
    x = (noise(model, rng, 4)[0] * (30 if ends == tf.int8 else 1)).astype(ends.name)
    assert error(mine.predict(x).astype("f"), peer.predict(x).astype("f")) < 0.01
    assert lce_convert.verify(model, ours, lossy=True).error < 0.01


def test_fake_quantized_float_layers_compute_in_int8():
    weights = {
        "kernel_quantizer": lambda w: tf.quantization.fake_quant_with_min_max_vars(
            w, -0.5, 0.5, narrow_range=True
        )
    }
    model = chain(
        (6, 6, 3),
        fake_quant(),
        Q.QuantConv2D(32, 3, **weights),
        fake_quant(),
        Q.QuantConv2D(8, 3, **BINARY),
        fake_quant(64),
    )
    content = convert(model, tolerance=0.2)
    assert types(content, "CONV_2D") == [("int8", "int8")]
    assert_no_needless_pairs(content)


@pytest.mark.parametrize("ends", ["int8", "uint8"])
def test_a_default_range_gives_integer_ends(ends):
    with pytest.warns(lce_convert.ConversionWarning, match="latency only"):
        content = lce_convert.convert_keras_model(
            small_cnn(),
            experimental_default_int8_range=(-3, 3),
            inference_input_type=ends,
            inference_output_type=ends,
        )
    interpreter = Interpreter(content)
    assert interpreter.predict(np.zeros((1, 12, 12, 3), ends)).dtype == ends
    assert interpreter.input_scales == [pytest.approx(6 / 255)]
    assert types(content, "CONV_2D") == [("int8", "int8")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference_input_type": tf.int8}, "need ranges"),
        ({"inference_output_type": tf.int16}, "Choose from"),
        ({"experimental_default_int8_range": (3, -3)}, "a low and a high"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(lce_convert.UsageError, match=message):
        lce_convert.convert_keras_model(chain((4,), K.Dense(2)), **options)


def test_int8_only_refuses_an_op_that_stays_float(rng):
    converter = Converter(chain((4,), K.Dense(4), K.Lambda(tf.sin, name="wave")))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = rng.normal(size=(4, 4))
    with pytest.raises(lce_convert.ConversionError, match="SIN in layer 'wave'"):
        converter.convert()


def calibrated(model, rng):
    content = convert(model, "default,quantize", data=noise(model, rng, 64))
    assert_no_needless_pairs(content)
    return content


def test_floats_that_are_only_moved_are_not_rounded(rng):
    x = K.Input((32,))
    joined = K.Concatenate()([x, K.BatchNormalization()(Q.QuantDense(32, **BINARY)(x))])
    model = trained(tf.keras.Model(x, Q.QuantDense(32, **BINARY)(joined)))
    assert_matches(model, calibrated(model, rng))


def test_rounding_that_reaches_a_sign_through_a_concatenation_is_reported(rng):
    x = K.Input((32,))
    joined = K.Concatenate()([x, K.Dense(32)(x)])
    with pytest.warns(lce_convert.ConversionWarning, match="before 1 of the signs"):
        calibrated(tf.keras.Model(x, Q.QuantDense(32, **BINARY)(joined)), rng)


def test_inputs_that_cannot_share_a_scale_are_joined_in_float(rng):
    x = K.Input((32,))
    y = K.Dense(32, "tanh")(x)
    joined = K.Concatenate()([y, K.Dense(8, "softmax")(y), x])
    model = tf.keras.Model(x, [joined, K.Maximum()([y, x])])
    content = calibrated(model, rng)
    assert set(types(content, "FULLY_CONNECTED")) == {("int8", "int8")}
    assert_matches(model, content, tolerance=0.05)


def test_a_table_that_is_also_a_kernel_is_stored_once_as_int8(rng):
    table = tf.constant(rng.normal(size=(500, 64)).astype("f"))
    tied = trace(
        lambda ids: tf.matmul(tf.gather(table, ids), table, transpose_b=True),
        tf.TensorSpec([4], tf.int32),
    )
    assert len(convert(tied, "quantize", tolerance=0.02)) < 0.35 * 500 * 64 * 4


def test_the_largest_weight_stays_finite(rng):
    kernel = rng.normal(size=(64, 64)).astype("f")
    kernel[0, 0] = np.finfo("f").max
    content = convert(trace(lambda x: x @ kernel, (1, 64)), "quantize")
    assert len(content) < kernel.nbytes / 2
    y = Interpreter(content).predict(np.eye(1, 64, dtype="f"))
    np.testing.assert_allclose(y[0, 0], kernel[0, 0], rtol=1e-3)


def joined_head(features):
    boxes = K.Conv2D(4, 1, activation="sigmoid")(features) * 416.0
    return K.Reshape((-1, 7))(
        K.Concatenate()([boxes, K.Conv2D(3, 1, activation="sigmoid")(features)])
    )


def single_head(features):
    y = (layer := K.Conv2D(7, 1))(features)
    layer.kernel.assign(layer.kernel * np.float32([400] * 4 + [1] * 3))
    return y


@pytest.mark.parametrize("head", [joined_head, single_head])
def test_scores_are_kept_apart_from_boxes(rng, head):
    image = K.Input((16, 16, 3))
    stem = K.Conv2D(32, 3, 2, activation="relu", name="stem")(image)
    model = tf.keras.Model(image, head(K.Conv2D(32, 1, activation="relu")(stem)))
    (x,) = noise(model, rng, 32)
    converter = lce_convert.Converter(model)
    converter.passes, converter.representative_dataset = "quantize", x
    got, want = Interpreter(converter.convert()).predict(x), model(x).numpy()
    assert np.abs(got - want)[..., 4:].max() < 0.05 * np.abs(want[..., 4:]).max()
    assert converter.report.layers[0].computed == "conv_2d int8"
    assert any("differ too much" in each.reason for each in converter.report.declines)
