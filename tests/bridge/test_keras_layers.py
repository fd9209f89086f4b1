"""Each layer and activation of Keras 2 and 3 means the same in the file, on hard inputs too."""

import keras
import numpy as np
import pytest
import tf_keras

import lce_convert

ACTIVATIONS = """
    celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
    log_sigmoid log_softmax mish relu relu6 selu sigmoid soft_shrink softmax softplus softsign
    sparse_plus sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink
"""
SERIES, IMAGE, VOLUME = (40, 3), (7, 6, 4), (4, 5, 4, 2)
RECURRENT = {"return_sequences": True}
# Each makes a layer from Keras's module of them, and reads inputs of these shapes.
LAYERS = {
    "ReLU": (lambda k: k.ReLU(3.0, 0.1, 0.5), IMAGE),
    "LeakyReLU": (lambda k: k.LeakyReLU(1.5), IMAGE),
    "PReLU": (lambda k: k.PReLU(), IMAGE),
    "ELU": (lambda k: k.ELU(0.4), IMAGE),
    "Softmax": (lambda k: k.Softmax([1, 2]), IMAGE),
    "BatchNormalization": (lambda k: k.BatchNormalization(), IMAGE),
    "LayerNormalization": (lambda k: k.LayerNormalization(), IMAGE),
    "GroupNormalization": (lambda k: k.GroupNormalization(2), IMAGE),
    "UnitNormalization": (lambda k: k.UnitNormalization(), IMAGE),
    "Normalization": (lambda k: k.Normalization(mean=[1, 2, 3, 4], variance=[0, 1, 2, 3]), IMAGE),
    "Conv1D": (lambda k: k.Conv1D(4, 3, padding="causal", dilation_rate=2), SERIES),
    "Conv2D": (lambda k: k.Conv2D(6, 3, 2, "same", groups=2), IMAGE),
    "Conv3D": (lambda k: k.Conv3D(3, 2, 2, "same"), VOLUME),
    "SeparableConv2D": (lambda k: k.SeparableConv2D(3, 3, padding="same", dilation_rate=2), IMAGE),
    "Conv1DTranspose": (lambda k: k.Conv1DTranspose(3, 2, 3), SERIES),
    "Conv2DTranspose": (lambda k: k.Conv2DTranspose(3, 3, 2, "same", activation="relu"), IMAGE),
    "Conv3DTranspose": (lambda k: k.Conv3DTranspose(3, 3, 2, "same"), VOLUME),
    "AveragePooling2D": (lambda k: k.AveragePooling2D(3, 2, "same"), IMAGE),
    "MaxPooling1D": (lambda k: k.MaxPooling1D(3, 2, "same"), SERIES),
    "GlobalMaxPooling2D": (lambda k: k.GlobalMaxPooling2D(), IMAGE),
    "GlobalAveragePooling3D": (lambda k: k.GlobalAveragePooling3D(), VOLUME),
    "UpSampling2D": (lambda k: k.UpSampling2D((2, 3)), IMAGE),
    "UpSampling2D bilinear": (lambda k: k.UpSampling2D(3, interpolation="bilinear"), IMAGE),
    "Resizing": (lambda k: k.Resizing(5, 9), IMAGE),
    "Resizing nearest": (lambda k: k.Resizing(5, 9, "nearest"), IMAGE),
    "CenterCrop": (lambda k: k.CenterCrop(4, 3), IMAGE),
    "ZeroPadding2D": (lambda k: k.ZeroPadding2D(((1, 0), (2, 1))), IMAGE),
    "EinsumDense": (lambda k: k.EinsumDense("abc,cde->abde", (40, 2, 3), bias_axes="e"), SERIES),
    "SimpleRNN": (lambda k: k.SimpleRNN(4, **RECURRENT), SERIES),
    "GRU": (lambda k: k.GRU(4, **RECURRENT), SERIES),
    "GRU softplus": (lambda k: k.GRU(4, "softplus", reset_after=False), SERIES),
    "LSTM": (lambda k: k.LSTM(4, **RECURRENT), SERIES),
    "LSTM backwards": (lambda k: k.LSTM(4, go_backwards=True, return_state=True), SERIES),
    "LSTM relu": (lambda k: k.LSTM(4, "relu", recurrent_activation="hard_sigmoid"), SERIES),
    "Bidirectional": (lambda k: k.Bidirectional(k.LSTM(4, **RECURRENT)), SERIES),
    "Masking": (lambda k: lambda x: k.LSTM(4, **RECURRENT)(k.Masking()(x)), SERIES),
    "TimeDistributed": (lambda k: k.TimeDistributed(k.Dense(2)), SERIES),
    "Attention": (lambda k: k.Attention(use_scale=True), SERIES, SERIES),
    "AdditiveAttention": (lambda k: k.AdditiveAttention(), SERIES, SERIES),
    "MultiHeadAttention": (
        lambda k: lambda x: k.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
        SERIES,
    ),
    "Dot": (lambda k: k.Dot(2, normalize=True), SERIES, SERIES),
    "Average": (lambda k: k.Average(), SERIES, SERIES, SERIES),
    "Maximum": (lambda k: k.Maximum(), SERIES, SERIES),
}
pytestmark = [
    pytest.mark.parametrize("package", [tf_keras, keras], ids=["Keras 2", "Keras 3"]),
]


def assert_verified(model, rng):
    for weight in model.trainable_weights:
        weight.assign(weight + rng.normal(0, 0.3, weight.shape).astype("f"))
    converter = lce_convert.Converter(model)
    converter.convert()
    assert converter.report.verification.hard_calls


@pytest.mark.newest
def test_activations(package, rng):
    names = [name for name in ACTIVATIONS.split() if hasattr(package.activations, name)]
    x = package.Input((8,))
    outputs = [package.layers.Activation(name, name=name)(x) for name in names]
    assert len(names) > 12
    assert_verified(package.Model(x, outputs), rng)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(package, name, rng):
    make, *shapes = LAYERS[name]
    inputs = [package.Input(shape, batch_size=1) for shape in shapes]
    given = inputs if inputs[1:] else inputs[0]
    assert_verified(package.Model(given, make(package.layers)(given)), rng)


@pytest.mark.oldest
def test_an_lstm_that_counts_past_ten(package):
    model = package.Sequential([package.Input((80, 1)), package.layers.LSTM(1)])
    model.set_weights([np.float32([[0, 0, 0.4, 0]]), np.zeros((1, 4)), np.float32([6, 6, 0, 6])])
    x = np.where(np.arange(80) < 50, 1, -1).astype("f").reshape(1, 80, 1)
    got = lce_convert.Interpreter(lce_convert.convert(model, verify=False)).predict(x)
    np.testing.assert_allclose(got, model(x), atol=1e-4)


def test_layers_that_lose_track_of_open_sizes(package, rng):
    k = package.layers
    image, series = package.Input((None, None, 3)), package.Input((None, 4))
    joined = k.Concatenate()([k.UpSampling2D()(k.MaxPool2D()(image)), image])
    attended = k.MultiHeadAttention(2, 4)(series, series, use_causal_mask=True)
    for model, shape in (
        (package.Model(image, k.Conv2D(4, 1)(joined)), (1, 6, 10, 3)),
        (package.Model(series, attended), (1, 9, 4)),
    ):
        x = rng.standard_normal(shape, "f")
        got = lce_convert.Interpreter(lce_convert.convert(model)).predict(x)
        np.testing.assert_allclose(got, model(x), atol=1e-4)


def test_samples_give_the_sizes_that_a_layer_needs_to_be_called(package):
    model = package.Sequential([package.Input((None, None, 3))])
    model.add(package.layers.Lambda(lambda x: x / (x.shape[1] if x.shape[0] else 1)))
    with pytest.raises(lce_convert.ModelError, match=r"fixed for calling it .* or --data"):
        lce_convert.convert(model)
    x = np.ones((2, 4, 5, 3), "f")
    assert (lce_convert.Interpreter(lce_convert.convert(model, data=x)).predict(x) == 0.25).all()
