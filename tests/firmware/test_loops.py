"""Loops in C: recurrent layers from each kind of source, and what else a WHILE may do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from c_programs import SANITIZED, built
from networks import BINARY, K, Q, chain, convert, error, noise, stock, trained
from onnx_models import Writer, outputs_of

import lce_convert
from lce_convert import ConversionError, flatbuffer
from lce_convert.firmware import footprint
from lce_convert.firmware.plan import Plan
from lce_convert.testing import trace

LAYERS = {
    "the last step": lambda: [K.GRU(8)],
    "stacked": lambda: [K.GRU(8, return_sequences=True, reset_after=False), K.SimpleRNN(5)],
    "both ways": lambda: [K.Bidirectional(K.GRU(4, return_sequences=True))],
    "between convolutions": lambda: [
        K.Conv1D(6, 3),
        K.GRU(7, return_sequences=True),
        K.Conv1D(2, 3),
    ],
    "cells": lambda: [K.RNN([K.LSTMCell(4), K.GRUCell(3)])],
    "masked": lambda: [K.ReLU(threshold=1.2), K.Masking(), K.GRU(4, return_sequences=True)],
}


def plan_of(content):
    return Plan.of(flatbuffer.read(content))


def assert_computes(function, content, calls, folder):
    for inputs, outputs in zip(calls, built(content, folder, *SANITIZED)(*calls), strict=True):
        for got, want in zip(outputs, tf.nest.flatten(function(*inputs)), strict=True):
            assert error(got, np.asarray(want)) < 1e-4


@pytest.mark.parametrize("name", LAYERS)
def test_recurrent_layers_of_keras(name, rng, tmp_path):
    model = trained(chain((9, 5), *LAYERS[name](), K.Dense(2)))
    calls = [noise(model, rng) for _ in range(2)]
    assert_computes(model, convert(model, format="c"), calls, tmp_path)


@pytest.mark.parametrize("form", ["SavedModel", "tflite"])
def test_a_saved_gru(form, rng, tmp_path):
    model = trained(chain((9, 5), K.GRU(8, return_sequences=True), K.Dense(2)))
    if form == "tflite":
        (path := tmp_path / "gru.tflite").write_bytes(stock(model, 1))
    else:
        model.save(path := tmp_path / "gru")
    content = lce_convert.convert(path, format="c")
    assert_computes(model, content, [noise(model, rng)], tmp_path / "c")


def test_a_stateful_gru_goes_on_from_call_to_call(rng, tmp_path):
    model = trained(chain((3, 5), K.GRU(4, stateful=True), batch_size=1))
    calls = [noise(model, rng) for _ in range(3)]
    assert_computes(model, convert(model, format="c"), calls, tmp_path)


@pytest.mark.parametrize("passes", ["quantize", "quantize:weights_only", "cluster"])
def test_the_weights_in_a_loop_shrink(passes, rng):
    model = trained(chain((12, 32), K.Conv1D(32, 3), K.GRU(48), K.Dense(32)))
    small = lce_convert.convert(model, passes, format="c", data=noise(model, rng, 16), max_loss=100)
    assert footprint.weight_bytes(plan_of(small)) < 1.3 * model.count_params()


def recurrent(kind, steps, rng, direction="forward"):
    w, gates, sides = (
        Writer(x=(steps, 1, 4)),
        {"GRU": 3, "LSTM": 4}[kind],
        1 + (direction[0] == "b"),
    )
    weights = rng.standard_normal((2, sides, 4 * gates, 4), "f")
    y, last = getattr(w, kind)("x", *weights, hidden_size=4, direction=direction, outputs=2)
    return w, y, last


@pytest.mark.parametrize(("kind", "direction"), [("GRU", "bidirectional"), ("LSTM", "reverse")])
def test_recurrent_layers_of_onnx(kind, direction, rng, tmp_path):
    w, *results = recurrent(kind, 50, rng, direction)
    model, calls = w.model(*results), [[rng.standard_normal((50, 1, 4), "f")]]
    assert_computes(lambda x: outputs_of(model, x=x), convert(model, format="c"), calls, tmp_path)


def test_more_steps_take_no_more_memory(rng):
    def memory(steps):
        w, _, last = recurrent("GRU", steps, rng)
        plan = plan_of(convert(w.model(last), format="c"))
        return footprint.flash_bytes(plan), footprint.ram_bytes(plan)

    assert memory(1000) == memory(10)


def swapping(x):
    return tf.while_loop(lambda i, a, b: i < 5, lambda i, a, b: (i + 1, b, a * 2 + x), (0, x, -x))[
        1:
    ]


def exchanging(x):
    return tf.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, b, a), (0, x + 1, -x))[1:]


def until_it_is_small(x):
    return (
        tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) > 1, lambda y: [y / 2], [x * x * 9])[0] + x
    )


def nested(x):
    scale = tf.tanh(x)

    def outer(i, y):
        inner = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z * scale + y), (0, x * 2))
        return i + 1, tf.tanh(inner[1] * 3) + tf.abs(y)

    return tf.while_loop(lambda i, y: i < 4, outer, (0, x))[1] * 2


@pytest.mark.parametrize("function", [swapping, exchanging, until_it_is_small, nested])
def test_other_loops(function, rng, tmp_path):
    content = convert(trace(function, tf.TensorSpec((4, 6))), format="c")
    x = rng.standard_normal((4, 6), "f")
    assert_computes(lambda x: function(tf.constant(x)), content, [[x], [x / 100]], tmp_path)


def test_a_binary_layer_in_a_loop(rng, tmp_path):
    (layer := Q.QuantDense(64, **BINARY)).build((1, 64))

    def function(x):
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, layer(y) + 0.5), (0, x))[1]

    content = convert(trace(function, tf.TensorSpec((1, 64))), format="c")
    assert footprint.weight_bytes(plan_of(content)) < 2000
    assert_computes(function, content, [[rng.standard_normal((1, 64), "f")]], tmp_path)


def test_a_loop_whose_tensors_grow_is_refused():
    def growing(x):
        shapes = tf.TensorShape(()), tf.TensorShape([None])
        longer = tf.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, x), shapes
        )
        return tf.reduce_sum(longer[1])

    with pytest.raises(ConversionError, match="WHILE with tensors whose sizes may change"):
        convert(trace(growing, tf.TensorSpec([4])), format="c")


def test_an_export_of_keras_3_has_its_loop_in_two_signatures(rng, tmp_path):
    model = keras.Sequential([keras.Input((6, 5)), keras.layers.GRU(4)])
    model.export(path := tmp_path / "export", verbose=False)
    assert len(lce_convert.Interpreter(lce_convert.convert(path)).signatures) == 2
    assert_computes(model, convert(path, format="c"), [noise(model, rng)], tmp_path / "c")
