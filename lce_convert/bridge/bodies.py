"""Let the passes into the loops and branches that may hold a low-bit layer.

Such a body becomes one more signature of the graph, with the weights that it reads as constants.
Just before MLIR it is turned back into a function.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from lce_convert.bridge import grappler, private
from lce_convert.bridge.graphdef import to_graph, to_serialized
from lce_convert.bridge.protos import LOOPS, functions_called, reachable
from lce_convert.bridge.reshapes import settle_shapes
from lce_convert.bridge.tidying import tidy
from lce_convert.bridge.traced import Serialized, node_name
from lce_convert.bridge.variables import READS, read_from
from lce_convert.common import traits
from lce_convert.common.arrays import Shape
from lce_convert.graph import Graph, Node, Value, evaluate
from lce_convert.graph.ir import Signature

_CALLERS = {
    **dict.fromkeys(LOOPS, ("body",)),
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
}
_FUNCTIONS = ("cond", "body", "then_branch", "else_branch")
_EFFECTS = ("Assign", "ResourceScatter", "ResourceStrided", "LookupTable", "Random")


def open_bodies(graph: Graph) -> Graph:
    for caller, function in list(_candidates(graph)):
        name = function.signature.name
        arguments = caller.inputs[_first_argument(caller) :]
        body = _as_graph(graph, function, arguments, is_loop=caller.op in LOOPS)
        for node in body.nodes():
            node.layer = caller.layer
        graph.signatures[name] = body.signatures[name]
        graph.bodies.append(name)
        known = {each.signature.name for each in graph.library.function}
        graph.library.function.extend(
            f for f in body.library.function if f.signature.name not in known
        )
    if not graph.bodies:
        return graph
    for fill in list(graph.initializers):
        if fill.op == "AssignVariableOp" and _fixed_contents(graph, fill.inputs[0]):
            handle = fill.inputs[0]
            for reader in [node for node in handle.users if node.op in READS]:
                read_from(graph, reader, fill.inputs[1])
            if not any(_reads(graph, node, handle) for node in handle.users if node is not fill):
                graph.initializers.remove(fill)
    return tidy(graph)


def close_bodies(serialized: Serialized, keys: Sequence[str]) -> None:
    """Write each body over the function that it was made from."""
    graph_def = serialized.graph_def
    for function in graph_def.library.function:
        if function.signature.name not in keys:
            continue
        inputs = serialized.inputs.pop(function.signature.name)
        outputs = serialized.outputs.pop(function.signature.name)
        _fill(function, list(reachable(graph_def, [*outputs.values()])), inputs, outputs)
    if keys:
        kept = list(reachable(graph_def, serialized.ends()))
        called = functions_called(kept, graph_def.library.function)
        serialized.graph_def = tf.compat.v1.GraphDef(node=kept, versions=graph_def.versions)
        serialized.graph_def.library.function.extend(called)


def new_body(outer: Graph) -> Graph:
    """An empty graph for a function, which shares the library of the graph that will call it."""
    body = Graph(outer.kernels)
    if outer.library is None:
        outer.library = tf.compat.v1.GraphDef().library
    body.library = outer.library
    return body


def add_function(body: Graph, inputs: list[Node], outputs: list[Node]) -> Any:
    """Put a body into its library, and return the attribute by which a node calls it."""
    name = f"body_{len(body.library.function)}"
    named = (
        {f"{kind}{i}": node for i, node in enumerate(nodes)}
        for kind, nodes in (("x", inputs), ("y", outputs))
    )
    body.signatures[name] = signature = Signature(*named)
    serialized, _ = to_serialized(body, whole=True)
    function = body.library.function.add(signature={"name": name})
    own = function.signature
    for arguments, nodes in (
        (own.input_arg, signature.inputs),
        (own.output_arg, signature.outputs),
    ):
        for key, node in nodes.items():
            arguments.add(name=key, type=tf.as_dtype(node.output.dtype).as_datatype_enum)
    _fill(
        function, list(serialized.graph_def.node), serialized.inputs[name], serialized.outputs[name]
    )
    own.is_stateful = False
    return tf.compat.v1.AttrValue(func={"name": name})


def shapes_attribute(shapes: Sequence[Shape]) -> Any:
    return tf.compat.v1.AttrValue(list={"shape": [tf.TensorShape(x).as_proto() for x in shapes]})


def _first_argument(caller: Node) -> int:
    """The first input that a caller passes to its functions. A branch starts with its condition."""
    return 0 if caller.op in LOOPS else 1


def _candidates(graph: Graph) -> Iterator[tuple[Node, Any]]:
    """The functions that have one caller, a layer, a jump and no effects."""
    functions = {f.signature.name: f for f in graph.library.function}
    calls = [(n, n.attrs[a].func.name) for n in graph.nodes() for a in _CALLERS.get(n.op, ())]
    anywhere = {node.op for f in functions.values() for node in f.node_def}
    if any(op.startswith(_EFFECTS) for op in anywhere):
        return
    for caller, name in calls:
        inner = [
            functions[name],
            *functions_called(functions[name].node_def, [*functions.values()]),
        ]
        kinds = {node.op for function in inner for node in function.node_def}
        is_low_bit = kinds & traits.WEIGHTED and kinds & traits.JUMPS
        if is_low_bit and [called for _, called in calls].count(name) == 1:
            yield caller, functions[name]


def _as_graph(outer: Graph, function: Any, arguments: list[Value], *, is_loop: bool) -> Graph:
    name = function.signature.name
    graph_def, tensors = private.function_as_graph_def(function)
    graph_def.library.CopyFrom(outer.library)
    inputs = {argument.name: argument.name for argument in function.signature.input_arg}
    outputs = {y.name: tensors[function.ret[y.name]] for y in function.signature.output_arg}
    serialized = grappler.inline_calls(Serialized(graph_def, {name: inputs}, {name: outputs}))
    body = tidy(to_graph(serialized))
    _bring_in(outer, body, body.signatures[name], arguments, is_loop)
    settle_shapes(tidy(body))
    return grappler.optimize(body)


def _bring_in(
    outer: Graph, body: Graph, own: Signature, arguments: list[Value], is_loop: bool
) -> None:
    """Make a body's arguments constants where the caller knows them and no round changes them."""
    results = list(own.outputs.values())
    for position, (parameter, given) in enumerate(zip(own.inputs.values(), arguments, strict=True)):
        x = parameter.output
        if is_loop and results[position].inputs[0] is not x:
            continue
        readers = [node for node in x.users if node.op != "Output"]
        if given.is_constant:
            body.replace(x, body.constant(evaluate(outer, given)), readers)
        elif (weight := _fixed_contents(outer, given)) and all(r.op in READS for r in readers):
            contents = body.constant(evaluate(outer, weight))
            for reader in readers:
                read_from(body, reader, contents)


def _fixed_contents(graph: Graph, handle: Value) -> Value | None:
    """The contents of a variable, if only its initializer writes it."""
    fills = [n for n in handle.users if n.op == "AssignVariableOp" and n in graph.initializers]
    others = (node for node in handle.users if node not in fills)
    is_fixed = fills and all(node.op in (*READS, *_CALLERS) for node in others)
    return fills[0].inputs[1] if is_fixed else None


def _reads(graph: Graph, caller: Node, handle: Value) -> bool:
    """Whether a caller's functions do more with a variable than to pass it round a loop."""
    names = {value.func.name for key, value in caller.attrs.items() if key in _FUNCTIONS}
    given = [i - _first_argument(caller) for i, v in enumerate(caller.inputs) if v is handle]
    for function in graph.library.function:
        if function.signature.name not in names:
            continue
        for position in given:
            argument = function.signature.input_arg[position].name
            if opened := graph.signatures.get(function.signature.name):
                if any(node.op != "Output" for node in opened.inputs[argument].output.users):
                    return True
            elif any(argument in node.input for node in function.node_def):
                return True
    return False


def _fill(function: Any, nodes: list[Any], inputs: dict[str, str], outputs: dict[str, str]) -> None:
    """Replace a function's nodes by these nodes of a graph."""
    by_name = {node.name: node for node in nodes}
    arguments = {v: k for k, v in inputs.items()}

    def name_in_function(tensor: str) -> str:
        name = node_name(tensor)
        if name in arguments or tensor.startswith("^"):
            return arguments.get(tensor, tensor)
        return private.function_tensor(by_name[name], int(tensor.partition(":")[2] or 0))

    del function.node_def[:]
    del function.signature.control_output[:]
    function.control_ret.clear()
    function.signature.is_stateful = True
    for node in nodes:
        if node.name in arguments:
            continue
        twin = function.node_def.add()
        twin.CopyFrom(node)
        twin.input[:] = map(name_in_function, node.input)
    function.ret.update({name: name_in_function(tensor) for name, tensor in outputs.items()})
