"""Cut each signature of a file in two: a graph of the lifted ops, and a list of the carried ones.

A tensor that crosses the cut is one more input or output of the graph, so no pass meets an op that
it cannot know, and MLIR cannot change one.
"""

from dataclasses import dataclass, field, replace

from lce_convert.common.arrays import Shape
from lce_convert.flatbuffer import Operator, Tensor
from lce_convert.flatbuffer.model import SignatureDef, unfused
from lce_convert.flatbuffer.options import Watched
from lce_convert.flatbuffer.quantization import QuantizationKind, kind_of
from lce_convert.graph import Graph, Node, Skip, Value, ir
from lce_convert.loading.tflite.operators import LIFTERS

CUT = "cut:"  # starts the name of a tensor that crosses the cut
_TYPES = ("float32", "bool", "int32", "int64")


@dataclass
class Cut:
    carried: list[Operator] = field(default_factory=list)
    inputs: dict[str, Tensor] = field(default_factory=dict)  # of the graph, by their names there
    outputs: dict[str, Tensor] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)  # by the node that computes each


def lift(graph: Graph, key: str, signature: SignatureDef) -> Cut:
    """Lift a signature into the graph, and split each lifted op in the file from its activation."""
    lifter = _Lifter(graph, key)
    operators = []
    for name, tensor in signature.inputs.items():
        lifter.take_in(name, tensor)
    for operator in signature.subgraph.operators:
        operators += lifter.lift_or_carry(operator)
    signature.subgraph.operators = operators
    lifter.give_out([*signature.subgraph.outputs])
    return lifter.cut


class _Lifter:
    def __init__(self, graph: Graph, key: str) -> None:
        self.graph = graph
        self.cut = Cut()
        self.signature = graph.signatures[key] = ir.Signature({}, {})
        self.values: dict[Tensor, Value] = {}
        self.lifted: set[Tensor] = set()
        self.constants: dict[object, Value] = {}
        # What is read only by carried ops: decoded weights, and results of unknown shape.
        self.opaque: set[Tensor] = set()

    def take_in(self, name: str, tensor: Tensor) -> Value:
        attrs = {"shape": tensor.dims}
        types = [(tensor.dtype, tensor.dims)]
        node = self.signature.inputs[name] = self.graph.node("Placeholder", [], attrs, types, "")
        node.is_pinned = True
        self.cut.inputs[name] = tensor
        self._bind(tensor, node.output)
        return node.output

    def give_out(self, results: list[Tensor]) -> None:
        read = (tensor for operator in self.cut.carried for tensor in operator.operands)
        for tensor in dict.fromkeys([*results, *read]):
            if tensor not in self.lifted:
                continue
            y = self.values[tensor]
            name = f"{CUT}{len(self.cut.outputs)}"
            node = self.graph.node("Output", [y], {}, [(y.dtype, y.shape)], y.node.layer)
            node.is_pinned = True
            self.signature.outputs[name] = node
            self.cut.outputs[name] = tensor

    def lift_or_carry(self, operator: Operator) -> list[Operator]:
        parts = unfused(operator)
        if self._is_plain(operator) and all(map(self._lift, parts)):
            return parts
        self.cut.carried.append(operator)
        is_decoder = all(
            t.is_constant or t in self.opaque or (t in self.lifted and self.values[t].is_constant)
            for t in operator.operands
        )
        self.opaque.update(
            y for y in operator.outputs if is_decoder or (operator.is_custom and not y.shape)
        )
        return [operator]

    def _is_plain(self, operator: Operator) -> bool:
        return (
            operator.code in LIFTERS
            and not operator.is_custom
            and all(
                t.dtype in _TYPES
                and kind_of(t) is QuantizationKind.PLAIN
                and not (t.is_variable or t in self.opaque)
                and t.size
                for t in (*operator.operands, *operator.outputs)
            )
        )

    def _lift(self, operator: Operator) -> bool:
        """Lift an op, if each of its options is read and TensorFlow agrees on the types."""
        operands = [tensor and self._value(tensor) for tensor in operator.inputs]
        self.graph.created = []
        options = Watched(operator.options)
        failures: tuple[type[Exception], ...] = (Skip, *self.graph.kernels.errors)
        try:
            first = LIFTERS[operator.code](
                self.graph, replace(operator, options=options), *operands
            )
        except failures:
            return False
        results = first.node.outputs if len(operator.outputs) > 1 else [first]
        if options.unread() or not all(map(_agree, results, operator.outputs)):
            return False
        for node in self.graph.created:
            node.layer = operator.layer
            node.is_placed = True
        for value, tensor in zip(results, operator.outputs, strict=True):
            if tensor.shape or value.shape == ():  # the file may know more than inference does
                value.shape = _merged(value, tensor)
            self._bind(tensor, value)
            self.lifted.add(tensor)
        return True

    def _value(self, tensor: Tensor) -> Value:
        if tensor in self.values:
            return self.values[tensor]
        if tensor.data is None:
            return self.take_in(f"{CUT}{len(self.cut.inputs)}", tensor)
        key = tensor.data.ctypes.data, tensor.dtype, tensor.shape  # tensors may share a buffer
        if key not in self.constants:
            self.constants[key] = self.graph.constant(tensor.array)
        return self.constants[key]

    def _bind(self, tensor: Tensor, value: Value) -> None:
        self.values[tensor] = value
        node = value.node
        if _is_unnamed(node) and not value.index:
            node.name = f"tensor{len(self.graph.signatures)}_{len(self.cut.tensors)}"
            self.cut.tensors[node.name] = tensor


def _is_unnamed(node: Node) -> bool:
    return not node.name.startswith("tensor")


def _merged(value: Value, tensor: Tensor) -> Shape:
    inferred = tensor.dims if value.shape is None else value.shape
    return tuple(a if b is None else b for a, b in zip(inferred, tensor.dims, strict=True))


def _agree(value: Value, tensor: Tensor) -> bool:
    """Whether the inferred type and sizes contradict none of the file's."""
    if value.dtype != tensor.dtype:
        return False
    if value.shape is None:
        return True
    if len(value.dims) != len(tensor.dims):
        return False
    return all(
        a is None or b is None or a == b for a, b in zip(value.dims, tensor.dims, strict=True)
    )
