"""The last stage: names for the tensors, and the oldest runtime that can load the file."""

from lce_convert.flatbuffer import Model
from lce_convert.graph import Log, Pass

# The ops that we write after MLIR, where they need more than TensorFlow Lite 1.14.
_FIRST_RUNTIME = {
    ("FULLY_CONNECTED", 6): (2, 1, 0),
    ("GATHER", 5): (2, 5, 0),
    ("VAR_HANDLE", 1): (2, 6, 0),
    ("DEQUANTIZE", 5): (2, 7, 0),
    ("CONV_2D", 6): (2, 9, 0),
}
_KEY = "min_runtime_version"


class Label(Pass):
    name = "label"

    def finish(self, model: Model, log: Log) -> None:
        _name_tensors(model)
        by_mlir = tuple(
            map(int, model.metadata.get(_KEY, b"").rstrip(b"\0").replace(b".", b" ").split())
        )
        ours = (_FIRST_RUNTIME.get((op.code, op.version), ()) for op in model.operators())
        model.metadata[_KEY] = ".".join(map(str, max(by_mlir, (1, 14, 0), *ours))).encode()


def _name_tensors(model: Model) -> None:
    """After their layers, which is short and lets `inspect` find the layers again."""
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors():
            tensor.name = ""
        for operator in reversed(subgraph.operators):
            for tensor in (*operator.outputs, *(t for t in operator.operands if t.is_constant)):
                tensor.name = operator.layer
    for key, signature in model.signatures.items():
        signature.subgraph.name = key
        for name, tensor in (*signature.outputs.items(), *signature.inputs.items()):
            tensor.name = name
