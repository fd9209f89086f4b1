import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, lq, noise, residual_cnn, small_cnn, trained

import lce_convert
from lce_convert import flatbuffer
from lce_convert.testing import trace


def with_operand(content, layer, operand, change):
    file = flatbuffer.read(content)
    (op,) = [
        op
        for op in file.operators()
        if op.code in ("LceBconv2d", "CONV_2D") and op.input(1).name == layer
    ]
    op.inputs[operand] = flatbuffer.Tensor.of(change(op.input(operand).array))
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
    content = lce_convert.convert(model)
    assert lce_convert.verify(model, content).error < 1e-4
    # Real rounding flips so few signs that some processors see none.
    result = lce_convert.verify(model, with_operand(content, "stem", 2, lambda bias: bias + 1e-5))
    assert result.sign_flips > 0
    assert result.error < 1e-4
    with pytest.raises(lce_convert.VerificationError, match="first at layer 'block5'"):
        lce_convert.verify(model, with_fault(content, "block5", 1, lambda row: row ^ 1))


@pytest.mark.oldest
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
    content = lce_convert.convert(model, target=target)
    with pytest.raises(lce_convert.VerificationError, match=f"first at layer '{layer}'"):
        lce_convert.verify(model, with_fault(content, layer, operand, change))


def test_a_threshold_that_is_wrong_only_on_ties():
    model = chain(
        (8, 8, 32),
        Q.QuantConv2D(32, 1, name="first", **BINARY),
        K.BatchNormalization(),
        Q.QuantConv2D(32, 1, **BINARY),
    )
    content = lce_convert.convert(model)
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
    assert lce_convert.verify(model, lce_convert.convert(model)).error < 1e-4


def test_inputs_suit_their_use():
    table = tf.constant([1.0, 2.0, 3.0])
    model = trace(
        lambda ids, x: tf.gather(table, tf.cast(ids, tf.int32)) + tf.math.log(x), (8,), (8,)
    )
    assert lce_convert.verify(model, lce_convert.convert(model)).calls > 1


def test_given_data_is_used(tmp_path, rng):
    model = small_cnn()
    np.save(tmp_path / "x.npy", noise(model, rng, 5)[0])
    result = lce_convert.verify(model, lce_convert.convert(model), data=tmp_path / "x.npy")
    assert (result.calls, result.inputs) == (5, "given")


def test_the_file_of_another_model_fails():
    first, second = (chain((4,), K.Dense(2, name="head")) for _ in "12")
    with pytest.raises(lce_convert.VerificationError, match="first at layer 'head'"):
        lce_convert.verify(first, lce_convert.convert(second))


def test_a_random_model_is_reported_as_unverified():
    with pytest.warns(lce_convert.ConversionWarning, match="not verified.*random"):
        lce_convert.convert(trace(lambda x: x + tf.random.uniform([4]), [4]), verify=True)


def test_one_call_near_zero_is_no_false_alarm(rng):
    model = chain((64,), K.Dense(1, use_bias=False))
    kernel, samples = model.get_weights()[0][:, 0], rng.normal(size=(8, 64)).astype("f")
    samples[0] -= kernel * (samples[0] @ kernel) / (kernel @ kernel)
    assert lce_convert.verify(model, lce_convert.convert(model), data=samples).error < 1e-5


def test_samples_with_nan_are_refused():
    with pytest.raises(lce_convert.UsageError, match="holds NaN"):
        lce_convert.convert(chain((2,), K.Dense(2)), data=np.float32([[1, np.nan]]), verify=True)


def test_one_signature_of_several(tmp_path):
    module = tf.Module()
    functions = {"double": trace(lambda x: x * 2, [3]), "square": trace(lambda x: x * x, [3])}
    tf.saved_model.save(module, tmp_path / "m", functions)
    content = lce_convert.convert(trace(lambda x: x * x, [3]))
    assert lce_convert.verify(tmp_path / "m", content, signature="square").error == 0
    with pytest.raises(lce_convert.VerificationError):
        lce_convert.verify(tmp_path / "m", content, signature="double")
