"""Generated C on the host: against LiteRT, under sanitizers, and as a user builds it."""

import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from c_programs import SANITIZED, WARNINGS, built, write
from firmware_networks import decoder, few_bits, low_bit, narrow, spotter
from int8_networks import Builder
from networks import (
    BINARY,
    K,
    Q,
    chain,
    convert,
    error,
    noise,
    residual_cnn,
    small_cnn,
    stock,
    trained,
)
from tools import ROOT, need, output_of

import lce_convert
from lce_convert import Converter, flatbuffer
from lce_convert.common.fields import pack_fields
from lce_convert.firmware import footprint, weights
from lce_convert.firmware.elementwise import EXPRESSIONS
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.sources import sources
from lce_convert.runtime import on_c
from lce_convert.runtime.runner import Runner
from lce_convert.testing import count_ops, trace


def assert_as_litert(content, folder, make, tolerance=1e-4, misses=0):
    calls, runner, errors = [make() for _ in range(4)], Runner(flatbuffer.read(content)), []
    for inputs, outputs in zip(calls, built(content, folder, *SANITIZED)(*calls), strict=True):
        pairs = zip(outputs, runner.call("serving_default", inputs), strict=True)
        errors.append(max(error(got * 1.0, want * 1.0) for got, want in pairs))
    assert sum(not each <= tolerance for each in errors) <= misses, errors
    output_of(need("clang"), *WARNINGS, "-std=c99", "-O2", "-c", "net.c", cwd=folder)
    output_of(need("g++"), *WARNINGS, "-std=c++11", "-xc++", "-fsyntax-only", "net.c", cwd=folder)


def plan_of(content):
    return Plan.of(flatbuffer.read(content))


@pytest.mark.parametrize(
    ("build", "passes", "target"),
    [
        *((build, "default", "delegate") for build in (small_cnn, residual_cnn, low_bit, spotter)),
        *((build, "default", "delegate") for build in (decoder, narrow, few_bits)),
        (decoder, "cluster", "delegate"),
        (small_cnn, "default,palettize", "builtin"),
        (low_bit, "default", "lce"),
        (spotter, "quantize:weights_only", "delegate"),
        (spotter, "quantize", "builtin"),
        (spotter, "cluster:clusters=4", "delegate"),
        (spotter, "cluster:clusters=2:per_channel", "delegate"),
        (spotter, "cluster:clusters=200", "delegate"),
    ],
)
def test_it_computes_what_the_file_does(rng, tmp_path, build, passes, target):
    content = convert(model := build(), passes, target=target)
    assert_as_litert(content, tmp_path, lambda: noise(model, rng), misses=build is not spotter)


@pytest.mark.parametrize(
    ("build", "passes", "ends"),
    [
        (spotter, "quantize", "float32"),
        (spotter, "cluster,quantize", "int8"),
        (residual_cnn, "default,quantize", "float32"),
        (lambda: chain((64,), Q.QuantDense(64, kernel_quantizer="ste_tern")), "quantize", "uint8"),
    ],
)
def test_int8_is_within_a_few_steps_of_litert(rng, tmp_path, build, passes, ends):
    model, types = build(), {"inference_input_type": ends, "inference_output_type": ends}
    content = convert(
        model, passes, target="delegate", data=noise(model, rng, 32), verify=False, **types
    )
    (x,) = flatbuffer.read(content).subgraphs[0].inputs
    assert x.dtype == ends
    assert_as_litert(content, tmp_path, lambda: [x.stored(noise(model, rng)[0])], 0.04, misses=1)


@pytest.mark.parametrize(
    "passes", ["", "cast_tables", "cast_tables:dtype=int8", "cast_tables:dtype=int4", "cluster"]
)
def test_tables_are_read_where_they_lie(rng, tmp_path, passes):
    model = chain((6,), K.Embedding(500, 9), K.GlobalMaxPool1D(), K.Dense(3), dtype="int32")
    content = convert(model, passes)
    assert_as_litert(content, tmp_path, lambda: [rng.integers(0, 500, (1, 6), np.int32)])
    assert footprint.ram_bytes(plan_of(content)) < 1000
    assert footprint.weight_bytes(plan_of(content)) < len(content)
    assert np.isfinite(built(content, tmp_path, *SANITIZED)([np.full((1, 6), -7, np.int32)])).all()


def test_each_elementwise_op_and_each_move(rng, tmp_path):
    def function(x, y):
        near, small, large = tf.round(x), x < y, x >= 1
        unary = [tf.abs, tf.square, tf.sign, tf.floor, tf.math.ceil, tf.exp, tf.nn.elu, tf.negative]
        unary += [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.sigmoid, tf.tanh]
        unary += [lambda v: tf.nn.gelu(v, approximate=True), lambda v: v * tf.nn.relu6(v + 3) / 6]
        binary = [tf.add, tf.subtract, tf.multiply, tf.minimum, tf.maximum]
        return [
            *(f(x) for f in unary),
            *(f(x, y) for f in (*binary, tf.math.squared_difference, tf.divide, tf.math.floormod)),
            *(f(tf.abs(x) + 1) for f in (tf.sqrt, tf.math.rsqrt, tf.math.log)),
            *(tf.clip_by_value(y, low, 1) for low in (0, -1)),
            tf.where(small | tf.equal(near, 1), x, y),
            tf.cast((x > y) & tf.not_equal(near, 0) & ~tf.cast(near, tf.bool), tf.float32),
            (x <= y) | large,
            tf.transpose(x, [0, 3, 1, 2]),
            x[0, ::-1, 1:, None, -1],
            x[..., 2:7:2],
            tf.slice(x, [0, 1, 0, 2], [1, 2, -1, 3]),
            *tf.split(x, 2, axis=2),
            *tf.split(x, [1, -1, 2], axis=-1),
            *tf.unstack(x, axis=1),
            *(tf.stack([y, -y, y], axis) for axis in (0, 2, -1)),
            tf.pow(tf.abs(x) + 1, y),
            tf.nn.log_softmax(x * 100),
            tf.nn.l2_normalize(x, -1),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            tf.pad(x, [(0, 1), (0, 0), (2, 1), (1, 0)], constant_values=3),
            tf.gather(x, [3, 0], axis=3),
            tf.reduce_sum(x, 1),
            tf.reduce_max(x),
            tf.reduce_mean(x, [2, 3]),
            tf.pad(x, [(0, 0), (2, 1), (0, 3), (1, 0)], "REFLECT"),
            tf.tile(x, [2, 1, 1, 3]),
            tf.reverse(x, [1, 2]),
            *(tf.image.resize(x, (7, 5), how) for how in ("bilinear", "nearest")),
            tf.compat.v1.image.resize_bilinear(x, (9, 9), align_corners=True),
            tf.matmul(x, y, transpose_b=True),
            x[..., :1] * tf.reduce_sum(y, -1, keepdims=True),
            tf.argmax(x, -1),
            x,
        ]

    content = convert(trace(function, (1, 4, 6, 8), (4, 1, 8)), [], target="delegate")
    elsewhere = {
        "QUANTIZE",
        "DEQUANTIZE",
        "POSITIVE",
        "BITWISE_XOR",
        "SELECT",
        "RELU_0_TO_1",
        "PRELU",
    }
    assert sorted(EXPRESSIONS.keys() - count_ops(content).keys() - elsewhere) == []
    shapes = (1, 4, 6, 8), (4, 1, 8)
    assert_as_litert(
        content, tmp_path, lambda: [2 * rng.normal(size=s).astype("f") for s in shapes]
    )


@pytest.mark.parametrize("code", ["PRELU", "RELU_0_TO_1", "GELU"])
def test_the_elementwise_ops_that_other_converters_write(rng, tmp_path, code):
    out, x = flatbuffer.Emitter(), flatbuffer.Tensor("float32", (1, 3, 3, 4))
    y = out.op(code, [x, *[rng.normal(size=4).astype("f")] * (code == "PRELU")], x.twin())
    content = flatbuffer.write(
        flatbuffer.Model([flatbuffer.Subgraph("", [x], [y], out.operators)], {})
    )
    assert_as_litert(content, tmp_path, lambda: [rng.normal(size=x.shape).astype("f")])


def test_a_float_layer_that_feeds_a_sign_is_never_stored_whole():
    for pool in (K.MaxPool2D(), K.AvgPool2D(), K.Activation("tanh")):
        parts = K.Conv2D(32, 3), pool, K.BatchNormalization(), Q.QuantConv2D(32, 3, **BINARY)
        model = trained(chain((34, 34, 1), *parts, K.GlobalAvgPool2D()))
        content = convert(model, target="delegate")
        assert footprint.ram_bytes(plan_of(content)) < 32 * 32 * 32 * 4 / 8


def test_only_the_kernels_that_it_uses_are_written():
    files = sources(flatbuffer.read(convert(chain((4,), K.Dense(2)))), "net")
    assert "lce_dot_f32_f32" in files["net_kernels.h"]
    assert not re.search(
        "lce_differences|softmax|lce_look_up|malloc|lce_sums", "".join(files.values())
    )
    included = set(re.findall(r"#include <(.*)>", "".join(files.values())))
    assert included <= {
        "math.h",
        "string.h",
        "stdint.h",
        "stddef.h",
        "stdbool.h",
        "arm_mve.h",
        "wasm_simd128.h",
    }


def test_the_command_verifies_and_two_models_link_into_one_program(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_cnn().save("model.h5")
    for folder in ("first", "2nd-model", "first"):
        code, printed, errors = cli("model.h5", "--format", "c", "-o", folder)
        assert (code, errors) == (0, "")
        assert "Verified" in printed
        assert "the generated C" in printed
    (tmp_path / "main.c").write_text(
        '#include "first/first.h"\n#include "2nd-model/model_2nd_model.h"\n'
        "static float x[FIRST_INPUT_0_SIZE], a[10], b[MODEL_2ND_MODEL_OUTPUT_0_SIZE];\n"
        "int main(void) { first_run(x, a); model_2nd_model_run(x, b); return a[3] != b[3]; }\n"
    )
    output_of(need("gcc"), *WARNINGS, "main.c", *tmp_path.glob("*/*.c"), "-lm")
    output_of("./a.out")
    output_of("gcc", "-c", "first/first.c")
    _, _, zeroed, *_ = output_of("size", "first.o").splitlines()[1].split()
    assert (
        0
        <= int(zeroed) - int(re.search(r"([\d,]+) bytes of static", printed)[1].replace(",", ""))
        <= 64
    )


def test_layers_of_few_bits_stay_integers_and_packed():
    content = convert(few_bits(), target="delegate")
    text = sources(flatbuffer.read(content), "net")["net.c"]
    assert text.count("lce_convolve_int8(") == 4
    assert text.count("lce_packed_products") == 3


@pytest.mark.parametrize("bits", [3, 5, 6, 7])
def test_codes_that_span_bytes_stay_packed(rng, tmp_path, bits):
    half = 1 << bits - 1
    w = (rng.integers(-half, half, (3, 3, 21, 40)) * rng.uniform(0.5, 1, 40) / half).astype("f")

    def layer(x):
        return tf.nn.conv2d(tf.round(tf.clip_by_value(x, 0, 1) * 15) / 15, w, 1, "SAME")

    content = lce_convert.convert(trace(layer, (1, 5, 5, 21)), target="delegate")
    assert "lce_packed_in_parts_products" in sources(flatbuffer.read(content), "net")["net.c"]
    assert footprint.weight_bytes(plan_of(content)) < 1.1 * w.size * bits / 8 + 16 * 40
    assert_as_litert(content, tmp_path, lambda: [rng.random((1, 5, 5, 21), "f")])


def test_an_int8_layer_reads_a_palette_of_three_bits(rng, tmp_path):
    model = chain((200,), K.Dense(200))
    options = {"target": "delegate", "data": noise(model, rng, 32), "verify": False}
    content = convert(model, "cluster:clusters=8,quantize", **options)
    assert footprint.weight_bytes(plan_of(content)) < 1.1 * 200 * 200 * 3 / 8 + 16 * 200
    assert_as_litert(content, tmp_path, lambda: noise(model, rng), 0.02)


def test_blocks_are_read_where_they_lie(rng, tmp_path):
    codes, zero = rng.integers(16, size=(96, 8, 32)), rng.integers(16, size=(96, 8, 1))
    w = ((codes - zero) * rng.uniform(0.5, 1, zero.shape)).astype("f").reshape(96, 256).T
    content = lce_convert.convert(trace(lambda x: x @ w, (2, 256)), format="c", max_ram="4KB")
    assert footprint.weight_bytes(plan_of(content)) < 1.1 * w.size * (4 + 40 / 32) / 8
    assert_as_litert(content, tmp_path, lambda: [rng.standard_normal((2, 256), "f")])


def test_sizes_that_are_computed_from_shapes_and_ends_in_uint8(rng):
    model = chain(
        (8, 8, 1), K.Conv2DTranspose(4, 3), K.UpSampling2D(), K.Reshape((-1,)), K.Dense(2)
    )
    source = tf.lite.TFLiteConverter.from_keras_model(model)
    source.optimizations, source.representative_dataset = (
        [tf.lite.Optimize.DEFAULT],
        lambda: [noise(model, rng)],
    )
    source.inference_input_type = source.inference_output_type = tf.uint8
    converter = Converter(content := source.convert())
    converter.format = "c"
    assert count_ops(content)["SHAPE"]
    converter.convert()
    assert "float" not in converter.c_files("net")["net.c"]


def test_the_self_test_fails_on_a_changed_weight_and_leaves_the_state_fresh(tmp_path):
    b = Builder(0)
    converter = Converter(b.content(b.dense(b.remembered(b.input(1, 1, 1, 6), 3)[1], 40)))
    converter.format = "c"
    converter.convert()
    files = converter.c_files("net")
    files["main.c"] = """#include <string.h>
        #include "net.h"
        int main(void) {
          static int8_t x[6] = {1, 2, 3}, first[40], second[40], third[40];
          net_run(x, first), net_run(x, second);
          const int failed = net_self_test();
          net_run(x, third);
          return failed + 2 * !memcmp(first, second, 40) + 4 * !!memcmp(first, third, 40);
        }"""
    changed = re.sub(r"(constant\d+\[\] = \{)-?\d+", r"\g<1>99999", files["net.c"], count=1)
    for text, code in ((files["net.c"], 0), (changed, 1)):
        write(files | {"net.c": text}, tmp_path)
        output_of(need("gcc"), *WARNINGS, "net.c", "main.c", cwd=tmp_path)
        assert subprocess.run(tmp_path / "a.out").returncode == code


def test_a_file_of_the_users_is_not_overwritten(cli, tmp_path):
    chain((4,), K.Dense(2)).save(tmp_path / "m.h5")
    (tmp_path / "net").mkdir()
    (tmp_path / "net/net.c").write_text("mine")
    code, _, errors = cli(tmp_path / "m.h5", "--format", "c", "-o", tmp_path / "net")
    assert (code, "would be lost" in errors) == (1, True)
    assert [path.read_text() for path in (tmp_path / "net").iterdir()] == ["mine"]


def test_wrong_c_is_caught_and_no_compiler_is_said(monkeypatch):
    converter = Converter(residual_cnn())
    converter.format = "c"
    converter.convert()
    monkeypatch.setitem(EXPRESSIONS, "ADD", "a - b")
    with pytest.raises(lce_convert.VerificationError, match="differs from the source"):
        converter.verify()
    monkeypatch.setattr(on_c, "compiler", lambda: None)
    assert converter.verify() is None
    assert "no C compiler" in converter.report.warnings[-1]


@pytest.mark.parametrize(
    ("layer", "settings", "message"),
    [
        (
            lambda: K.Lambda(lambda x: tf.cumsum(x, 1), name="running"),
            {},
            r"CUMSUM \(layer 'running'\)",
        ),
        (lambda: K.Dense(4), {"batch_size": "dynamic"}, "fixed sizes"),
    ],
)
def test_what_has_no_c_is_refused(layer, settings, message):
    converter = Converter(chain((3, 4), layer()))
    vars(converter).update(format="c", **settings)
    with pytest.raises(lce_convert.ConversionError, match=message):
        converter.convert()


def test_names_from_a_model_stay_inert(tmp_path):
    model = flatbuffer.read(convert(chain((4,), K.Dense(2))))
    hostile = '*/ "x" ??/\n#error é \\'
    (signature,) = model.signatures.values()
    signature.inputs = {hostile: signature.subgraph.inputs[0]}
    signature.subgraph.outputs[0].name = hostile
    built(flatbuffer.write(model), tmp_path)
    assert "#error" not in (tmp_path / "net.c").read_text() + (tmp_path / "net.h").read_text()


def test_a_pytorch_export_becomes_c():
    converter = Converter(ROOT / "tests/exports/difference.tflite")
    converter.format, converter.target = "c", "delegate"
    converter.convert()
    assert converter.verify().runtime == "c"


def test_a_tensor_with_two_readers_is_not_overwritten_by_the_second(rng, tmp_path):
    image = K.Input((8, 8, 3))
    x = K.Conv2D(64, 3, name="stem")(image)
    model = tf.keras.Model(image, x - K.AvgPool2D(3, 1, "same")(x))
    content = convert(model, "quantize:only=stem", data=noise(model, rng, 8))
    assert_as_litert(content, tmp_path, lambda: noise(model, rng), 0.04)


def test_a_fault_in_the_c_cannot_pass_for_a_loss(monkeypatch):
    converter = Converter(chain((64,), K.Dense(64)))
    converter.format, converter.passes = "c", "cluster"
    converter.convert()
    assert converter.verify().lossy
    monkeypatch.setattr(weights, "pack_fields", lambda rows, bits: pack_fields(rows[::-1], bits))
    with pytest.raises(lce_convert.VerificationError, match="differs from the source"):
        converter.verify()


@pytest.mark.parametrize("has_samples", [False, True])
def test_a_stock_file_in_int8_becomes_c(rng, has_samples):
    model, settings = spotter(), {"optimizations": [tf.lite.Optimize.DEFAULT]}
    if has_samples:
        settings["representative_dataset"] = lambda: (noise(model, rng) for _ in range(16))
    converter = Converter(stock(model, 1, **settings))
    converter.format = "c"
    converter.convert()
    assert converter.verify().error < 0.1
