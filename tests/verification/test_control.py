"""A file may differ as far as its source differs from itself, and no further."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, residual_cnn, stock, trained
from onnx_models import Writer, outputs_of

import lce_convert
from lce_convert import Converter, Interpreter, VerificationError, flatbuffer
from lce_convert.graph import Pass
from lce_convert.loading.tflite.source import FileSource
from lce_convert.reference.perturbation import PERTURBATIONS, OpRounding
from lce_convert.runtime.backend import Switches
from lce_convert.testing import count_ops, trace
from lce_convert.verification import comparison

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def verified(model, **settings):
    converter = Converter(model)
    vars(converter).update(settings)
    converter.convert()
    return converter.report


def quantized(w, x, scale, zero=0):
    return w.DequantizeLinear(w.QuantizeLinear(x, scale, np.int8(zero)), scale, np.int8(zero))


UNSTEADY = {
    "top five": lambda w: w.TopK(w.Softmax(w.Gemm("x", normal(16, 100) / 4)), [5], outputs=2),
    "argmax": lambda w: [w.ArgMax(w.Softmax(w.MatMul("x", normal(16, 10))), axis=1)],
    "sines": lambda w: [w.MatMul(w.Sin(w.MatMul("x", normal(16, 32) * 5)), normal(32, 3))],
    "faint scores": lambda w: [
        w.Mul(w.Sigmoid(w.Sub(w.MatMul("x", normal(16, 8) / 9), 13.0)), 2.0)
    ],
    "a norm of a constant": lambda w: [
        w.LayerNormalization(w.Mul("x", 0.37), normal(16), epsilon=1e-12)
    ],
}


@pytest.mark.parametrize("name", UNSTEADY)
def test_where_the_source_is_unsure_of_itself_the_file_is_not_refused(name):
    w = Writer(x=(1, 16))
    assert verified(w.model(*UNSTEADY[name](w))).verification.hard_calls


def test_flips_of_int8_codes_are_followed_and_hide_no_wrong_weight():
    def network(fault):
        own, w, y = np.random.default_rng(0), Writer(x=(1, 16, 40, 40)), "x"
        for layer in range(4):
            kernel = own.standard_normal((16, 16, 3, 3), "f") / 12
            kernel[3, 2, 1, 1] += fault * (layer == 2)
            y = quantized(w, w.Conv(y, kernel, pads=[1] * 4), 0.0217, -13)
        return w.model(y)

    report = verified(network(0))
    assert report.verification.sign_flips
    assert not report.verification.unsteady_calls
    with pytest.raises(VerificationError, match=r"first at layer 'Conv_6'.* codes .* are wrong"):
        lce_convert.verify(network(0), lce_convert.convert(network(0.003), verify=False))


def test_a_chaotic_source_does_not_excuse_the_file_of_another():
    def network():
        layers = (x for _ in range(6) for x in (Q.QuantConv2D(32, 3, **BINARY), K.Dense(32)))
        return trained(chain((64, 64, 32), *layers))

    with pytest.raises(VerificationError):
        lce_convert.verify(network(), lce_convert.convert(network(), verify=False))


def test_a_runtime_may_round_int8_in_its_own_way_once_another_is_exact(monkeypatch):
    model = trained(chain((12, 12, 3), K.Conv2D(16, 3), K.Conv2D(16, 3), K.Flatten(), K.Dense(64)))
    samples = lambda: ([normal(1, 12, 12, 3)] for _ in range(8))  # noqa: E731
    integers = {"optimizations": [tf.lite.Optimize.DEFAULT], "inference_input_type": tf.int8}
    source = stock(model, 1, representative_dataset=samples, **integers)
    other = Switches(reference_kernels=True)
    monkeypatch.setattr(comparison, "settings_for", lambda model: [Switches(), other])
    assert lce_convert.verify(source, source).unsteady_calls
    file = flatbuffer.read(source)
    bias = next(op for op in file.operators() if op.code == "CONV_2D").input(2)
    bias.set_array(bias.array + np.int32(30))
    with pytest.raises(VerificationError):
        lce_convert.verify(source, flatbuffer.write(file))


def test_a_report_starts_by_saying_that_most_outputs_differ():
    half = normal(256, 64)
    kernel = np.concatenate([half, -half[::-1] * (np.arange(64) < 16)])
    residue = K.Lambda(lambda x: tf.concat([x, x[:, ::-1]], 1) @ kernel)
    text = str(verified(chain((256,), residue, Q.QuantDense(8, **BINARY))))
    assert text.startswith("The outputs differ from the source's for")
    assert "Verified" not in text


def test_a_stray_value_in_each_sample_still_counts_as_verified():
    w = Writer(x=(1, 16, 96, 96))
    report = verified(w.model(quantized(w, w.Conv("x", normal(16, 16, 3, 3) / 12), 0.0217)))
    assert report.verification.end_to_end_agreement < 0.5
    assert "Verified" in str(report)


EPSILONS = {
    "after a difference": lambda x: (x - 1023.0) / ((x - tf.reduce_min(x)) + 1e-8),
    "under a constant": lambda x: tf.math.log((1023.0 - x) + 1e-6),
    "after a constant": lambda x: tf.math.log((x - 1023.0) + 1e-6),
    "after a negative constant": lambda x: tf.math.log((x + -1023.0) + 1e-6),
    "taken from a difference": lambda x: tf.math.log(1e-6 - (x - 1023.0)),
    "before a layer": lambda x: tf.math.log(((x - 1023.0) + 1e-6) @ np.eye(4, dtype="f")),
}


@pytest.mark.oldest
@pytest.mark.parametrize("name", EPSILONS)
def test_an_epsilon_is_not_lost_beside_a_large_number(name):
    x = np.full((1, 4), 1023, "f")
    content = lce_convert.convert(trace(EPSILONS[name], x.shape))
    for use_xnnpack in (True, False):
        got = Interpreter(content, use_xnnpack=use_xnnpack).predict(x)
        np.testing.assert_allclose(got, EPSILONS[name](tf.constant(x)), rtol=1e-5)


def test_a_zero_point_is_not_folded_into_a_layer():
    w = Writer(x=(1, 8))
    model = w.model(w.Sign(w.MatMul(quantized(w, "x", 0.0233, 100), normal(8, 32))))
    x = np.zeros((1, 8), "f")
    got = Interpreter(lce_convert.convert(model)).predict(x)
    np.testing.assert_array_equal(got, *outputs_of(model, x=x))


def test_a_float_layer_gives_zeros_for_a_binary_input_of_zeros():
    kernel, x = normal(16, 32), -np.ones((1, 16), "f")
    layer = trace(lambda x: tf.sign(tf.where(x > 0, 0.87, 0.0) @ kernel), x.shape)
    assert not Interpreter(lce_convert.convert(layer)).predict(x).any()


@dataclass(frozen=True)
class SwapTanh(Pass):
    name = "cancel_transposes"

    def run(self, graph, log):
        for node in graph.nodes():
            node.op = node.op.replace("Tanh", "Sigmoid")


def test_a_wrong_optimization_is_left_out_with_a_warning_unless_strict(monkeypatch):
    monkeypatch.delenv("LCE_CONVERT_NO_FALLBACK")
    monkeypatch.setattr(FileSource, "tidying", [SwapTanh()])
    converter = Converter(stock(trace(lambda x: tf.tanh(x @ normal(64, 64) * 1.0), (1, 64))))
    converter.passes = "quantize:weights_only"
    with pytest.warns(lce_convert.ConversionWarning, match="'cancel_transposes' was left out"):
        assert count_ops(converter.convert())["TANH"]
    assert "stage-left-out" in [each.code for each in converter.report.diagnostics]
    converter.strict = True
    with pytest.raises(VerificationError, match="'cancel_transposes' changed the outputs"):
        converter.convert()


def test_a_wrong_pass_of_the_users_is_not_left_out(monkeypatch):
    monkeypatch.delenv("LCE_CONVERT_NO_FALLBACK")
    with pytest.raises(VerificationError, match="pass that changed the outputs"):
        lce_convert.convert(trace(tf.tanh, (1, 4)), [SwapTanh(), "default"])


def test_what_strict_has_refused_is_not_handed_out():
    converter = Converter(residual_cnn())
    converter.passes, converter.format, converter.strict = [], "c", True
    with pytest.raises(lce_convert.ConversionError, match="stayed float"):
        converter.convert()
    for hand_out in (lambda: converter.c_files("net"), lambda: converter.report):
        with pytest.raises(lce_convert.UsageError, match="Nothing has been converted"):
            hand_out()


def test_c_from_python_is_for_the_delegate_by_default():
    w = Writer(x=(1, 64))
    codes = w.Quant("x", 0.25, 0.0, 4.0, domain="qonnx.custom_op.general")
    converter = Converter(w.model(w.MatMul(codes, np.float32(rng.integers(-7, 8, (64, 64))))))
    converter.format = "c"
    assert count_ops(converter.convert())["LceIntegerConv2d"] == 1


def test_a_mask_of_the_lowest_float_stays_finite_in_the_control():
    mask = np.float32([0, 0.3, np.finfo(np.float32).min])
    for perturbation in range(PERTURBATIONS):
        moved = OpRounding.of("Add", 0, [None, None]).result(mask, 0, perturbation)
        assert moved[1] != mask[1]
        assert moved[2] == mask[2]
