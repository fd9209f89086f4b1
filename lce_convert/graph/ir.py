"""A frozen TensorFlow graph as nodes and values. Weights are NumPy arrays, outside any protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, Shape
from lce_convert.common.walks import walk

Type = tuple[str, Shape | None]
_NEW_LISTS = traits.named("TensorListReserve TensorListFromTensor EmptyTensorList")
_NEVER_CONSTANT = {"Output", *traits.CALLS, *traits.TF1_CONTROL, *_NEW_LISTS}


class Value:
    """An output of a node. `dtype` is TensorFlow's name for it; None is an unknown size."""

    __slots__ = ("dtype", "index", "node", "shape", "users")

    def __init__(self, node: Node, index: int, dtype: str, shape: Shape | None) -> None:
        self.node = node
        self.index = index
        self.dtype = dtype
        self.shape = shape
        self.users: dict[Node, None] = {}  # an ordered set

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def dims(self) -> Shape:
        """The shape, or () if even the rank is unknown."""
        return self.shape or ()

    @property
    def is_constant(self) -> bool:
        return self.node.is_constant

    @property
    def is_shared(self) -> bool:
        return len(self.users) > 1

    def __repr__(self) -> str:
        return f"<{self.op} {self.node.name!r} {self.dtype}{self.shape}>"


@dataclass(eq=False, repr=False)
class Node:
    op: str
    inputs: list[Value]
    attrs: dict[str, Any]
    name: str
    layer: str
    outputs: list[Value] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)  # control dependencies
    is_stateful: bool = False
    is_constant: bool = False
    is_pinned: bool = False  # kept although nothing reads it
    is_removed: bool = False
    is_placed: bool = False  # whether its layer is settled

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"<{self.op} {self.name!r}>"


@dataclass
class Signature:
    """An entry point. Each output is an `Output` node, so that it counts as a user."""

    inputs: dict[str, Node]
    outputs: dict[str, Node]


class Kernels(Protocol):
    """What only TensorFlow knows about an op."""

    errors: tuple[type[Exception], ...]  # what `run` raises for an op that it cannot run

    def is_stateful(self, op: str, attrs: Mapping[str, Any]) -> bool: ...

    def infer(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> list[Type]: ...

    def run(self, node: Node, inputs: Sequence[Array]) -> list[Array]: ...


class Graph:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self.signatures: dict[str, Signature] = {}
        self.initializers: list[Node] = []  # fill tables and variables, once
        self.library: Any = None  # the bodies of loops and branches, which passes do not enter
        self.bodies: list[str] = []  # the signatures that are such bodies, opened for the passes
        self.created: list[Node] = []  # since the rewrite driver last looked
        self._count = 0

    def node(
        self,
        op: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        types: Sequence[Type],
        layer: str | None = None,
    ) -> Node:
        """Add a node whose output types are known. `ops.build` works them out.

        Without a `layer`, it joins that of the node whose place it takes, or that comes to read it.
        """
        self._count += 1
        node = Node(op, list(inputs), dict(attrs), f"{op}_{self._count}", "")
        node.outputs = [Value(node, index, *kind) for index, kind in enumerate(types)]
        node.is_stateful = self.kernels.is_stateful(op, attrs)
        node.is_constant = _is_constant(node)
        for value in inputs:
            value.users[node] = None
        self.created.append(node)
        if layer is not None:
            _place(node, layer)
        return node

    def constant(self, value: Any, dtype: str | None = None) -> Value:
        """Python floats become float32 and Python ints int32, as in TensorFlow."""
        array = np.asarray(value, dtype)
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            narrow = {"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype)
            array = array.astype(narrow)
        name = "string" if array.dtype.kind in "OS" else array.dtype.name
        return self.node("Const", [], {"value": array}, [(name, array.shape)]).output

    def set_input(self, node: Node, index: int, value: Value) -> None:
        old = node.inputs[index]
        _place(value.node, node.layer)
        node.inputs[index] = value
        value.users[node] = None
        if old not in node.inputs:
            del old.users[node]
            self.discard(old.node)
        _refresh_constants(node)

    def replace(self, old: Value, new: Value, readers: Iterable[Node] | None = None) -> None:
        """Make the readers of `old`, all by default, read `new`. Drop what is then unused."""
        if new is old:
            return
        _place(new.node, old.node.layer)
        for reader in list(old.users if readers is None else readers):
            reader.inputs = [new if value is old else value for value in reader.inputs]
            old.users.pop(reader, None)
            new.users[reader] = None
            _refresh_constants(reader)
        self.discard(old.node)

    def discard(self, node: Node) -> None:
        """Remove the node if nothing needs it, and likewise what only it needed."""
        pending = [node]
        while pending:
            node = pending.pop()
            if node.is_removed or node.is_pinned or any(v.users for v in node.outputs):
                continue
            node.is_removed = True
            for value in node.inputs:
                value.users.pop(node, None)
                pending.append(value.node)

    def sweep(self, earlier: Iterable[Node]) -> None:
        """Detach the nodes that are no longer live, after control edges have changed."""
        live = self.nodes()
        for node in set(earlier).difference(live):
            node.is_removed = True
            for value in node.inputs:
                value.users.pop(node, None)
        for node in live:
            node.is_constant = _is_constant(node)

    def entry_points(self) -> dict[str, Signature]:
        return {key: each for key, each in self.signatures.items() if key not in self.bodies}

    def is_in_a_body(self, node: Node) -> bool:
        return node in upstream(
            y for key in self.bodies for y in self.signatures[key].outputs.values()
        )

    def become(self, other: Graph) -> None:
        vars(self).update(vars(other), bodies=self.bodies)

    def nodes(self) -> list[Node]:
        """Every live node, each after its inputs."""
        named = (nodes for s in self.signatures.values() for nodes in (s.inputs, s.outputs))
        ends = [node for nodes in named for node in nodes.values()]
        return list(upstream([*ends, *self.initializers]))


def upstream(ends: Iterable[Node], known: Iterable[Node] = ()) -> Iterator[Node]:
    """The ends and all that they depend on, inputs first, short of the `known` nodes."""
    seen = set(known)
    stack = [(node, False) for node in reversed(list(ends))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((value.node, False) for value in reversed(node.inputs))
            stack.extend((earlier, False) for earlier in reversed(node.after))


def _place(node: Node, layer: str) -> None:
    for new in walk([node], lambda n: (v.node for v in n.inputs if not v.node.is_placed)):
        if not new.is_placed:
            new.layer, new.is_placed = new.layer or layer, True


def _is_constant(node: Node) -> bool:
    if node.op == "Const":
        return True
    computable = node.inputs and not (node.is_stateful or node.after or node.op in _NEVER_CONSTANT)
    return bool(computable) and all(v.is_constant and v.dtype != "variant" for v in node.inputs)


def _refresh_constants(node: Node) -> None:
    pending = [node]
    while pending:
        node = pending.pop()
        if node.is_constant != _is_constant(node):
            node.is_constant = not node.is_constant
            pending.extend(user for value in node.outputs for user in value.users)
