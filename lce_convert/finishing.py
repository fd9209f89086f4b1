"""The last steps on the flatbuffer: what the target can run, and names."""

from lce_convert.errors import ConversionError
from lce_convert.flatbuffer import Model, Operator, lce, repeatability, support
from lce_convert.flatbuffer.expansion import expand_binary_ops
from lce_convert.log import STAYS_FLOAT, Log
from lce_convert.report.survey import IN_A_LOOP, layers_in
from lce_convert.targets import Target
from lce_convert.text import plain

_VARYING_SIZE = (
    "an input of varying size beside a loop, a computed shape, tf.slice or top_k breaks LCE's "
    "indirect kernel; give every binary layer a fixed size"
)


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


def settle_binary_layers(model: Model, target: Target, log: Log) -> None:
    """Expand LCE's ops where they cannot be used, and log the layers that loops keep in float."""
    if not target.binary_ops:
        expand_binary_ops(model)
        return
    if support.bodies(model):  # now, as a palette would hide their kernels from the report
        name_tensors(named := model.copy())
        for layer in layers_in(named):
            if layer.advice.startswith(IN_A_LOOP):
                log.declined(layer.name, STAYS_FLOAT + IN_A_LOOP)
    if repeatability.unpinnable(model):
        for conv in (op for op in model.operators() if op.code == lce.CONV):
            log.declined(conv.layer, STAYS_FLOAT + _VARYING_SIZE)
        log.changes.clear()
        expand_binary_ops(model)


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
