"""Open sizes, recurrent layers, branches and detectors' tails, each against the file itself."""

import numpy as np
import pytest
from networks import BINARY, K, Q, chain
from onnx_models import Writer, evaluated

import lce_convert
from lce_convert import Interpreter, ModelError, UsageError
from lce_convert.testing import count_ops

pytestmark = pytest.mark.newest
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def checked(model, *calls, **options):
    """The verified file, which also gives the source's outputs for these inputs."""
    interpreter = Interpreter(content := lce_convert.convert(model, **options))
    for inputs in calls:
        got = interpreter.run(inputs)
        for name, want in evaluated(model, inputs).items():
            assert got[name].shape == want.shape
            np.testing.assert_allclose(got[name], want, rtol=1e-3, atol=1e-4)
    return content


def size_of(w, axis, x="x"):
    return w.Shape(x, start=axis, end=axis + 1)


def windows(w):
    y = w.Conv("x", normal(4, 4, 3, 3), strides=[2, 2], pads=[1] * 4)
    y = w.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    y = w.AveragePool(y, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0])
    y = w.ConvTranspose(y, normal(4, 4, 3, 3), strides=[2, 2], pads=[1, 0, 1, 0])
    return [w.Add("x", w.Resize(y, "", "", w.Shape("x"), mode="linear")), y]


def shape_arithmetic(w):
    height, width = size_of(w, 2), size_of(w, 3)
    rest = w.Mod(w.Neg(width), [4])
    padded = w.Pad("x", w.Concat([0] * 7, rest, axis=0))
    tiles = w.Reshape(padded, w.Concat([1, 4], height, w.Div(w.Add(width, rest), [4]), [4], axis=0))
    half = w.Cast(w.Ceil(w.Div(w.Cast(height, to=1), 2.0)), to=7)
    places = w.Cast(w.Range(0, w.Squeeze(width), 1), to=1)
    return [
        w.ReduceMax(tiles, [4]),
        w.Slice("x", [0], half, [2]),
        w.Trilu(w.Add("x", places)),
        w.Gather(w.Pad("x", [0, 0, 2, 0, 0, 0, 1, 0], mode="edge"), -1, axis=3),
        w.Expand(normal(1, 1), w.Concat(width, height, axis=0)),
    ]


def indexing(w):
    order = w.TopK("x", size_of(w, 3), outputs=2)[1]
    grid = w.Tanh(w.Transpose(w.Slice("x", [0], [2], [1]), perm=[0, 2, 3, 1]))
    return [
        w.ScatterElements("x", order, w.Neg(w.GatherElements("x", order, axis=3)), axis=3),
        w.GatherND("x", w.Transpose(w.NonZero(w.Greater("x", 1.0)))),
        w.GridSample("x", grid, padding_mode="border"),
    ]


@pytest.mark.parametrize("build", [windows, shape_arithmetic, indexing])
def test_an_image_of_any_size(build):
    w = Writer(x=("float32", (1, 4, "height", "width")))
    sizes = (9, 14), (32, 17), (5, 5), (9, 14)
    checked(w.model(*build(w)), *({"x": normal(1, 4, *size)} for size in sizes))


@pytest.mark.parametrize(
    ("scale", "attrs"),
    [
        (0.5, {"mode": "linear"}),
        (
            1.5,
            {
                "mode": "nearest",
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "floor",
            },
        ),
        (0.75, {"mode": "nearest"}),
        (2.5, {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}),
        (2, {"mode": "cubic"}),
        (3, {"mode": "cubic", "coordinate_transformation_mode": "align_corners"}),
    ],
)
def test_an_image_of_any_size_is_resized_by_any_mode(scale, attrs):
    w = Writer(x=(1, 2, "height", "width"))
    model = w.model(w.Resize("x", "", np.float32([1, 1, scale, scale]), **attrs))
    checked(model, {"x": normal(1, 2, 7, 12)}, {"x": normal(1, 2, 30, 3)})


def test_a_padding_by_computed_amounts_may_feed_a_convolution():
    w = Writer(x=(1, 3, "height", "width"))
    gap = w.Sub(np.array([9]), size_of(w, 3))
    half, zero = w.Abs(w.Div(gap, np.array([2]))), np.array([0])
    y = w.Pad("x", w.Concat(zero, zero, half, zero, zero, zero, zero, w.Abs(w.Sign(gap)), axis=0))
    y = w.Conv(w.Pad(y, np.array([0, 0, 1, 1] * 2), mode="wrap"), normal(4, 3, 3, 3))
    checked(w.model(y), *({"x": normal(1, 3, 5, width)} for width in (4, 9, 16)))


def test_a_row_that_is_all_masked_gives_zeros_as_in_pytorch():
    w, zero = Writer(x=(1, "length", 4), mask=("bool", (1, "length", 4))), np.float32(0)
    shares = w.Softmax(w.Add("x", w.Where("mask", zero, np.float32(-np.inf))))
    model = w.model(w.Where(w.IsNaN(shares), zero, shares))
    checked(model, {"x": normal(1, 2, 4), "mask": np.array([[[0] * 4, [1, 1, 0, 0]]], bool)})


def test_a_mask_over_a_cache_and_its_new_tokens_is_verified():
    w = Writer(x=(1, "length", 4), mask=(1, "total"), past=(1, 1, "past", 4))
    whole = w.Concat("past", w.Unsqueeze("x", np.array([1])), axis=2)
    converter = lce_convert.Converter(w.model(w.MatMul("mask", w.Tanh(whole))))
    converter.convert()
    assert converter.report.verification.calls > 4


def test_a_cache_that_starts_empty():
    w = Writer(x=("float32", (1, "new", 8)), past=("float32", (1, "old", 8)))
    keys = w.Concat("past", w.MatMul("x", normal(8, 8)), axis=1)
    scores = w.Softmax(w.MatMul("x", w.Transpose(keys, perm=[0, 2, 1])))
    calls = (
        {"x": normal(1, n, 8), "past": normal(1, old, 8)} for n, old in ((5, 0), (1, 5), (1, 6))
    )
    checked(w.model(w.MatMul(scores, keys), keys), *calls)


@pytest.mark.parametrize("steps", [5, "time"])
@pytest.mark.parametrize(
    ("op", "gates", "units", "attrs"),
    [
        ("LSTM", 4, 20, {}),
        ("GRU", 3, 4, {}),
        ("GRU", 3, 20, {"linear_before_reset": 1}),
        ("RNN", 1, 4, {}),
    ],
)
def test_recurrent_layers_in_both_directions(op, gates, units, attrs, steps):
    w = Writer(x=("float32", (steps, 2, 3)), h=(2, 2, units))
    weights = (
        normal(2, gates * units, 3),
        normal(2, gates * units, units) / 5,
        normal(2, 2 * gates * units),
    )
    lengths = np.int32([1, 1]) if op == "RNN" else ""
    attrs = attrs | {"hidden_size": units, "direction": "bidirectional"}
    outputs = getattr(w, op)("x", *weights, lengths, "h", outputs=2 + (op == "LSTM"), **attrs)
    calls = (
        {"x": normal(n, 2, 3), "h": normal(2, 2, units)}
        for n in ((5,) if steps == 5 else (9, 1, 70))
    )
    assert count_ops(checked(w.model(*outputs), *calls)).keys() & {"WHILE"} == (
        {"WHILE"} if steps != 5 else set()
    )


def test_a_long_sequence_stays_small_and_its_weights_shrink():
    w = Writer(x=(1000, 1, 64))
    model = w.model(w.LSTM("x", normal(1, 256, 64) / 8, normal(1, 256, 64) / 8, hidden_size=64))
    assert len(checked(model)) < 140_000
    assert len(lce_convert.convert(model, "quantize")) < 50_000


def by_rate():
    w = Writer(x=(1, 64), rate=("int64", ()))
    branches = [w.branch(lambda: w.MatMul("x", normal(64, 64))) for _ in range(2)]
    return w.model(w.If(w.Equal("rate", 16000), then_branch=branches[0], else_branch=branches[1]))


def test_a_branch_is_taken_while_running_or_folded():
    model, x = by_rate(), normal(1, 64)
    both = checked(model, *({"x": x, "rate": np.array(rate)} for rate in (8000, 16000)))
    one = lce_convert.convert(model, input_values={"rate": 16000})
    assert (count_ops(both)["IF"], count_ops(one).keys()) == (1, {"FULLY_CONNECTED"})
    (want,) = evaluated(model, {"x": x, "rate": np.array(16000)}).values()
    np.testing.assert_allclose(Interpreter(one).predict(x), want, atol=1e-4)


@pytest.mark.parametrize(
    ("value", "status", "words"),
    [
        ("rate=16000", 0, ""),
        ("rat=1", 2, "'rate'"),
        ("rate=0.5", 2, "takes int64"),
        ("rate", 2, "sr=16000"),
    ],
)
def test_an_input_value_on_the_command_line(cli, tmp_path, value, status, words):
    (tmp_path / "m.onnx").write_bytes(by_rate().SerializeToString())
    code, _, errors = cli(tmp_path / "m.onnx", "--input-value", value, "--no-verify")
    assert (code, words in errors) == (status, True)


def test_suppression_with_ties_and_with_no_boxes():
    w = Writer(scores=(1, 2, 30))
    boxes = np.sort(rng.random((1, 30, 2, 2), "f"), 2).reshape(1, 30, 4)
    model = w.model(w.NonMaxSuppression(boxes, "scores", [2**63 - 1], [0.3], [0.5]))
    checked(
        model,
        *(
            {"scores": x}
            for x in (normal(1, 2, 30), np.ones((1, 2, 30), "f"), np.zeros((1, 2, 30), "f"))
        ),
    )


@pytest.mark.parametrize(("size", "hop"), [(256, 64), (40, 15)])
def test_a_spectrogram_of_any_length(size, hop):
    w = Writer(x=("float32", (1, "samples", 1)))
    model = w.model(w.STFT("x", hop, np.hanning(size)))
    assert len(checked(model, *({"x": normal(1, n, 1)} for n in (300, 1001)))) < 12_000


@pytest.mark.parametrize("format", ["tflite", "c"])
def test_masks_are_not_stored_for_each_head(format):
    w, shape = Writer(x=(8, 6, 25, 25)), np.array([8, 6, 25, 25])
    y = w.Softmax(w.Add("x", w.Add(normal(8, 1, 25, 25), normal(1, 6, 25, 25))))
    model = w.model(w.Mul(y, w.Expand(normal(25, 25), shape)))
    assert len(checked(model, {"x": normal(*shape)}, format=format)) < model.ByteSize() + 2000


def test_no_waste():
    w = Writer(x=(1, 32, 64, 64))
    y = w.AveragePool("x", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = w.ConvTranspose(y, normal(32, 1, 3, 3), group=32, strides=[2, 2], pads=[1] * 4)
    groups = w.Transpose(w.Reshape(w.Relu(y), [1, 4, 8, 63, 63]), perm=[0, 2, 1, 3, 4])
    y = w.Conv(w.Reshape(groups, [1, 32, 63, 63]), normal(2, 32, 1, 1))
    content = checked(w.model(y))
    assert len(content) < 6000
    assert count_ops(content)["TRANSPOSE"] == 3


@pytest.mark.parametrize("format", ["tflite", "c"])
def test_channels_last_leaves_no_transpose_and_no_other_input(format):
    w = Writer(x=("uint8", (1, 3, 6, 8)), other=(1, 2, 3, 4))
    y = w.Conv(w.Sub(w.Cast("x", to=1), normal(3, 1, 1)), normal(5, 3, 3, 3))
    model = w.model(y := w.Sigmoid(y), w.Neg("other"))
    content = lce_convert.convert(model, channels_last=True, format=format)
    inputs = {"x": rng.integers(0, 3, (1, 3, 6, 8), np.uint8), "other": normal(1, 2, 3, 4)}
    got = Interpreter(content).run(inputs | {"x": inputs["x"].transpose(0, 2, 3, 1)})[y]
    np.testing.assert_allclose(got.transpose(0, 3, 1, 2), evaluated(model, inputs)[y], atol=1e-4)
    assert "TRANSPOSE" not in count_ops(content)
    with pytest.raises(UsageError, match="is for ONNX models"):
        lce_convert.convert(chain((2,), K.Dense(2)), channels_last=True)


def test_one_message_lists_the_ops_in_branches_before_any_question_of_shapes():
    w = Writer(x=("float32", (1, "length")), c=("bool", ()))
    branches = [w.branch(lambda op=op: getattr(w, op)("x")) for op in ("Det", "Hardmax")]
    model = w.model(w.If("c", then_branch=branches[0], else_branch=branches[1]), w.Celu("x"))
    with pytest.raises(ModelError, match=r"(?=.*Det)(?=.*Hardmax)(?=.*Celu).*another export"):
        lce_convert.convert(model, format="c")


def test_sizes_that_must_be_fixed_are_asked_for_at_once_or_taken_from_the_samples():
    w = Writer(a=("float32", ("batch", "n")), b=("float32", ("batch", "m")))
    model = w.model(w.Concat("a", "b", axis=1))
    with pytest.raises(
        ModelError, match=r"for generated C. Give --input-shape a=1,N --input-shape b=1,N"
    ):
        lce_convert.convert(model, format="c")
    content = lce_convert.convert(model, format="c", data=[normal(4, 3), normal(4, 5)])
    assert Interpreter(content).input_shapes == [(1, 3), (1, 5)]


def test_keras_keeps_its_sizes_open_unless_that_leaves_a_binary_layer_unpacked():
    floats = chain((None, None, 32), K.Conv2D(8, 3))
    interpreter = Interpreter(lce_convert.convert(floats))
    for x in (normal(1, 3, 9, 32), normal(1, 20, 4, 32)):
        np.testing.assert_allclose(interpreter.predict(x), floats(x), atol=1e-4)
    binary = chain((None, None, 32), Q.QuantConv2D(8, 3, **BINARY))
    with pytest.raises(ModelError, match=r"packing its low-bit layers. Give --input-shape"):
        lce_convert.convert(binary)
    assert count_ops(lce_convert.convert(binary, data=normal(2, 6, 7, 32)))["LceBconv2d"] == 1


@pytest.mark.parametrize("count", [30, "boxes"])
def test_suppression_of_boxes_without_an_area_and_of_fewer_than_are_asked_for(count):
    w = Writer(boxes=("float32", (1, count, 4)), scores=("float32", (1, 1, count)))
    kept = w.NonMaxSuppression("boxes", "scores", [99], [0.3], [0.5])
    model = w.model(w.Slice(w.Gather(kept, 2, axis=1), [0], [20]))
    boxes = np.maximum(normal(1, 30, 4), 0)  # as where they are clipped to the image
    checked(model, *({"boxes": boxes, "scores": normal(1, 1, 30) + n} for n in (-9, 0, 9)))


def test_every_other_pixel_of_an_image_of_any_size():
    w = Writer(x=("float32", (1, 3, "height", "width")))
    parts = [w.Slice("x", [i, j], [2**40] * 2, [2, 3], [2, 2]) for i in (0, 1) for j in (0, 1)]
    model = w.model(w.Conv(w.Concat(*parts, axis=1), normal(4, 12, 3, 3), pads=[1] * 4))
    checked(model, {"x": normal(1, 3, 8, 2)})


def test_whole_numbers_of_64_bits_are_divided_exactly():
    w = Writer(x=("int64", (999,)), y=("int64", (999,)))
    x, y = rng.integers(-(2**63) + 1, 2**63, (2, 999)) >> rng.integers(0, 64, (2, 999))
    x[:3], y[:3] = [2**63 - 1, 35, 2**63 - 1], [1, 7, 2**63 - 1]
    inputs, model = {"x": x, "y": np.where(y, y, 3)}, w.model(name := w.Div("x", "y"))
    got = Interpreter(lce_convert.convert(model, verify=False)).run(inputs)
    np.testing.assert_array_equal(got[name], evaluated(model, inputs)[name])


def test_quantize_keeps_positions_right_at_sizes_beyond_its_samples():
    w = Writer(x=("float32", (1, 16, "height", "width")))
    y = w.Conv(w.Relu(w.Conv("x", normal(32, 16, 3, 3) / 12)), normal(32, 32, 1, 1) / 4)
    anchors = w.Cast(w.Range(0, w.Squeeze(size_of(w, 3, y)), 1), to=1)
    model = w.model(w.Add(y, anchors), w.Resize(y, "", [1.0, 1, 1.5, 1.5], mode="linear"))
    content = lce_convert.convert(model, "quantize", data=normal(32, 16, 8, 12))
    assert count_ops(content)["QUANTIZE"]
    got = Interpreter(content).run(inputs := {"x": normal(1, 16, 40, 90)})
    for name, want in evaluated(model, inputs).items():
        assert np.abs(got[name] - want).mean() < 0.05


def test_a_lossy_file_may_find_more_or_fewer():
    w = Writer(x=(40, 64))
    scores = w.MatMul("x", normal(64, 64))
    model = w.model(w.GatherND(scores, w.Transpose(w.NonZero(w.Greater(scores, 0.0)))))
    with pytest.warns(lce_convert.ConversionWarning, match="Lossy steps moved"):
        assert len(lce_convert.convert(model, "quantize")) < model.ByteSize() / 2
