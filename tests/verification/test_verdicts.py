"""What verification says, whom it blames, and when a loss is too large."""

import os
import signal
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, small_cnn, stock, trained

import lce_convert
from lce_convert import Converter, Interpreter, VerificationError, flatbuffer
from lce_convert.common.child import child
from lce_convert.graph import Pass
from lce_convert.loading import transposes
from lce_convert.loading.tflite import operators
from lce_convert.loading.tflite.source import FileSource
from lce_convert.runtime.runner import Runner, RuntimeCrashError
from lce_convert.testing import trace
from lce_convert.verification.open_sizes import SizeGenerator


def swap_tanh(graph_def):
    for node in graph_def.node:
        node.op = node.op.replace("Tanh", "Sigmoid")
    return graph_def


@pytest.mark.parametrize(
    "entry",
    [
        lambda model, **options: lce_convert.convert(model, **options),
        lambda model, **options: lce_convert.convert_keras_model(model, **options),
        lambda model, **options: Converter(model).convert(**options),
    ],
)
def test_every_entry_point_verifies_unless_told_not_to(monkeypatch, entry):
    monkeypatch.setattr(flatbuffer.Model, "forget_origin", double_the_bias)
    model = trained(chain((4,), K.Dense(2)))
    with pytest.raises(VerificationError):
        entry(model)
    assert entry(model, verify=False)


def double_the_bias(model):
    for op in model.operators():
        if op.code == "FULLY_CONNECTED":
            op.inputs[2] = flatbuffer.Tensor.of(2 * op.input(2).array)


def test_each_open_axis_gets_sizes_of_its_own():
    kernel = np.ones((7, 7, 1, 1), "f")
    source = trace(lambda x: tf.nn.conv2d(x, kernel, 2, "SAME"), (1, None, None, 1))
    sizes = SizeGenerator(
        {"x": ("float32", (1, None, None, 1))}, flatbuffer.read(stock(source)), {}
    )
    rng = np.random.default_rng(0)
    shapes = [next(sizes.choices(call, rng))["x"][1:3] for call in range(sizes.calls(32))]
    assert any(height != width for height, width in shapes)
    for lengths in zip(*shapes, strict=True):
        assert {(n % 2, n > 7) for n in lengths} == {(0, False), (0, True), (1, False), (1, True)}


def test_nothing_is_compared_where_the_source_is_not_finite():
    converter = Converter(trace(lambda x: tf.exp(x) / tf.reduce_sum(x * x), (1, 8)))
    converter.convert()
    assert converter.report.verification.hard_calls > 20


def test_a_small_value_beside_large_ones_is_not_excused_as_rounding():
    gain = np.where(np.arange(32) < 8, 1e-5, 1).astype("f")

    def model(shift):
        tf.keras.utils.set_random_seed(0)
        return chain((32,), K.Lambda(lambda x: x * gain + shift), Q.QuantDense(8, **BINARY))

    with pytest.raises(VerificationError, match=r"signs .* are wrong"):
        lce_convert.verify(model(0.0), lce_convert.convert(model(1e-5 * (gain < 1))))


def test_flips_that_change_most_outputs_are_excused_but_said():
    """A quarter of the first layer's sums are zero but for rounding, which runtimes do unalike."""
    half = np.random.default_rng(0).normal(size=(256, 64)).astype("f")
    kernel = np.concatenate([half, -half[::-1] * (np.arange(64) < 16)])
    residue = K.Lambda(lambda x: tf.concat([x, x[:, ::-1]], 1) @ kernel)
    converter = Converter(chain((256,), residue, Q.QuantDense(8, **BINARY)))
    with pytest.warns(lce_convert.ConversionWarning, match=r"outputs differ .* Rounding flipped"):
        converter.convert()
    result = converter.report.verification
    assert result.error < 1e-5 < 0.1 < result.end_to_end_error
    assert f"End to end: {result.end_to_end_agreement:.1%}" in str(converter.report)


def test_a_lossy_error_is_judged_for_each_channel(rng):
    gain = np.float32([1000, 1, 1, 1])
    source = trace(lambda x: x * gain, (1, 4))
    wrong = lce_convert.convert(trace(lambda x: x * (gain * [1, 1, 1, 0.5]).astype("f"), (1, 4)))
    assert lce_convert.verify(source, wrong, lossy=True).error == pytest.approx(0.5)


def test_a_fault_cannot_pass_for_a_loss():
    with pytest.raises(VerificationError, match="'swap_tanh'"):
        lce_convert.convert(chain((64,), K.Dense(64, "tanh")), [swap_tanh, "quantize"])


def test_a_rewrite_that_the_user_does_not_see_is_blamed(monkeypatch):
    @dataclass(frozen=True)
    class Faulty(Pass):
        name = transposes.CancelTransposes.name

        def run(self, graph, log):
            for node in graph.nodes():
                node.op = node.op.replace("Tanh", "Sigmoid")

    monkeypatch.setattr(FileSource, "tidying", [Faulty()])
    with pytest.raises(VerificationError, match="'cancel_transposes' changed the outputs"):
        lce_convert.convert(stock(trace(tf.tanh, (1, 4))))


def test_a_misread_file_is_blamed_on_us(monkeypatch):
    monkeypatch.setitem(operators.LIFTERS, "TANH", operators.LIFTERS["LOGISTIC"])
    with pytest.raises(VerificationError, match=r"changed by reading it, .* fault in lce-convert"):
        lce_convert.convert(stock(trace(tf.tanh, (1, 4))))


def test_a_runtime_that_crashes_is_an_error_and_the_next_one_works():
    model = flatbuffer.read(content := lce_convert.convert(small_cnn(), verify=False))
    runner, x = Runner(model, isolated=True), np.zeros((1, 12, 12, 3), "f")
    os.kill(child().process.pid, signal.SIGSEGV)
    with pytest.raises(RuntimeCrashError, match="crashes the litert runtime"):
        runner.call("serving_default", [x])
    runner.reset()
    np.testing.assert_array_equal(
        *runner.call("serving_default", [x]), Interpreter(content).predict(x)
    )


@pytest.fixture
def fragile(rng):
    model, x = (
        chain((64,), K.Dense(64, "relu"), K.Dense(32)),
        rng.normal(size=(100, 64)).astype("f"),
    )
    return model, x, model(x).numpy().argmax(1)


def test_a_large_loss_of_accuracy_writes_nothing(cli, fragile, tmp_path):
    model, x, y = fragile
    model.save(tmp_path / "m.h5")
    np.savez(tmp_path / "test.npz", x=x, y=y)
    line = tmp_path / "m.h5", "--data", tmp_path / "test.npz", "--passes", "cluster:clusters=2"
    code, _, errors = cli(*line)
    assert (code, (tmp_path / "m.tflite").exists()) == (1, False)
    assert "accuracy went from 100.0%" in errors
    assert "--max-loss" in errors
    assert cli(*line, "--max-loss", "95")[0] == 0


def test_without_labels_a_fifth_of_the_answers_may_change(fragile):
    model, x, _ = fragile
    with pytest.raises(VerificationError, match=r"changed .* of the answers.* 20 points"):
        lce_convert.convert(model, "cluster:clusters=2", data=x)
    assert lce_convert.convert(model, "cluster:clusters=256", data=x)
    assert lce_convert.convert(model, "cluster:clusters=2")  # noise says nothing of accuracy


@pytest.mark.parametrize("limit", [-1, 101, "much"])
def test_a_limit_that_is_no_percentage(limit):
    with pytest.raises(lce_convert.UsageError, match="from 0 to 100"):
        lce_convert.convert(trace(tf.tanh, (1, 4)), max_loss=limit)


def accuracy_of(model, x, labels):
    return lce_convert.verify(model, lce_convert.convert(model), data=x, labels=labels).accuracy


def test_labels_of_plus_and_minus_one_and_smoothed_ones(fragile):
    model, x, y = fragile
    one_hot = np.eye(32)[y]
    single = chain((64,), K.Dense(1))
    found = [
        accuracy_of(model, x, 2 * one_hot - 1),
        accuracy_of(model, x, 0.9 * one_hot + 0.1 / 32),
        accuracy_of(single, x, np.sign(single(x).numpy()).astype(int).ravel()),
    ]
    assert [(each.metric, each.file) for each in found] == [("accuracy", 1)] * 3


def test_two_sets_of_labels_are_not_guessed_at(fragile, tmp_path):
    model, x, y = fragile
    np.savez(tmp_path / "test.npz", x=x, y=y, y_test=np.roll(y, 1))
    with pytest.raises(lce_convert.UsageError, match="y_test"):
        lce_convert.convert(model, data=tmp_path / "test.npz")


def test_only_an_inputs_own_type_holds_raw_codes(rng):
    model, x = chain((64,), K.Dense(4)), rng.integers(0, 2, (64, 64))
    interpreter = Interpreter(
        lce_convert.convert(model, "quantize", data=x, inference_input_type="int8")
    )
    np.testing.assert_allclose(interpreter.predict(x), model(x.astype("f")), atol=0.05)
    codes = (x * 255 - 128).astype("int8")
    np.testing.assert_array_equal(interpreter.predict(codes), interpreter.predict(x))
