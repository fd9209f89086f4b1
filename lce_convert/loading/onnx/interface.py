"""Change a network's inputs and outputs as the user asks."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from lce_convert.bridge.traced import Arrays
from lce_convert.common.text import choose_from
from lce_convert.common.walks import walk
from lce_convert.errors import UsageError
from lce_convert.loading.onnx.network import Network, OnnxNode
from lce_convert.loading.options import LoadOptions

_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_IMAGE_OPS = re.compile(r"(QLinear)?Conv(Transpose|Integer)?|.*Pool|Resize|(Depth|Space)To.*")
_CHANGES_THE_AXES = re.compile(
    "Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Expand|Gather.*|Reduce.*|Arg.*|Shape|Size|NonZero"
    "|.*MatMul.*|Q?Gemm|Einsum|If"
)


@dataclass(frozen=True)
class Interface:
    """How the result's inputs and outputs differ from the file's."""

    values: Arrays  # of the inputs that become constants
    images: frozenset[str]  # the inputs and outputs that get their channels last

    @classmethod
    def of(cls, network: Network, options: LoadOptions) -> "Interface":
        values = {name: _value(network, name, x) for name, x in options.input_values.items()}
        images = _images(network) - values.keys() if options.channels_last else set()
        if options.channels_last and not images:
            raise UsageError(
                "No input or output is an image with its channels first. Leave out --channels-last."
            )
        return cls(values, frozenset(images))

    def applied(self, network: Network) -> Network:
        inner = {name: f"{name}/channels_first" for name in self.images}
        steps = [_renamed(step, inner) for step in network.steps] if inner else network.steps
        inputs = {name: x for name, x in network.inputs.items() if name not in self.values}
        names = dict(network.size_names)
        for name, (dtype, shape) in inputs.items():
            if name in inner and shape:
                steps = [_transpose(name, inner[name], _TO_FIRST), *steps]
                inputs[name] = dtype, tuple(shape[axis] for axis in _TO_LAST)
                names[name] = [names[name][axis] for axis in _TO_LAST]
        last = [_transpose(inner[y], y, _TO_LAST) for y in network.outputs if y in inner]
        return replace(
            network,
            inputs=inputs,
            steps=[*steps, *last],
            constants=network.constants | self.values,
            types=network.types | {name: x.dtype.name for name, x in self.values.items()},
            size_names=names,
        )

    def call(self, run: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        """Run the file itself, with the result's inputs and outputs."""
        outputs = run(self._transposed(inputs, _TO_FIRST) | self.values)
        return self._transposed(outputs, _TO_LAST)

    def _transposed(self, arrays: Arrays, order: tuple[int, ...]) -> Arrays:
        return {n: x.transpose(order).copy() if n in self.images else x for n, x in arrays.items()}


def _value(network: Network, name: str, given: Any) -> Any:
    if name not in network.inputs:
        raise UsageError(f"The model has no input {name!r}. {choose_from(name, network.inputs)}")
    dtype, shape = network.inputs[name]
    try:
        array = np.asarray(given)
        value = array.astype(dtype)
        if value.dtype.kind != "f" and not np.array_equal(value, array):
            raise ValueError
        if shape is not None and value.size == 1:
            return np.full([size or 1 for size in shape], value.item(), dtype)
        if shape is not None and shape.count(None) <= 1:
            return value.reshape([size or -1 for size in shape])
        return value
    except (TypeError, ValueError):
        raise UsageError(
            f"Input {name!r} takes {dtype} of the shape {shape}, not {given!r}. "
            "Give one number, or a number for each element."
        ) from None


def _images(network: Network) -> set[str]:
    """The inputs and outputs that a convolution or a pool over two axes shares its layout with."""
    neighbours: dict[str, list[str]] = {}
    starts = []
    for step in network.steps:
        is_an_image_op = _IMAGE_OPS.fullmatch(step.op)
        data = step.inputs[:1] if is_an_image_op else step.inputs
        names = [x for x in (*data, step.outputs[0]) if x and x not in network.constants]
        if is_an_image_op and _window_rank(network, step) == 2:
            starts += names
        if not _CHANGES_THE_AXES.fullmatch(step.op):
            for name in names:
                neighbours.setdefault(name, []).extend(names)
    reached = set(walk(starts, lambda name: neighbours.get(name, ())))
    inputs = {name for name, (_, shape) in network.inputs.items() if len(shape or ()) == 4}
    return reached & {*inputs, *(y for y in network.outputs if y not in network.inputs)}


def _window_rank(network: Network, step: OnnxNode) -> int | None:
    if "kernel_shape" in step.attrs:
        return len(step.attrs["kernel_shape"])
    kernels = (network.constants[x] for x in step.inputs[1:] if x in network.constants)
    return next((x.ndim - 2 for x in kernels if x.ndim > 2), 2 if "To" in step.op else None)


def _renamed(step: OnnxNode, names: Mapping[str, str]) -> OnnxNode:
    inputs, outputs = ([names.get(x, x) for x in ends] for ends in (step.inputs, step.outputs))
    return replace(step, inputs=inputs, outputs=outputs)


def _transpose(x: str, y: str, order: tuple[int, ...]) -> OnnxNode:
    proto = helper.make_node("Transpose", [x], [y], perm=order)
    return OnnxNode("Transpose", "", "", [x], [y], {"perm": list(order)}, proto)
