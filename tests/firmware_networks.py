"""Keras models that between them need every kernel of generated C."""

import numpy as np
import tensorflow as tf
from networks import BINARY, WEIGHTS, K, Q, chain, lq, noise, stock, trained


def spotter():
    """As a keyword spotter is built, with each kind of float layer."""
    x = image = K.Input((13, 10, 1))
    x = K.ReLU()(K.BatchNormalization()(K.Conv2D(48, (5, 4), 2, padding="same")(x)))
    y = K.DepthwiseConv2D(5, padding="same", activation="relu6")(x)
    x = K.Add()([x, K.Conv2D(48, 1)(y)])
    pools = K.MaxPool2D(3, 2, "same")(x), K.AvgPool2D(2, padding="same")(x)
    x = K.Conv2D(32, 2, dilation_rate=2)(K.ZeroPadding2D(1)(K.Concatenate()(pools)))
    x = K.Concatenate()([K.GlobalAvgPool2D()(x), K.Flatten()(x)])
    return trained(tf.keras.Model(image, K.Dense(12, "softmax")(K.Dense(64, "tanh")(x))))


def decoder():
    """With a transposed convolution that pads and one that does not, and LSTMs."""
    grown = K.Conv2DTranspose(40, 3, 2, "same", activation="relu"), K.Conv2DTranspose(4, 4, 3)
    recurrent = K.LSTM(12, return_sequences=True), K.LSTM(5, go_backwards=True)
    return chain((2, 3, 32), *grown, K.Reshape((13, -1)), *recurrent)


def narrow():
    """Windows whose bits fit in one word, and in several that they do not fill."""
    first = Q.QuantConv2D(6, 2, kernel_quantizer="ste_sign")
    shapes = (4, 2, "valid"), (40, 3, "same"), (35, 3, "same")
    convolutions = [first, *(Q.QuantConv2D(n, k, padding=how, **BINARY) for n, k, how in shapes)]
    layers = [x for each in convolutions for x in (each, K.MaxPool2D(), K.BatchNormalization())]
    return trained(chain((45, 38, 1), *layers, K.Flatten(), Q.QuantDense(8, **BINARY)))


def few_bits():
    def quantized(inputs, kernel):
        pair = lq.quantizers.DoReFa(inputs), lq.quantizers.DoReFa(kernel, "weights")
        return dict(zip(("input_quantizer", "kernel_quantizer"), pair, strict=True))

    return chain(
        (9, 7, 5),
        Q.QuantConv2D(37, 3, padding="same", **quantized(4, 4)),
        Q.QuantConv2D(16, 2, 2, activation="relu", **quantized(8, 1)),
        Q.QuantConv2D(9, 1, **quantized(3, 6)),
        K.Flatten(),
        Q.QuantDense(40, **quantized(2, 2)),
    )


def low_bit():
    return trained(
        chain(
            (9, 9, 33),
            Q.QuantConv2D(64, 3, padding="same", activation="relu", **BINARY),
            K.BatchNormalization(),
            Q.QuantConv2D(64, 3, 2, padding="same", groups=2, **BINARY),
            K.BatchNormalization(),
            Q.QuantConv2D(
                40, 2, input_quantizer=lq.quantizers.DoReFa(), kernel_quantizer="ste_tern"
            ),
            K.Conv2D(8, 2, groups=2),
            K.Flatten(),
            Q.QuantDense(64, kernel_quantizer="ste_tern"),
        )
    )


def mnist():
    def normed(*layers):
        return *layers, K.BatchNormalization(scale=False)

    return chain(
        (28, 28, 1),
        *normed(Q.QuantConv2D(32, 3, **WEIGHTS), K.MaxPool2D()),
        *normed(Q.QuantConv2D(64, 3, **BINARY), K.MaxPool2D()),
        *normed(Q.QuantConv2D(64, 3, **BINARY)),
        K.Flatten(),
        *normed(Q.QuantDense(64, **BINARY)),
        *normed(Q.QuantDense(10, **BINARY)),
        K.Softmax(),
    )


def sixteen_by_eight():
    x = K.Conv2D(9, 3, padding="same", activation="relu")(image := K.Input((12, 10, 3)))
    y = K.LeakyReLU()(K.DepthwiseConv2D(3, padding="same")(x))
    y = K.Concatenate()([tf.tanh(x + y), tf.sigmoid(x - y) * x])
    y = K.AvgPool2D(3, 1, "same")(K.MaxPool2D()(K.Conv2D(6, 2, dilation_rate=2)(y)))
    scores = K.Dense(12, "softmax")(K.Dense(7, use_bias=False)(K.Flatten()(y)))
    model = trained(tf.keras.Model(image, [K.GlobalAvgPool2D()(y), y, scores]))
    samples = [noise(model, np.random.default_rng(seed)) for seed in range(4)]
    ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    ends = {"inference_input_type": tf.int16, "inference_output_type": tf.int16}
    settings = {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "target_spec": tf.lite.TargetSpec([ops]),
    }
    return stock(model, 1, representative_dataset=lambda: samples, **ends, **settings)
