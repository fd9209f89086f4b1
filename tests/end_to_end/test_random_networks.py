"""Random binary networks, from every form that we fuse, against Keras."""

import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import K, Q, assert_matches, lq, trained

import lce_convert
from lce_convert.testing import count_ops

pytestmark = pytest.mark.oldest


def hinted(x):
    hint = tf.compat.v1.lite.OpHint("larq.bsign")
    return hint.add_output(lq.math.sign(hint.add_input(x)))


ACTIVATIONS = {
    "ste_sign": lambda: "ste_sign",
    "approx_sign": lambda: "approx_sign",
    "swish_sign": lambda: "swish_sign",
    "ours": lambda: lce_convert.ste_sign,
    "hinted": lambda: hinted,
    "where": lambda: lambda x: tf.where(x >= 0, 1.0, -1.0),
    "where_strict": lambda: lambda x: tf.where(x > 0, tf.ones_like(x), -tf.ones_like(x)),
    "ste_heaviside": lambda: "ste_heaviside",
    "dorefa": lambda: lq.quantizers.DoReFa(k_bit=1),
}
KERNELS = {
    **{name: ACTIVATIONS[name] for name in ("ste_sign", "hinted", "where", "ste_heaviside")},
    "magnitude_aware_sign": lambda: "magnitude_aware_sign",
    "dorefa": lambda: lq.quantizers.DoReFa(k_bit=1, mode="weights"),
}
WIDTHS = st.sampled_from([32, 64, 3, 8, 34, 33])
BLOCKS = ["conv", "conv", "conv", "dense", "flatten", "shortcut", "branches", "gated"]


def binary_options(draw):
    kernel = draw(st.sampled_from(["ste_sign"] * 4 + list(KERNELS)))
    return {
        "input_quantizer": ACTIVATIONS[
            draw(st.sampled_from(["ste_sign"] * 3 + list(ACTIVATIONS)))
        ](),
        "kernel_quantizer": KERNELS[kernel](),
        # Keras rounds sums of scaled weights, so its ties are noise unless a bias hides them.
        "use_bias": kernel == "magnitude_aware_sign" or draw(st.booleans()),
        "activation": None
        if kernel == "magnitude_aware_sign"
        else draw(st.sampled_from([None, None, "relu"])),
    }


def convolution(draw, x):
    rank, sizes, channels = len(x.shape) - 2, x.shape[1:-1], x.shape[-1]
    window = [draw(st.integers(1, 4)) for _ in sizes]
    dilation = draw(st.sampled_from([1, 1, 1, 2, 3]))
    strides = 1 if dilation > 1 else draw(st.sampled_from([1, 1, 2, 3]))
    fits = all((k - 1) * dilation < n for k, n in zip(window, sizes, strict=True))
    padding = draw(st.sampled_from(["same"] + ["valid"] * fits + ["causal"] * (rank == 1)))
    groups = draw(st.sampled_from([1, 1, 1, 2])) if channels % 2 == 0 and channels > 8 else 1
    filters = draw(WIDTHS) * groups
    return (Q.QuantConv1D if rank == 1 else Q.QuantConv2D)(
        filters,
        window,
        strides=strides,
        dilation_rate=dilation,
        padding=padding,
        pad_values=draw(st.sampled_from([0.0, 1.0, 1.0, -1.0])) if padding == "same" else 0.0,
        groups=groups,
        **binary_options(draw),
    )(x)


def pool(draw, x):
    size = draw(st.integers(2, 3))
    kind = K.MaxPool1D if len(x.shape) == 3 else K.MaxPool2D
    fits = min(x.shape[1:-1]) >= size
    return kind(size, draw(st.integers(1, 2)), draw(st.sampled_from(["same"] + ["valid"] * fits)))(
        x
    )


def after_layer(draw, x):
    for step in draw(st.lists(st.sampled_from(["norm", "norm", "pool", "relu"]), max_size=3)):
        if step == "pool" and len(x.shape) > 2:
            x = pool(draw, x)
        else:
            x = (
                K.ReLU()(x)
                if step == "relu"
                else K.BatchNormalization(scale=draw(st.booleans()))(x)
            )
    return x


@st.composite
def networks(draw):
    sizes = draw(st.lists(st.integers(2, 9), min_size=1, max_size=2))
    x = image = K.Input((*sizes, draw(WIDTHS)))
    if draw(st.booleans()):
        x = after_layer(draw, (K.Conv1D if len(sizes) == 1 else K.Conv2D)(draw(WIDTHS), 1)(x))
    count = draw(st.integers(1, 4))
    for _ in range(count):
        kind = draw(st.sampled_from(BLOCKS))
        if kind == "conv" and len(x.shape) > 2:
            x = after_layer(draw, convolution(draw, x))
        elif kind == "shortcut":
            x = x + K.BatchNormalization()(Q.QuantDense(x.shape[-1], **binary_options(draw))(x))
        elif kind == "gated" and len(x.shape) > 2:
            x = gated(draw, x)
        elif kind == "branches":
            x = K.Concatenate()([branch(draw, x) for _ in range(2)])
        else:
            x = K.Flatten()(x) if kind == "flatten" else x
            x = after_layer(draw, Q.QuantDense(draw(WIDTHS), **binary_options(draw))(x))
    return trained(tf.keras.Model(image, x), draw(st.integers(0, 99))), count


def gated(draw, x):
    """As in RealToBinaryNet, a batch norm feeds both a sign and an average."""
    x = K.BatchNormalization()(x)
    y = branch(draw, x)
    if len(x.shape) == 4 and draw(st.booleans()):
        average = K.AvgPool2D(x.shape[1:3])(x)
    else:
        average = tf.reduce_mean(x, list(range(1, len(x.shape) - 1)), keepdims=True)
    return y * K.Dense(y.shape[-1], "sigmoid")(average)


def branch(draw, x):
    return K.BatchNormalization()(Q.QuantDense(draw(WIDTHS), **binary_options(draw))(x))


@given(networks())
def test_matches_keras_on_every_kernel(network):
    model, layers = network
    content = lce_convert.convert(model, strict=True, verify=True)
    assert count_ops(content)["LceBconv2d"] >= layers
    assert_matches(model, content, calls=5, misses=1, tolerance=1e-3)


@settings(max_examples=settings().max_examples // 3)
@given(networks(), st.sampled_from(["builtin", "xcore", "lce"]), st.sampled_from([2, "dynamic"]))
def test_matches_on_other_targets_and_batches(network, target, batch_size):
    model, _ = network
    assume(target != "xcore" or batch_size != "dynamic")
    converter = lce_convert.Converter(model)
    converter.target, converter.batch_size = target, batch_size
    ops = count_ops(converter.convert())
    assert converter.verify().error < 1e-3
    assert ("LceBconv2d" in ops) == (target != "builtin")
    assert target != "xcore" or not ops.keys() & {"LceBMaxPool2d", "BITWISE_XOR"}
