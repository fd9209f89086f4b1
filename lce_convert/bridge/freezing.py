"""Turn a source's variables into constants, and give its tables their contents."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from lce_convert.bridge.fake_quants import ExpandFakeQuants, is_trained_for_int8
from lce_convert.bridge.graphdef import to_graph
from lce_convert.bridge.grappler import inline_calls
from lce_convert.bridge.precision import widen_mixed_precision
from lce_convert.bridge.protos import all_nodes
from lce_convert.bridge.recurrent import fix_recurrent_sizes
from lce_convert.bridge.reshapes import settle_shapes
from lce_convert.bridge.tidying import HANDLES, PASS_THROUGH, tidy
from lce_convert.bridge.traced import Traced
from lce_convert.bridge.variables import READS, read_from, remove_idle_writes, retire
from lce_convert.common.arrays import Array, all_finite
from lce_convert.common.layers import layers_of
from lce_convert.errors import ModelError
from lce_convert.graph import Context, Graph, Node, Value, evaluate

_WRITES = ("Assign", "ResourceScatter", "ResourceStrided", "LookupTableInsert")
_CHANGES_STATE = (*_WRITES, "Random", "StatelessRandom", "Truncated", "StatelessTruncated")
_UNSAVED = "unsaved"
_TF1_VARIABLES = ("Variable", "VariableV2")
_TF1_WRITES = ("Assign", "AssignAdd", "AssignSub", "ScatterUpdate", "ScatterAdd")


def freeze(source: Traced) -> Graph:
    """Variables that are written, or that a loop reads, stay variables for MLIR to deal with."""
    inlined = inline_calls(source.serialized)
    names = [node.name for node in inlined.graph_def.node]
    graph = to_graph(
        replace(inlined, layers=inlined.layers or layers_of(names, source.layer_names))
    )
    inputs = {node for signature in graph.signatures.values() for node in signature.inputs.values()}
    for node in graph.nodes():
        if node.op in _TF1_VARIABLES:
            _freeze_tf1_variable(graph, node, source)
        elif (node.op == "Placeholder" and node.output.dtype == "resource") or node.op in HANDLES:
            _freeze_resource(graph, node, source)
        elif node.op == "Placeholder" and node not in inputs and node.output.users:
            raise ModelError(
                f"The graph reads {node.name!r}, which is not an input of its signature. "
                "Export it again with that tensor among the inputs."
            )
    remove_idle_writes(tidy(graph))
    for fill in graph.initializers:
        if fill.name == _UNSAVED:
            raise ModelError(
                f"The variable {fill.inputs[0].node.name!r} has no saved value. "
                "Copy the whole folder again, with variables/."
            )
    widen_mixed_precision(graph)
    fix_recurrent_sizes(graph)
    ExpandFakeQuants(source.wants_int8 or is_trained_for_int8(graph)).run(graph, Context(""))
    _count_axes_from_the_front(graph)
    settle_shapes(graph)
    return graph


def keeps_state(graph: Graph) -> bool:
    """Whether one call of the frozen graph can change the next."""
    inner = (node for function in graph.library.function for node in function.node_def)
    own = (node for node in graph.nodes() if node not in graph.initializers)
    return any(node.op.startswith(_WRITES) for node in (*own, *inner))


def is_repeatable(source: Traced) -> bool:
    """Whether a call leaves the model as it was, and computes in our precision."""
    graph_def = inline_calls(source.serialized).graph_def
    narrow = {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum}
    casts = {node.attr["DstT"].type for node in all_nodes(graph_def) if node.op == "Cast"}
    return not (
        casts & narrow or any(n.op.startswith(_CHANGES_STATE) for n in all_nodes(graph_def))
    )


def _count_axes_from_the_front(graph: Graph) -> None:
    """Remove negative axes from permutations, so that no rule has to think of them."""
    for node in graph.nodes():
        if node.op == "Transpose" and node.inputs[1].is_constant:
            if ((order := evaluate(graph, node.inputs[1])) < 0).any():
                graph.set_input(node, 1, graph.constant(order % len(order)))


def _freeze_resource(graph: Graph, node: Node, source: Traced) -> None:
    uses = _uses(node.output)
    node.layer = next((use.layer for use in uses), node.layer)
    contents = source.state.variable(node.name)
    if contents is None and node.op == "VarHandleOp":
        _fill_unsaved_variable(graph, node)
    elif contents is None:
        _fill_table(graph, node, uses, source)
    elif all(use.op in READS for use in uses):
        weight = _weight(graph, contents, node)
        for use in uses:
            read_from(graph, use, weight)
    else:
        weight = graph.constant(contents)
        attrs = {"dtype": weight.dtype, "shape": contents.shape, "shared_name": node.name}
        handle = graph.node("VarHandleOp", [], attrs, [("resource", ())]).output
        retire(graph, node, handle)
        _initialize(graph, "AssignVariableOp", handle, weight)


def _fill_unsaved_variable(graph: Graph, node: Node) -> None:
    """Fill a variable that has no saved value. `freeze` refuses it if it is read unwritten."""
    blank = graph.constant(0, node.attrs["dtype"])
    _initialize(graph, "AssignVariableOp", node.output, blank)
    graph.initializers[-1].name = _UNSAVED


def _freeze_tf1_variable(graph: Graph, node: Node, source: Traced) -> None:
    contents = source.state.variable(node.name)
    if contents is None or any(use.op in _TF1_WRITES for use in _uses(node.output)):
        raise ModelError(
            f"The signature writes to {node.name!r}, a TF1 reference variable. Export a graph for "
            "inference, or call tf.compat.v1.enable_resource_variables() before building it."
        )
    retire(graph, node, _weight(graph, contents, node))


def _fill_table(graph: Graph, node: Node, uses: list[Node], source: Traced) -> None:
    attrs = dict(node.attrs) if node.op in HANDLES else {}
    for use in uses:
        if use.op == "LookupTableFindV2":
            attrs.update(key_dtype=use.attrs["Tin"], value_dtype=use.attrs["Tout"])
    if "key_dtype" not in attrs:
        raise ModelError(
            f"Layer {node.layer!r} uses a resource that is neither a variable nor a table that "
            "it looks up. Export the model as a SavedModel and convert that."
        )
    keys, values = source.state.table(node.name, attrs["key_dtype"], attrs["value_dtype"])
    order = np.argsort(keys, kind="stable")  # a hash table's own order varies from run to run
    keys, values = keys[order], values[order]
    attrs.update(shared_name=node.name, use_node_name_sharing=False)
    kind = node.op if node.op in HANDLES else "HashTableV2"
    handle = graph.node(kind, [], attrs, [("resource", ())]).output
    retire(graph, node, handle)
    _initialize(graph, "LookupTableImportV2", handle, graph.constant(keys), graph.constant(values))


def _weight(graph: Graph, contents: Array, node: Node) -> Value:
    if contents.dtype.kind == "f" and not all_finite(contents) and np.isnan(contents).any():
        raise ModelError(
            f"A weight of layer {node.layer or node.name!r} is NaN, so its training has diverged. "
            "Convert an earlier checkpoint."
        )
    return graph.constant(contents)


def _uses(handle: Value) -> list[Node]:
    uses = []
    for user in handle.users:
        if user.op in PASS_THROUGH:
            uses += _uses(user.outputs[user.inputs.index(handle)])
        else:
            uses.append(user)
    return uses


def _initialize(graph: Graph, op: str, *inputs: Value) -> None:
    node = graph.node(op, inputs, {}, [], inputs[0].node.layer)
    node.is_pinned = True
    graph.initializers.append(node)
