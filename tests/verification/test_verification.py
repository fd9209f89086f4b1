from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from networks import (
    BINARY,
    K,
    Q,
    chain,
    convert,
    lce,
    lq,
    needs_lce,
    noise,
    residual_cnn,
    small_cnn,
    trained,
)

import lce_convert
from lce_convert import flatbuffer
from lce_convert.flatbuffer.layers import name_layers
from lce_convert.graph import Pass, op, rule
from lce_convert.testing import trace


def with_operand(content, layer, operand, change):
    name_layers(file := flatbuffer.read(content))
    (conv,) = [
        each
        for each in file.operators()
        if each.code in ("LceBconv2d", "CONV_2D") and each.layer == layer
    ]
    conv.inputs[operand] = flatbuffer.Tensor.of(change(conv.input(operand).array))
    return flatbuffer.write(file)


def with_fault(content, layer, operand, change):
    def in_one_channel(array):
        array = array.copy()
        array[7] = change(array[7])
        return array

    return with_operand(content, layer, operand, in_one_channel)


def deep_mlp():
    layers = [
        x
        for i in range(6)
        for x in (Q.QuantDense(128, name=f"dense{i}", **BINARY), K.BatchNormalization())
    ]
    return trained(chain((64,), *layers))


def bi_real_net():
    """Its first stages at full resolution: millions of activations, some all but zero."""
    x = image = K.Input((224, 224, 3))
    x = K.Conv2D(64, 7, 2, "same", name="stem")(x)
    x = K.MaxPool2D(3, 2, "same")(K.BatchNormalization()(x))
    options = {
        "input_quantizer": "approx_sign",
        "kernel_quantizer": "magnitude_aware_sign",
        "use_bias": False,
    }
    for i in range(8):
        x = x + K.BatchNormalization()(
            Q.QuantConv2D(64, 3, padding="same", name=f"block{i}", **options)(x)
        )
    return trained(tf.keras.Model(image, K.Dense(10)(K.GlobalAvgPool2D()(x))))


def test_sign_flips_raise_no_alarm_but_a_deep_fault_does():
    model = bi_real_net()
    content = convert(model)
    assert lce_convert.verify(model, content, tolerance=2e-5).error < 1e-4
    # Real rounding flips so few signs that some processors see none.
    nudged = with_operand(content, "stem", 2, lambda bias: bias + 1e-6)
    result = lce_convert.verify(model, nudged, tolerance=2e-5)
    assert result.sign_flips > 0
    assert result.error < 1e-4
    with pytest.raises(lce_convert.VerificationError, match="first at layer 'block5'"):
        lce_convert.verify(model, with_fault(content, "block5", 1, lambda row: row ^ 1))


@pytest.mark.oldest
@pytest.mark.all_calls
@pytest.mark.parametrize(
    ("build", "layer", "operand", "change", "target"),
    [
        (small_cnn, "middle", 4, lambda threshold: threshold + 1, "lce"),
        (small_cnn, "deep", 4, lambda threshold: threshold - 2, "lce"),
        (small_cnn, "deep", 1, lambda row: ~row, "lce"),
        (small_cnn, "head", 1, lambda row: row ^ 1, "lce"),
        (small_cnn, "stem", 2, lambda bias: bias + 0.05, "lce"),
        (residual_cnn, "block1", 1, np.flip, "lce"),
        (residual_cnn, "block1", 1, np.flip, "builtin"),
        (deep_mlp, "dense3", 4, lambda threshold: threshold + 1, "lce"),
        (deep_mlp, "dense3", 1, np.flip, "lce"),
    ],
)
def test_one_wrong_threshold_or_row_is_caught_and_named(build, layer, operand, change, target):
    model = build()
    content = convert(model, target=target)
    with pytest.raises(lce_convert.VerificationError, match=f"first at layer '{layer}'"):
        lce_convert.verify(model, with_fault(content, layer, operand, change))


def test_a_threshold_that_is_wrong_only_on_ties():
    model = chain(
        (8, 8, 32),
        Q.QuantConv2D(32, 1, name="first", **BINARY),
        K.BatchNormalization(),
        Q.QuantConv2D(32, 1, **BINARY),
    )
    content = convert(model)
    with pytest.raises(lce_convert.VerificationError, match="'first'"):
        lce_convert.verify(model, with_fault(content, "first", 4, lambda threshold: threshold - 1))


@pytest.mark.parametrize(
    "quantizer", [lambda: lq.quantizers.DoReFa(2), lambda: lq.quantizers.SteTern(0.5)]
)
def test_other_staircases_raise_no_alarm(quantizer):
    layers = [
        x
        for _ in range(4)
        for x in (Q.QuantConv2D(64, 3, input_quantizer=quantizer()), K.BatchNormalization())
    ]
    model = trained(chain((96, 96, 8), *layers))
    assert lce_convert.verify(model, convert(model)).error < 1e-4


def polynomial_sign(x):
    """As Bi-Real Net and ReActNet are usually written."""
    low, negative, high = (tf.cast(x < edge, tf.float32) for edge in (-1, 0, 1))
    y = (-low + (x * x + 2 * x) * (1 - low)) * negative + (2 * x - x * x) * (1 - negative)
    y = y * high + 1 - high
    return tf.stop_gradient(tf.where(x >= 0, 1.0, -1.0) - y) + y


def test_steps_that_cancel_out_raise_no_alarm_and_hide_no_fault():
    layers = [
        x
        for name in ("first", "second")
        for x in (
            K.Lambda(polynomial_sign),
            Q.QuantConv2D(32, 3, kernel_quantizer="ste_sign", name=name),
            K.BatchNormalization(),
        )
    ]
    model = trained(chain((8, 8, 32), *layers))
    content = convert(model, verify=True, strict=True)
    with pytest.raises(lce_convert.VerificationError, match="first at layer 'first'"):
        lce_convert.verify(model, with_fault(content, "first", 4, lambda threshold: threshold + 1))


def test_inputs_suit_their_use():
    table = tf.constant([1.0, 2.0, 3.0])
    model = trace(
        lambda ids, x: tf.gather(table, tf.cast(ids, tf.int32)) + tf.math.log(x), (8,), (8,)
    )
    assert lce_convert.verify(model, convert(model)).calls > 1


def test_given_data_is_used(tmp_path, rng):
    model = small_cnn()
    np.save(tmp_path / "x.npy", noise(model, rng, 5)[0])
    result = lce_convert.verify(model, convert(model), data=tmp_path / "x.npy")
    assert (result.calls, result.inputs) == (5, "given")


def test_the_file_of_another_model_fails():
    first, second = (chain((4,), K.Dense(2, name="head")) for _ in "12")
    with pytest.raises(lce_convert.VerificationError, match="first at layer 'head'"):
        lce_convert.verify(first, convert(second))


def test_a_random_model_is_reported_as_unverified():
    with pytest.warns(lce_convert.ConversionWarning, match="not verified.*random"):
        convert(trace(lambda x: x + tf.random.uniform([4]), [4]), verify=True)


def test_one_call_near_zero_is_no_false_alarm(rng):
    model = chain((64,), K.Dense(1, use_bias=False))
    kernel, samples = model.get_weights()[0][:, 0], rng.normal(size=(8, 64)).astype("f")
    samples[0] -= kernel * (samples[0] @ kernel) / (kernel @ kernel)
    assert lce_convert.verify(model, convert(model), data=samples).error < 1e-5


def test_samples_with_nan_are_refused():
    with pytest.raises(lce_convert.UsageError, match="holds NaN"):
        convert(chain((2,), K.Dense(2)), data=np.float32([[1, np.nan]]), verify=True)


def test_one_signature_of_several(tmp_path):
    module = tf.Module()
    functions = {"double": trace(lambda x: x * 2, [3]), "square": trace(lambda x: x * x, [3])}
    tf.saved_model.save(module, tmp_path / "m", functions)
    content = convert(trace(lambda x: x * x, [3]))
    assert lce_convert.verify(tmp_path / "m", content, signature="square").error == 0
    with pytest.raises(lce_convert.VerificationError):
        lce_convert.verify(tmp_path / "m", content, signature="double")


def saturated(sign):
    model = chain((8,), K.Dense(2, "softmax"))
    model.set_weights([sign * np.linspace(-1, 1, 16).reshape(8, 2), np.array([0, 60])])
    return model


def test_a_saturated_softmax_hides_nothing():
    assert lce_convert.verify(saturated(1), convert(saturated(1))).is_telling
    with pytest.raises(lce_convert.VerificationError, match="before its last op"):
        lce_convert.verify(saturated(1), convert(saturated(-1)))


def test_outputs_that_never_move_show_nothing():
    converter = lce_convert.Converter(chain((8,), K.Lambda(lambda x: tf.minimum(x * x + 2, 1))))
    converter.convert()
    with pytest.warns(lce_convert.ConversionWarning, match="nothing was shown"):
        assert converter.verify().top1_agreement is None
    assert "Verified" not in str(converter.report)


@needs_lce
def test_every_setting_runs_and_a_wrong_one_is_blamed():
    model = chain((8, 8, 32), Q.QuantConv2D(8, 1, **BINARY), K.Conv2D(16, (1, 3), 2, "same"))
    ran = lce_convert.verify(model, convert(model)).settings
    assert [sum(word in each for each in ran) for word in ("our", "LCE's", "without")] == [2, 3, 3]
    with pytest.raises(lce_convert.VerificationError, match="so on LCE's indirect kernel with XNN"):
        lce_convert.verify(model, lce.convert_keras_model(model))


def test_a_norm_on_another_axis_is_no_false_alarm():
    model = trained(chain((6, 6, 3), K.Conv2D(4, 3), K.BatchNormalization(axis=1)))
    assert lce_convert.verify(model, convert(model)).error < 1e-5


def test_an_output_that_lost_its_inputs_is_an_error_even_unverified():
    @dataclass(frozen=True)
    class Forget(Pass):
        name = "forget"

        @rule(op.Tanh)
        def forget(self, graph, root):
            return graph.constant(np.zeros(root.shape, np.float32))

    with pytest.raises(lce_convert.ConversionError, match="would not depend on the inputs"):
        convert(trace(tf.tanh, (1, 4)), [Forget()])
    assert convert(trace(tf.zeros_like, (1, 4)))
