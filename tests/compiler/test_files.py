"""Rules on a file, and encodings from their tensors to the hint and back."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tools import ROOT

import lce_convert
from lce_convert import flatbuffer
from lce_convert.flatbuffer import Emitter, Model, Subgraph, Tensor, edit, hints, table
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.flatbuffer.weights import find_weights
from lce_convert.graph import Context, Pass

pytestmark = pytest.mark.oldest


def file_of(*layers):
    """Each layer is an op's name, or the kernel of a Dense."""
    out, x = Emitter("layer"), Tensor("float32", (1, 64))
    y = x
    for layer in layers:
        if isinstance(layer, str):
            y = out.op(layer, [y], y.twin())
        else:
            result = Tensor("float32", (1, len(layer)), "layer")
            y = out.op(
                "FULLY_CONNECTED", [y, layer, None], result, table("FullyConnectedOptions"), 6
            )
    graph = Subgraph("main", [x], [y], out.operators)
    return Model([graph], {"main": SignatureDef(graph, {"x": x}, {"y": y})})


def codes_in(model):
    return [op.code for op in model.operators()]


class Edits(Pass):
    @edit("TANH")
    def before(self, at, op):
        op.inputs = [at.op("ABS", op.inputs, op.output.twin())]

    @edit("RELU")
    def after(self, at, op):
        y, op.outputs = op.output, [op.output.twin()]
        at.keep(op)
        at.op("NEG", op.outputs, y)

    @edit("EXP")
    def in_its_place(self, at, op):
        at.op("SQUARE", op.inputs, op.output)

    @edit("FLOOR")
    def away(self, at, op):
        at.forward(op.output, op.input(0))


def test_a_rule_may_add_to_its_op_replace_it_or_remove_it():
    model = file_of("TANH", "RELU", "FLOOR", "EXP", "FLOOR")
    assert (Edits().finishes, Edits().rewrites) == (True, False)
    Edits().finish(model, Context(""))
    assert codes_in(model) == ["ABS", "TANH", "RELU", "NEG", "SQUARE"]
    x = np.linspace(-2, 2, 64, dtype="f")[None]
    got = lce_convert.Interpreter(flatbuffer.write(model)).predict(x)
    np.testing.assert_allclose(got, np.tanh(x) ** 2, atol=1e-5)


KERNELS = {
    "one palette": (lambda rng: rng.choice(rng.normal(size=16), (66, 64)), "4-bit palette"),
    "a scale": (lambda rng: rng.choice([-1, 1], (66, 64)) * rng.random((66, 1)), "1-bit palette"),
    "a palette each": (
        lambda rng: np.stack([rng.choice(rng.normal(size=3), 64) for _ in range(64)]),
        "2-bit palette",
    ),
}


@pytest.mark.parametrize("has_hint", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_an_encoding_stays_on_its_tensor_and_is_read_back(rng, monkeypatch, name, has_hint):
    make, stored = KERNELS[name]
    model = file_of(kernel := make(rng).astype("f"))
    flatbuffer.store_palettes(model, Context(""), lambda layer: True)
    assert codes_in(model) == ["FULLY_CONNECTED"]
    if has_hint:
        monkeypatch.setattr(hints, "_migrate", None)
    else:
        monkeypatch.setattr(hints, "hint", lambda *_: b"")
    content = flatbuffer.write(model)
    (dense,) = (op for op in flatbuffer.read(content).operators() if op.code == "FULLY_CONNECTED")
    assert dense.input(1).encoding.name == stored
    np.testing.assert_array_equal(dense.input(1).encoding.real(), kernel)
    got = lce_convert.Interpreter(content).predict(np.eye(64, dtype="f"))
    np.testing.assert_allclose(got, kernel.T, atol=1e-6)


def test_a_hint_that_another_tool_left_stale_is_ignored(rng, monkeypatch):
    model = file_of(rng.choice(np.float32([-1, 1]), (64, 64)))
    flatbuffer.store_palettes(model, Context(""), lambda layer: True)
    monkeypatch.setattr(
        hints, "hint", lambda *_: np.int32([0, 900, 1, 0, 1, 1, 1, 9, *[2] * 7]).tobytes()
    )
    (graph, _) = flatbuffer.read(flatbuffer.write(model)).subgraphs
    assert not any(tensor.encoding for tensor in graph.tensors())


@pytest.mark.parametrize("units", [66, 64])
def test_a_hint_does_not_outlive_an_edit_of_its_ops(rng, units):
    model = file_of(kernel := rng.choice(np.float32([-1, 0.5]), (units, 64)))
    flatbuffer.store_palettes(model, Context(""), lambda layer: True)
    model = flatbuffer.read(flatbuffer.write(model))
    (values,) = (op.input(0) for op in model.operators() if op.code == "GATHER")
    values.set_array(values.array * 2)
    edited = flatbuffer.read(flatbuffer.write(model))
    (dense,) = (op for op in edited.operators() if op.code == "FULLY_CONNECTED")
    found = dense.input(1).encoding  # which the ops still tell, unless it lies in strips
    assert found is None if units == 64 else np.array_equal(found.real(), 2 * kernel)


@pytest.mark.parametrize("store", [flatbuffer.store_palettes, flatbuffer.store_as_int8])
def test_an_encoding_does_not_outlive_an_edit_of_its_weight(rng, store):
    model = file_of(kernel := rng.choice(np.float32([-1, 1]), (64, 64)))
    store(model, Context(""), lambda layer: True)
    next(model.operators()).input(1).data = (kernel * 2).ravel().view(np.uint8)
    got = lce_convert.Interpreter(flatbuffer.write(model)).predict(np.eye(64, dtype="f"))
    np.testing.assert_array_equal(got, 2 * kernel.T)


def test_the_indices_of_a_palette_are_no_weight(rng):
    model = file_of(rng.choice(rng.normal(size=40), (30, 64)).astype("f"))
    flatbuffer.store_palettes(model, Context(""), lambda layer: True)
    model = flatbuffer.read(flatbuffer.write(model))
    assert "GATHER" in codes_in(model)
    assert not find_weights(model, ("float32", "int8"))


def test_none_of_this_needs_tensorflow():
    names = ", ".join(path.stem for path in Path(__file__).parent.glob("test_*.py"))
    paths = [str(ROOT / "tests"), str(Path(__file__).parent)]
    code = f"import sys; sys.path += {paths}; import {names}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
