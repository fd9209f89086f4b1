"""Settle the shapes of a network's inputs, by the names that it gives their sizes."""

import re
from typing import NamedTuple

from lce_convert.common.arrays import Shape
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.network import Network
from lce_convert.loading.onnx.sizes import Size
from lce_convert.loading.options import LoadOptions

_A_LENGTH = re.compile("seq|len|time|frame", re.IGNORECASE)


class _Name(NamedTuple):
    """What a size is called. Equal names stand for equal sizes."""

    text: str
    owner: tuple[str, int] | None = None  # the input and the axis, if the text says nothing


def input_shapes(network: Network, options: LoadOptions) -> dict[str, list[Size]]:
    names = {name: _names_of(network, name) for name in network.inputs}
    first = next((own[0] for own in names.values() if own), _Name(""))
    batch_axes = {name: _batch_axis(own, first) for name, own in names.items()}
    declared = _with_given_sizes(network, options, names)
    settled = options.settle(declared, {name: name for name in declared}, batch_axes)
    # An input that is concatenated may be a cache, which starts empty.
    caches = {name for step in network.steps if step.op == "Concat" for name in step.inputs}
    may_be_empty = {
        size
        for name in caches & names.keys()
        for axis, size in enumerate(names[name])
        if axis != batch_axes[name]
    }
    every_name = dict.fromkeys(size for own in names.values() for size in own)
    symbols = {size: sizes.new_name(0 if size in may_be_empty else 1) for size in every_name}
    return {
        name: [size or _symbol(symbols, names[name], axis) for axis, size in enumerate(shape)]
        for name, shape in settled.items()
    }


def _symbol(symbols: dict[_Name, Size], own: list[_Name], axis: int) -> Size:
    """An input of unknown rank has no names."""
    return symbols[own[axis]] if own else sizes.new_name(1)


def _names_of(network: Network, name: str) -> list[_Name]:
    """A text that an input repeats, or that has no letter, such as "?", says nothing."""
    texts = network.size_names[name]
    return [
        _Name(text)
        if texts.count(text) == 1 and re.search("[a-zA-Z]", text)
        else _Name("", (name, axis))
        for axis, text in enumerate(texts)
    ]


def _batch_axis(own: list[_Name], first: _Name) -> int | None:
    """The axis of an input's batch. `first` names the first size of the first input."""
    for axis, size in enumerate(own):
        if "batch" in size.text.lower():
            return axis
    if own and _A_LENGTH.search(own[0].text):
        return None
    return own.index(first) if first in own and not _A_LENGTH.search(first.text) else 0


def _with_given_sizes(
    network: Network, options: LoadOptions, names: dict[str, list[_Name]]
) -> dict[str, Shape | None]:
    """The declared shapes. A size that the user gives one input holds for the others too."""
    given: dict[_Name, int | None] = {}
    for name in names.keys() & options.input_shapes.keys():
        given.update(zip(names[name], options.given_shape(name), strict=False))
    declared = {name: shape for name, (_, shape) in network.inputs.items()}
    for name, shape in declared.items():
        if shape and name not in options.input_shapes:
            pairs = zip(shape, names[name], strict=True)
            declared[name] = tuple(size or given.get(called) for size, called in pairs)
    return declared
