"""Small models, and a judge that owes nothing to the product: Keras against each runtime."""

import importlib
import subprocess
import sys
from functools import partial

import larq as lq
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from binary_ops import call

import lce_convert
from lce_convert import _kernels
from lce_convert.loading import LoadOptions, load
from lce_convert.runtime.backend import Switches
from lce_convert.testing import trace
from lce_convert.verification.comparison import Comparison

# It has no wheels from Python 3.13 on.
lce = importlib.import_module("larq_compute_engine") if sys.version_info < (3, 13) else None
needs_lce = pytest.mark.skipif(lce is None, reason="LCE does not install on this Python")

K = tf.keras.layers
Q = lq.layers
WEIGHTS = {"kernel_quantizer": "ste_sign", "use_bias": False}
BINARY = {**WEIGHTS, "input_quantizer": "ste_sign"}
KERNELS = ({}, {"use_indirect_bgemm": True, "use_xnnpack": True}, {"use_reference_bconv": True})
ON_LCE = [Switches(1, name == "indirect", name) for name in ("default", "indirect", "reference")]


def convert(*arguments, **options):
    """Unverified unless it is asked for, since most tests have a judge of their own."""
    is_asked = bool(options.keys() & {"tolerance", "labels", "max_loss"})
    return lce_convert.convert(*arguments, **{"verify": is_asked, **options})


def chain(shape, *layers, **options):
    return tf.keras.Sequential([K.Input(shape, **options), *layers])


def small_cnn():
    return trained(
        chain(
            (12, 12, 3),
            *(K.Conv2D(32, 3, name="stem"), K.BatchNormalization()),
            *(Q.QuantConv2D(64, 3, name="middle", **BINARY), K.MaxPool2D(), K.BatchNormalization()),
            *(Q.QuantConv2D(32, 3, name="deep", **BINARY), K.BatchNormalization(), K.Flatten()),
            Q.QuantDense(10, name="head", **BINARY),
        )
    )


def residual_cnn():
    x = image = K.Input((12, 12, 3))
    x = K.BatchNormalization()(K.Conv2D(64, 3, name="stem")(x))
    for i in range(3):
        conv = Q.QuantConv2D(64, 3, padding="same", pad_values=1.0, name=f"block{i}", **BINARY)
        x = K.Add()([x, K.BatchNormalization()(conv(x))])
    return trained(tf.keras.Model(image, K.Dense(32, name="head")(K.GlobalAvgPool2D()(x))))


def run(model, inputs, training=False):
    """In a graph, where hints work and Grappler can move channels last for the CPU."""
    function = tf.function(
        lambda x: model(x if len(x) > 1 else x[0], training=training), autograph=False
    )
    return [y.numpy() for y in tf.nest.flatten(function(inputs))]


def noise(model, rng, batch=1):
    return [rng.normal(size=(x.shape[0] or batch, *x.shape[1:])).astype("f") for x in model.inputs]


def trained(model, seed=0):
    """Biases and batch norms as training leaves them, with negative and zero scales."""
    rng = np.random.default_rng(seed)
    norms = [layer for layer in model.submodules if isinstance(layer, K.BatchNormalization)]
    for weight in model.trainable_weights:
        if "bias" in weight.name or "beta" in weight.name:
            weight.assign(rng.normal(0, 0.3, weight.shape))
    for norm in norms:
        norm.momentum = 0.0
        if norm.scale:
            norm.gamma.assign(
                rng.normal(0.5, 1, norm.gamma.shape) * (np.arange(norm.gamma.shape[0]) != 1)
            )
    if norms:
        run(model, noise(model, rng, 16), training=True)
    for norm in norms:  # or a constant channel would magnify every rounding error
        norm.moving_variance.assign_add(tf.fill(norm.moving_variance.shape, 0.3))
    return model


def stock(model, batch=None, **settings):
    if isinstance(model, tf.keras.Model):
        specs = [tf.TensorSpec([batch, *x.shape[1:]], x.dtype, x.name) for x in model.inputs]
        call = model
        model = trace(lambda *x: call(x if x[1:] else x[0]), *specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([model], tf.Module())
    vars(converter).update(settings)
    return converter.convert()


def runtimes(content):
    """Each of LCE's kernels and of ours, as a function from inputs to outputs."""
    for switches, options in zip(ON_LCE, KERNELS, strict=True):
        if lce and b"not for LCE" not in content:
            yield switches, lce.testing.Interpreter(content, **options).interpreter.predict
    for isa in _kernels.instruction_sets():
        delegates = [lce_convert.delegate(isa=isa)]
        interpreter = Interpreter(model_content=content, experimental_delegates=delegates)
        yield Switches(kernel=isa), partial(call, interpreter)


def assert_matches(model, content, make=noise, calls=4, misses=0, tolerance=1e-4):
    """On each kernel, call after call. Rounding may flip a sign in `misses` calls."""
    rng = np.random.default_rng(1)
    samples = [make(model, rng) for _ in range(calls)]
    function = tf.function(
        lambda x: model(x if len(x) > 1 else x[0], training=False), autograph=False
    )
    wanted = [[y.numpy() for y in tf.nest.flatten(function(sample))] for sample in samples]
    for switches, predict in runtimes(content):
        errors = [
            max(error(*pair) for pair in zip(predict(sample), outputs, strict=True))
            for sample, outputs in zip(samples, wanted, strict=True)
        ]
        missed = sum(not value <= tolerance for value in errors)
        assert missed <= misses, (switches, errors)
        if missed:
            assert_only_flips_differ(model, content, samples, switches)


def assert_only_flips_differ(model, content, samples, switches):
    """Each call must be right once the steps at which Keras itself is unsure are set aside."""
    source = load(model, LoadOptions())
    result = Comparison(source, content, lambda: iter(samples), None, only=switches).result()
    assert result.calls == len(samples)


def error(got, want):
    assert np.shape(got) == np.shape(want)
    return np.abs(got - want).max() / max(np.abs(want).max(), 1e-2)


def python(code, *arguments, **options):
    """Run code in a fresh process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
