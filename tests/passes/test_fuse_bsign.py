import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, assert_matches, chain, convert, lq

import lce_convert
from lce_convert.testing import check_pass, count_ops, rewrite, trace

EDGES = np.array([[-2, -0.5, -1e-20, -0.0, 0, 1e-20, 0.49999997, 0.5, 0.50000006, 1, 7, -1]], "f")
SIGN = "%0 = Bsign(x)\nreturn %0"
STRICT = "%0 = Greater(x, 0)\n%1 = Bsign(%0)\nreturn %1"


def hinted(function):
    def quantizer(x):
        hint = tf.compat.v1.lite.OpHint("larq.bsign")
        return hint.add_output(function(hint.add_input(x)))

    return quantizer


def odd_sign(x):
    shifted = x + 1e-35
    return shifted / tf.abs(shifted)


def patched_sign(x):
    sign = tf.sign(x)
    return tf.where(tf.equal(sign, 0), tf.ones_like(x), sign)


def exact(function):
    model = trace(lambda x: function(x), EDGES.shape)
    content = convert(model)
    np.testing.assert_array_equal(
        lce_convert.Interpreter(content).predict(EDGES), model(tf.constant(EDGES))
    )
    return check_pass(model, "fuse_bsign")


@pytest.mark.parametrize(
    ("function", "after"),
    [
        (lq.quantizers.ste_sign, SIGN),
        (lq.quantizers.approx_sign, SIGN),
        (lq.quantizers.swish_sign, SIGN),
        (lce_convert.ste_sign, SIGN),
        (hinted(lq.math.sign), SIGN),
        (hinted(odd_sign), SIGN),
        (patched_sign, SIGN),
        (lambda x: tf.sign(x) + (1 - tf.abs(tf.sign(x))), SIGN),
        (lambda x: tf.cast(x >= 0, tf.float32) - tf.cast(x < 0, tf.float32), SIGN),
        (lambda x: tf.where(tf.abs(x) > 0, tf.sign(x), -1.0), STRICT),
        (lambda x: tf.where(x >= 0, 1.0, -1.0), SIGN),
        (lambda x: tf.where(x < 0, -tf.ones_like(x), tf.ones_like(x)), SIGN),
        (lambda x: 2 * tf.cast(x >= 0, tf.float32) - 1, SIGN),
        (lambda x: tf.where(x > 0, 1.0, -1.0), STRICT),
        (lambda x: tf.sign(tf.sign(x) - 0.1), STRICT),
        (
            lq.quantizers.ste_heaviside,
            "%0 = Greater(x, 0)\n%1 = Bsign(%0)\n%2 = Mul(%1, 0.5)\n%3 = AddV2(%2, 0.5)\nreturn %3",
        ),
        (
            lq.quantizers.DoReFa(1),
            "%0 = Greater(x, 0.5)\n%1 = Bsign(%0)\n%2 = Mul(%1, 0.5)\n%3 = AddV2(%2, 0.5)\nreturn "
            "%3",
        ),
        (lambda x: lq.math.sign(tf.nn.relu(x)), "%0 = Relu(x)\n%1 = Bsign(%0)\nreturn %1"),
    ],
)
def test_each_spelling_becomes_one_op_with_the_same_edges(function, after):
    assert exact(function).after == after


@pytest.mark.parametrize(
    "function",
    [
        tf.sign,
        lambda x: tf.sign(tf.sign(x) + 0.0),
        lq.quantizers.SteTern(),
        lq.quantizers.DoReFa(2),
        lambda x: tf.sign(tf.sign(x) + 2),
        lambda x: tf.where(tf.equal(x, 7), -1.0, tf.sign(x)),
    ],
)
def test_look_alikes_are_left_alone(function):
    result = check_pass(trace(lambda x: function(x), EDGES.shape), "fuse_bsign", data=EDGES)
    assert "Bsign" not in result.after


def test_the_straight_through_idiom():
    model = trace(lambda x: x + tf.stop_gradient(lq.math.sign(x) - x), [4])
    assert check_pass(model, "fuse_bsign").after == SIGN


def test_a_sign_needs_no_division_by_the_largest_value():
    model = trace(lambda x: tf.sign(tf.nn.relu(x / tf.reduce_max(tf.abs(x)))) * 2 - 1, [1, 64])
    assert check_pass(model, "fuse_bsign").after == STRICT


def test_a_step_that_is_not_quite_at_zero_keeps_its_division():
    model = trace(lambda x: lq.quantizers.DoReFa(1, "weights")(x), [1, 64])
    assert "DivNoNan" in (after := check_pass(model, "fuse_bsign").after)
    assert "Bsign" in after


def test_zero_can_be_taken_for_one_at_a_loss():
    model = trace(lambda x: (tf.sign(x), lq.quantizers.SteTern()(x)), [1, 64])
    converter = lce_convert.Converter(model)
    converter.passes = "fuse_bsign:zero_is_positive"
    sign, ternary = lce_convert.Interpreter(converter.convert()).predict(np.zeros((1, 64), "f"))
    assert (sign.min(), abs(ternary).max(), converter.verify().lossy) == (1, 0, True)


def two_inputs(x):
    hint = tf.compat.v1.lite.OpHint("larq.bsign")
    return hint.add_output(hint.add_input(x) * hint.add_input(x + 1))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (hinted(tf.sign), "maps 0 to 0"),
        (hinted(tf.tanh), "unlike a sign"),
        (hinted(lambda x: tf.reduce_sum(x)), "same shape"),
        (lambda x: hinted(lambda y: y * x)(x + 1), "more than its input"),
        (two_inputs, "2 inputs"),
    ],
)
def test_declines_say_why(function, reason):
    result = rewrite(trace(lambda x: function(x), [1, 4]), "fuse_bsign")
    assert "Bsign" not in result.after
    assert reason in result.reasons[0]


def test_a_hint_on_a_kernel():
    model = chain(
        (40,), Q.QuantDense(8, input_quantizer=hinted(odd_sign), kernel_quantizer=hinted(odd_sign))
    )
    assert rewrite(model, "fuse_bsign").after.count("Bsign") == 2
    assert_matches(model, convert(model, strict=True))


def test_without_the_pass_binary_layers_get_a_warning():
    model = chain((40,), Q.QuantDense(8, name="head", **BINARY))
    with pytest.warns(
        lce_convert.ConversionWarning, match="1 low-bit layer stayed unpacked.*head.*fuse_bsign"
    ):
        assert "LceBconv2d" not in count_ops(lce_convert.convert(model, passes=[]))


def test_our_quantizer_runs_eagerly_with_a_clipped_gradient():
    x = tf.constant([-2.0, -0.5, 0.0, 0.5, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = lce_convert.ste_sign(x)
    assert y.numpy().tolist() == [-1, -1, 1, 1, 1]
    assert tape.gradient(y, x).numpy().tolist() == [0, 1, 1, 1, 0]


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "saved"])
def test_our_quantizer_trains_and_survives_saving(tmp_path, rng, name):
    ours = {"input_quantizer": lce_convert.ste_sign, "kernel_quantizer": lce_convert.ste_sign}
    model = chain(
        (32,), K.Activation(lce_convert.ste_sign), Q.QuantDense(2, **ours), K.BatchNormalization()
    )
    x = rng.normal(size=(256, 32)).astype("f")
    model.compile(tf.keras.optimizers.Adam(0.03), "mse")
    losses = model.fit(
        x, np.sign(x)[:, :8].sum(1, keepdims=True) / [3, -3], epochs=8, verbose=0
    ).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / name)
    np.testing.assert_allclose(tf.keras.models.load_model(tmp_path / name)(x), model(x), atol=1e-5)
    assert_matches(model, convert(tmp_path / name, strict=True))


def test_ste_sign_takes_a_keras_3_variable_eagerly():
    import keras

    weight = keras.Variable(np.float32([-0.5, 0, 2]))
    assert lce_convert.ste_sign(weight).numpy().tolist() == [-1, 1, 1]


@pytest.mark.parametrize("values", [(1.0, -1e9), (1e-3, 1e5)])
def test_a_mask_keeps_its_small_value(values):
    result = exact(lambda x: tf.where(x > 0, *values))
    assert "would be lost" in " ".join(result.reasons)
