"""Small ONNX models, written node by node."""

import numpy as np
from onnx import helper, numpy_helper

from lce_convert.loading.onnx.evaluator import Evaluator
from lce_convert.loading.onnx.network import network_of


class Writer:
    """Any op is a method. An array among its inputs becomes an initializer."""

    def __init__(self, opset=18, **inputs):
        self.opset, self.nodes, self.constants = opset, [], []
        given = {n: x if isinstance(x[0], str) else ("float32", x) for n, x in inputs.items()}
        self.inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape
            )
            for name, (kind, shape) in given.items()
        ]

    def __getattr__(self, op):
        def add(*operands, outputs=1, name=None, **attrs):
            results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            self.nodes.append(
                helper.make_node(op, inputs, results, name or f"{op}_{len(self.nodes)}", **attrs)
            )
            return results if outputs > 1 else results[0]

        return add

    def constant(self, value, name=None):
        array = np.asarray(value)
        array = array.astype("f") if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def branch(self, build):
        """A graph without inputs, of the nodes that `build` adds."""
        first = len(self.nodes)
        ends = [helper.make_empty_tensor_value_info(build())]
        own, self.nodes[first:] = self.nodes[first:], [None] * (len(self.nodes) - first)
        return helper.make_graph([node for node in own if node], "branch", [], ends)

    def model(self, *outputs):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        nodes = [node for node in self.nodes if node]
        graph = helper.make_graph(nodes, "graph", self.inputs, ends, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8
        )


def outputs_of(model, **inputs):
    return list(evaluated(model, inputs).values())


def evaluated(model, inputs):
    network = network_of(model)
    return dict(zip(network.outputs, Evaluator(network).run(inputs), strict=True))
