"""The delegate in the real runtime, against NumPy."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from binary_ops import (
    Builder,
    assert_same,
    call,
    examples,
    lone_ops,
    reference,
    residual_blocks,
    stem_examples,
)
from hypothesis import settings
from tools import instruction_sets

import lce_convert
from lce_convert import _kernels, flatbuffer
from lce_convert.flatbuffer import Model, Subgraph, Tensor, lce
from lce_convert.graph import Context
from lce_convert.targets.lce_builtins import StridePastKernel

pytestmark = pytest.mark.oldest
SAME = {"padding": 0, "stride_height": 1, "stride_width": 1}
TIES = 0.4, 0.8, 2.0  # scales at which an activation ends halfway between two codes


def load(model, delegate, runtime=Interpreter):
    return runtime(model_content=flatbuffer.write(model), experimental_delegates=[delegate])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("isa", instruction_sets())
def test_each_path_gives_the_references_bits(isa, threads):
    delegate = lce_convert.delegate(threads, isa)
    for number, (model, inputs) in enumerate(examples(4 * settings().max_examples)):
        assert_same(call(load(model, delegate), inputs), reference(model, inputs), number)


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
def test_tensorflows_own_interpreter_has_the_same_layout():
    for model, inputs in examples(12):
        interpreter = load(model, lce_convert.delegate(), tf.lite.Interpreter)
        assert_same(call(interpreter, inputs), reference(model, inputs))


@pytest.mark.parametrize("seed", range(12))
def test_resizing_and_weights_that_change(seed, rng):
    model, inputs = (lone_ops, residual_blocks)[seed % 2](seed)
    interpreter = load(model, lce_convert.delegate(2))
    for batch, more in ((1, 0), (5, 3), (5, 3), (2, 1)):
        _, height, width, channels = inputs[0].shape
        x = np.resize(
            rng.permutation(inputs[0].ravel()), (batch, height + more, width + more, channels)
        )
        fed = [x, *(rng.permutation(weights) for weights in inputs[1:])]
        assert_same(call(interpreter, fed), reference(model, fed))


def as_converted(model):
    """The XNNPACK of LiteRT 1.4 is wrong for a stride that passes the kernel, as LCE's is."""
    StridePastKernel().finish(model, Context(""))
    return model


@pytest.mark.parametrize("isa", instruction_sets())
def test_a_stem_is_right_on_our_kernel_or_on_xnnpacks(isa):
    for model, inputs in stem_examples(60):
        want = reference(model, inputs)
        assert_same(call(load(as_converted(model), lce_convert.delegate(2, isa)), inputs), want)


def test_the_reference_rounds_an_int8_stem_as_xnnpack_does():
    for b in map(Builder, range(40)):
        b.scales = [*b.rng.uniform(0.05, 0.3, 5).tolist(), *TIES]
        model = b.model(b.stem(b.fed(b.noise("int8", (2, 30, 30, 3))), 16, (3, 3)))
        want = reference(model, b.inputs)
        alone = Interpreter(model_content=flatbuffer.write(as_converted(model)))
        assert_same(call(alone, b.inputs), want)


def stem_of_noise(rng, x, window, stride):
    b = Builder(5)
    strides = {"stride_height": stride, "stride_width": stride}
    model = b.model(b.stem(b.fed(x), 64, (window, window), padding=0, **strides))
    (op,) = model.operators()
    op.options.fusedActivationFunction = 0
    op.input(1).set_array(np.float32(rng.normal(size=op.input(1).shape)))
    op.input(2).set_array(np.zeros(64, "f"))
    return model


@pytest.mark.parametrize(("window", "stride"), [(7, 2), (11, 4), (7, 1)])
def test_shared_products_round_about_as_well_as_plain_ones(rng, window, stride):
    x = np.float32(rng.uniform(0, 255, (1, 64, 64, 3)))
    model = stem_of_noise(rng, x, window, stride)
    (want,), (got,) = reference(model, [x]), call(load(model, lce_convert.delegate()), [x])
    (plain,) = call(Interpreter(model_content=flatbuffer.write(model)), [x])
    assert np.std(got - want) < 2 * np.std(plain - want)


def test_an_output_of_a_stem_depends_on_its_own_window_alone(rng):
    x = np.zeros((1, 40, 40, 3), "f")
    x[0, ::13, ::11] = 1e30
    model = stem_of_noise(rng, x, 7, 2)
    (want,), (got,) = reference(model, [x]), call(load(model, lce_convert.delegate()), [x])
    assert np.mean(want == 0) > 0.2 and not got[want == 0].any()


def test_a_convolution_whose_bias_has_more_axes_is_left_to_litert():
    b = Builder(0)
    model = b.model(b.stem(b.fed(np.ones((1, 20, 20, 3), "f")), 16, (3, 3)))
    next(model.operators()).input(2).shape = 1, 16
    assert_same(call(load(model, lce_convert.delegate()), b.inputs), reference(model, b.inputs))


def test_the_reference_adds_int8_as_xnnpack_does():
    for b in map(Builder, range(40)):
        b.scales = [*b.rng.uniform(0.01, 0.2, 5).tolist(), *TIES]
        model = b.model(b.add(*(b.fed(b.noise("int8", (9, 99))) for _ in "ab"), b.pick(0, 1, 2, 3)))
        alone = Interpreter(model_content=flatbuffer.write(model))
        assert_same(call(alone, b.inputs), reference(model, b.inputs))


@pytest.mark.parametrize("scale", TIES)
@pytest.mark.parametrize("activation", [2, 3])
@pytest.mark.parametrize("code", ["ADD", "MAX_POOL_2D"])
def test_an_int8_activation_ends_where_it_does_on_litert(code, activation, scale):
    for b in map(Builder, range(8)):
        b.scales = [scale]
        x = b.fed(b.noise("int8", (1, 8, 8, 64)))
        y = b.conv(b.quantize(x), 64, 64, "int8", **SAME)
        (between,) = reference(b.model(y), b.inputs)
        z = b.add(y, x, activation) if code == "ADD" else b.stage(code, y)
        z.quantization, last = y.quantization, b.graph.operators[-1]
        last.options.fusedActivationFunction = activation
        ours = call(load(b.model(z), lce_convert.delegate()), b.inputs)
        rest = Subgraph("main", [y, x], [z], [last])
        alone = Interpreter(model_content=flatbuffer.write(Model([rest], {})))
        assert_same(ours, call(alone, [between, *b.inputs[:1]]))


def test_a_claimed_addition_still_broadcasts_after_resizing():
    b = Builder(1)
    x, residual = (b.fed(np.float32(b.rng.normal(size=(1, 3, 3, 40)))) for _ in range(2))
    model = b.model(b.add(b.conv(b.quantize(x), 40, 40, "float32", **SAME), residual))
    interpreter = load(model, lce_convert.delegate())
    for shape in (
        (1, 3, 3, 40),
        (4, 3, 3, 40),
        (3, 1),
        (2, 1, 1, 40),
        (2, 1, 1, 1, 1),
        (0, 1, 1, 1),
    ):
        b.inputs[1] = np.float32(b.rng.normal(size=shape))
        assert_same(call(interpreter, b.inputs), reference(model, b.inputs), shape)


def test_a_residual_block_is_one_pass(tmp_path):
    b = Builder(1)
    x = b.fed(np.ones((1, 4, 4, 64), "f"))
    y = b.add(b.conv(b.quantize(x), 64, 64, "float32", **SAME), x)
    model = b.model(b.quantize(b.add(y, Tensor.of(np.ones(64, "f")))))
    call(load(model, _kernels.Delegate("portable", profile=tmp_path / "log")), b.inputs)
    ops = [line.split("\t")[2] for line in (tmp_path / "log").read_text().splitlines()]
    assert ops == ["LceQuantize", "LceBconv2d + ADD + LceQuantize"]


@pytest.mark.skipif("avx2" not in _kernels.instruction_sets(), reason="XNNPACK keeps these ops")
def test_the_float_ops_after_a_layer_are_one_pass(tmp_path):
    b = Builder(1)
    y = b.conv(b.quantize(b.fed(np.ones((1, 8, 8, 64), "f"))), 64, 64, "float32", **SAME)
    for code in ("MUL", "ADD", "PRELU", "MAX_POOL_2D"):
        y = b.stage(code, y)
    for op in b.graph.operators[2:4]:
        op.options.fusedActivationFunction = 0
    call(
        load(b.model(b.quantize(y)), _kernels.Delegate("avx2", profile=tmp_path / "log")), b.inputs
    )
    ops = [line.split("\t")[2] for line in (tmp_path / "log").read_text().splitlines()]
    assert ops == ["LceQuantize", "LceBconv2d", "MAX_POOL_2D + LceQuantize"]


@pytest.mark.parametrize("shape", [(1, 1, 1, 64), (3, 1, 1, 64), (3, 5, 1, 1), (1,)])
def test_a_claimed_product_still_broadcasts_after_resizing(shape):
    b = Builder(1)
    x, gate = b.fed(np.ones((1, 5, 5, 64), "f")), b.fed(np.ones(64, "f"))
    y = b.conv(b.quantize(x), 64, 64, "float32", **SAME)
    y = b.builtin("MUL", [y, gate], y.shape, flatbuffer.table("MulOptions"))
    model = b.model(b.stage("PRELU", y))
    b.inputs[:2] = (np.float32(b.rng.normal(size=size)) for size in ((3, 5, 5, 64), shape))
    assert_same(call(load(model, lce_convert.delegate()), b.inputs), reference(model, b.inputs))


def large_block():
    b = Builder(1)
    x = b.fed(np.float32(b.rng.normal(size=(1, 30, 30, 128))))
    return b.model(b.conv(b.quantize(x), 128, 128, "float32", window=(3, 3), **SAME)), b.inputs


def test_interpreters_in_several_threads_share_a_delegate():
    (model, inputs), delegate = large_block(), lce_convert.delegate(2)
    want = reference(model, inputs)

    def work(_):
        interpreter = load(model, delegate)
        for _ in range(20):
            assert_same(call(interpreter, inputs), want)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_forked_child_does_without_the_threads():
    model, inputs = large_block()
    interpreter = load(model, lce_convert.delegate(2))
    (want,) = call(interpreter, inputs)
    if not (child := os.fork()):
        (got,) = call(interpreter, inputs)
        del interpreter
        os._exit(int(not np.array_equal(got, want)))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("channels_in", 64, "do not fit each other"),
        ("stride_width", 0, "a stride is missing or out of range"),
        ("dilation_height_factor", 1 << 30, "too large"),
        ("pad_values", -1, "an option is missing or out of range"),
    ],
)
def test_a_wrong_option_is_refused_with_the_reason(option, value, message):
    model, inputs = large_block()
    conv = model.subgraphs[0].operators[-1]
    options = {**lce.options(conv), option: value}
    conv.custom_options = lce.operator(lce.POOL, [], conv.output, options, "").custom_options
    with pytest.raises(RuntimeError, match=f"lce_kernels cannot run LceBconv2d: .*{message}"):
        call(load(model, lce_convert.delegate()), inputs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"isa": "avx2" if "neon" in _kernels.instruction_sets() else "neon"},
            "Choose from: .*portable",
        ),
        ({"threads": 0}, "from 1 to 1024"),
        ({"threads": "2"}, "from 1 to 1024"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(lce_convert.UsageError, match=message):
        lce_convert.delegate(**arguments)
