"""Write a sequence of builtin ops."""

from typing import Any

import numpy as np

from lce_convert.flatbuffer.model import Operator, Tensor
from lce_convert.flatbuffer.schema import schema, table


class Emitter:
    def __init__(self, layer: str = "") -> None:
        self.operators: list[Operator] = []
        self.layer = layer

    def op(
        self, code: str, inputs: list[Any], output: Tensor, options: Any = None, version: int = 1
    ) -> Tensor:
        """Inputs may be tensors or arrays. Returns `output`."""
        tensors = [x if isinstance(x, Tensor | None) else Tensor.of(np.asarray(x)) for x in inputs]
        self.operators.append(Operator(code, tensors, [output], options, version, layer=self.layer))
        return output

    def arithmetic(self, code: str, x: Tensor, operand: Any, activation: int = 0) -> Tensor:
        """ADD, SUB, MUL or DIV of floats."""
        options = table(f"{code.title()}Options", fusedActivationFunction=activation)
        other = operand if isinstance(operand, Tensor) else np.asarray(operand, np.float32)
        return self.op(code, [x, other], x.twin(), options)

    def pad(self, x: Tensor, pads: Any) -> Tensor:
        """Pad a tensor with zeros."""
        padded = x.twin(shape=tuple((x.shape + np.sum(pads, axis=1)).tolist()))
        padded.quantization = x.quantization
        return self.op(
            "PAD", [x, np.asarray(pads, np.int32)], padded, version=1 + (x.dtype == "int8")
        )

    def bsign(self, x: Tensor) -> Tensor:
        """+1 where x is at least zero (or true), else -1."""
        if x.dtype == "bool":
            whole = self.arithmetic("ADD", self.op("CAST", [x], x.twin("float32")), -0.5)
        else:
            if x.dtype == "int8":
                x = self.op("DEQUANTIZE", [x], x.twin("float32"), version=2)
            # Unlike a comparison these stay in XNNPACK, and unlike SIGN they map zero to +1.
            whole = self.arithmetic("ADD", self.op("FLOOR", [x], x.twin()), 0.5)
        return self.arithmetic("MUL", whole, 2, schema.ActivationFunctionType.RELU_N1_TO_1)

    def reshape(self, x: Tensor, output: Tensor) -> Tensor:
        sizes = [-1 if length is None else length for length in output.dims]
        return self.op("RESHAPE", [x, np.array(sizes, np.int32)], output)

    def finish_in(self, output: Tensor) -> None:
        """Have the last op write to this tensor."""
        self.operators[-1].outputs = [output]
