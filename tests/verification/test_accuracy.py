import numpy as np
import pytest
import tensorflow as tf
from networks import K, chain, convert, noise

import lce_convert
from lce_convert import Converter, flatbuffer
from lce_convert.testing import trace


def measured(model, x, labels, passes="default", **settings):
    converter = Converter(model)
    converter.passes, converter.max_loss = passes, 100
    vars(converter).update(settings)
    converter.convert(verify=False)
    return converter.verify(x, labels=labels).accuracy, converter.report


def spoiled(right, wrong):
    """The first quarter of the labels are wrong."""
    return np.concatenate([wrong[: len(right) // 4], right[len(right) // 4 :]])


@pytest.mark.parametrize("batch_size", [1, 7, "dynamic"])
@pytest.mark.parametrize("form", [lambda y: y, lambda y: y[:, None] * 1.0, lambda y: np.eye(5)[y]])
def test_class_numbers_and_one_hot_rows_over_all_samples(rng, form, batch_size):
    (x,) = noise(model := chain((8,), K.Dense(5, "softmax")), rng, 400)
    top = model(x).numpy().argmax(1)
    found, report = measured(model, x, form(spoiled(top, (top + 1) % 5)), batch_size=batch_size)
    assert (found.samples, found.source, found.file) == (400, 0.75, 0.75)
    assert "Accuracy: 75.0% for the source and 75.0% for the file, on 400 samples" in str(report)


@pytest.mark.parametrize(("activation", "edge"), [("sigmoid", 0.5), (None, 0)])
def test_a_single_output_is_a_probability_or_a_logit(rng, activation, edge):
    (x,) = noise(model := chain((8,), K.Dense(1, activation)), rng, 40)
    is_on = model(x).numpy().ravel() > edge
    assert measured(model, x, spoiled(is_on, ~is_on))[0].file == 0.75


def test_a_regression_has_a_mean_error(rng):
    (x,) = noise(model := chain((8,), K.Dense(2)), rng, 40)
    found, report = measured(model, x, model(x).numpy() + 0.5)
    assert (found.metric, found.file) == ("mean error", pytest.approx(0.5))
    assert "Mean error: 0.5 for the source" in str(report)


def test_with_labels_warnings_speak_of_accuracy(rng):
    (x,) = noise(model := chain((64,), K.Dense(64)), rng, 100)
    top = model(x).numpy().argmax(1)
    assert "moved an output" in measured(model, x, None, "cluster:clusters=2")[1].warnings[0]
    (warning,) = measured(model, x, top, "cluster:clusters=2")[1].warnings
    assert warning.startswith("The accuracy went from 100.0% to ")
    assert not measured(model, x, top * 0, "cluster:clusters=4")[1].warnings[1:]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0] * 9, "9 labels for 10 samples"), ([5] * 10, "fits no output"), (["a"] * 10, "numbers")],
)
def test_labels_that_do_not_fit_are_refused_or_in_an_archive_ignored(rng, labels, message):
    (x,) = noise(model := chain((8,), K.Dense(5)), rng, 10)
    with pytest.raises(lce_convert.UsageError, match=message):
        convert(model, data=x, labels=labels)
    found, report = measured(model, {"x": x, "y": labels}, None)
    assert (found, message in report.warnings[0]) == (None, True)


def test_the_command_and_verify_take_labels(cli, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x,) = noise(model := chain((8,), K.Dense(5)), rng, 20)
    model.save("m.h5")
    np.save("x.npy", x)
    np.save("y.npy", y := model(x).numpy().argmax(1))
    np.savez("all.npz", x_train=x[:3], y_train=y[:3], x_test=x, y_test=y)
    np.savez("named.npz", images=x, labels=y)
    for flags in (["x.npy", "--labels", "y.npy"], ["all.npz"], ["named.npz"]):
        assert "100.0% for the file, on 20 samples" in cli("m.h5", "--data", *flags)[1]
    assert lce_convert.verify(model, "m.tflite", data=x, labels="y.npy").accuracy.file == 1
    assert cli("m.h5", "--labels", "y.npy")[0] == 2


@pytest.mark.parametrize(
    ("passes", "types"),
    [
        ("quantize", ["int8"] * 3),
        ("quantize:only=a+c", ["int8", "float32", "int8"]),
        ("quantize:weights_only", ["float32"] * 3),
    ],
)
def test_quantize_can_leave_layers_or_activations_alone(rng, passes, types):
    model = chain((64,), *(K.Dense(64, name=name) for name in "abc"))
    content = convert(model, passes, data=noise(model, rng, 8), target="lce")
    file = flatbuffer.read(content)
    assert [op.output.dtype for op in file.operators() if op.code == "FULLY_CONNECTED"] == types
    stored = {layer.name: layer.stored for layer in lce_convert.inspect(content).layers}
    assert stored["b"] == ("float32" if "only=" in passes else "int8")


def test_the_output_that_the_labels_are_for_is_found_and_named(rng):
    x = K.Input((8,))
    embedding = K.Dense(16, name="embedding")(x)
    model = tf.keras.Model(x, [embedding, K.Dense(4, "softmax", name="classes")(embedding)])
    (samples,) = noise(model, rng, 40)
    found, report = measured(model, samples, model(samples)[1].numpy().argmax(1))
    assert (found.file, "of the output 'classes'" in str(report)) == (1, True)


def test_an_output_without_a_batch_axis(rng):
    x = rng.normal(size=(40, 4))
    assert measured(trace(lambda x: 2 * x[0], (1, 4)), x, x.argmax(1))[0].file == 1


@pytest.mark.parametrize(("name", "samples"), [("x", 10), ("image", 20)])
def test_samples_and_labels_come_from_the_same_split(rng, name, samples):
    model, (x, x_test) = (
        chain((4,), K.Softmax(), name=name),
        np.split(rng.normal(size=(30, 4)), [10]),
    )
    archive = {"x": x, "y": x.argmax(1), "x_test": x_test, "y_test": x_test.argmax(1)}
    found, _ = measured(model, archive, None)
    assert (found.samples, found.file) == (samples, 1)
