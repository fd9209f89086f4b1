"""Inline a model's own functions, and infer the types of its tensors, with ONNX's tools.

Those tools copy the model, so they get one without its weights.
"""

from collections.abc import Iterable, Mapping

import onnx
from onnx import helper, inliner


def inlined_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The graph's nodes, with each call of a function replaced by its body.

    The inliner ignores default attributes. So the outermost functions go first, and each call is
    given its defaults as it appears.
    """
    if not model.functions:
        return list(model.graph.node)
    weights = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    bare = _without_weights(model, model.graph.node, weights)
    left = {(function.domain, function.name): function for function in model.functions}
    while left:
        called = {(node.domain, node.op_type) for each in left.values() for node in each.node}
        outermost = {key: left.pop(key) for key in left.keys() - called}
        if not outermost:
            raise ValueError("a function calls itself")
        for node in bare.graph.node:
            if function := outermost.get((node.domain, node.op_type)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(x for x in function.attribute_proto if x.name not in given)
        bare = inliner.inline_selected_functions(bare, list(outermost))
    return list(bare.graph.node)


def inferred_types(
    model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto], constants: Mapping[str, int]
) -> dict[str, int]:
    """The code of each tensor's type, as far as ONNX can tell it."""
    graph = onnx.shape_inference.infer_shapes(_without_weights(model, nodes, constants)).graph
    ends = (*graph.input, *graph.value_info)
    return {x.name: x.type.tensor_type.elem_type for x in ends if x.type.tensor_type.elem_type}


def _without_weights(
    model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto], weights: Mapping[str, int]
) -> onnx.ModelProto:
    inputs = [x for x in model.graph.input if x.name not in weights]
    inputs += [helper.make_tensor_value_info(name, kind, None) for name, kind in weights.items()]
    outputs = [helper.make_empty_tensor_value_info(y.name) for y in model.graph.output]
    graph = helper.make_graph(list(nodes), "bare", inputs, outputs)
    return helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
