"""Files on the real TFLite Micro, and through XMOS's real compiler."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, convert, error, noise, residual_cnn, small_cnn, trained
from tools import need, need_module

import lce_convert
from lce_convert import Interpreter


def mobile():
    layers = K.Conv2D(48, 3), K.BatchNormalization(), K.DepthwiseConv2D(5, activation="relu")
    return trained(chain((12, 12, 3), *layers, K.Flatten(), K.Dense(10, "softmax")))


def on_micro(content, x):
    runtime = need_module("tflite_micro").runtime
    micro = runtime.Interpreter.from_bytes(content, arena_size=4 << 20)
    micro.set_input(x, 0)
    micro.invoke()
    return micro.get_output(0)


@pytest.mark.parametrize("build", [small_cnn, mobile])
@pytest.mark.parametrize("passes", ["", ",quantize", ",palettize", ",cluster:per_channel"])
def test_builtin_files_are_right_on_micro(rng, build, passes):
    model = build()
    converter = lce_convert.Converter(model)
    converter.target, converter.passes = "builtin", f"default{passes}"
    content = converter.convert()
    assert converter.report.runtime.partition(".")[0] == "LiteRT, or TFLite Micro"
    samples = [noise(model, rng)[0] for _ in range(3)]
    errors = [error(on_micro(content, x), Interpreter(content).predict(x)) for x in samples]
    assert sorted(errors)[-2] < 1e-4  # rounding may flip a sign in one call


def test_calibrated_int8_is_right_on_micro(rng):
    model = mobile()
    (x,) = noise(model, rng, 16)
    content = convert(model, "default,quantize", target="builtin", data=x)
    assert error(on_micro(content, x[:1]), Interpreter(content).predict(x[:1])) < 0.05


@pytest.mark.parametrize(
    ("build", "op"),
    [(residual_cnn, "LceQuantize"), (lambda: chain((4,), K.Lambda(tf.math.sign)), "SIGN")],
)
def test_the_op_that_micro_lacks_is_named(rng, build, op):
    model = build()
    content = convert(model)
    assert lce_convert.inspect(content).runtime.endswith(f"not TFLite Micro, which lacks {op}")
    with pytest.raises(RuntimeError):
        on_micro(content, noise(model, rng)[0])


def for_xcore(rng, tmp_path, width):
    """What the report warns of, and whether XMOS's compiler takes the file."""
    model = chain(
        (16, 16, 3),
        *(K.Conv2D(width, 3), K.MaxPool2D(), K.BatchNormalization()),
        Q.QuantConv2D(64, 3, activation="relu", name="first", **BINARY),
        *(K.MaxPool2D(), K.BatchNormalization()),
        Q.QuantConv2D(32, 1, activation="relu", **BINARY),
        *(K.Flatten(), K.Dense(10)),
    )
    converter = lce_convert.Converter(trained(model))
    converter.target, converter.passes = "xcore", "default,quantize"
    converter.representative_dataset = lambda: (noise(model, rng) for _ in range(8))
    converter.inference_input_type = converter.inference_output_type = np.int8
    (tmp_path / "in.tflite").write_bytes(converter.convert(verify=False))
    command = need(Path(sys.executable).with_name("xcore-opt")), "in.tflite", "-o", "out.tflite"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    refusals = [d for d in converter.report.diagnostics if d.code == "target-refuses"]
    return refusals, done.returncode == 0


def test_xmos_compiles_a_model_with_int8_pools(rng, tmp_path):
    assert for_xcore(rng, tmp_path, 32) == ([], True)


def test_what_xmos_will_refuse_is_said_by_layer(rng, tmp_path):
    (refusal,), is_taken = for_xcore(rng, tmp_path, 24)
    assert (refusal.layer, refusal.cure, is_taken) == ("first", "Give it a multiple of 32.", False)
