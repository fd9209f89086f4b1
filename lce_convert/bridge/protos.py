"""Walk and edit GraphDefs and the functions in them."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from lce_convert.bridge import private
from lce_convert.bridge.traced import node_name
from lce_convert.common.arrays import Array
from lce_convert.common.walks import walk
from lce_convert.errors import ModelError

LOOPS = ("While", "StatelessWhile")


def read_saved_model(folder: Path) -> Any:
    try:
        return private.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    except DecodeError as error:
        raise ModelError(
            f"{str(folder)!r} has a truncated or damaged saved_model.pb. Copy it again."
        ) from error


def reachable(graph_def: Any, roots: list[str]) -> Iterator[Any]:
    """The NodeDefs that the nodes named `roots` depend on, inputs first."""
    by_name = {definition.name: definition for definition in graph_def.node}
    seen = set()
    stack = [(name, False) for name in reversed(roots)]
    later: list[str] = []
    while stack or later:
        name, expanded = stack.pop() if stack else (later.pop(), False)
        if name not in by_name:
            raise ModelError(f"The graph refers to a node {name!r} that it does not have.")
        if expanded:
            yield by_name[name]
        elif name not in seen:
            seen.add(name)
            stack.append((name, True))
            for source in map(node_name, reversed(by_name[name].input)):
                if source in by_name and by_name[source].op == "NextIteration":
                    later.append(source)
                else:
                    stack.append((source, False))


def callees(node: Any) -> list[str]:
    """The names under which a NodeDef may refer to functions."""
    referred = [f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
    return [node.op, *filter(None, referred)]


def functions_called(nodes: Sequence[Any], functions: Sequence[Any]) -> list[Any]:
    """The functions that the nodes call, at any depth. Of two with one name, the later counts."""
    by_name = {function.signature.name: function for function in functions}

    def called_by(callers: Sequence[Any]) -> list[str]:
        return [name for node in callers for name in callees(node) if name in by_name]

    starts = called_by(nodes) if by_name else []
    return [by_name[name] for name in walk(starts, lambda name: called_by(by_name[name].node_def))]


def unshare_functions(graph_def: Any) -> None:
    """Give each call a function of its own, since MLIR edits a loop's body for its caller."""
    if not any(node.op in LOOPS for node in all_nodes(graph_def)):
        return
    library, called = graph_def.library.function, Counter[str]()
    originals = {function.signature.name: copy.deepcopy(function) for function in library}
    by_name = {function.signature.name: function for function in library}

    def visit(nodes: Any) -> None:
        references = (attr.func for node in nodes for attr in node.attr.values())
        for reference in [each for each in references if each.name in originals]:
            name, function = reference.name, by_name[reference.name]
            called[name] += 1
            if called[name] > 1:
                (function := library.add()).CopyFrom(originals[name])
                function.signature.name = reference.name = f"{name}_call{called[name]}"
            visit(function.node_def)

    visit(graph_def.node)


def extract(graph_def: Any, roots: list[str]) -> Any:
    """A copy with only the nodes and functions that the nodes named `roots` need."""
    part = tf.compat.v1.GraphDef(node=reachable(graph_def, roots), versions=graph_def.versions)
    part.library.function.extend(functions_called(part.node, graph_def.library.function))
    return part


def all_nodes(graph_def: Any) -> list[Any]:
    return [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]


def constants_behind(graph_def: Any, body: "Body", tensor: str) -> Iterator[Array]:
    """The constants whose values reach the tensor, also as arguments of its function."""

    def sources(name: str) -> list[str]:
        node = body.producer(name)
        is_read = node is not None and node.op not in ("Shape", "Size")
        return [node_name(x) for x in node.input if not x.startswith("^")] if is_read else []

    for name in walk([node_name(tensor)], sources):
        if (node := body.producer(name)) is None:
            signature = body.function.signature
            position = [argument.name for argument in signature.input_arg].index(name)
            for outer in Body.each(graph_def):
                for call in outer.nodes:
                    if "f" in call.attr and call.attr["f"].func.name == signature.name:
                        yield from constants_behind(graph_def, outer, call.input[position])
        elif node.op == "Const":
            yield tf.make_ndarray(node.attr["value"].tensor)


class Body:
    """The nodes of a graph or of a function, which name their tensors differently."""

    def __init__(self, nodes: Any, function: Any = None) -> None:
        self.nodes, self.function = nodes, function

    @staticmethod
    def each(graph_def: Any) -> list["Body"]:
        return [Body(graph_def.node), *(Body(f.node_def, f) for f in graph_def.library.function)]

    def tensor(self, node: Any, index: int = 0, argument: str | None = None) -> str:
        """The name of a node's output. In a function, an unknown op needs its `argument`."""
        if self.function is None:
            return str(node.name + (f":{index}" if index else ""))
        return f"{node.name}:{argument or private.op_def(node.op).output_arg[index].name}:0"

    def producer(self, tensor: str) -> Any:
        """The node that writes the tensor, or None for a function's argument."""
        return next((node for node in self.nodes if node.name == node_name(tensor)), None)

    def add(self, op: str, near: Any, inputs: Sequence[str], **types: tf.DType) -> Any:
        node = self.nodes.add(
            name=f"{near.name}/{op}_{len(self.nodes)}", op=op, input=inputs, device=near.device
        )
        for name, dtype in types.items():
            node.attr[name].type = dtype.as_datatype_enum
        return node

    def readers(self, tensor: str) -> list[tuple[Any, int]]:
        names = (tensor, f"{tensor}:0")
        return [(n, i) for n in self.nodes for i, name in enumerate(n.input) if name in names]

    def results(self, tensor: str) -> list[str]:
        """The names under which a function returns this tensor."""
        returned = self.function.ret if self.function else {}
        return [name for name, value in returned.items() if value == tensor]

    def reroute(self, old: str, new: str) -> None:
        for node, index in self.readers(old):
            if node.name != node_name(new):
                node.input[index] = new
        for name in self.results(old):
            self.function.ret[name] = new
