"""What an ONNX file means where it is easy to misread, and a short refusal where it is invalid."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import Writer, outputs_of

import lce_convert
from lce_convert import Interpreter, ModelError
from lce_convert.loading.onnx import network

X = np.float32([[-100, -3.3, 0.4, 100]])
FUNCTIONS = """
<domain: "own", opset_import: ["": 18]>
Leaky <alpha: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
<domain: "own", opset_import: ["": 18, "own": 1]>
Outer <slope> (a) => (b) { b = own.Leaky<alpha: float = @slope>(a) }
"""


def calling(call):
    header = '<ir_version: 10, opset_import: ["": 18, "own": 1]>'
    graph = f"g (float[1,4] x) => (float[1,4] y) {{ y = own.{call}(x) }}"
    return onnx.parser.parse_model(f"{header} {graph} {FUNCTIONS}")


@pytest.mark.newest
@pytest.mark.parametrize(
    ("call", "slope"),
    [("Leaky", 0.5), ("Leaky<alpha=0.25>", 0.25), ("Outer", 0.5), ("Outer<slope=0.125>", 0.125)],
)
def test_a_function_has_its_default_attributes(call, slope):
    got = Interpreter(lce_convert.convert(calling(call))).predict(X)
    np.testing.assert_allclose(got, np.maximum(X, slope * X))


def test_a_misreading_that_the_reference_shares_is_caught_by_the_whole_file(monkeypatch):
    def without_defaults(model):
        return onnx.inliner.inline_local_functions(model).graph.node

    monkeypatch.setattr(network, "inlined_nodes", without_defaults)
    with pytest.raises(lce_convert.VerificationError, match="but not the source itself"):
        lce_convert.convert(calling("Leaky"))


@pytest.mark.parametrize("path", [lambda w, z: w.Identity(z), lambda w, z: w.Reshape(z, [1])])
def test_a_zero_point_keeps_its_type_through_nodes(path):
    w = Writer(21, x=(1, 4))
    zero = path(w, np.zeros((), ml_dtypes.int4))
    model = w.model(w.DequantizeLinear(w.QuantizeLinear("x", 1.0, zero), 1.0, zero))
    assert Interpreter(lce_convert.convert(model)).predict(X).tolist() == [[-8, -3, 0, 7]]


def batch_of(w, x="x"):
    return w.Shape(x, end=1)


def expanded_as_pytorch_does(w):
    shape = w.Concat(batch_of(w), [-1, -1], axis=0)
    ones = w.ConstantOfShape(w.Shape(shape), value=onnx.numpy_helper.from_array(np.int64([1])))
    return w.Expand(np.ones((1, 2, 6), "f"), w.Where(w.Equal(shape, w.Mul(ones, -1)), ones, shape))


OPEN_SHAPES = {
    "a multiple": lambda w: w.Reshape("x", w.Concat(w.Mul(batch_of(w), 2), [-1], axis=0)),
    "a quotient": lambda w: w.Reshape(
        rows := w.Reshape("x", [-1, 3]), w.Concat(w.Div(batch_of(w, rows), 4), [-1], axis=0)
    ),
    "a product": lambda w: w.Reshape(
        "x", w.Concat(w.ReduceProd(w.Shape("x", end=2)), [-1], axis=0)
    ),
    "an expansion": lambda w: w.Reshape(
        w.Add(expanded_as_pytorch_does(w), "x"), w.Concat(batch_of(w), [-1], axis=0)
    ),
    "a join": lambda w: w.Reshape(
        both := w.Concat("x", "x", axis=0), w.Concat(batch_of(w, both), [-1], axis=0)
    ),
    "a capped batch": lambda w: w.Reshape("x", w.Concat(w.Min(batch_of(w), [4]), [-1], axis=0)),
    "a padded batch": lambda w: w.Reshape(
        w.Pad("x", [0, 0, 0, 7, 0, 0]), w.Concat(batch_of(w), [-1], axis=0)
    ),
}


@pytest.mark.parametrize("name", OPEN_SHAPES)
def test_a_shape_that_follows_the_batch(name):
    w = Writer(x=("float32", ("batch", 2, 6)))
    model, x = w.model(OPEN_SHAPES[name](w)), np.arange(84, dtype="f").reshape(7, 2, 6)
    (got,) = Interpreter(lce_convert.convert(model, batch_size="dynamic")).run({"x": x}).values()
    np.testing.assert_array_equal(got, *outputs_of(model, x=x))


HUGE = 1 << 40
INVALID = {
    "an index": lambda w: w.Gather("x", 6, axis=1),
    "indices": lambda w: w.Gather("x", [0, -5], axis=1),
    "a long split": lambda w: w.Split("x", [3, 3], axis=1, outputs=2)[0],
    "a short split": lambda w: w.Split("x", [1, 2], axis=1, outputs=2)[0],
    "a negative split": lambda w: w.Split("x", [5, -1], axis=1, outputs=2)[0],
    "an axis to add": lambda w: w.Unsqueeze("x", [7]),
    "an axis to flatten": lambda w: w.Flatten("x", axis=5),
    "a count": lambda w: w.TopK("x", [9], outputs=2)[0],
    "a broadcast": lambda w: w.Add("x", np.ones(3, "f")),
    "an expansion": lambda w: w.Expand("x", [1, 5]),
    "mixed types": lambda w: w.Add("x", [1, 2, 3, 4]),
    "a missing operand": lambda w: w.Add("x", ""),
    "a huge expansion": lambda w: w.Expand("x", [HUGE, 4]),
    "a huge constant": lambda w: w.Add("x", w.ReduceSum(w.ConstantOfShape([HUGE]))),
    "a huge range": lambda w: w.Add("x", w.ReduceSum(w.Range(0.0, float(HUGE), 1.0))),
    "huge repeats": lambda w: w.Tile("x", [HUGE + 1, 1]),
    "huge padding": lambda w: w.Pad("x", [0, HUGE + 1, 0, 0]),
    "a huge resize": lambda w: w.Resize("x", "", "", [1, HUGE]),
    "a huge window": lambda w: w.MaxPool(w.Unsqueeze("x", [0]), kernel_shape=[2], pads=[HUGE, 0]),
    "a nameless output": lambda w: w.Relu("x") and "",
}


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_graph_gets_a_short_refusal(name):
    w = Writer(x=(1, 4))
    with pytest.raises(ModelError) as refusal:
        lce_convert.convert(w.model(INVALID[name](w)), verify=False)
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize("inputs", [{"": (1, 4)}, {"x": (1, HUGE)}])
def test_an_input_without_a_name_or_too_large_is_refused(inputs):
    w = Writer(**inputs)
    with pytest.raises(ModelError, match=r"no name|more than 2 GiB"):
        lce_convert.convert(w.model(w.Relu(*inputs)), verify=False)


@pytest.mark.parametrize("flag", ["-o", "--json"])
def test_external_weights_are_not_overwritten(cli, tmp_path, flag):
    w = Writer(x=(1, 64))
    model = w.model(w.MatMul("x", np.ones((64, 64), "f")))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    before = (tmp_path / "weights").read_bytes()
    code, _, errors = cli(tmp_path / "m.onnx", flag, tmp_path / "weights")
    assert (code, "is also an input" in errors) == (1, True)
    assert (tmp_path / "weights").read_bytes() == before
