"""A model as TensorFlow has traced it, before it is frozen."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer.encoding import Encoding

Arrays = dict[str, Array]


@dataclass
class Serialized:
    """A GraphDef, with what it cannot say itself."""

    graph_def: Any
    inputs: dict[str, dict[str, str]]  # signature -> input -> placeholder, in order
    outputs: dict[str, dict[str, str]]  # signature -> output -> tensor, in order
    initializers: list[str] = field(default_factory=list)
    weights: Arrays = field(default_factory=dict)  # the placeholders that stand for constants
    encodings: dict[str, Encoding] = field(default_factory=dict)  # of those, as the source states
    layers: dict[str, str] = field(default_factory=dict)  # node -> layer

    def ends(self) -> list[str]:
        """The nodes that must survive any optimization."""
        signatures = (*self.inputs.values(), *self.outputs.values())
        tensors = [tensor for signature in signatures for tensor in signature.values()]
        return [*map(node_name, tensors), *self.initializers]


class State(Protocol):
    """The contents of a model's variables and tables, by the node that holds the handle."""

    def variable(self, node: str) -> Array | None:
        """The value of a variable, or None if the handle is not a variable's."""

    def table(self, node: str, key_dtype: str, value_dtype: str) -> tuple[Array, Array]: ...


class NoState:
    def variable(self, node: str) -> None:
        return None

    def table(self, node: str, key_dtype: str, value_dtype: str) -> tuple[Array, Array]:
        raise KeyError(node)


@dataclass
class Traced:
    """A model as a graph and its state, with its input shapes settled."""

    serialized: Serialized
    state: State
    layer_names: frozenset[str] = frozenset()
    wants_int8: bool = False  # whether its fake-quants are to become int8 ops, whatever their bits


def node_name(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]
