"""The last steps on the flatbuffer: the check against the target, and names."""

from lce_convert.errors import ConversionError
from lce_convert.flatbuffer import Model, Operator, support
from lce_convert.targets import Target
from lce_convert.text import plain


def check_custom_ops(model: Model, *, allowed: bool, select_tf_ops: bool) -> None:
    unknown = [] if allowed else support.unknown_ops(model)
    if unknown:
        cure = (
            "Not even Select TF ops have it; "
            "set allow_custom_ops (--allow-custom-ops) if you have a kernel."
            if select_tf_ops
            else "Pass --select-tf-ops for TensorFlow's kernel, or --allow-custom-ops for yours."
        )
        raise ConversionError(f"LiteRT has no builtin op for {_listing(unknown)}. {cure}")


def check_versions(model: Model, target: Target) -> None:
    too_new = support.too_new_for_lce(model) if target.binary_ops else []
    if too_new:
        raise ConversionError(
            f"LCE's runtime is too old for version {too_new[0].version} of "
            f"{_listing(too_new[:1])}. Use --target builtin."
        )


def name_tensors(model: Model) -> None:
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


def _listing(operators: list[Operator]) -> str:
    layers = {operator.code: operator.layer for operator in reversed(operators)}
    return ", ".join(
        plain(code) + (f" (layer {layer!r})" if layer else "")
        for code, layer in reversed(layers.items())
    )
