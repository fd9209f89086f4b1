"""Tell which of the user's modules each node belongs to."""

import re

from lce_convert.loading.onnx.network import Network, OnnxNode

_LAYERS: tuple[str, ...] = (
    "Conv",
    "ConvTranspose",
    "Gemm",
    "MatMul",
    "Einsum",
    "Gather",
    "XnorPopcountMatMul",
    "LSTM",
    "GRU",
    "RNN",
)
_LAYERS += ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger", "ConvInteger", "MatMulNBits")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_PARAMETER = re.compile(r"(.+)\.(weight|bias)(_quantized|_Q\d)?")
_QUANTIZER = re.compile(r"\.?\b(\w+_quant|export_handler)\b.*")  # Brevitas's, inside a layer


def layers_of(network: Network) -> dict[OnnxNode, str]:
    """A node outside any module goes with the one before it, unless it has weights."""
    layers: dict[OnnxNode, str] = {}
    parameters = {
        name: found[1] if (found := _PARAMETER.fullmatch(name)) else ""
        for name in network.constants
    }
    latest: dict[str, str] = {}  # the layer of each tensor that is not constant
    with_weights = set[str]()
    for number, step in enumerate(network.steps):
        given = [name for name in step.inputs if name]
        owner = next((parameters[name] for name in given if parameters.get(name)), "")
        if all(name in parameters for name in given):
            parameters.update(dict.fromkeys(step.outputs, owner))
        weights = [name for name in given if name in parameters][
            : 1 if step.op != "Gather" or given[0] in parameters else 0
        ]
        is_layer = step.op in _LAYERS and bool(weights)
        own = owner or step.name.strip("/") or f"{step.op}_{number}" if is_layer else ""
        before = next((latest[name] for name in given if name in latest), "")
        module = "" if step.op in _QUANTIZERS and before else _module_of(step)
        if is_layer and _has_swallowed_a_norm(step):  # its quantizer may tell its true module
            module = owner or (before if before not in with_weights else "") or module
        layers[step] = re.sub(
            r"[/;]", ".", module or own or before or step.name.strip("/") or step.op
        )
        if is_layer:
            with_weights.add(layers[step])
        latest.update({name: layers[step] for name in step.outputs if name not in parameters})
    return layers


def _has_swallowed_a_norm(step: OnnxNode) -> bool:
    """PyTorch's new exporter then puts the node in the norm's module."""
    return any("aten._native_batch_norm" in entry.value for entry in step.proto.metadata_props)


def _module_of(step: OnnxNode) -> str:
    """PyTorch's new exporter lists the modules around a node. Its old one names it after them."""
    for entry in step.proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return _QUANTIZER.sub("", ["", "", *re.findall(r"'([^']*)'", entry.value)][-2])
    path: list[str] = []
    if step.name.startswith("/"):
        for part in step.name.split("/")[1:-1]:
            # The child of a Sequential names it again.
            is_a_child = path and part.startswith(path[-1] + ".")
            path[len(path) - bool(is_a_child) :] = [part]
    return _QUANTIZER.sub("", ".".join(path))
