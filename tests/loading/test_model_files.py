import importlib
import json
import os
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, assert_matches, chain, convert, error, lq, small_cnn
from tools import output_of

import lce_convert
from lce_convert import Interpreter
from lce_convert.common.arrays import LARGE_WEIGHT
from lce_convert.testing import count_ops

pytestmark = pytest.mark.newest

v1 = tf.compat.v1
CUSTOM = """
import larq, tensorflow as tf

def scaled_sign(x):
    return 0.5 * larq.quantizers.ste_sign(x)

def swish2(x):
    return 2 * tf.nn.silu(x)

class Double(tf.keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("saved", "name"),
    [
        ("m.h5", "M.H5"),
        ("m.h5", "m.hdf5"),
        ("m.h5", "m.keras"),
        ("m.keras", "mödel é.KERAS"),
        ("m.keras", "m.h5"),
        ("m", "a földer"),
    ],
)
def test_files_are_judged_by_content(tmp_path, saved, name):
    model = small_cnn()
    model.compile("adam", "mse")
    model.save(tmp_path / saved)
    assert_matches(
        model,
        convert((tmp_path / saved).rename(tmp_path / name), verify=True, strict=True),
    )


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_keras_3_files(tmp_path, rng, name):
    image = keras.Input((8, 8, 3))
    x = keras.layers.BatchNormalization()(
        keras.layers.Conv2D(4, 3, activation="gelu", kernel_regularizer="l2")(image)
    )
    model = keras.Model(image, keras.layers.LSTM(3)(keras.layers.Reshape((6, 24))(x)))
    model.compile("adam", "mse")
    model.save(tmp_path / name)
    x = rng.normal(size=(2, 8, 8, 3)).astype("f")
    assert (
        error(
            Interpreter(convert(tmp_path / name, verify=True)).predict(x),
            model(x).numpy(),
        )
        < 1e-4
    )


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_training_only_parts_and_a_subclass_name_are_ignored(tmp_path, name):
    class Odd(tf.keras.initializers.GlorotNormal): ...

    class Penalty(tf.keras.regularizers.L2): ...

    class Clip(tf.keras.constraints.MaxNorm): ...

    class Net(tf.keras.Model): ...

    x = K.Input((32,))
    layer = Q.QuantDense(
        4,
        kernel_initializer=Odd(),
        kernel_regularizer=Penalty(),
        kernel_constraint=Clip(),
        **BINARY,
    )
    model = Net(inputs=x, outputs=layer(x) + 1)
    model.compile("adam", lambda a, b: tf.reduce_mean(a - b))
    model.save(tmp_path / name)
    assert_matches(model, convert(tmp_path / name))


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_import_supplies_layers_and_functions(tmp_path, name):
    (tmp_path / "custom.py").write_text(CUSTOM)
    exec(CUSTOM, custom := {"__name__": "elsewhere"})
    layer = Q.QuantDense(
        4,
        input_quantizer=lq.quantizers.ste_sign,
        kernel_quantizer=custom["scaled_sign"],
        activation=custom["swish2"],
    )
    model = chain((32,), layer, custom["Double"]())
    model.save(tmp_path / name)
    with pytest.raises(lce_convert.ModelError, match=r"'scaled_sign'.*--import"):
        convert(tmp_path / name)
    assert_matches(model, convert(tmp_path / name, imports=[tmp_path / "custom.py"], strict=True))


@pytest.mark.parametrize(
    ("lib", "name"),
    [(tf.keras, "m.h5"), (tf.keras, "m.keras"), (keras, "m.keras"), (keras, "m.h5")],
)
def test_lambda_bytecode_runs_only_when_asked(tmp_path, lib, name):
    model = lib.Sequential(
        [lib.Input((4,)), lib.layers.Dense(2), lib.layers.Lambda(lambda x: x * 3)]
    )
    model.save(tmp_path / name)
    with pytest.raises(lce_convert.ModelError, match="--allow-lambda"):
        convert(tmp_path / name)
    assert_matches(model, convert(tmp_path / name, allow_lambda=True))


def test_a_lambda_that_did_not_survive_advises_a_saved_model(tmp_path):
    chain((4,), K.Lambda(lambda x: lq.math.sign(x))).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][-1]["config"]["module"] = "gone"
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(lce_convert.ModelError, match="Export it as a SavedModel"):
        convert(tmp_path / "m.h5", allow_lambda=True)


@pytest.mark.parametrize("name", ["m.h5", "saved"])
def test_mixed_precision_files(tmp_path, rng, name):
    model = chain((16,), K.Dense(8, dtype="mixed_float16"), K.Activation("linear", dtype="float32"))
    model.save(tmp_path / name)
    x, (kernel, bias) = rng.normal(size=(1, 16)).astype("f"), model.get_weights()
    assert (
        error(
            Interpreter(convert(tmp_path / name, verify=True)).predict(x),
            x @ kernel + bias,
        )
        < 1e-6
    )


@pytest.mark.oldest
@pytest.mark.parametrize("resource", [False, True])
def test_tf1_saved_models_with_control_flow(tmp_path, rng, resource):
    given = rng.normal(size=(1, 32)).astype("f")
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, (None, 32))
            y = lq.math.sign(x) @ lq.math.sign(v1.get_variable("w", (32, 4), use_resource=resource))
            y = tf.cond(v1.placeholder_with_default(False, ()), lambda: y * 0, lambda: y + 1)
            y = tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v * 2), (0, y))[1]
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
            want = session.run(y, {x: given})
    finally:
        v1.enable_control_flow_v2()
    content = convert(tmp_path / "m" / "saved_model.pb", verify=True)
    assert count_ops(content)["LceBconv2d"] == 1
    np.testing.assert_array_equal(Interpreter(content).predict(given), want)


def test_all_signatures_convert_and_share_weights(tmp_path, rng):
    root = tf.Module()
    root.layer = Q.QuantDense(512, **BINARY)
    spec = tf.TensorSpec((None, 512), name="x")
    functions = {
        "logits": lambda x: root.layer(x),
        "serving_default": lambda x: tf.nn.softmax(root.layer(x)),
    }
    tf.saved_model.save(
        root,
        tmp_path,
        {k: tf.function(f).get_concrete_function(spec) for k, f in functions.items()},
    )
    content = convert(tmp_path, verify=True)
    assert len(content) < 1.25 * 512 * 512 / 8
    interpreter, x = Interpreter(content), rng.normal(size=(1, 512)).astype("f")
    assert list(interpreter.signatures) == ["serving_default", "logits"]
    np.testing.assert_array_equal(interpreter.run({"x": x}, "logits")["output_0"], root.layer(x))
    assert list(Interpreter(convert(tmp_path, signature="logits")).signatures) == ["logits"]
    with pytest.raises(lce_convert.UsageError, match="Did you mean 'logits'"):
        convert(tmp_path, signature="logit")


def test_a_vocabulary_in_an_asset_file(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    root = tf.Module()
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    root.table = tf.lookup.StaticHashTable(lines, -1)
    tf.saved_model.save(
        root,
        tmp_path / "m",
        tf.function(root.table.lookup).get_concrete_function(tf.TensorSpec([2], tf.string)),
    )
    os.remove(tmp_path / "words.txt")
    assert Interpreter(convert(tmp_path / "m", verify=True)).predict(
        np.array(["dog", "emu"])
    ).tolist() == [1, -1]


@pytest.mark.parametrize("recurrent", [K.LSTM, K.GRU, K.SimpleRNN])
def test_a_saved_rnn_takes_a_batch_size(tmp_path, recurrent):
    chain((6, 32), recurrent(32, return_sequences=True), Q.QuantConv1D(8, 3, **BINARY)).save(
        tmp_path
    )
    content = (
        lce_convert.convert_saved_model(tmp_path),
        convert(tmp_path, batch_size=3, verify=True, strict=True),
    )
    assert [Interpreter(c).input_shapes for c in content] == [[(1, 6, 32)], [(3, 6, 32)]]


@pytest.mark.parametrize("name", ["m.h5", "saved"])
def test_an_input_shape_fixes_unknown_sizes(tmp_path, name):
    layer = Q.QuantConv2D(8, 3, strides=2, padding="same", pad_values=1.0, **BINARY)
    chain((None, None, 32), layer, name="image").save(tmp_path / name)
    with pytest.raises(lce_convert.ModelError, match="--input-shape image=1,N,N,32"):
        convert(tmp_path / name)
    content = convert(
        tmp_path / name, input_shapes={"image": (2, 9, 8, 32)}, verify=True, strict=True
    )
    assert Interpreter(content).output_shapes == [(2, 5, 4, 8)]


@pytest.mark.parametrize(
    ("code", "is_doubtful"),
    [("def relu(x):\n    return -x", True), ("from keras.layers import Dense", False)],
)
def test_an_imported_name_that_keras_also_has(code, is_doubtful, tmp_path, cli):
    chain((4,), K.Dense(2, "relu")).save(tmp_path / "m.h5")
    (module := tmp_path / f"mine{is_doubtful}.py").write_text(code)
    status, _, errors = cli(tmp_path / "m.h5", "--import", module)
    assert (status, "in place of the one in Keras" in errors) == (0, is_doubtful)


def test_an_unknown_model_class_is_named(tmp_path):
    class Net(tf.keras.Model): ...

    x = K.Input((4,))
    Net(inputs=x, outputs=K.Dense(2)(x)).save(tmp_path / "m.h5")
    with pytest.warns(lce_convert.ConversionWarning, match="'Net' is not known"):
        convert(tmp_path / "m.h5")


def test_an_unknown_activation_is_named(tmp_path):
    def wobble(x):
        return tf.sin(x)

    chain((4,), K.Dense(2, wobble)).save(tmp_path / "m.h5")
    with pytest.raises(lce_convert.ModelError, match=r"'wobble'.*--import"):
        convert(tmp_path / "m.h5")


@pytest.mark.oldest
@pytest.mark.parametrize("name", ["m.h5", "m.keras", "saved", "keras3.keras"])
def test_a_large_weight_is_read_whole(name, tmp_path):
    keras = importlib.import_module("keras" if "3" in name else "tf_keras")
    rows = LARGE_WEIGHT // 64
    model = keras.Sequential([keras.Input((3,), dtype="int32"), keras.layers.Embedding(rows, 64)])
    model.save(tmp_path / name)
    ids = np.int32([[0, 5, rows - 1]])
    interpreter = lce_convert.Interpreter(convert(tmp_path / name, verify=True))
    np.testing.assert_array_equal(interpreter.predict(ids), model(ids))


def test_loading_under_keras_3_writes_no_other_variable_of_the_environment(tmp_path):
    """A kernel in another thread may be reading it, and crashes if it is rebuilt meanwhile."""
    chain((4,), K.Dense(2)).save(tmp_path / "m.h5")
    program = """import os, sys
os.environ["TF_USE_LEGACY_KERAS"] = "0"
import tensorflow, lce_convert.loading as loading
touched = []
sys.addaudithook(lambda event, given: event == "os.unsetenv" and touched.append(given[0]))
loading.load("m.h5", loading.LoadOptions())
print(touched, os.environ["TF_USE_LEGACY_KERAS"])"""
    assert output_of(sys.executable, "-c", program, cwd=tmp_path).split() == ["[]", "0"]
