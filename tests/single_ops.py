"""A file for each op and each type of its data."""

import contextlib

import numpy as np
import tensorflow as tf
from networks import K, chain, stock

from lce_convert import flatbuffer
from lce_convert.flatbuffer import Emitter, Model, Quantization, Subgraph, Tensor, table
from lce_convert.testing import trace

SHAPE = (1, 4, 6, 4)
TYPES = ("float32", "int32", "int64", "bool", "uint8", "quantized int8", "quantized int16")
SHAPES = {"five axes": (*SHAPE, 4), "six axes": (*SHAPE, 2, 4)}


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f")


def padded(x, *mode, **value):
    return tf.pad(x, [[0, 0], [1, 0], [1, 2], *[[0, 0]] * (x.shape.rank - 3)], *mode, **value)


def unary(function):
    return lambda x, y: function(x)


def positive(function):
    return lambda x, y: function(tf.abs(x) + tf.cast(1, x.dtype))


def left_open(function, open_axes):
    """With every size known, the converter writes such an op as a RESHAPE or a constant."""
    both = unary(function)
    both.open_axes = open_axes
    return both


def nonzero(y):
    return tf.maximum(y, tf.cast(1, y.dtype))


# Each takes two tensors of one shape and type.
OPS = {
    "ABS": unary(tf.abs),
    "ADD": tf.add,
    "ADD that broadcasts": lambda x, y: x + tf.reduce_max(y, 1, True),
    "ADD_N": lambda x, y: tf.add_n([x, y, x]),
    "ARG_MAX": lambda x, y: tf.argmax(x, 3, tf.int32),
    "ARG_MAX to int64": lambda x, y: tf.argmax(x, 3),
    "ARG_MIN": lambda x, y: tf.argmin(x, 1, tf.int32),
    "AVERAGE_POOL_2D": lambda x, y: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "BATCH_MATMUL": lambda x, y: tf.matmul(x, y, transpose_b=True),
    "BATCH_TO_SPACE_ND": lambda x, y: tf.batch_to_space(
        tf.reshape(x, (4, 2, 3, 4)), [2, 2], [[0, 0], [0, 1]]
    ),
    "BROADCAST_TO": lambda x, y: tf.broadcast_to(x, (2, 3, *SHAPE[1:])),
    "CAST": lambda x, y: tf.cast(x, tf.int32 if x.dtype == tf.float32 else tf.float32),
    **{
        f"CAST to {dtype}": lambda x, y, dtype=dtype: tf.cast(x, dtype)
        for dtype in ("bool", "int8", "int16", "int64", "uint8", "uint32")
    },
    "CEIL": unary(tf.math.ceil),
    "CONCATENATION": lambda x, y: tf.concat([x, y] * 5, 2),
    "CONCATENATION of eleven": lambda x, y: tf.concat([x, y] * 5 + [x], 2),
    "CONV_2D": lambda x, y: tf.nn.conv2d(x, weights(3, 3, 4, 5), 2, "SAME"),
    "CONV_2D in groups": lambda x, y: tf.nn.conv2d(x, weights(3, 3, 2, 6), 1, "SAME"),
    "CONV_2D dilated": lambda x, y: tf.nn.conv2d(x, weights(2, 2, 4, 5), 1, "SAME", dilations=2),
    "COS": unary(tf.cos),
    "CUMSUM": lambda x, y: tf.cumsum(x, 2),
    "DEPTH_TO_SPACE": lambda x, y: tf.nn.depth_to_space(x, 2),
    "DEPTHWISE_CONV_2D": lambda x, y: tf.nn.depthwise_conv2d(
        x, weights(3, 3, 4, 2), [1] * 4, "SAME"
    ),
    "DIV": lambda x, y: tf.raw_ops.Div(x=x, y=nonzero(y)),
    "DIV that broadcasts": lambda x, y: x / nonzero(tf.reduce_max(y, 1, True)),
    "ELU": unary(tf.nn.elu),
    "EQUAL": tf.equal,
    "EXP": unary(tf.exp),
    "EXPAND_DIMS": left_open(lambda x: tf.expand_dims(x, 1), open_axes=2),
    "FILL": lambda x, y: tf.fill((2, 3), x[0, 0, 0, 0]),
    "FLOOR": unary(tf.floor),
    "FLOOR_DIV": lambda x, y: tf.raw_ops.FloorDiv(x=x, y=nonzero(y)),
    "FLOOR_MOD": lambda x, y: x % nonzero(y),
    "FULLY_CONNECTED": lambda x, y: tf.reshape(x, (4, 24)) @ weights(24, 5),
    "GATHER": lambda x, y: tf.gather(x, [2, 0, 2], axis=2),
    "GATHER of rows": lambda x, y: tf.gather(weights(4, 5), tf.argmax(x, 3, tf.int32)),
    "GATHER_ND": lambda x, y: tf.gather_nd(x, [[0, 1], [0, 3], [0, 0]]),
    "GELU": unary(tf.nn.gelu),
    "GREATER": tf.greater,
    "GREATER that broadcasts": lambda x, y: x > tf.reduce_max(y, 1, True),
    "GREATER_EQUAL": tf.greater_equal,
    "HARD_SWISH": lambda x, y: x * tf.nn.relu6(x + 3) * (1 / 6),
    "L2_NORMALIZATION": lambda x, y: tf.nn.l2_normalize(x, -1),
    "LEAKY_RELU": unary(tf.nn.leaky_relu),
    "LESS": tf.less,
    "LESS_EQUAL": tf.less_equal,
    "LOG": positive(tf.math.log),
    "LOG_SOFTMAX": lambda x, y: tf.nn.log_softmax(tf.reshape(x, (4, 24))),
    "LOGICAL_AND": tf.logical_and,
    "LOGICAL_NOT": unary(tf.logical_not),
    "LOGICAL_OR": tf.logical_or,
    "LOGISTIC": unary(tf.sigmoid),
    "MAX_POOL_2D": lambda x, y: tf.nn.max_pool2d(x, 3, 2, "SAME"),
    "MAXIMUM": tf.maximum,
    "MAXIMUM that broadcasts": lambda x, y: tf.maximum(x, tf.reduce_max(y, 1, True)),
    "MEAN": lambda x, y: tf.reduce_mean(x, [1, 2]),
    "MINIMUM": tf.minimum,
    "MIRROR_PAD": lambda x, y: padded(x, "REFLECT"),
    "MUL": tf.multiply,
    "MUL that broadcasts": lambda x, y: x * tf.reduce_max(y, 1, True),
    "NEG": unary(tf.negative),
    "NOT_EQUAL": tf.not_equal,
    "PACK": lambda x, y: tf.stack([x, y], 1),
    "PAD": lambda x, y: padded(x),
    "PADV2": lambda x, y: padded(x, constant_values=tf.cast(1, x.dtype)),
    "POW": lambda x, y: tf.abs(x) ** y,
    "REDUCE_ALL": lambda x, y: tf.reduce_all(x, 3),
    "REDUCE_ANY": lambda x, y: tf.reduce_any(x, 3),
    "REDUCE_MAX": lambda x, y: tf.reduce_max(x, 2),
    "REDUCE_MIN": lambda x, y: tf.reduce_min(x, 3),
    "REDUCE_PROD": lambda x, y: tf.reduce_prod(x, 3),
    "RELU": unary(tf.nn.relu),
    "RELU6": unary(tf.nn.relu6),
    "RELU_N1_TO_1": lambda x, y: tf.clip_by_value(x, -1, 1),
    "RESHAPE": lambda x, y: tf.reshape(x, (2, 2, 2, 3, 4)),
    "RESIZE_BILINEAR": lambda x, y: tf.image.resize(x, (6, 9)),
    "RESIZE_NEAREST_NEIGHBOR": lambda x, y: tf.image.resize(x, (6, 9), "nearest"),
    "REVERSE_V2": lambda x, y: tf.reverse(x, [2]),
    "ROUND": unary(tf.round),
    "RSQRT": positive(tf.math.rsqrt),
    "SELECT": lambda x, y: tf.raw_ops.Select(condition=weights(*SHAPE) > 0, x=x, y=y),
    "SELECT_V2": lambda x, y: tf.where(weights(6, 4) > 0, x, y),
    "SIGN": unary(tf.sign),
    "SIN": unary(tf.sin),
    "SLICE": lambda x, y: tf.slice(x, [0, 1, 1, 0, 0, 0][: x.shape.rank], [-1] * x.shape.rank),
    "SOFTMAX": unary(tf.nn.softmax),
    "SPACE_TO_BATCH_ND": lambda x, y: tf.space_to_batch(x, [2, 2], [[0, 0], [1, 1]]),
    "SPACE_TO_DEPTH": lambda x, y: tf.nn.space_to_depth(x, 2),
    "SPLIT": lambda x, y: tf.split(x, 2, 2),
    "SPLIT_V": lambda x, y: tf.split(x, [1, 5], 2),
    "SQRT": positive(tf.sqrt),
    "SQUARE": unary(tf.square),
    "SQUARED_DIFFERENCE": tf.math.squared_difference,
    "SQUEEZE": left_open(lambda x: tf.squeeze(x, 0), open_axes=3),
    "STRIDED_SLICE": lambda x, y: x[:, 1:, ::2, ::-1],
    "SUB": tf.subtract,
    "SUB that broadcasts": lambda x, y: x - tf.reduce_max(y, 1, True),
    "SUM": lambda x, y: tf.reduce_sum(x, 2),
    "TANH": unary(tf.tanh),
    "TILE": lambda x, y: tf.tile(x, [1, 2, 1, 2]),
    "TOPK_V2": lambda x, y: tf.math.top_k(x, 2).values,
    "TRANSPOSE": unary(tf.transpose),
    "TRANSPOSE_CONV": lambda x, y: tf.nn.conv2d_transpose(x, weights(3, 3, 2, 4), (1, 8, 12, 2), 2),
    "UNPACK": lambda x, y: tf.unstack(x, axis=1),
}


def inputs_for(model, rng):
    for each in model.subgraphs[0].inputs:
        x = rng.normal(0, 2, each.shape)
        x = x > 0 if each.dtype == "bool" else np.abs(x) if each.dtype == "uint8" else x
        yield each.stored(x) if each.quantization else x.astype(each.dtype)


def by_hand(code, dtype, result=None, others=(), options=None, shape=SHAPE, result_shape=SHAPE):
    """For what the converter does not write."""
    x, y, out = tensor(dtype, shape), tensor(result or dtype, result_shape), Emitter()
    inputs = [x, *(each for each in others if isinstance(each, Tensor) and not each.is_variable)]
    out.op(code, [x, *others], y, options)
    return flatbuffer.write(Model([Subgraph("main", inputs, [y], out.operators)], {}))


def tensor(dtype, shape=SHAPE, **fields):
    scale = {"int8": 2.0**-4, "uint8": 2.0**-4, "int16": 2.0**-12}.get(dtype)
    return Tensor(dtype, shape, quantization=scale and Quantization((scale,), (0,)), **fields)


def svdf():
    state = tensor("float32", (1, 8 * 3), is_variable=True)
    others, options = (
        [weights(8, 6), weights(8, 3), weights(8), state],
        table("SVDFOptions", rank=1),
    )
    return by_hand("SVDF", "float32", None, others, options, (1, 6), (1, 8))


def with_a_variable():
    module = tf.Module()
    module.total = tf.Variable(weights(4))
    function = trace(lambda x: module.total.assign_add(x) * 2, (4,))
    return tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()


def keras_layer(layer, shape, kind):
    model = chain(shape, layer(), batch_size=1)
    model.set_weights([0.3 * weights(*each.shape) for each in model.get_weights()])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    vars(converter).update(settings_for(kind, [(1, *shape)]))
    return converter.convert()


def other_files():
    for dtype in ("int8", "int16"):
        yield by_hand("CAST", dtype, "float32")
        yield by_hand("RELU6", dtype)
    for pair in (("uint8", "int8"), ("int8", "uint8"), ("int16", "int8")):
        yield by_hand("QUANTIZE", *pair)
    for dtype in ("float32", "int8", "int16", "int32", "int64", "bool", "uint8"):
        options = table("ShapeOptions", outType=2)
        yield by_hand("SHAPE", dtype, "int32", options=options, result_shape=(4,))
    yield by_hand("DEQUANTIZE", "uint8", "float32")
    yield by_hand("ELU", "int8")
    yield by_hand("NOT_EQUAL", "int8", "bool", [tensor("int8")])
    blocks = [np.int32([2, 2]), np.zeros((2, 2), np.int32)]
    yield by_hand("SPACE_TO_BATCH_ND", "int8", None, blocks, result_shape=(4, 2, 3, 4))
    yield svdf()
    yield with_a_variable()
    for kind in ("float32", "quantized int8"):
        yield keras_layer(lambda: K.LSTM(5, return_sequences=True), (4, 6), kind)
        yield keras_layer(lambda: K.PReLU(shared_axes=[1, 2]), SHAPE[1:], kind)


def files_of(name):
    """By the kind of its data, where TensorFlow and its converter have the op for that."""
    function, count = OPS[name], getattr(OPS[name], "open_axes", 0)
    for kind in (*TYPES, *SHAPES):
        shape = (*[None] * count, *SHAPES.get(kind, SHAPE)[count:])
        spec = tf.TensorSpec(shape, "float32" if " " in kind else kind)
        with contextlib.suppress(Exception):
            content = stock(trace(function, spec, spec), **settings_for(kind, [SHAPE] * 2))
            if name.split()[0] in {op.code for op in flatbuffer.read(content).operators()}:
                yield kind, content


def settings_for(kind, shapes):
    if "quantized" not in kind:
        return {}
    sets, rng = tf.lite.OpsSet, np.random.default_rng(0)
    wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    samples = [[rng.normal(0, 2, shape).astype("f") for shape in shapes] for _ in range(3)]
    return {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: iter(samples),
        "target_spec": tf.lite.TargetSpec([sets.TFLITE_BUILTINS_INT8 if "int8" in kind else wide]),
    }
