"""The kernels on integers and on palettes in the real runtime, against NumPy."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from binary_ops import assert_same, call, is_decoded_by_ops
from coded_ops import Coded, coded_examples, decoded_weights, dense_in_place
from hypothesis import settings
from networks import python
from tools import instruction_sets

import lce_convert
from lce_convert import _kernels, flatbuffer
from lce_convert.flatbuffer import hints
from lce_convert.targets.expansion import expand_binary_ops

pytestmark = pytest.mark.oldest


def load(model, *delegates):
    return Interpreter(model_content=flatbuffer.write(model), experimental_delegates=[*delegates])


def in_place(isa=None, threads=1):
    return _kernels.Delegate(isa or _kernels.instruction_sets()[0], threads=threads, in_place=1)


def is_read_in_place(interpreter):
    return any(0 in details["shape"] for details in interpreter.get_tensor_details())


@pytest.fixture(scope="module")
def cases():
    return coded_examples(5 * settings().max_examples)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("isa", instruction_sets())
def test_each_instruction_set_gives_the_references_bits(cases, isa, threads):
    delegate, read_in_place = in_place(isa, threads), 0
    for number, (model, inputs, wanted) in enumerate(cases):
        assert_same(call(interpreter := load(model, delegate), inputs), wanted, number)
        read_in_place += is_read_in_place(interpreter)
    assert read_in_place > len(cases) / 10


def test_builtin_ops_compute_the_same(cases):
    """Those that decode palettes, and those that stand in for the ops on integers."""
    for number, (model, inputs, wanted) in enumerate(cases):
        is_one_layer = len([op for op in model.operators() if op.is_custom]) <= 2
        if is_one_layer and all(np.isfinite(x).all() for x in inputs):
            expand_binary_ops(model := model.copy())
            got = call(load(model), inputs)[-1]
            np.testing.assert_allclose(got, wanted[-1], 1e-4, 1e-2, err_msg=str(number))


def test_look_ups_give_the_same_bits_everywhere(rng):
    for seed in range(12):
        model, (x,), _ = dense_in_place(seed)
        x = rng.standard_normal(x.shape, "f")
        first, *others = (
            call(load(model, in_place(isa)), [x]) for isa in _kernels.instruction_sets()
        )
        for other in others:
            assert_same(other, first, seed)


@pytest.mark.parametrize("delegate", [lce_convert.delegate, in_place])
def test_palettes_outlast_a_resize(rng, delegate):
    b = Coded(3)
    model, _, _ = b.case(b.dense(b.dense(b.given(np.ones((1, 1024), "f")))))
    ours, plain = load(model, delegate()), load(model)
    for rows in (1, 7, 2):
        x = np.float32(rng.integers(-2, 3, (rows, 1024)))
        np.testing.assert_allclose(*call(ours, [x]), *call(plain, [x]), rtol=1e-5)


@pytest.mark.parametrize("field", range(2, len(hints._Hint._fields)))
def test_a_hint_that_does_not_fit_is_left_to_the_ops(monkeypatch, field):
    model, inputs, wanted = dense_in_place(2)
    assert is_read_in_place(load(model, in_place()))
    whole = hints.hint

    def spoilt(*given):
        numbers = np.frombuffer(whole(*given), "<i4").copy()
        numbers[field] += 1
        return numbers.tobytes()

    monkeypatch.setattr(hints, "hint", spoilt)
    assert_same(call(interpreter := load(model, in_place()), inputs), wanted)
    assert not is_read_in_place(interpreter)


def with_operand(op, array):
    op.inputs[1] = flatbuffer.Tensor.of(np.asarray(array, op.input(1).dtype))


def edits_of(op):
    """Ways in which another tool could change a decoding op, and leave a file that runs."""
    if op.code in ("ADD", "SUB", "MUL"):
        yield lambda op: setattr(op.options, "fusedActivationFunction", 2)
    if op.code in ("SUB", "MUL"):
        yield lambda op: vars(op).update(code="ADD", options=flatbuffer.table("AddOptions"))
    if op.code == "CUMSUM":
        yield lambda op: setattr(op.options, "exclusive", True)
    if op.code == "FLOOR_DIV":
        yield lambda op: with_operand(op, op.input(1).array * 2)
    if op.code == "GATHER" and op.options.axis:
        yield lambda op: with_operand(op, op.input(1).array[::-1])
    if op.code in ("MUL", "FLOOR_MOD", "ADD") and op.input(1).is_constant:
        yield lambda op: with_operand(op, op.input(1).array // 2)
    if op.code == "TRANSPOSE":
        yield lambda op: with_operand(op, [2, 0, 1, 3])


def edited_files(content):
    """Each keeps the hint of the file as it was."""
    for place, op in enumerate(flatbuffer.read(content).subgraphs[1].operators):
        for change in edits_of(op):
            model = flatbuffer.read(content)
            change(model.subgraphs[1].operators[place])
            yield op.code, model


def weights_in(content):
    """As the converter reads them from the hints."""
    tensors = flatbuffer.read(content).subgraphs[0].tensors()
    return [tensor.encoding.real() for tensor in tensors if tensor.encoding]


def test_a_hint_is_not_believed_once_an_op_behind_it_is_edited(monkeypatch):
    real, differing, written = hints.hint, set(), []
    for seed in (*range(24), *range(24, 60, 2)):
        monkeypatch.undo()
        model, inputs, wanted = (decoded_weights, dense_in_place)[seed % 2](seed)
        monkeypatch.setattr(hints, "hint", lambda *x: written.append(real(*x)) or written[-1])
        content = flatbuffer.write(model)
        assert not is_decoded_by_ops(load(model, in_place()))
        monkeypatch.setattr(hints, "hint", lambda *_: written[-1])
        for code, edited in edited_files(content):
            try:
                plain = call(load(edited), inputs)
            except RuntimeError:  # an index now lies past its palette
                assert is_decoded_by_ops(load(edited, in_place()))
                continue
            assert_same(call(load(edited, in_place()), inputs), plain, (seed, code))
            if not np.array_equal(plain[0], wanted[0]):
                differing.add(code)
                (before,), after = weights_in(content), weights_in(flatbuffer.write(edited))
                assert not any(np.array_equal(w, before) for w in after), (seed, code)
    assert differing == {
        "ADD",
        "SUB",
        "MUL",
        "CUMSUM",
        "FLOOR_MOD",
        "FLOOR_DIV",
        "GATHER",
        "TRANSPOSE",
    }


def test_every_kind_of_palette_is_taken_over(cases):
    decoded = [model for model, _, _ in cases if len(model.subgraphs) > 1]
    assert len(decoded) > len(cases) / 4
    assert not any(is_decoded_by_ops(load(model, in_place())) for model in decoded)


MEMORY = """
import re, sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
from lce_convert import _kernels
def peak(): return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
for path in sys.argv[1:]:  # the first brings in the runtime's code
    before, model = peak(), Interpreter(path, experimental_delegates=[_kernels.delegate()])
    model.allocate_tensors()
    model.invoke()
print(peak() - before)
"""


def test_a_layer_that_is_read_in_place_takes_the_memory_of_its_file(tmp_path):
    for name, depth in (("small", 1024), ("large", 1 << 17)):
        b = Coded(0)
        b.pick = lambda *choices: choices[2] if choices == (1, 2, 4) else choices[-1]
        model, _, _ = b.case(b.dense(b.given(np.ones((1, depth), "f"))))
        size = (tmp_path / name).write_bytes(flatbuffer.write(model))
    assert 0.9 * size < int(python(MEMORY, tmp_path / "small", tmp_path / "large")) < 1.5 * size


@pytest.mark.parametrize(("units", "height"), [(64, 64), (250, 64), (80, 16), (40, 0)])
def test_strips_are_as_tall_as_they_can_be_without_wasting_bytes(units, height):
    b = Coded(0)
    model, inputs, wanted = b.case(b.dense(b.given(np.ones((1, 2048), "f")), units))
    (w,) = (
        t for t in flatbuffer.read(flatbuffer.write(model)).subgraphs[0].tensors() if t.encoding
    )
    assert w.encoding.strip_height == height
    assert_same(call(interpreter := load(model, in_place()), inputs), wanted)
    assert is_read_in_place(interpreter) == bool(height)
