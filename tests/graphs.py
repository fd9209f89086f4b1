"""Graphs for the tests of the compiler, built without TensorFlow."""

import numpy as np

from lce_convert.graph import Context, Graph, Value, dump, evaluate, ops
from lce_convert.graph.ir import Signature


def window(x, size, strides, padding, units, dilations=(1, 1, 1, 1)):
    """Zeros in the shape of the result."""
    extents = (np.array(size) - 1) * dilations[1:3] + 1
    starts = np.array(x.shape[1:3]) - (extents - 1) * (padding == "VALID")
    return np.zeros((len(x), *-(-starts // strides[1:3]), units), x.dtype)


def strided_slice(x, begin, end, strides, begin_mask, end_mask):
    return x[(*[slice(None)] * (len(begin) - 1), slice(begin[-1], end[-1]))]


KERNELS = {
    "ConcatV2": lambda *parts, N: np.concatenate(parts[:-1], parts[-1]),  # noqa: N803
    "Conv2D": lambda x, w, **given: window(x, w.shape[:2], units=w.shape[3], **given),
    "Conv2DBackpropInput": lambda sizes, w, x, **given: np.zeros(sizes, x.dtype),
    "DepthwiseConv2dNative": lambda x, w, **given: window(
        x, w.shape[:2], units=w.shape[2], **given
    ),
    "Einsum": lambda a, b, equation: np.einsum(equation, a, b),
    "GatherV2": np.take,
    "MatMul": np.matmul,
    "Max": lambda x, axis, keep_dims: x.max(int(axis), keepdims=keep_dims),
    "MaxPool": lambda x, ksize, **given: window(x, ksize[1:3], units=x.shape[3], **given),
    "Pad": np.pad,
    "PadV2": lambda x, pads, value: np.pad(x, pads, constant_values=value),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Split": lambda axis, x, num_split: np.split(x, num_split, axis),
    "StridedSlice": strided_slice,
    "Tanh": np.tanh,
    "Transpose": np.transpose,
}


class NumpyKernels:
    errors = (ValueError,)

    def __init__(self):
        self.graph = Graph(self)

    def is_stateful(self, op, attrs):
        return False

    def infer(self, op, inputs, attrs):
        given = [
            evaluate(self.graph, x) if x.is_constant else np.zeros(x.shape, x.dtype) for x in inputs
        ]
        return [(y.dtype.name, y.shape) for y in results(op, given, attrs)]

    def run(self, node, inputs):
        return results(node.op, inputs, node.attrs)


def results(op, inputs, attrs):
    found = KERNELS[op](*inputs, **attrs)
    return found if isinstance(found, list) else [np.asarray(found)]


class Traced:
    """A value with arithmetic. Any op is a method, as in `x.Relu()` or `x.MatMul(w)`."""

    __array_ufunc__ = None

    def __init__(self, graph, value):
        self.graph, self.value, self.shape = graph, value, value.shape

    def build(self, op, *operands, **attrs):
        values = [x.value if isinstance(x, Traced) else x for x in operands]
        return Traced(self.graph, ops.build(self.graph, op, *values, **attrs))

    def __getattr__(self, op):
        return lambda *operands, **attrs: self.build(op, self, *operands, **attrs)

    def __add__(self, other):
        return self.AddV2(floats(other))

    def __mul__(self, other):
        return self.Mul(floats(other))

    def __rsub__(self, other):
        return self.build("Sub", floats(other), self)

    def __matmul__(self, other):
        return self.MatMul(other)


def floats(x):
    return x if isinstance(x, Traced | Value) else np.asarray(x, np.float32)


def graph_of(function, shape):
    graph = NumpyKernels().graph
    x = graph.node("Placeholder", [], {}, [("float32", tuple(shape))], "")
    returned = function(Traced(graph, x.output))
    outputs = {
        f"y{i}": graph.node("Output", [y.value], {}, [(y.value.dtype, y.shape)], "layer")
        for i, y in enumerate(returned if isinstance(returned, tuple) else [returned])
    }
    for node in (x, *outputs.values()):
        node.is_pinned = True
    graph.signatures["main"] = Signature({"x": x}, outputs)
    return graph


def run(graph, *passes):
    """The graph's text after these, and what they noted."""
    log = Context("test")
    for each in passes:
        each.run(graph, log)
    return dump(graph).replace("\n", "; "), log.diagnostics


def signs(*shape):
    return np.random.default_rng(0).choice(np.float32([-1, 1]), shape)
