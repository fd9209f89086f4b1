"""Tell from a node's or a tensor's name which of the user's layers made it."""

import itertools
import re
from collections.abc import Collection, Iterator
from os.path import commonprefix

_WRAPPER = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_REPEAT = re.compile(r"_\d+$")
_TENSOR_NUMBER = re.compile(r"#\d+$")


def tensor_names(layer: str) -> Iterator[str]:
    """The names for a layer's tensors: its own, and then that with #1, #2 and so on."""
    if not _TENSOR_NUMBER.search(layer):
        yield layer
    for number in itertools.count(1):
        yield f"{layer}#{number}"


def without_tensor_number(name: str) -> str:
    return _TENSOR_NUMBER.sub("", name)


def layers_of(nodes: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Each node's layer: its innermost known scope, or else the outermost below the model's."""
    scopes = {
        name: [part for part in name.split("/")[:-1] if not _WRAPPER.fullmatch(part)]
        for name in nodes
        if not name.startswith("Func/")  # the glue of an inlined call
    }
    deep = [path for path in scopes.values() if len(path) > 1]
    model = commonprefix([path[:-1] for path in deep]) if deep else []  # noqa: RUF071 (lists)
    renamed = _keras3_suffixes(scopes.values(), known)
    layers = {}
    for name, path in scopes.items():
        matches = [renamed[part] for part in path if part in renamed]
        below = path[len(model) :] if path[: len(model)] == model else path
        if matches or below:
            layers[name] = matches[-1] if matches else below[0]
    return layers


def _keras3_suffixes(paths: Collection[list[str]], known: Collection[str]) -> dict[str, str]:
    """The known layer that each scope stands for."""
    # A second call adds `_1` to the scope, and Keras 3 adds it to every call.
    renamed = {}
    for scope in {part for path in paths for part in path}:
        stem = _REPEAT.sub("", scope)
        if scope in known or stem in known:
            renamed[scope] = scope if scope in known else stem
    return renamed
