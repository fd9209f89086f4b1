import numpy as np
import pytest
import tensorflow as tf
import tensorflow_model_optimization as tfmot
from networks import (
    BINARY,
    WEIGHTS,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    error,
    lq,
    noise,
    small_cnn,
    trained,
)
from tensorflow_model_optimization.python.core.clustering.keras import clustering_centroids
from tensorflow_model_optimization.python.core.clustering.keras.experimental import (
    cluster as experimental,
)

import lce_convert
from lce_convert.passes import Cluster
from lce_convert.testing import check_pass, count_ops

clustering = tfmot.clustering.keras
START = clustering.CentroidInitialization


def shrinks(model, passes="default,palettize", **options):
    plain, packed = (
        convert(model, "fuse_bsign", **options),
        convert(model, passes, verify=True, **options),
    )
    assert_matches(model, packed)
    return len(packed) / len(plain)


@pytest.mark.parametrize(("values", "bits"), [(2, 1), (3, 2), (7, 3), (16, 4), (100, 7), (200, 8)])
def test_each_index_width_is_lossless(rng, values, bits):
    model = chain((301,), K.Dense(201, use_bias=False))
    kernel = rng.choice(rng.normal(size=values), (301, 201)).astype("f")
    model.set_weights([kernel])
    content = convert(model, "palettize", batch_size=301)
    decoder = 3000 if 8 % bits else 2048  # codes that span bytes take more ops
    assert len(content) < kernel.size * bits / 8 + 4 * values + decoder
    np.testing.assert_array_equal(
        lce_convert.Interpreter(content).predict(np.eye(301, dtype="f")), kernel
    )


@pytest.mark.parametrize(
    ("layer", "most"),
    [
        (lambda: Q.QuantConv2D(64, 3, **WEIGHTS), 0.05),
        (lambda: Q.QuantConv2D(64, 3, kernel_quantizer="magnitude_aware_sign"), 0.05),
        (lambda: Q.QuantConv2D(64, 3, kernel_quantizer=lq.quantizers.SteTern(0.02)), 0.08),
        (lambda: Q.QuantConv2D(64, 3, kernel_quantizer=lq.quantizers.DoReFa(4, "weights")), 0.16),
        (lambda: Q.QuantConv2DTranspose(64, 3, **WEIGHTS), 0.05),
        (lambda: Q.QuantDepthwiseConv2D(7, depthwise_quantizer="ste_sign"), 0.25),
    ],
)
def test_quantized_kernels_behind_a_folded_norm(layer, most):
    assert shrinks(trained(chain((8, 8, 128), layer(), K.BatchNormalization()))) < most


def test_a_pruned_int8_kernel_with_a_scale_for_each_channel(rng):
    model = chain((4, 4, 128), K.Conv2D(128, 1))
    model.set_weights([w * (rng.random(w.shape) < 0.1) for w in model.get_weights()])
    stock = tf.lite.TFLiteConverter.from_keras_model(model)
    stock.optimizations = [tf.lite.Optimize.DEFAULT]
    stock.representative_dataset = lambda: [noise(model, rng)]
    content = lce_convert.convert(source := stock.convert())
    assert count_ops(content)["SCATTER_ND"] == 1
    assert len(content) < 0.75 * len(source)


def test_a_kernel_too_small_for_a_palette_is_stored_as_int8():
    model = chain((24,), Q.QuantDense(24, kernel_quantizer="ste_sign"))
    assert count_ops(convert(model, "palettize", verify=True))["DEQUANTIZE"] == 1


def test_every_binary_kernel_of_a_builtin_file():
    model = trained(
        chain(
            (512,), Q.QuantDense(256, **BINARY), K.BatchNormalization(), Q.QuantDense(256, **BINARY)
        )
    )
    assert shrinks(model, target="builtin") < 0.045


def test_the_encoding_that_keeps_xnnpack():
    model = trained(
        chain(
            (8, 8, 64),
            Q.QuantDepthwiseConv2D(5, depthwise_quantizer="ste_sign"),
            Q.QuantConv2D(128, 3, **WEIGHTS),
            K.BatchNormalization(),
        )
    )
    assert shrinks(model, "default", target="litert") < 0.3
    assert "READ_VARIABLE" not in count_ops(lce_convert.convert(model, target="litert"))


@pytest.mark.parametrize("units", [4, 17, 20, 24, 64])
@pytest.mark.parametrize("quantizer", [None, "ste_sign"])
def test_it_never_makes_a_file_larger(units, quantizer):
    assert shrinks(chain((32,), Q.QuantDense(units, kernel_quantizer=quantizer))) <= 1


def recurrent(kind):
    cells = [K.LSTMCell(48), K.GRUCell(48)]
    layers = {
        "lstm": K.LSTM(64),
        "gru": K.GRU(64),
        "rnn": K.SimpleRNN(96),
        "stacked": K.RNN(K.StackedRNNCells(cells)),
        "bidirectional": K.Bidirectional(K.LSTM(64)),
    }
    return chain((4, 64), layers[kind])


def cnn():
    return chain((8, 8, 32), K.Conv2D(64, 3), K.DepthwiseConv2D(3), K.Flatten(), K.Dense(32))


MODELS = {
    "cnn": cnn,
    **{k: lambda k=k: recurrent(k) for k in ("lstm", "gru", "rnn", "stacked", "bidirectional")},
}


def same_stripped_or_not(wrapped, strip, tmp_path, rng, passes="palettize", name="wrapped.h5"):
    (x,) = noise(wrapped, rng)
    before = wrapped.get_weights()
    wrapped.save(tmp_path / name)
    contents = [convert(model, passes, verify=True) for model in (wrapped, tmp_path / name)]
    assert all(map(np.array_equal, before, wrapped.get_weights()))
    stripped = strip(wrapped)
    contents.append(convert(stripped, passes, verify=True))
    for content in contents:
        assert error(lce_convert.Interpreter(content).predict(x), stripped(x).numpy()) < 1e-5
        assert len(content) == pytest.approx(len(contents[-1]), abs=600)
    return len(contents[0]) / (4 * stripped.count_params())


@pytest.mark.parametrize("name", MODELS)
def test_tfmot_clustering(tmp_path, rng, name):
    wrapped = clustering.cluster_weights(MODELS[name](), 16, START.LINEAR)
    assert same_stripped_or_not(wrapped, clustering.strip_clustering, tmp_path, rng) < 0.27


@pytest.mark.parametrize(
    "options",
    [
        {"cluster_per_channel": True},
        {"preserve_sparsity": True},
        {"cluster_per_channel": True, "preserve_sparsity": True},
    ],
)
def test_tfmot_clustering_options(tmp_path, rng, options):
    """Few channels, as tfmot builds ops for each."""
    model = chain((16, 16, 512), K.Conv2D(8, 3), K.DepthwiseConv2D(3), K.Flatten(), K.Dense(8))
    model.set_weights([w * (rng.random(w.shape) < 0.5) for w in model.get_weights()])
    wrapped = experimental.cluster_weights(model, 8, START.LINEAR, **options)
    wrapped.compile("sgd", "mse")
    wrapped.fit(noise(model, rng, 4), np.ones((4, 8)), verbose=0)
    assert same_stripped_or_not(wrapped, clustering.strip_clustering, tmp_path, rng) < 0.2


@pytest.mark.parametrize("name", ["cnn", "lstm", "rnn"])
def test_tfmot_pruning(tmp_path, rng, name):
    wrapped = tfmot.sparsity.keras.prune_low_magnitude(MODELS[name]())
    for weight in wrapped.weights:
        if "mask" in weight.name:
            weight.assign((rng.random(weight.shape) < 0.5).astype("f"))

    def strip(model):
        model(noise(model, rng)[0])  # which applies the masks
        return tfmot.sparsity.keras.strip_pruning(model)

    assert same_stripped_or_not(wrapped, strip, tmp_path, rng, "default", "saved") < 0.8


@pytest.mark.parametrize(
    ("init", "theirs"),
    [
        ("linear", START.LINEAR),
        ("random", START.RANDOM),
        ("density", START.DENSITY_BASED),
        ("kmeans++", START.KMEANS_PLUS_PLUS),
    ],
)
@pytest.mark.parametrize("draw", ["normal", "laplace", "standard_cauchy"])
def test_clustering_errs_no_more_than_tfmots_initial_centroids(rng, init, theirs, draw):
    weights = getattr(rng, draw)(size=(200, 100)).astype("f")
    factory = clustering_centroids.CentroidsInitializerFactory.get_centroid_initializer(theirs)
    centroids = factory(tf.constant(weights), 16).get_cluster_centroids().numpy()
    ours = Cluster(init=init).clustered(weights)
    assert len(np.unique(ours)) <= 16
    assert (
        np.square(ours - weights).sum() <= np.square(weights[..., None] - centroids).min(-1).sum()
    )


def test_cluster_options(rng):
    weights = (rng.normal(size=(200, 10)) * (rng.random((200, 10)) < 0.5)).astype("f")
    ours = Cluster(clusters=4, per_channel=True, preserve_sparsity=True).clustered(weights)
    assert np.array_equal(ours == 0, weights == 0)
    assert {len(np.unique(channel)) for channel in ours.T} == {4}
    assert len(np.unique(ours)) > 4


def test_cluster_is_seeded_limited_by_name_and_stored_as_a_palette():
    model = chain((128,), K.Dense(128, name="a"), K.Dense(128, name="b"), K.Dense(2, name="bb"))
    passes = "cluster:clusters=4,init=random,only=b*"
    converter = lce_convert.Converter(model)
    converter.passes = passes
    assert converter.convert() == convert(model, passes)
    assert [layer.stored for layer in converter.report.layers if layer.bytes > 4000] == [
        "float32",
        "2-bit palette",
    ]
    assert "fewer than min_size" in converter.report.declines[0].reason
    check_pass(model, passes)


def test_each_of_several_palettes_is_reported_with_its_bits():
    model = chain((64,), *(K.Dense(64, "tanh") for _ in range(3)))
    report = lce_convert.inspect(convert(model, "cluster:clusters=2"))
    assert [x.stored for x in report.layers if x.bytes > 500] == ["1-bit palette"] * 3


def test_cluster_leaves_binary_layers_packed():
    assert (
        count_ops(convert(small_cnn(), "default,cluster:min_size=1", strict=True))["LceBconv2d"]
        == 3
    )


def test_an_order_that_cannot_work_is_refused_with_one_that_can():
    with pytest.raises(lce_convert.UsageError, match="Use --passes fuse_bsign,cluster,quantize"):
        convert(None, "quantize,cluster,fuse_bsign")
