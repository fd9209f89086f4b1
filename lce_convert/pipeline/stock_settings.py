"""Read the attributes of the stock converter. Each is honoured or refused, never ignored."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lce_convert.bridge import mlir, private
from lce_convert.errors import UsageError
from lce_convert.graph import Pass
from lce_convert.int8.settings import Int8
from lce_convert.passes import IN_INTEGERS
from lce_convert.pipeline.stages import Recipe
from lce_convert.targets import target_named

BITS = "bits"
_OPS = tf.lite.OpsSet
_DEFAULT = {
    tf.lite.Optimize.DEFAULT,
    tf.lite.Optimize.OPTIMIZE_FOR_SIZE,
    tf.lite.Optimize.OPTIMIZE_FOR_LATENCY,
}


def recipe_of(converter: Any, passes: Sequence[Pass]) -> Recipe:
    optimizations = {tf.lite.Optimize(o) for o in converter.optimizations or ()}
    spec = converter.target_spec
    ops, types = set(spec.supported_ops), {tf.as_dtype(kind).name for kind in spec.supported_types}
    _refuse_unsupported(optimizations, ops, types)
    has_only_int8_ops = _OPS.TFLITE_BUILTINS_INT8 in ops and _OPS.TFLITE_BUILTINS not in ops
    int8_only = has_only_int8_ops or "int8" in types
    float16 = bool(optimizations) and "float16" in types
    is_quantized = any(each.calibrates or type(each) is type(IN_INTEGERS) for each in passes)
    if ((optimizations and not float16) or int8_only) and not is_quantized:
        passes = [*passes, IN_INTEGERS]
    output_type = converter.inference_output_type
    packs = isinstance(output_type, str) and output_type == BITS
    int8 = Int8(
        default_range=converter.experimental_default_int8_range,
        input_type=_type_of(converter, "inference_input_type"),
        output_type="float32" if packs else _type_of(converter, "inference_output_type"),
        int8_only=int8_only,
    )
    select_tf_ops = converter.select_tf_ops or _OPS.SELECT_TF_OPS in ops
    flags = private.converter_flags(converter)
    settings = mlir.Settings(flags, float16, select_tf_ops, converter.allow_custom_ops)
    target = target_named(converter.target, in_c=converter.format == "c")
    return Recipe(passes, target, int8, settings, packs, converter.representative_dataset)


def _refuse_unsupported(optimizations: set[Any], ops: set[Any], types: set[str]) -> None:
    unsupported = [
        *(optimizations - _DEFAULT),
        *(ops - {_OPS.TFLITE_BUILTINS, _OPS.SELECT_TF_OPS, _OPS.TFLITE_BUILTINS_INT8}),
        *(types - {"float32", "float16", "int8"}),
    ]
    if unsupported:
        raise UsageError(
            f"{unsupported[0]} is not supported beside binary ops. "
            "Leave it out, or use the stock converter."
        )


def _type_of(converter: tf.lite.TFLiteConverter, attribute: str) -> str:
    given = getattr(converter, attribute)
    try:
        name = str(tf.as_dtype(given or tf.float32).name)
    except TypeError:
        name = repr(given)
    if name not in ("float32", "int8", "uint8"):
        raise UsageError(f"{attribute} is {name}. Choose from: float32, int8, uint8.")
    return name
