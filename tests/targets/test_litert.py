"""Low-bit layers on XNNPACK's integer kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from networks import (
    BINARY,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    error,
    lq,
    noise,
    residual_cnn,
    small_cnn,
)

from lce_convert import Converter, Interpreter, flatbuffer
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.flatbuffer.quantization import codes_of

TWO_BITS = lq.quantizers.DoReFa(2, "weights")
FOUR_BITS = lq.quantizers.DoReFa(4, "weights")


def kernels(content):
    return [op.input(1) for op in flatbuffer.read(content).operators() if is_hybrid(op)]


def left_by_xnnpack(content):
    runtime = LiteRT(model_content=content)
    runtime.allocate_tensors()
    details = runtime._get_ops_details()
    taken = [op for op in details if op["op_name"] == "DELEGATE"]
    return len(taken), {*taken[0]["outputs"]} != {d["index"] for d in runtime.get_output_details()}


@pytest.mark.parametrize(
    ("build", "types"), [(small_cnn, ["int8", "int8", "int2"]), (residual_cnn, ["int8"] * 3)]
)
def test_binary_layers_multiply_integers_and_all_of_the_file_stays_in_xnnpack(build, types):
    content = convert(model := build(), target="litert", verify=True)
    assert [kernel.dtype for kernel in kernels(content)] == types
    assert left_by_xnnpack(content) == (1, False)
    assert_matches(model, content, misses=1)


@pytest.mark.parametrize(("depth", "dtype"), [(64, "int2"), (66, "int4"), (65, "int8")])
def test_sums_are_exact_so_that_ties_keep_their_sign(rng, depth, dtype):
    model = chain((depth,), Q.QuantDense(40, **BINARY))
    content, (x,) = convert(model, target="litert"), noise(model, rng, 32)
    x[0], x[1], x[2] = 1, -1, 0
    assert [kernel.dtype for kernel in kernels(content)] == [dtype]
    for xnnpack in (True, False):
        np.testing.assert_array_equal(
            Interpreter(content, use_xnnpack=xnnpack).predict(x), model(x)
        )


@pytest.mark.parametrize("quantizer", ["ste_tern", TWO_BITS, FOUR_BITS])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_the_planes_of_a_kernel_become_one_layer(quantizer, padding):
    settings = {**BINARY, "kernel_quantizer": quantizer, "padding": padding}
    model = chain((6, 6, 32), Q.QuantConv2D(16, 3, **settings), K.ReLU())
    content = convert(model, target="litert", verify=True)
    assert len(kernels(content)) == 1
    assert_matches(model, content)


@pytest.mark.parametrize("target", ["litert", "delegate", "lce"])
@pytest.mark.parametrize("has_data", [False, True])
@pytest.mark.parametrize(("quantizer", "dtype"), [("ste_tern", "int2"), (TWO_BITS, "int4")])
def test_quantize_gives_a_kernel_of_few_levels_those_kernels(
    rng, target, has_data, quantizer, dtype
):
    model = chain((256,), Q.QuantDense(128, kernel_quantizer=quantizer), K.Dense(16))
    (x,) = noise(model, rng, 8)
    converter = Converter(model)
    converter.target, converter.passes = target, "default,quantize"
    converter.representative_dataset = x if has_data else None
    content = converter.convert()
    if (target, dtype) == ("delegate", "int4"):  # whose kernels widen two bits as they load
        assert converter.report.layers[0].stored.startswith("2")
        dtype = "int8"
    assert [kernel.dtype for kernel in kernels(content)] == [dtype] * (target != "lce")
    assert converter.verify(x).end_to_end_error < 0.03
    assert error(Interpreter(content).predict(x), model(x).numpy()) < 0.03
    for kernel in (kernel for kernel in kernels(content) if kernel.is_constant):
        scales = np.array(kernel.quantization.scale)[:, None]
        wanted = model.layers[0](np.eye(256, dtype="f")).numpy().T
        np.testing.assert_allclose(codes_of(kernel) * scales, wanted, atol=1e-6)


def test_a_lossless_pass_never_rounds_an_input():
    model = chain((256,), Q.QuantDense(128, kernel_quantizer="ste_tern"))
    assert not kernels(convert(model, target="litert", verify=True))


def test_only_rows_on_a_small_grid_have_codes(rng):
    codes = rng.integers(-8, 8, (4, 200))
    rows = (codes * [[0.3], [2], [0], [1e-3]]).astype("f")
    (found,) = find_encodings(rows, Scheme.SYMMETRIC, 15)
    np.testing.assert_array_equal(found.codes, codes * [[1], [1], [0], [1]])
    assert found.scale.ravel() == pytest.approx([0.3, 2, 1, 1e-3])
    assert not find_encodings(rng.normal(size=(4, 200)).astype("f"), Scheme.SYMMETRIC)
