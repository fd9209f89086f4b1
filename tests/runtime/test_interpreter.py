from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from networks import (
    BINARY,
    K,
    Q,
    chain,
    convert,
    error,
    lce,
    needs_lce,
    noise,
    residual_cnn,
    small_cnn,
    trained,
)

import lce_convert
from lce_convert import Interpreter, flatbuffer
from lce_convert.runtime import on_delegate, on_lce

PROPERTIES = [
    f"{end}_{what}"
    for end in ("input", "output")
    for what in ("types", "shapes", "scales", "zero_points")
]


@pytest.fixture
def no_kernels(monkeypatch):
    monkeypatch.setattr(on_delegate, "why_missing", lambda: "They were not built.")


@pytest.mark.oldest
@needs_lce
def test_it_has_what_lces_interpreter_has(rng, capfd):
    content = convert(model := small_cnn())
    ours, theirs, (x,) = (
        Interpreter(content, 2),
        lce.testing.Interpreter(content),
        noise(model, rng, 3),
    )
    assert [getattr(ours, name) for name in PROPERTIES] == [
        getattr(theirs, name) for name in PROPERTIES
    ]
    for given in (
        x,
        [x],
        iter(x),
        iter([x[:2], x[2:]]),
        x.astype(np.float64),
        {ours.input_names[0]: x},
    ):
        np.testing.assert_array_equal(ours.predict(given), theirs.predict(x))
    ours.predict(x, verbose=1)
    assert "3/3" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("switches", "kernel"),
    [
        ({"use_indirect_bgemm": True}, "indirect"),
        ({"use_indirect_bgemm": False, "use_xnnpack": False}, "default"),
        ({"use_reference_bconv": True}, "reference"),
    ],
)
@needs_lce
def test_kernel_switches(rng, switches, kernel):
    interpreter = Interpreter(convert(model := small_cnn()), **switches)
    (x,) = noise(model, rng, 2)
    assert (interpreter.runtime, interpreter.kernel) == ("lce", kernel)
    np.testing.assert_array_equal(interpreter.predict(x), model(x))


@pytest.mark.parametrize(("machine", "kernel"), [("x86_64", "indirect"), ("arm64", "default")])
@needs_lce
def test_without_our_kernels_lces_suits_the_platform(monkeypatch, no_kernels, machine, kernel):
    monkeypatch.setattr(on_lce.platform, "machine", lambda: machine)
    assert Interpreter(convert(small_cnn())).kernel == kernel


@needs_lce
def test_a_file_that_breaks_the_indirect_kernel_does_not_get_it(no_kernels):
    model = flatbuffer.read(convert(chain((6, 32), Q.QuantConv1D(8, 3, **BINARY), K.GRU(4))))
    for tensor in model.subgraphs[0].tensors():
        tensor.is_variable = False
    assert Interpreter(flatbuffer.write(model)).kernel == "default"
    with pytest.raises(lce_convert.InterpreterError, match="wrong results"):
        Interpreter(flatbuffer.write(model), use_indirect_bgemm=True)


@pytest.mark.parametrize("batch_size", [1, 4, "dynamic"])
@pytest.mark.parametrize("target", ["lce", "builtin"])
def test_any_number_of_samples_at_any_batch_size(rng, batch_size, target):
    interpreter = Interpreter(convert(model := small_cnn(), batch_size=batch_size, target=target))
    (x,) = noise(model, rng, 7)
    assert interpreter.runtime == "litert"
    assert interpreter.kernel == {"lce": lce_convert.delegate().isa, "builtin": None}[target]
    np.testing.assert_array_equal(interpreter.predict(x, batch_size=5), model(x))


@pytest.mark.oldest
def test_a_builtin_file_runs_on_stock_litert(rng):
    stock = LiteRT(model_content=convert(model := residual_cnn(), target="builtin"))
    (x,) = noise(model, rng)
    assert (
        error(stock.get_signature_runner()(**{model.input_names[0]: x})["head"], model(x).numpy())
        < 1e-5
    )


def lce_dequantizes():
    grouped = Q.QuantConv2D(64, 3, groups=2, padding="same", pad_values=1.0, **BINARY)
    return trained(
        chain((6, 6, 64), grouped, K.BatchNormalization(), K.Flatten(), Q.QuantDense(4, **BINARY))
    )


@pytest.mark.parametrize("converter", [lce_convert, lce])
@pytest.mark.parametrize("build", [small_cnn, residual_cnn, lce_dequantizes])
@needs_lce
def test_without_lce_the_binary_ops_are_expanded(monkeypatch, no_kernels, rng, converter, build):
    content, (x,) = converter.convert_keras_model(model := build()), noise(model, rng, 2)
    want = Interpreter(content).predict(x)
    monkeypatch.setattr(on_lce, "lce_extension", lambda: None)
    interpreter = Interpreter(content)
    assert (interpreter.runtime, interpreter.kernel) == ("litert", "builtin")
    assert error(interpreter.predict(x), want) < 1e-5
    assert lce_convert.verify(model, content).runtime == "litert"


@pytest.mark.parametrize("options", [{}, {"experimental_default_int8_range": (-3, 3)}])
@pytest.mark.parametrize("build", [small_cnn, residual_cnn, lce_dequantizes])
@needs_lce
def test_a_file_from_lces_converter_runs_on_our_kernels(rng, build, options):
    content, (x,) = lce.convert_keras_model(model := build(), **options), noise(model, rng, 4)
    ours = Interpreter(content, use_xnnpack=False)
    theirs = Interpreter(content, use_xnnpack=False, use_reference_bconv=True)
    assert (ours.runtime, theirs.runtime) == ("litert", "lce")
    assert error(ours.predict(x), theirs.predict(x)) < (0.05 if options else 1e-5)


def test_a_given_delegate_of_ours_chooses_the_path(rng):
    content, (x,) = convert(model := small_cnn()), noise(model, rng)
    interpreter = Interpreter(content, delegates=[lce_convert.delegate(isa="portable")])
    assert interpreter.kernel == "portable"
    np.testing.assert_array_equal(interpreter.predict(x), model(x))


def test_int8_ends_are_expanded_too(monkeypatch, no_kernels, rng):
    (x,) = noise(model := residual_cnn(), rng, 8)
    content = convert(model, "default,quantize", data=x)
    want = Interpreter(content).predict(x)
    monkeypatch.setattr(on_lce, "lce_extension", lambda: None)
    assert error(Interpreter(content).predict(x), want) < 0.1


def test_a_delegate_goes_to_litert():
    with pytest.raises(
        lce_convert.InterpreterError, match=r"Cannot load the delegate 'libnothing\.so'"
    ):
        Interpreter(convert(small_cnn()), delegates=["libnothing.so"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((1, 5), int), "takes the shape"),
        (np.full((1, 2), 0.5), "cannot hold"),
        ({"a": 1, "b": 2}, "Name each array"),
        (iter([]), "at least one"),
    ],
)
def test_wrong_input_raises(given, message):
    with pytest.raises(lce_convert.UsageError, match=message):
        Interpreter(convert(chain((2,), K.Embedding(5, 2), dtype="int32"))).predict(given)


def test_an_id_out_of_range_raises():
    with pytest.raises(lce_convert.InterpreterError, match="ids are in range"):
        Interpreter(convert(chain((2,), K.Embedding(5, 2), dtype="int32"))).predict(
            np.array([[1, 99]])
        )


def test_a_damaged_file_raises_and_never_crashes(rng):
    content, x = convert(small_cnn()), np.zeros((1, 12, 12, 3), "f")
    for length in (0, 7, 100, len(content) // 2, len(content) - 100):
        with pytest.raises(lce_convert.ModelError):
            Interpreter(content[:length])
    refused = 0
    for position in rng.integers(8, 2000, 60):
        damaged = bytearray(content)
        damaged[position] ^= int(rng.integers(1, 256))
        try:
            Interpreter(damaged).predict(x)
        except lce_convert.Error:
            refused += 1
    assert refused > 20


@needs_lce
def test_a_file_that_parses_but_crashes_the_runtime():
    model = flatbuffer.read(convert(small_cnn()))
    next(op for op in model.operators() if op.code == "LceBconv2d").inputs[4] = None
    with pytest.raises(lce_convert.ModelError, match="crashes the runtime"):
        Interpreter(flatbuffer.write(model), use_indirect_bgemm=False)
    with pytest.raises(lce_convert.InterpreterError, match="lacks an int32 threshold"):
        Interpreter(flatbuffer.write(model)).predict(np.zeros((1, 12, 12, 3), "f"))


def test_threads_share_a_model_and_an_interpreter(rng):
    model = residual_cnn()
    with ThreadPoolExecutor(4) as pool:
        (content,) = set(pool.map(lce_convert.convert, [model] * 4))
        interpreter, samples = Interpreter(content), [noise(model, rng)[0] for _ in range(400)]
        together = list(pool.map(interpreter.predict, samples))
    np.testing.assert_array_equal(together, [interpreter.predict(x) for x in samples])


def test_a_stateful_model_can_be_reset(rng):
    model = chain((3, 4), K.LSTM(4, stateful=True), batch_size=1)
    interpreter, (x,) = Interpreter(convert(model)), noise(model, rng)
    first, second = interpreter.predict(x), interpreter.predict(x)
    interpreter.reset()
    assert (interpreter.predict(x) == first).all()
    assert (second != first).any()


def test_floats_are_quantized_for_an_int8_input_even_if_whole(rng):
    model = chain((4,), K.Dense(3))
    options = {"data": 3 * noise(model, rng, 32)[0], "inference_input_type": "int8"}
    interpreter = Interpreter(convert(model, "quantize", **options))
    x = np.float32([[1, -2, 3, 0]])
    assert error(interpreter.predict(x), model(x).numpy()) < 0.1
