"""What the C keeps in RAM: rows of copies, pieces of a Dense layer, and an input's latest rows."""

import ctypes
import re

import numpy as np
import pytest
import tensorflow as tf
from against_micro import assert_as_micro
from c_programs import WARNINGS, write
from firmware_networks import sixteen_by_eight
from int8_networks import Builder, network
from networks import K, chain, error, noise
from tools import need, output_of

import lce_convert
from lce_convert import flatbuffer
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.sources import sources
from lce_convert.flatbuffer import table
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.runner import Runner

COPIES = {
    "a concatenation": lambda a, b: tf.concat([a, b], -1),
    "side by side": lambda a, b: tf.concat([a, b], 2),
    "a padding": lambda a, b: tf.pad(a + b, [[0, 0], [2, 1], [1, 0], [0, 3]]) * 3 + 1,
    "a slice": lambda a, b: a[:, 1:-3:2, 2:, 1::2] + b[:, 3:-1:2, :-2, :4],
    "a split": lambda a, b: tf.multiply(*tf.split(a + b, 2, -1)),
    "a shuffle": lambda a, b: tf.nn.depth_to_space(a + b, 2),
}


def arena_of(content):
    return Plan.of(flatbuffer.read(content)).arena.size


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_keeps_only_the_rows_that_it_needs(name):
    a = K.Conv2D(8, 3, padding="same", activation="relu")(image := K.Input((96, 24, 3)))
    y = K.Conv2D(2, 3, strides=8)(COPIES[name](a, K.Conv2D(8, 3, padding="same")(a)))
    content, whole = lce_convert.convert(tf.keras.Model(image, y), format="c"), 96 * 24 * 8 * 4
    assert arena_of(content) < whole / 3


def test_a_concatenation_of_rows_keeps_only_those_that_it_needs():
    images = K.Input((48, 24, 3)), K.Input((40, 24, 3))
    parts = [K.Conv2D(8, 3, padding="same")(image) for image in images]
    y = K.Conv2D(2, 3, strides=8)(tf.concat([parts[0], tf.ones((1, 4, 24, 8)), parts[1]], 1))
    assert arena_of(lce_convert.convert(tf.keras.Model(images, y), format="c")) < 96 * 24 * 8


@pytest.mark.parametrize(("rows", "depth", "bits"), [(1, 4001, 8), (1, 1500, 4), (3, 2000, 8)])
def test_a_wide_dense_layer_takes_its_input_in_pieces(rows, depth, bits, tmp_path):
    b = Builder(0)
    x, options = b.input(rows, depth), table("FullyConnectedOptions")
    y = b.op(
        "FULLY_CONNECTED",
        [x, *b.weights(x, (37, depth), bits=bits, per_channel=False)],
        b.tensor((rows, 37)),
        options,
    )
    assert_as_micro(b.calls(), b.content(y), tmp_path)
    assert arena_of(b.content(y)) < 1200


def by_rows(model, inputs, folder):
    """The outputs of `net_run_rows`, and the rows that it asked for."""
    write(sources(model, "net"), folder)
    output_of(
        need("gcc"), "-std=c99", *WARNINGS, "-O1", "-shared", "-fPIC", "net.c", "-lm", cwd=folder
    )
    size = int(re.search(r"NET_ROW_SIZE (\d+)", (folder / "net.h").read_text())[1])
    rows, asked = inputs[0].reshape(-1, size), []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    def row(context, y, to):
        asked.append(y)
        ctypes.memmove(to, rows[y].ctypes.data, rows[y].nbytes)

    outputs = [np.zeros(y.shape, y.dtype) for y in model.subgraphs[0].outputs]
    kept = int(re.search(r"BUFFER_BYTES (\d+)", (folder / "net.h").read_text())[1])
    buffer = ctypes.create_string_buffer(kept + 64)
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (*inputs[1:], *outputs))
    ctypes.CDLL(folder / "a.out").net_run_rows_in(buffer, row, None, *pointers)
    assert not any(buffer.raw[kept:])
    assert asked == list(range(len(rows)))
    return outputs


@pytest.mark.parametrize("seed", range(6))
def test_an_input_may_come_row_by_row(seed, tmp_path):
    builder, content = network(seed)
    model, (inputs,) = flatbuffer.read(content), builder.calls(1)
    wanted = Runner(model, IN_C).call(next(iter(model.entry_points())), inputs)
    for got, want in zip(by_rows(model, inputs, tmp_path), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_the_report_gives_the_ram_both_ways(rng, tmp_path):
    model = chain((49 * 40,), K.Reshape((49, 40, 1)), K.Conv2D(4, 4, 2), K.Flatten(), K.Dense(4))
    converter = lce_convert.Converter(model)
    converter.format = "c"
    file, (x,) = flatbuffer.read(converter.convert()), noise(model, rng)
    assert error(by_rows(file, [x], tmp_path)[0], model(x).numpy()) < 1e-4
    memory = converter.report.firmware
    assert (memory.input_bytes, memory.ram_by_rows_bytes - memory.ram_bytes) == (7840, 4 * 160)
    assert f"or {memory.ram_by_rows_bytes:,} if it comes row by row" in str(converter.report)


def test_16_bit_activations_are_as_on_tflite_micro(rng, tmp_path):
    calls = [[rng.integers(-n, n, (1, 12, 10, 3), np.int16)] for n in (32767, 20000, 9000, 3000)]
    assert_as_micro(calls, content := sixteen_by_eight(), tmp_path)
    assert lce_convert.convert(content, format="c")
