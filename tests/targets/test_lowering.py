import numpy as np
import pytest
import tensorflow as tf
from networks import (
    BINARY,
    WEIGHTS,
    K,
    Q,
    assert_matches,
    chain,
    lce,
    lq,
    needs_lce,
    noise,
    small_cnn,
    trained,
)

import lce_convert
from lce_convert import flatbuffer
from lce_convert.common.arrays import as_signs
from lce_convert.flatbuffer import lce as lce_ops
from lce_convert.flatbuffer.schema import OP_NAMES
from lce_convert.targets.lce import versions
from lce_convert.testing import count_ops, trace

ONES = {"padding": "same", "pad_values": 1.0}


def convert(model, **options):
    content = lce_convert.convert(model, strict=True, verify=True, **options)
    assert_matches(model, content)
    return count_ops(content)


def conv(filters=32, size=3, **options):
    return Q.QuantConv2D(filters, size, **{**BINARY, **options})


@pytest.mark.oldest
def test_activations_stay_packed_through_pool_norm_and_flatten():
    assert convert(small_cnn()) == {
        "CONV_2D": 1,
        "LceQuantize": 1,
        "LceBconv2d": 3,
        "LceBMaxPool2d": 1,
        "RESHAPE": 2,
    }


def test_the_file_has_the_size_that_larq_promises():
    model = trained(
        chain(
            (784,), Q.QuantDense(512, **BINARY), K.BatchNormalization(), Q.QuantDense(10, **BINARY)
        )
    )
    assert len(lce_convert.convert(model)) < 1.05 * lq.models.ModelProfile(model).memory / 8 + 1024


def test_a_flatten_of_spare_bits_stays_packed():
    model = trained(
        chain((5, 5, 32), conv(20), K.BatchNormalization(), K.Flatten(), Q.QuantDense(7, **BINARY))
    )
    assert convert(model) == {"ADD": 1, "LceQuantize": 1, "LceBconv2d": 2, "RESHAPE": 1}


def test_relu_and_norm_are_fused():
    model = trained(chain((6, 6, 32), conv(activation="relu", **ONES), K.BatchNormalization()))
    assert convert(model) == {"ADD": 1, "LceQuantize": 1, "LceBconv2d": 1}


def test_a_negative_scale_is_not_folded_into_a_layer_that_pads_with_ones():
    model = trained(chain((8, 8, 32), conv(), K.MaxPool2D(), K.BatchNormalization(), conv(**ONES)))
    assert convert(model)["BITWISE_XOR"] == 1


def test_a_norm_before_a_sign_is_one_shift():
    model = trained(chain((6, 6, 32), K.BatchNormalization(), conv(padding="same")))
    assert convert(model) == {"ADD": 1, "LceQuantize": 1, "LceBconv2d": 1}


@pytest.mark.parametrize("target", ["lce", "builtin", "xcore"])
@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("first", [BINARY, WEIGHTS])
def test_exact_ties_go_the_way_of_keras(rng, first, pool, target):
    norm = K.BatchNormalization()
    model = chain(
        (6, 6, 4),
        conv(**{"input_quantizer": None, **first}),
        *[K.MaxPool2D()] * pool,
        norm,
        conv(size=2),
    )
    norm.gamma.assign(rng.choice([-1.3, 0, 0.7], 32))
    norm.moving_mean.assign(rng.choice([-2, 0, 4], 32))
    x = rng.integers(-2, 3, (8, 6, 6, 4)).astype("f")
    content = lce_convert.convert(model, target=target, verify=True, data=x)
    np.testing.assert_array_equal(lce_convert.Interpreter(content).predict(x), model(x))


def test_a_sign_for_a_float_layer_has_exact_ties_too():
    model = chain(
        (6, 6, 4), conv(), K.BatchNormalization(), K.Activation(lq.math.sign), K.Conv2D(4, 1)
    )
    assert convert(model)["LceBconv2d"] == 1


@pytest.mark.parametrize(
    "layer",
    [
        lambda: conv(size=5, padding="same"),  # a window larger than the input
        lambda: conv(dilation_rate=2, padding="same"),
        lambda: conv(padding="same", pad_values=0.5),
        lambda: conv(groups=3, filters=9),
        lambda: conv(input_quantizer="ste_heaviside", padding="same"),
        lambda: conv(kernel_quantizer="ste_heaviside", padding="same"),
    ],
)
@pytest.mark.parametrize("channels", [33, 96])
def test_awkward_convolutions_on_every_kernel(layer, channels):
    assert convert(trained(chain((4, 4, channels), layer(), K.BatchNormalization())))["LceBconv2d"]


def test_causal_convolutions():
    layers = [
        Q.QuantConv1D(32, 3, dilation_rate=rate, padding="causal", **BINARY) for rate in (1, 2, 4)
    ]
    assert convert(trained(chain((20, 32), *layers, K.BatchNormalization())))["LceBconv2d"] == 3


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("options", [{}, ONES, {"padding": "same", "dilation_rate": 2}])
def test_channels_first_equals_channels_last(rng, rank, options):
    def build(form, axis):
        kind, pool = (Q.QuantConv1D, K.MaxPool1D) if rank == 1 else (Q.QuantConv2D, K.MaxPool2D)
        shape = (*[12] * rank, 32) if axis == -1 else (32, *[12] * rank)
        binary = [
            kind(32, 3, data_format=form, **{**BINARY, **options, "use_bias": True}) for _ in "12"
        ]
        return chain(
            shape, binary[0], pool(data_format=form), K.BatchNormalization(axis=axis), binary[1]
        )

    last, first = trained(build("channels_last", -1)), build("channels_first", 1)
    first.set_weights(last.get_weights())
    content = lce_convert.convert(first, strict=True, verify=True)
    (x,) = noise(last, rng, 3)
    y = lce_convert.Interpreter(content).predict(np.moveaxis(x, -1, 1))
    np.testing.assert_allclose(np.moveaxis(y, 1, -1), last(x), atol=1e-4)
    assert count_ops(content)["TRANSPOSE"] <= 2


def test_a_shared_layer_stores_its_weights_once():
    shared, x = Q.QuantDense(512, **BINARY), K.Input((512,))
    y = x
    for _ in range(3):
        y = K.BatchNormalization()(shared(y))
    model = trained(tf.keras.Model(x, y))
    assert convert(model)["LceBconv2d"] == 3
    assert len(lce_convert.convert(model)) < 1.5 * 512 * 512 / 8


@pytest.mark.parametrize("before", [lambda x: -x, lambda x: x * x[:, ::-1], tf.round])
def test_no_negative_zero_reaches_lce_quantize(before):
    model = chain((32,), K.ReLU(), K.Lambda(before), Q.QuantDense(4, **BINARY))
    content = lce_convert.convert(model)
    assert_matches(model, content)
    subgraph = flatbuffer.read(content).subgraphs[0]
    (quantize,) = [op for op in subgraph.operators if op.code == "LceQuantize"]
    assert subgraph.writers()[quantize.input(0)].code in ("ADD", "GREATER_EQUAL")


@pytest.mark.oldest
@pytest.mark.parametrize("recurrent", [K.LSTM, K.GRU, K.SimpleRNN])
def test_binary_layers_around_a_recurrent_one_are_right_call_after_call(recurrent):
    binary = [Q.QuantConv1D(64, 3, **BINARY) for _ in "12"]
    layers = (
        binary[0],
        K.BatchNormalization(),
        recurrent(32, return_sequences=True),
        binary[1],
        K.Conv1D(1024, 3),
    )
    ops = convert(trained(chain((20, 32), *layers)))
    assert ops["LceBconv2d"] == 2
    assert ops["UNIDIRECTIONAL_SEQUENCE_LSTM"] == (recurrent is K.LSTM)


@pytest.mark.parametrize("other", [K.LSTM, K.GRU, K.SimpleRNN])
def test_an_lstm_leaves_the_initial_state_of_another_layer_alone(other):
    model = chain((4, 32), K.LSTM(32, return_sequences=True), other(32))
    assert lce_convert.verify(model, lce_convert.convert(model)).error < 1e-5


@needs_lce
def test_a_scalar_variable_does_not_upset_the_indirect_kernel(rng):
    kernel, calls = as_signs(rng.normal(size=(32, 32)) < 0), tf.Variable(0.0)
    model = trace(lambda x: lq.math.sign(x) @ kernel + calls.assign_add(1), (1, 32))
    content = lce_convert.convert(model, strict=True)
    interpreter = lce.testing.Interpreter(content, use_indirect_bgemm=True)
    for call, x in enumerate(rng.normal(size=(4, 1, 32)).astype("f"), start=1):
        np.testing.assert_array_equal(interpreter.predict(x), np.sign(x) @ kernel + call)


@pytest.mark.oldest
@pytest.mark.parametrize(
    "select", [lambda x: tf.slice(x, [0] * 4, [-1, -1, -1, 32]), lambda x: tf.math.top_k(x, 32)[0]]
)
def test_ops_that_a_dynamic_batch_sizes_late_are_right_call_after_call(select):
    binary = [Q.QuantConv2D(64, 3, **BINARY) for _ in "12"]
    model = chain((12, 12, 32), binary[0], K.Lambda(select), binary[1], K.Conv2D(1024, 3))
    assert convert(model)["LceBconv2d"] == 2
    with pytest.warns(lce_convert.ConversionWarning, match="varying size"):
        content = lce_convert.convert(model, batch_size="dynamic", verify=False)
    assert_matches(model, content)


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "product"),
    [
        ((64,), (8, 64), lambda x, w: tf.einsum("bi,oi->bo", x, w)),
        ((5, 64), (64, 4, 8), lambda x, w: tf.einsum("abc,cde->adbe", x, w)),
        ((5, 4, 8), (3, 8, 4), lambda x, w: tf.einsum("oji,...ij->...o", w, x)),
        ((64,), (8, 64), lambda x, w: tf.transpose(tf.matmul(w, x, transpose_b=True))),
        ((64,), (8, 64), lambda x, w: tf.linalg.matvec(w, x)),
        ((64, 5), (64, 8), lambda x, w: tf.matmul(x, w, transpose_a=True)),
    ],
)
def test_other_spellings_of_a_dense_layer_are_packed(shape, kernel_shape, product, rng):
    kernel = as_signs(rng.normal(size=kernel_shape) < 0)
    model = chain(shape, K.Lambda(lambda x: product(lq.math.sign(x), kernel)))
    assert convert(model)["LceBconv2d"] == 1


def test_a_binary_layer_that_reads_a_constant_is_folded(rng):
    positions, dense = rng.normal(size=(6, 32)).astype("f"), Q.QuantDense(32, **BINARY)
    dense.build(positions.shape)
    model = trace(lambda x: x + dense(tf.constant(positions)), (6, 32))
    assert count_ops(lce_convert.convert(model, strict=True, verify=True)) == {"ADD": 1}


@pytest.mark.parametrize("passes", ["default", "default,palettize"])
def test_a_binary_layer_in_a_loop_is_reported_however_it_is_stored(passes, rng):
    kernel = as_signs(rng.normal(size=(64, 64)) < 0)

    def loop(x):
        return tf.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, lq.math.sign(y) @ kernel), (0, x)
        )

    with pytest.raises(lce_convert.ConversionError, match="inside a loop"):
        lce_convert.convert(trace(loop, (1, 64)), passes, strict=True)


def test_a_batch_norm_that_is_also_averaged_is_only_a_shift_on_the_full_tensor():
    image = K.Input((8, 8, 32))
    x = K.BatchNormalization()(image)
    model = trained(tf.keras.Model(image, [conv()(x), K.GlobalAvgPool2D()(x)]))
    convert(model)
    file = flatbuffer.read(lce_convert.convert(model))
    assert [op.output.size for op in file.operators() if op.code == "MUL"] == [32]


def test_xcore_gets_no_zero_padding_and_no_binary_pool():
    model = trained(
        chain((8, 8, 32), conv(padding="same"), K.MaxPool2D(), K.BatchNormalization(), conv(**ONES))
    )
    content = lce_convert.convert_keras_model(model, target="xcore")
    assert_matches(model, content)
    assert not any(map(lce_ops.pads_with_zeros, flatbuffer.read(content).operators()))
    assert not count_ops(content).keys() & {"LceBMaxPool2d", "BITWISE_XOR"}


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (
            lambda: Q.QuantDepthwiseConv2D(
                3, input_quantizer="ste_sign", depthwise_quantizer="ste_sign"
            ),
            "no binary kernel",
        ),
        (lambda: conv(input_quantizer="magnitude_aware_sign"), "depends on the input"),
        (lambda: conv(filters=128, groups=128), "128 groups"),
    ],
)
def test_a_layer_that_cannot_be_packed_says_why(layer, reason):
    model = chain((5, 5, 128), layer())
    with pytest.warns(lce_convert.ConversionWarning, match=reason):
        lce_convert.convert(model, verify=True)
    with pytest.raises(lce_convert.ConversionError, match=reason):
        lce_convert.convert(model, strict=True)


@needs_lce
def test_our_table_of_op_versions_is_that_of_lce():
    def loads(code, version):
        # An op in a subgraph that never runs is looked up, but not prepared.
        x = flatbuffer.Tensor("float32", (1,))
        unused = flatbuffer.Subgraph(
            "", [], [], [flatbuffer.Operator(code, [], [], version=version)]
        )
        content = bytearray(
            flatbuffer.write(flatbuffer.Model([flatbuffer.Subgraph("", [x], [x], []), unused], {}))
        )
        graph = flatbuffer.schema.schema.Model.GetRootAs(content).Subgraphs(1)._tab
        content[graph.Vector(graph.Offset(10)) - 4] = 0  # its operators, now none
        try:
            return bool(lce.testing.Interpreter(bytes(content)))
        except RuntimeError:
            return False

    for code in set(OP_NAMES.values()) - {
        "CUSTOM",
        "CALL",
        "DELEGATE",
        "CONCAT_EMBEDDINGS",
        "PLACEHOLDER_FOR_GREATER_OP_CODES",
    }:
        if newest := versions.newest_in_lce(code):
            assert (loads(code, newest), loads(code, newest + 1)) == (True, False), code


def test_an_op_too_new_for_lce_is_refused():
    class Newer(lce_convert.graph.Pass):
        name = "newer"

        def finish(self, model, log):
            list(model.operators())[-1].version = 12

    with pytest.raises(
        lce_convert.ConversionError, match=r"version 12 of FULLY_CONNECTED.*--target delegate"
    ):
        lce_convert.convert(
            chain((4,), Q.QuantDense(4, **BINARY), K.Dense(2)), ["default", Newer()]
        )


def test_a_dynamic_batch_stays_packed_where_keras_lost_the_sizes():
    grouped = Q.QuantConv2D(32, 3, groups=2, padding="same", **BINARY)
    model = chain((3, 9, 32), grouped, *(Q.QuantDense(32, **BINARY) for _ in range(2)))
    ops = count_ops(lce_convert.convert(model, batch_size="dynamic", strict=True, verify=True))
    assert (ops["LceBconv2d"], ops["SHAPE"]) == (4, 0)
