"""Tell from a file's tensor names which of the user's layers each op belongs to."""

import re

from lce_convert.common import traits
from lce_convert.common.layers import layers_of, without_tensor_number
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.hints import Decoders
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor

_MADE_UP = re.compile(r"(arith|tfl|std)\.|(Stateful)?PartitionedCall(_\d+)?:|Identity(_\d+)?$")
_PRODUCT = re.compile(r"/[A-Za-z]*(MatMul|Conv[123]D|convolution|depthwise)(_?\d+)?$")
# litert-torch lists the modules around an op, each as its class, an underscore and its name.
_MODULES = re.compile(r"[\w.<>]+\.\w+((/[\w.<>]+\.\w+_\w+)*)")
_NO_LAYER = re.compile(r"(Norm|LU|tanh|Pool|Dropout|Flatten)(\dd|\d)?_\w+$")


def name_layers(model: Model) -> None:
    """We name tensors after their layer. Other converters list the source's ops, where they can."""
    ends = {
        y.name: name
        for key, signature in model.signatures.items()
        for name, y in signature.outputs.items()
        if y.name == f"{key}_{name}_output"
    }
    outputs = {y: name for each in model.signatures.values() for name, y in each.outputs.items()}
    names = {op: name for graph in model.subgraphs for op, name in _names(graph, outputs).items()}
    scopes = layers_of(set(names.values()), ())
    for op, name in names.items():
        op.layer = ends.get(name) or scopes.get(name) or name
    decoders = Decoders(model)
    for op in reversed(list(names)):
        weights = (t for t in op.operands if t.encoding or _is_widened(decoders.writers.get(t)))
        for tensor in walk(weights, decoders.behind):
            decoders.writers.get(tensor, op).layer = op.layer


def constants_of(op: Operator, writers: dict[Tensor, Operator]) -> list[Tensor]:
    """An op's constants as the file stores them, the largest first. That one names its layer."""
    stored = (_halves_behind(t, writers) or t for t in op.operands)
    return sorted((t for t in stored if t.is_constant), key=lambda t: -t.nbytes)


def _is_widened(op: Operator | None) -> bool:
    return op is not None and op.code == "DEQUANTIZE" and op.input(0).is_constant


def _names(subgraph: Subgraph, outputs: dict[Tensor, str]) -> dict[Operator, str]:
    names: dict[Operator, str] = {}
    writers, readers, layers = subgraph.writers(), subgraph.readers(), set[str]()
    for op in subgraph.operators:
        earlier = writers.get(op.operands[0]) if op.operands else None
        constants = constants_of(op, writers)
        named = [*(without_tensor_number(t.name) for t in constants[:1]), op.layer]
        products = (part for name in named for part in name.split(";") if _PRODUCT.search(part))
        candidates = [*products] if op.code in traits.WEIGHTED else []
        decoder = writers.get(op.input(1)) if op.code in traits.WEIGHTED else None
        if decoder and _MODULES.match(decoder.layer) and "/" in decoder.layer:
            candidates.append(names[decoder])  # the op that computes the kernel
        if op.code in traits.WEIGHTED:
            before = names.get(earlier, "") if earlier else ""
            candidates += _modules_with_weights(named, "" if before in layers else before)
        is_own = bool(constants) and (
            len(readers[constants[0]]) == 1 or not _MODULES.match(op.layer)
        )
        candidates += map(_origin, named[:is_own])
        if op.code == lce.CONV and earlier and earlier.code == lce.QUANTIZE and "/" in op.layer:
            candidates.append(names.get(earlier, ""))
        if op.code in traits.WEIGHTED and all(map(_MADE_UP.match, named)):
            candidates.append(outputs.get(op.output, ""))  # Keras names an output after its layer
        candidates += [_origin(op.layer), names.get(earlier, "") if earlier else ""]
        names[op] = next((name for name in candidates if name and not _MADE_UP.match(name)), "")
        layers.update([names[op]] if op.code in traits.WEIGHTED else [])
    return names


def _modules_with_weights(named: list[str], before: str) -> list[str]:
    """A fused op also lists its norms. If it lists nothing else, its quantizer has its name."""
    parts = [part for name in named for part in name.split(";")[:-1] if _MODULES.fullmatch(part)]
    layers = [path for part in parts if not _NO_LAYER.search(path := _origin(f"{part};"))]
    return layers or ([before] if parts and not _NO_LAYER.search(before) else [])


def _halves_behind(tensor: Tensor, writers: dict[Tensor, Operator]) -> Tensor | None:
    op = writers.get(tensor)
    return op.input(0) if op and _is_widened(op) and op.input(0).dtype == "float16" else None


def _origin(name: str) -> str:
    """The name that stands for a fused op's weights, of those that it lists."""
    listed = name.split(";")
    modules = [found for part in listed[:-1] if (found := _MODULES.fullmatch(part))]
    if not modules:
        return listed[0]
    path = modules[-1][1] or modules[-1][0]
    return ".".join(module.rpartition(".")[2] for module in path.split("/") if module)
