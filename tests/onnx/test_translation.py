"""Forms that ONNX's own cases lack. Verification holds each against the file itself."""

import numpy as np
import pytest
from onnx_models import Writer, outputs_of

import lce_convert
from lce_convert.loading.onnx import builder
from lce_convert.testing import count_ops

pytestmark = pytest.mark.newest
QONNX = {"domain": "qonnx.custom_op.general"}
HALVES = np.float32([[-2.5, -1.5, -1.2, -0.5, 0, 0.5, 1.2, 1.5, 2.5, 9]])
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def assert_gives(model, x, want):
    content = lce_convert.convert(model)
    for got in (*outputs_of(model, x=x), lce_convert.Interpreter(content).predict(x)):
        np.testing.assert_array_equal(got, np.float32(want).reshape(got.shape))


ROUNDED = {
    "ROUND": [-2, -2, -1, 0, 0, 0, 1, 2, 2, 3],
    "half_even": [-2, -2, -1, 0, 0, 0, 1, 2, 2, 3],
    "CEIL": [-2, -1, -1, 0, 0, 1, 2, 2, 3, 3],
    "FLOOR": [-3, -2, -2, -1, 0, 0, 1, 1, 2, 3],
    "UP": [-3, -2, -2, -1, 0, 1, 2, 2, 3, 3],
    "DOWN": [-2, -1, -1, 0, 0, 0, 1, 1, 2, 3],
    "ROUND_TO_ZERO": [-2, -1, -1, 0, 0, 0, 1, 1, 2, 3],
    "HALF_UP": [-3, -2, -1, -1, 0, 1, 1, 2, 3, 3],
    "HALF_DOWN": [-2, -1, -1, 0, 0, 0, 1, 1, 2, 3],
}


@pytest.mark.parametrize("mode", ROUNDED)
def test_each_rounding_mode(mode):
    w = Writer(x=(1, 10))
    y = w.IntQuant("x", 1.0, 0.0, w.Add(1.0, 2.0), rounding_mode=mode, signed=1, narrow=0, **QONNX)
    assert_gives(w.model(y), HALVES, ROUNDED[mode])


@pytest.mark.parametrize(
    ("build", "want"),
    [
        (lambda w: w.Quant("x", 2.0, 0.0, 1.0, signed=1, narrow=0), [-2] * 4 + [2] * 6),
        (lambda w: w.Quant("x", 0.5, 1.0, 2.0, signed=0, narrow=1), [-0.5] * 4 + [0] + [0.5] * 5),
        (lambda w: w.BipolarQuant("x", 3.0, domain="onnx.brevitas"), [-3] * 4 + [3] * 6),
        (
            lambda w: w.Trunc("x", 0.5, 0.0, 5.0, 4.0, **QONNX),
            [-1.5, -1, -0.5, -0.5, 0, 0, 0.5, 0.5, 1, 4.5],
        ),
        (
            lambda w: w.Trunc("x", 0.5, 0.0, 5.0, 1.0, 3.0, **QONNX),
            [-3, -2, -1, -1, 0, 0, 1, 1, 2, 3],
        ),
        (
            lambda w: w.MultiThreshold(
                "x", [[-1.5, 0, 2.5]], out_scale=2.0, out_bias=-1.0, **QONNX
            ),
            [-1, 1, 1, 1, 3, 3, 3, 3, 5, 5],
        ),
        (
            lambda w: w.MultiThreshold(
                "x", HALVES.T + np.arange(10, dtype="f")[:, None] % 2, **QONNX
            ),
            [1, 0] * 5,
        ),
        (
            lambda w: w.MultiThreshold("x", HALVES.T[::-1], data_layout="NHWC", **QONNX),
            [0] * 5 + [1] * 5,
        ),
    ],
)
def test_the_other_quantizers(build, want):
    w = Writer(x=(1, 10))
    assert_gives(w.model(build(w)), HALVES, want)


def test_a_count_of_thresholds_is_a_low_bit_input():
    w = Writer(x=(1, 8, 3, 3))
    counted = w.MultiThreshold("x", np.sort(normal(8, 7)), out_bias=-3.0, **QONNX)
    y = w.Conv(counted, np.float32(rng.integers(-3, 4, (16, 8, 2, 2))))
    assert count_ops(lce_convert.convert(w.model(y), target="delegate"))["LceIntegerConv2d"] == 1


@pytest.mark.parametrize("target", ["lce", "delegate"])
@pytest.mark.parametrize("bits", [1, 2])
def test_a_pools_padding_is_no_level_of_its_result(bits, target):
    w = Writer(x=(1, 32, 9, 10))
    codes = w.Quant("x", 0.7, 0.0, float(bits), **QONNX)
    pooled = w.MaxPool(codes, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    y = w.Conv(pooled, np.sign(normal(16, 32, 3, 3)), pads=[1] * 4)
    assert count_ops(lce_convert.convert(w.model(y), target=target))["LceBconv2d"]


def channels_last(w):
    domain = {"domain": "qonnx.custom_op.channels_last"}
    y = w.Conv(w.Transpose("x", perm=[0, 2, 3, 1]), normal(6, 3, 2, 4), **domain)
    y = w.BatchNormalization(y, *normal(3, 6), 1 + normal(6) ** 2, **domain)
    return w.MaxPool(y, kernel_shape=[2, 2], **domain)


def flattened_by_shape(w):
    batch = w.Unsqueeze(w.Gather(w.Shape("x"), 0), [0])
    token = w.Expand(normal(1, 1, 7), w.Concat(batch, [1, 1], axis=0))
    rows = w.Concat(token, w.Reshape("x", w.Concat(batch, [-1, 7], axis=0)), axis=1)
    return w.Reshape(w.Reshape(rows, [-1, 7]), w.Concat(batch, [-1], axis=0))


def in_one_dimension(w):
    y = w.Conv(
        w.Reshape("x", [0, 4, -1]), normal(6, 2, 3), normal(6), group=2, dilations=[2], pads=[4, 0]
    )
    y = w.AveragePool(y, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1)
    return w.ConvTranspose(y, normal(6, 2, 4), strides=[2], pads=[1, 1])


FORMS = {
    "channels last": channels_last,
    "shapes": flattened_by_shape,
    "one dimension": in_one_dimension,
    "depthwise": lambda w: w.Conv("x", normal(8, 1, 3, 3), group=4, strides=[2, 2], pads=[1] * 4),
    "dilated depthwise": lambda w: w.Conv("x", normal(4, 1, 2, 2), group=4, dilations=[2, 3]),
    "transposed": lambda w: w.ConvTranspose(
        "x",
        normal(4, 3, 3, 2),
        group=2,
        strides=[2, 3],
        dilations=[1, 2],
        pads=[1, 0, 1, 1],
        output_padding=[1, 0],
    ),
    "resized": lambda w: w.Add(
        w.Resize("x", "", [1.0, 1, 2, 2], mode="linear"),
        w.Resize(
            "x",
            "",
            [1.0, 1, 2, 2],
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
    ),
    "split and shuffled": lambda w: w.DepthToSpace(
        w.Concat(
            *w.Split(w.Conv("x", normal(8, 4, 1, 1)), [3, 5], axis=1, outputs=2)[::-1], axis=1
        ),
        blocksize=2,
        mode="CRD",
    ),
}


@pytest.mark.parametrize("batch_size", [1, "dynamic"])
@pytest.mark.parametrize("name", FORMS)
def test_forms_of_real_files(name, batch_size):
    w = Writer(x=("float32", ("batch", 4, 6, 7)))
    model = w.model(FORMS[name](w))
    content, x = lce_convert.convert(model, batch_size=batch_size), normal(3, 4, 6, 7)
    np.testing.assert_allclose(
        lce_convert.Interpreter(content).predict(x), *outputs_of(model, x=x), atol=1e-4
    )
    assert count_ops(content)["TRANSPOSE"] <= 2 + ("shuffled" in name)


def test_a_prelu_is_one_op():
    w = Writer(x=(1, 4, 3, 3))
    y = w.PRelu(w.Conv("x", normal(6, 4, 1, 1)), normal(6, 1, 1))
    assert count_ops(lce_convert.convert(w.model(y))).keys() == {"TRANSPOSE", "CONV_2D", "PRELU"}


def test_names_order_and_types_of_the_ends_stay():
    w = Writer(**{"z:0": ("uint8", (1, 4)), "a/b": ("int64", (1, 3)), "unused": (1, 2)})
    scaled, rows = w.Div(w.Cast("z:0", to=1), 255.0), w.Gather(normal(9, 2), "a/b")
    interpreter = lce_convert.Interpreter(lce_convert.convert(w.model(rows, scaled)))
    assert (interpreter.input_names, interpreter.output_names) == (
        ["z:0", "a/b", "unused"],
        [rows, scaled],
    )
    got = interpreter.run(
        {"z:0": np.full((1, 4), 255, "B"), "a/b": [[8, -1, 0]], "unused": [[0, 0]]}
    )
    assert np.allclose(got[scaled], 1)
    assert np.array_equal(*got[rows][0, :2])


@pytest.mark.parametrize("op", ["Relu", "Quant"])
def test_verification_does_not_trust_the_translation(monkeypatch, op):
    w = Writer(x=(1, 64))
    model = w.model(w.MatMul(w.Quant(w.Relu("x"), 0.25, 0.0, 4.0, signed=0), normal(64, 8)))
    key = builder.ANY_DOMAIN if op == "Quant" else "", op
    right, narrow = builder.TRANSLATORS[key]

    def wrong(b, x, *rest, signed: int = 0):
        return right(b, b.op("AddV2", x, 0.02), *rest, **({"signed": signed} if rest else {}))

    monkeypatch.setitem(builder.TRANSLATORS, key, builder.Translator(wrong, narrow))
    with pytest.raises(lce_convert.VerificationError):
        lce_convert.convert(model)


def test_flips_at_a_quantizer_raise_no_alarm():
    w, y = Writer(x=(1, 16, 24, 24)), "x"
    for _ in range(3):
        y = w.Quant(w.Conv(y, normal(16, 16, 3, 3) / 12, normal(16), pads=[1] * 4), 0.013, 0.0, 8.0)
    converter = lce_convert.Converter(w.model(y))
    converter.convert()
    assert converter.report.verification.sign_flips
