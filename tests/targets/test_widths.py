"""Layers of 1 to 8 bits, with no option and with the target `delegate`."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from binary_ops import call
from networks import K, chain, convert, error, lce, runtimes, stock

import lce_convert
from lce_convert.testing import count_ops, trace

pytestmark = pytest.mark.newest
rng = np.random.default_rng(0)


def grid(x, bits, low=0, high=3):
    step = np.float32((high - low) / (2**bits - 1))
    return tf.round(tf.clip_by_value(x, low, high) / step) * step


def levels(bits, *shape, axis=-1):
    """Signed codes, with a scale for each output channel."""
    codes = rng.integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), shape)
    scale = np.expand_dims(
        rng.uniform(1, 2, shape[axis]), [i for i in range(len(shape)) if i != axis % len(shape)]
    )
    return (codes * scale / codes.std() / np.sqrt(codes.size / shape[axis])).astype("f")


def converted(function, shape, **options):
    converter = lce_convert.Converter(trace(function, shape))
    vars(converter).update(options)
    content = converter.convert()
    assert not converter.report.verification.lossy
    return content, converter.report


LAYERS = {
    "dense": ((1, 256), (256, 256), -1, lambda x, w: x @ w),
    "convolution": ((1, 5, 5, 64), (3, 3, 64, 96), -1, lambda x, w: tf.nn.conv2d(x, w, 1, "SAME")),
    "depthwise": (
        (1, 9, 9, 512),
        (9, 9, 512, 1),
        2,
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "VALID"),
    ),
    "transposed": (
        (1, 3, 3, 96),
        (3, 3, 64, 96),
        2,
        lambda x, w: tf.nn.conv2d_transpose(x, w, (1, 6, 6, 64), 2),
    ),
    "3D": (
        (1, 3, 3, 3, 32),
        (3, 3, 3, 32, 64),
        -1,
        lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"),
    ),
    "3D transposed": (
        (1, 2, 2, 2, 32),
        (3, 3, 3, 64, 32),
        3,
        lambda x, w: tf.nn.conv3d_transpose(x, w, (1, 4, 4, 4, 64), 2),
    ),
    "projection": (
        (1, 3, 256),
        (256, 256),
        -1,
        lambda x, w: tf.einsum("abc,cde->abde", x, w.reshape(256, 8, 32)),
    ),
    "table": (tf.TensorSpec((2, 5), tf.int32), (2000, 64), 0, lambda x, w: tf.gather(w, x)),
}


@pytest.mark.parametrize(
    ("name", "bits"),
    [*((name, 4) for name in LAYERS), ("dense", 3), ("3D", 5), ("depthwise", 6), ("table", 7)],
)
def test_any_layer_is_stored_at_its_width_and_right_on_every_runtime(name, bits):
    shape, of_kernel, axis, layer = LAYERS[name]
    w = levels(bits, *of_kernel, axis=axis)
    content, report = converted(lambda x: layer(x, w), shape, strict=True)
    assert len(content) < 1.1 * w.size * bits / 8 + 4 * w.shape[axis] + 5000
    assert ("--target litert" in report.runtime) == (name != "table")
    x = (
        rng.integers(2000, size=(2, 5), dtype="i")
        if name == "table"
        else rng.standard_normal(shape, "f")
    )
    plain = Interpreter(model_content=content)
    for where, predict in (*runtimes(content), ("LiteRT", lambda x: call(plain, x))):
        assert error(*predict([x]), layer(tf.constant(x), w).numpy()) < 1e-5, where


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_norm_is_not_folded_into_the_quantized_layers_after_it(is_shared):
    gamma, beta = rng.uniform(0.5, 2, (2, 256)).astype("f")
    kernels = {"query": levels(4, 256, 256), "key": levels(4, 256, 256)}

    def block(x):
        x = tf.nn.l2_normalize(x, -1) * gamma + beta
        with tf.name_scope("query"):
            y = x @ kernels["query"]
        with tf.name_scope("key"):
            return tf.tanh(y) * ((x if is_shared else tf.sin(y)) @ kernels["key"])

    content, report = converted(block, (1, 4, 256), strict=True)
    stored = {layer.name: layer.stored for layer in report.layers if layer.bytes > 20_000}
    assert stored == dict.fromkeys(kernels, "4-bit grid")
    graphs = lce_convert.flatbuffer.read(content).subgraphs
    names = [tensor.name for graph in graphs for tensor in graph.tensors() if tensor.name]
    assert len(set(names)) == len(names)


def test_strict_fails_for_few_values_in_float():
    w = levels(3, 256, 256)
    with pytest.raises(lce_convert.ConversionError, match="`palettize` would save"):
        converted(lambda x: x @ w, (1, 256), strict=True, passes="fuse_bsign")


def brevitas(x):
    y = tf.round(x / 0.21 + 3)
    y = tf.where(y > 15.0, 15.0, y)
    return (tf.where(y < 0.0, 0.0, y) - 3) * 0.21


def through_integers(x):
    codes = tf.cast(tf.clip_by_value(tf.round(x / 0.1) + 128, 0, 255), tf.uint8)
    return tf.cast(tf.cast(tf.minimum(codes, 140), tf.int32) - 128, tf.float32) * 0.1


QUANTIZERS = {
    "clip and round": (lambda x: grid(x, 4), 4),
    "round and clip": (lambda x: tf.clip_by_value(tf.round(x * 32), -128, 127) / 32, 8),
    "floor": (lambda x: tf.floor(tf.nn.relu6(x) * 10 + 0.5) / 10, 6),
    "straight through": (lambda x: x + tf.stop_gradient(grid(x, 5, -1.5, 1.6) - x), 5),
    "two selects": (brevitas, 4),
    "fake-quant": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 2, 4), 4),
    "quantize, clamp and dequantize": (through_integers, 8),
    "tanh": (lambda x: tf.round(tf.tanh(x) * 31) / 31, 6),
    "falling": (lambda x: -grid(x, 3), 3),
}


@pytest.mark.all_calls
def test_a_step_that_rounding_crosses_before_a_pool_raises_no_alarm():
    first, second = levels(4, 3, 3, 8, 64), levels(3, 1, 1, 64, 4)

    def network(x):
        x = tf.round(tf.tanh(tf.nn.conv2d(x, first, 1, "SAME")) * 127) / 127
        return tf.nn.conv2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), second, 1, "VALID")

    content, report = converted(network, (1, 32, 32, 8), target="delegate", tolerance=1e-5)
    assert count_ops(content)["LceIntegerConv2d"] == 1
    assert report.verification.sign_flips > 0


@pytest.mark.parametrize("name", QUANTIZERS)
def test_a_grid_is_found_however_it_is_spelled(name):
    quantizer, bits = QUANTIZERS[name]
    first, second, shift = (
        levels(4, 3, 3, 8, 32),
        levels(3, 3, 3, 32, 16),
        rng.standard_normal(32, "f"),
    )

    def network(x):
        x = quantizer(tf.nn.conv2d(quantizer(x), first, 1, "SAME") + shift)
        return tf.nn.conv2d(
            tf.nn.max_pool2d(x, 2, 2, "VALID"), second, 2, [[0, 0], [1, 1], [1, 1], [0, 0]]
        )

    content, report = converted(network, (1, 8, 8, 8), target="delegate", strict=True)
    ops = count_ops(content)
    assert (ops["LceIntegerConv2d"], ops["LceEncode"], ops["CONV_2D"]) == (2, 2, 0)
    assert len(ops) == 3 or name in ("falling", "tanh", "straight through")
    assert {x.computed for x in report.layers if x.bytes > 100} <= {
        f"{bits} x {n} bits -> float32" for n in (3, 4)
    }


@pytest.mark.parametrize("bits", [2, 8])
def test_ties_fall_as_they_do_in_the_source(bits):
    """In eighths and quarters, sums often land halfway between two levels."""
    first, second = (np.float32(rng.integers(-2, 2, (32, 32)) / 4) for _ in range(2))

    def quantizer(x):
        return tf.clip_by_value(tf.round(x * 2), 0, 2**bits - 1) / 2

    def network(x):
        return quantizer(quantizer(x) @ first + 0.125) @ second

    content, _ = converted(network, (64, 32), target="delegate")
    x = np.float32(rng.integers(-4, 12, (64, 32)) / 4)
    assert (2 * (quantizer(x) @ first + 0.125).numpy() % 1 == 0.5).mean() > 0.1
    assert count_ops(content)["LceIntegerConv2d"] == 2
    np.testing.assert_array_equal(lce_convert.Interpreter(content).predict(x), network(x))


@pytest.mark.parametrize("shape", [(6, 64), (2, 3, 64)])
def test_a_scale_for_each_token(shape):
    first, second = levels(2, 64, 128), levels(2, 128, 64)

    def layer(x, w):
        scale = 127 / tf.maximum(tf.reduce_max(tf.abs(x), -1, keepdims=True), 1e-5)
        rounded = tf.clip_by_value(tf.round(x * scale), -128, 127) / scale
        return tf.tensordot(x + tf.stop_gradient(rounded - x), w, 1)

    content, _ = converted(
        lambda x: layer(tf.nn.relu(layer(x, first)), second), shape, target="delegate"
    )
    assert count_ops(content)["LceIntegerConv2d"] == 2


@pytest.mark.parametrize(
    ("bits", "target", "computed"),
    [
        ((2, 2), "lce", "2 x 2 bits -> float32"),
        ((2, 2), "delegate", "2 x 2 bits -> float32"),
        ((4, 4), "lce", "4 x 4 bits in float32"),
        ((8, 6), "lce", "8 x 6 bits in float32"),
        ((None, 3), "lce", "32 x 3 bits in float32"),
    ],
)
def test_the_report_gives_true_widths(bits, target, computed):
    w = levels(bits[1], 256, 256)
    content, report = converted(
        lambda x: (grid(x, bits[0]) if bits[0] else x) @ w, (1, 256), target=target, strict=True
    )
    for each in (report, lce_convert.inspect(content)):
        layer = max(each.layers, key=lambda layer: layer.bytes)
        assert layer.computed == computed
        assert ("--target delegate" in layer.advice) == (bits in ((4, 4), (8, 6)))


def test_a_file_with_integer_layers_converts_again_and_to_c():
    first, second = levels(4, 3, 3, 8, 32), levels(4, 32, 16)
    content, _ = converted(
        lambda x: (
            grid(tf.reduce_mean(tf.nn.conv2d(grid(x, 4), first, 1, "SAME"), (1, 2)), 6) @ second
        ),
        (1, 6, 6, 8),
        target="delegate",
    )
    again = lce_convert.convert(content, target="delegate")
    assert count_ops(again)["LceIntegerConv2d"] == 2
    assert not count_ops(lce_convert.convert(content)).keys() & {"LceEncode", "LceIntegerConv2d"}
    converter = lce_convert.Converter(content)
    converter.target, converter.format = "delegate", "c"
    converter.convert()
    assert converter.report.firmware.weight_bytes < first.size + second.size


@pytest.mark.skipif(lce is None, reason="its stock converter is not the one that users have")
@pytest.mark.parametrize("types", [[], [tf.float16]])
def test_a_sparse_file_shrinks_like_its_dense_twin(types):
    model = chain((8, 8, 32), K.Conv2D(64, 3), K.Flatten(), K.Dense(64))
    model.set_weights([w * (rng.random(w.shape) < 0.1) for w in model.get_weights()])
    optimizations = [
        tf.lite.Optimize.EXPERIMENTAL_SPARSITY,
        *[tf.lite.Optimize.DEFAULT] * len(types),
    ]
    spec = tf.lite.TargetSpec(supported_types=types)
    sparse, dense = stock(model, 1, optimizations=optimizations, target_spec=spec), stock(model, 1)
    assert len(sparse) < 0.3 * len(dense)
    for passes in ("default,quantize", "default,cluster:preserve_sparsity"):
        size = len(convert(sparse, passes, verify=True))
        assert size < min(0.7 * len(sparse), 1.1 * len(convert(dense, passes)))
    assert len(convert(sparse, "fuse_bsign", verify=True)) <= len(sparse)
    assert len(convert(sparse, max_size=len(sparse) * 2 // 3)) <= len(sparse) * 2 // 3
