"""Faults of many kinds, planted at each stage. Verification must find each with no samples."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf
from int8_networks import Builder
from networks import BINARY, K, Q, chain, residual_cnn, small_cnn, trained
from tools import need

import lce_convert
from lce_convert.flatbuffer import Tensor, lce, table
from lce_convert.pipeline import stages
from lce_convert.runtime import on_c
from lce_convert.targets.lowering.legal import Legalize
from lce_convert.targets.lowering.nodes import layer_of
from lce_convert.testing import trace

W = np.random.default_rng(0).normal(size=(8, 8)).astype("f")


def signs(condition):
    return tf.where(condition, 1.0, -1.0) @ W


# What the source computes, and what a pass makes of it. Gentle noise tells few of them apart.
IN_PASSES = {
    "another function": (tf.tanh, tf.sigmoid),
    "a cap at 6": (tf.nn.relu, tf.nn.relu6),
    "a cap at 1000": (tf.nn.relu, lambda x: tf.clip_by_value(x, 0, 1000)),
    "a floor at -50": (lambda x: x @ W, lambda x: tf.maximum(x, -50.0) @ W),
    "a tie at zero": (lambda x: signs(x >= 0), lambda x: signs(x > 0)),
    "a tie at one": (lambda x: signs(x >= 1), lambda x: signs(x > 1)),
    "a threshold at 1e-6": (lambda x: signs(x >= 0), lambda x: signs(x >= -1e-6)),
    "halves rounded up": (tf.round, lambda x: tf.floor(x + 0.5)),
    "a third value": (lambda x: signs(x >= 0), lambda x: tf.sign(x) @ W),
    "an overflow": (tf.nn.log_softmax, lambda x: x - tf.math.log(total(tf.exp(x)))),
    "zero over zero": (lambda x: tf.nn.l2_normalize(x, 1), lambda x: x / tf.sqrt(total(x * x))),
    "a lost epsilon": (
        lambda x: x * tf.math.rsqrt(total(x * x) + 1e-5),
        lambda x: x * tf.math.rsqrt(total(x * x) + 1e-12),
    ),
    "one weight": (lambda x: x @ W, lambda x: x @ (W + 0.05 * (W[3, 4] == W))),
    "a transposed kernel": (lambda x: x @ W, lambda x: x @ W.T),
}


def total(x):
    return tf.reduce_sum(x, 1, keepdims=True)


def is_caught(model, passes=None, *, blamed, **settings):
    converter = lce_convert.Converter(model)
    vars(converter).update(settings, passes=passes)
    with pytest.raises(lce_convert.VerificationError, match=blamed):
        converter.convert()
    return True


@pytest.mark.parametrize("name", IN_PASSES)
def test_in_a_pass(name):
    right, wrong = IN_PASSES[name]

    def plant(graph_def):
        (x,) = (node for node in graph_def.node if node.op == "Placeholder")
        y = graph_def.node[-1]
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(graph_def, name="")
            with tf.name_scope("planted"):
                result = wrong(graph.get_tensor_by_name(f"{x.name}:0"))
        edited = graph.as_graph_def()
        next(node for node in edited.node if node.name == y.name).input[0] = result.name
        return edited

    assert is_caught(trace(right, (1, 8)), [plant, "default"], blamed="pass .* is 'plant'")


def in_one_channel(array, count, rng, change):
    changed = np.zeros(count) + array
    channel = rng.choice([i for i in range(count) if i != 1])  # `trained` leaves that one dead
    changed[channel] = change(changed[channel])
    return changed


def with_a_bit_flipped(kernel, rng):
    signs = kernel.codes.copy()
    signs[(2 + rng.randrange(len(signs) - 2), *map(rng.randrange, signs.shape[1:]))] *= -1
    return replace(kernel, data=signs)


IN_LOWERING = {
    "a bias": lambda conv, n, rng: {"bias": in_one_channel(conv.bias, n, rng, lambda b: b + 2)},
    "a scale": lambda conv, n, rng: {
        "multiplier": in_one_channel(conv.multiplier, n, rng, lambda m: 1.1 * m)
    },
    "the padding": lambda conv, n, rng: {"pad_value": 0},
    "an activation": lambda conv, n, rng: {"activation": lce.RELU},
    "a bit": lambda conv, n, rng: {"kernel": with_a_bit_flipped(conv.kernel, rng)},
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", IN_LOWERING)
def test_in_lowering(monkeypatch, name, seed):
    class Faulty(Legalize):
        def run(self, graph, log):
            rng = random.Random(seed)
            node = rng.choice([node for node in graph.nodes() if node.op == "LowBit"])
            layer = layer_of(node.output)
            node.attrs["layer"] = replace(layer, **IN_LOWERING[name](layer, layer.units, rng))
            super().run(graph, log)

    def lowering(*target, real=stages.lowering, **options):
        return [Faulty() if type(each) is Legalize else each for each in real(*target, **options)]

    monkeypatch.setattr(stages, "lowering", lowering)
    assert is_caught(residual_cnn(), blamed="changed the outputs, which is a fault in lce-convert")


def mobile():
    layers = K.Conv2D(8, 3, 2, "same", activation="relu"), K.DepthwiseConv2D(3, padding="same")
    head = K.AvgPool2D(3, 2, "same"), K.LeakyReLU(), K.Flatten(), K.Dense(10, "softmax")
    return trained(chain((10, 10, 3), *layers, *head))


def open_length():
    return chain((None, 4), K.Conv1D(8, 5, 2, "same"), K.GlobalAvgPool1D())


def counting_lstm():
    model = chain((80, 1), K.LSTM(1))
    model.set_weights([np.float32([[0, 0, 0.4, 0]]), np.zeros((1, 4)), np.float32([6, 6, 0, 6])])
    return model


def setting(**options):
    return lambda op, rng: vars(op.options).update(options)


def operand(position, change):
    def edit(op, rng):
        array = op.input(position).array.copy()
        channel = 2 + rng.randrange(len(array) - 2)
        array[channel] = change(array[channel])
        op.inputs[position] = Tensor.of(array)

    return edit


def recoded(code):
    return lambda op, rng: setattr(op, "code", code)


IN_FINISHING = {
    "a threshold one higher": (small_cnn, lce.CONV, operand(4, lambda x: x + 1)),
    "a threshold one lower": (small_cnn, lce.CONV, operand(4, lambda x: x - 1)),
    "a mirrored filter": (small_cnn, lce.CONV, operand(1, np.flip)),
    "a binary layer's bias": (residual_cnn, lce.CONV, operand(3, lambda x: x + 0.1)),
    "a stem's bias": (small_cnn, "CONV_2D", operand(2, lambda x: x + 0.01)),
    "a mirrored kernel": (mobile, "CONV_2D", operand(1, np.flip)),
    "a fused cap": (mobile, "CONV_2D", setting(fusedActivationFunction=3)),
    "a dilation": (mobile, "DEPTHWISE_CONV_2D", setting(dilationHFactor=2)),
    "a smaller window": (mobile, "AVERAGE_POOL_2D", setting(filterWidth=2)),
    "another pool": (mobile, "AVERAGE_POOL_2D", recoded("MAX_POOL_2D")),
    "a slope": (mobile, "LEAKY_RELU", setting(alpha=0.29)),
    "a temperature": (mobile, "SOFTMAX", setting(beta=1.05)),
    "a sum for a mean": (open_length, "MEAN", recoded("SUM")),
    "a clipped cell": (counting_lstm, "UNIDIRECTIONAL_SEQUENCE_LSTM", setting(cellClip=10.0)),
}


@pytest.mark.all_calls
@pytest.mark.parametrize("name", IN_FINISHING)
def test_in_finishing(monkeypatch, name):
    build, code, edit = IN_FINISHING[name]

    @dataclass(frozen=True)
    class Faulty(stages.finishing.Label):
        def finish(self, model, log):
            edit(next(op for op in model.operators() if op.code == code), random.Random(name))
            super().finish(model, log)

    monkeypatch.setattr(stages.finishing, "Label", Faulty)
    model = build()
    if build is open_length:
        model = trace(model, (1, None, 4))
        model = tf.lite.TFLiteConverter.from_concrete_functions([model], tf.Module()).convert()
    assert is_caught(model, blamed="'label' changed the outputs")


def sign_first():
    return trained(chain((40,), Q.QuantDense(8, **BINARY), K.BatchNormalization()))


def dense(activation):
    return lambda: chain((8,), K.Dense(8), K.Activation(activation), K.Dense(4))


IN_C = {
    "a cap at 100": (
        lambda: chain((8,), K.ReLU()),
        "a > 0 ? a : 0",
        "a > 100 ? 100 : a > 0 ? a : 0",
    ),
    "an overflow": (dense("tanh"), "tanhf(a)", "(expf(2 * a) - 1) / (expf(2 * a) + 1)"),
    "halves rounded up": (lambda: chain((8,), K.Lambda(tf.round)), "rintf(a)", "roundf(a)"),
    "another function": (dense("elu"), "expm1f(a)", "tanhf(a)"),
    "a tie at zero": (sign_first, "bits > 0x80000000u &&", "!bits || bits > 0x80000000u &&"),
}


def plant_in_c(monkeypatch, old, new):
    def sources(model, name, real=on_c.sources):
        files = real(model, name)
        assert any(old in text for text in files.values())
        return {file: text.replace(old, new) for file, text in files.items()}

    need("cc")
    monkeypatch.setattr(on_c, "sources", sources)


@pytest.mark.parametrize("name", IN_C)
def test_in_the_c(monkeypatch, name):
    build, old, new = IN_C[name]
    plant_in_c(monkeypatch, old, new)
    assert is_caught(build(), target="delegate", format="c", blamed="the C .* is at fault")


IN_INT8 = {
    "the last channel": ("sums[i] = sum;", "sums[i] = sum / 2;", "at DEPTHWISE_CONV_2D"),
    "one edge": ("memset(to, fill,", "memset(to, at->y < 0 && at->x < 0 ? 0 : fill,", "at CONV_2D"),
    "a stale row": ("leaving && gone < written", "leaving && gone > written", "fewer rows"),
}


@pytest.mark.parametrize("name", IN_INT8)
def test_in_the_c_of_an_int8_file(monkeypatch, name):
    b = Builder(3)
    same = table("Conv2DOptions", strideH=1, strideW=1)
    each = table("DepthwiseConv2DOptions", strideH=1, strideW=1, depthMultiplier=1)
    x = b.input(1, 40, 20, 3, zero=-100)
    y = b.op("CONV_2D", [x, *b.weights(x, (66, 3, 3, 3))], b.tensor((1, 40, 20, 66)), same)
    z = b.op("DEPTHWISE_CONV_2D", [y, *b.weights(y, (1, 3, 3, 66), 3)], b.tensor(y.shape), each)
    content, (old, new, blamed) = b.content(z), IN_INT8[name]
    converter = lce_convert.Converter(content)
    converter.format = "c"
    converter.convert()
    plant_in_c(monkeypatch, old, new)
    assert is_caught(content, format="c", blamed=f"The C .* {blamed}")
