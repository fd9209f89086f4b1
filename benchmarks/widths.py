"""Layers of 1 to 8 bits, as files of ours and of their peers."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from catalog import WORK
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import lce_convert

Floats = NDArray[np.float32]
rng = np.random.default_rng(0)


def codes(bits: int, *shape: int) -> Floats:
    """With a scale for each output channel."""
    largest = 2 ** (bits - 1) - 1
    drawn = rng.integers(-largest, largest + 1, shape) if largest else rng.choice([-1, 1], shape)
    scales = rng.uniform(1, 2, shape[-1]) / drawn.std() / np.sqrt(np.prod(shape[:-1]))
    return np.asarray(drawn * scales, np.float32)


def clusters(count: int, *shape: int) -> Floats:
    return np.asarray(rng.choice(rng.normal(size=count), shape) / np.sqrt(shape[0]), np.float32)


def on_four_bits(x: Any) -> Any:
    return tf.round(tf.clip_by_value(x, 0, 3) / 0.2) * 0.2


def by_token(x: Any) -> Any:
    scale = 127 / tf.maximum(tf.reduce_max(tf.abs(x), -1, keepdims=True), 1e-5)
    return tf.clip_by_value(tf.round(x * scale), -128, 127) / scale


def networks() -> dict[str, tuple[tuple[int, ...], list[Floats], Callable[[Any], Any]]]:
    """The shape of the input, the kernels, and what comes before each layer."""
    square, channels = [(1024, 1024)] * 4, itertools.pairwise((32, 64, 128, 128))
    return {
        "1-bit Dense": ((1, 1024), [codes(1, *shape) for shape in square], tf.nn.relu),
        "4-bit Dense": ((1, 1024), [codes(4, *shape) for shape in square], tf.nn.relu),
        "16 clusters": ((1, 1024), [clusters(16, *shape) for shape in square], tf.nn.relu),
        "4-bit CNN": ((1, 16, 16, 32), [codes(4, 3, 3, *pair) for pair in channels], on_four_bits),
        "BitLinear": ((32, 256), [codes(2, 256, 1024), codes(2, 1024, 256)], by_token),
    }


def traced(shape: tuple[int, ...], kernels: list[Floats], before: Callable[[Any], Any]) -> Any:
    def network(x: Any) -> Any:
        for w in kernels:
            x = before(x) @ w if w.ndim == 2 else tf.nn.conv2d(before(x), w, 1, "SAME")
        return x

    return tf.function(network).get_concrete_function(tf.TensorSpec(shape))


def write_files() -> list[str]:
    """Those of each network, whose names it returns."""
    for name, (shape, kernels, before) in (found := networks()).items():
        functions = [traced(shape, kernels, before)]
        stock = tf.lite.TFLiteConverter.from_concrete_functions(functions)
        files = {"float": stock.convert()}
        stock.optimizations = [tf.lite.Optimize.DEFAULT]
        files["int8"] = stock.convert()
        files |= {t: lce_convert.convert(functions, target=t) for t in ("lce", "delegate")}
        files["narrow"] = lce_convert.convert(functions, "default,quantize", target="litert")
        for variant, content in files.items():
            (WORK / f"{name}.{variant}.tflite").write_bytes(content)
        if len(shape) == 2:
            onnx.save(four_bit_matmuls(shape, kernels), WORK / f"{name}.onnx")
    return list(found)


def four_bit_matmuls(shape: tuple[int, ...], kernels: list[Floats], block: int = 128) -> Any:
    """Random codes of the same sizes, for onnxruntime's fastest form, which rounds its input."""
    nodes, constants = [], list[Any]()
    for i, (depth, units) in enumerate(w.shape for w in kernels):
        packed = rng.integers(0, 256, (units, depth // block, block // 2), np.uint8)
        scales = np.full(units * depth // block, 0.01, np.float32)
        constants.append(numpy_helper.from_array(packed, f"w{i}"))
        constants.append(numpy_helper.from_array(scales, f"s{i}"))
        node = helper.make_node("MatMulNBits", [f"r{i}", f"w{i}", f"s{i}"], [f"x{i + 1}"])
        sizes = {"K": depth, "N": units, "bits": 4, "block_size": block, "accuracy_level": 4}
        node.domain = "com.microsoft"
        node.attribute.extend(itertools.starmap(helper.make_attribute, sizes.items()))
        nodes += [helper.make_node("Relu", [f"x{i}"], [f"r{i}"]), node]
    x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(f"x{len(kernels)}", onnx.TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "peer", [x], [y], constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)
