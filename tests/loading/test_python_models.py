import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from networks import (
    BINARY,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    error,
    lq,
    python,
    small_cnn,
    trained,
)

import lce_convert
from lce_convert import Converter, Interpreter
from lce_convert.testing import count_ops, trace

pytestmark = pytest.mark.newest

BOTH_KERASES = pytest.mark.parametrize("lib", [tf.keras, keras], ids=["keras2", "keras3"])
WITHOUT_LEGACY = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}


def load(model, **options):
    return Interpreter(convert(model, verify=True, **options))


@pytest.mark.oldest
def test_each_constructor_gives_our_subclass(tmp_path):
    model = small_cnn()
    model.save(tmp_path)
    for converter in (
        Converter.from_keras_model(model),
        Converter.from_saved_model(tmp_path),
        Converter.from_concrete_functions([trace(lambda x: model(x), (None, 12, 12, 3))], model),
    ):
        assert isinstance(converter, tf.lite.TFLiteConverter)
        content = converter.convert()
        assert count_ops(content)["LceBconv2d"] == 3
        assert_matches(model, content)


def test_asking_for_toco_warns_and_uses_mlir():
    converter = Converter.from_keras_model(model := small_cnn())
    converter.experimental_new_converter = False
    with pytest.warns(lce_convert.ConversionWarning, match="toco"):
        assert converter.convert() == convert(model)


@BOTH_KERASES
@pytest.mark.parametrize("saved", [False, True])
def test_inputs_and_outputs_keep_order_and_names(lib, saved, tmp_path):
    inputs = [lib.Input((n,), name=name) for n, name in enumerate("zam", 2)]
    model = lib.Model(
        inputs,
        [
            lib.layers.Dense(n, name=name)(x)
            for n, name, x in zip((5, 6, 7), "ybn", inputs, strict=True)
        ],
    )
    if saved:
        model.export(tmp_path) if lib is keras else model.save(tmp_path)
    interpreter = load(tmp_path if saved else model)
    assert interpreter.input_names == list("zam")
    assert (saved and lib is keras) or interpreter.output_names == list("ybn")
    assert interpreter.output_shapes == [(1, 5), (1, 6), (1, 7)]


@BOTH_KERASES
def test_dicts_of_any_type_in_a_nested_model(lib, rng):
    inputs = {"image": lib.Input((4, 4, 3), dtype="uint8"), "ids": lib.Input((3,), dtype="int64")}
    inner = lib.Sequential([lib.layers.Rescaling(1 / 255), lib.layers.Conv2D(2, 3, name="inner")])
    model = lib.Model(
        inputs, {"b": inner(inputs["image"]), "a": lib.layers.Embedding(9, 2)(inputs["ids"])}
    )
    given = {
        "image": rng.integers(0, 256, (1, 4, 4, 3), np.uint8),
        "ids": rng.integers(0, 9, (1, 3)),
    }
    converter = Converter(model)
    got = Interpreter(converter.convert()).run(given)
    assert all(error(got[name], y.numpy()) < 1e-5 for name, y in model(given).items())
    assert "inner" in [layer.name for layer in converter.report.layers]


@BOTH_KERASES
def test_subclassed_models(lib, rng):
    class Net(lib.Model):
        def __init__(self):
            super().__init__()
            self.dense = lib.layers.Dense(3)

        def call(self, x):
            if lib is keras or tf.reduce_sum(x) > 0:  # only Keras 2 applies AutoGraph
                return self.dense(x)
            return -self.dense(x)

    with pytest.raises(lce_convert.ModelError, match="Call it once"):
        convert(Net())
    model, x = Net(), rng.normal(size=(1, 4)).astype("f")
    model.dense.build((None, 4))
    assert load(model, input_shapes={"x": (1, 4)}).input_names == ["x"]
    model = Net()
    want = model(x).numpy()
    assert error(load(model).predict(x), want) < 1e-5


def test_a_binary_keras_3_model():
    layers = [keras.layers.Activation(lce_convert.ste_sign), keras.layers.Dense(8, use_bias=False)]
    model = keras.Sequential([keras.Input((5, 32)), *layers])
    model.set_weights([np.sign(model.get_weights()[0])])
    assert count_ops(convert(model, verify=True))["LceBconv2d"] == 1


@BOTH_KERASES
def test_mixed_precision_converts_as_float32_and_stays_mixed(lib, rng):
    model = lib.Sequential([lib.Input((16,)), lib.layers.Dense(8, dtype="mixed_float16")])
    x, (kernel, bias) = rng.normal(size=(1, 16)).astype("f"), model.get_weights()
    assert error(load(model).predict(x), x @ kernel + bias) < 1e-6
    assert model(x).dtype == tf.float16


def test_a_stateful_model_keeps_its_state_and_the_callers_is_untouched(rng):
    model = chain((3, 32), Q.QuantDense(8, **BINARY), K.GRU(4, stateful=True), batch_size=1)
    interpreter = load(model)
    assert not model.layers[-1].states[0].numpy().any()
    for x in rng.normal(size=(3, 1, 3, 32)).astype("f"):
        assert error(interpreter.predict(x), model(x).numpy()) < 1e-4


def test_metrics_leave_no_state_in_the_file():
    with lq.context.metrics_scope(["flip_ratio"]):
        model = chain((64,), Q.QuantDense(64, **BINARY))
    assert count_ops(convert(model, verify=True)).keys() == {
        "ADD",
        "LceQuantize",
        "LceBconv2d",
        "RESHAPE",
    }


@pytest.mark.oldest
@pytest.mark.parametrize("saved", [False, True])
def test_a_vocabulary_before_a_binary_layer(saved, tmp_path):
    lookup = K.StringLookup(vocabulary=["cat", "dog"])
    model = chain((2,), lookup, K.Embedding(3, 32), Q.QuantDense(4, **BINARY), dtype="string")
    model.save(tmp_path)
    words = np.array([["dog", "emu"]])
    assert error(load(tmp_path if saved else model).predict(words), model(words).numpy()) < 1e-6


@pytest.mark.parametrize("flow", ["loop", "branch"])
def test_binary_layers_in_control_flow_stay_right(flow):
    inner = Q.QuantDense(32, name="inner", **BINARY)
    inner.build((None, 32))

    def call(x):
        if flow == "loop":
            return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, inner(y) + 0.5), (0, x))[
                1
            ]
        return tf.cond(tf.reduce_sum(x) > 0, lambda: inner(x), lambda: x)

    layer = type("Flow", (K.Layer,), {"call": lambda self, x: call(x)})()
    model = chain((32,), Q.QuantDense(32, **BINARY), layer, Q.QuantDense(4, **BINARY))
    assert_matches(model, convert(model, verify=True), calls=8)
    with pytest.raises(lce_convert.ConversionError, match="loop or branch"):
        convert(model, strict=True)


def test_several_functions_share_their_weights():
    table = tf.Variable(np.random.default_rng(0).normal(size=(100, 100)).astype("f"))

    def first(x):
        return x @ table

    def second(x):
        return tf.nn.relu(x @ table)

    content = convert([trace(f, (1, 100)) for f in (second, first)], verify=True)
    assert list(Interpreter(content).signatures) == ["second", "first"]
    assert len(content) < 42_000


def test_a_dynamic_batch_resizes(rng):
    model, x = small_cnn(), rng.normal(size=(5, 12, 12, 3)).astype("f")
    interpreter = load(model, batch_size="dynamic")
    assert error(interpreter.run(x)["head"], model(x).numpy()) < 1e-6


def with_select_op():
    return trained(
        chain(
            (32,),
            Q.QuantDense(8, **BINARY),
            K.BatchNormalization(),
            K.Lambda(tf.math.atan, name="odd"),
        )
    )


def test_an_unsupported_op_names_itself_its_layer_and_the_flag():
    with pytest.raises(lce_convert.ConversionError, match=r"Atan \(layer 'odd'\).*--select-tf-ops"):
        convert(with_select_op())
    assert count_ops(convert(with_select_op(), allow_custom_ops=True))["Atan"] == 1


@pytest.mark.oldest
def test_select_tf_ops_beside_binary_ops(rng):
    converter = Converter.from_keras_model(model := with_select_op())
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    content, x = converter.convert(), rng.normal(size=(3, 32)).astype("f")
    assert count_ops(content).keys() >= {"FlexAtan", "LceBconv2d"}
    if tf.__version__ >= "2.20":
        with pytest.raises(lce_convert.InterpreterError, match=r"2\.16 to 2\.19"):
            Interpreter(content).predict(x)
        with pytest.warns(lce_convert.ConversionWarning, match="not verified"):
            assert converter.verify() is None
    else:
        assert converter.verify().runtime == "tensorflow"
        assert error(Interpreter(content).predict(x), model(x).numpy()) < 1e-5


def test_neither_importing_nor_converting_switches_keras(tmp_path):
    small_cnn().save(tmp_path / "model.h5")
    code = """
import os, sys, lce_convert
assert "tensorflow" not in sys.modules
lce_convert.convert(sys.argv[1], strict=True)
import tensorflow as tf
print(tf.keras.__version__[0], os.environ.get("TF_USE_LEGACY_KERAS"))
"""
    assert python(code, tmp_path / "model.h5", env=WITHOUT_LEGACY).split() == ["3", "None"]


def test_a_clash_of_larq_and_keras_3_gives_the_fix(tmp_path):
    small_cnn().save(tmp_path / "model.h5")
    code = """
import sys, lce_convert
try:
    lce_convert.convert(sys.argv[1], imports=["larq"])
except lce_convert.UsageError as error:
    print(error)
lce_convert.convert(sys.argv[1], strict=True)
"""
    assert "TF_USE_LEGACY_KERAS=1" in python(code, tmp_path / "model.h5", env=WITHOUT_LEGACY)


@pytest.mark.parametrize("batch_size", [1, "dynamic"])
def test_a_large_float_layer_is_fused_as_by_the_stock_converter(batch_size):
    model = trained(chain((600,), K.Dense(500), K.BatchNormalization(), K.ReLU(), K.Dense(600)))
    content = convert(model, batch_size=batch_size, verify=True)
    assert count_ops(content) == count_ops(
        tf.lite.TFLiteConverter.from_keras_model(model).convert()
    )
    assert_matches(model, content)


def test_a_stateful_simple_rnn_keeps_its_state():
    model = chain((3, 32), K.SimpleRNN(32, stateful=True), batch_size=1)
    assert lce_convert.verify(model, convert(model)).error < 1e-5
