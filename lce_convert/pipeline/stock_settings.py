"""Read the attributes of the stock converter. Each is honoured or refused, never ignored."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lce_convert.bridge import mlir, private
from lce_convert.errors import UsageError
from lce_convert.graph import Pass
from lce_convert.int8.activations import Int8
from lce_convert.passes import Quantize
from lce_convert.pipeline.stages import Options
from lce_convert.targets import target_named

BITS = "bits"
_OPS = tf.lite.OpsSet
_DEFAULT = {
    tf.lite.Optimize.DEFAULT,
    tf.lite.Optimize.OPTIMIZE_FOR_SIZE,
    tf.lite.Optimize.OPTIMIZE_FOR_LATENCY,
}


def options_of(converter: Any, passes: Sequence[Pass]) -> Options:
    optimizations = {tf.lite.Optimize(o) for o in converter.optimizations or ()}
    spec = converter.target_spec
    ops, types = set(spec.supported_ops), {tf.as_dtype(kind).name for kind in spec.supported_types}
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
    int8_only = (
        _OPS.TFLITE_BUILTINS_INT8 in ops and _OPS.TFLITE_BUILTINS not in ops
    ) or "int8" in types
    float16 = bool(optimizations) and "float16" in types
    if ((optimizations and not float16) or int8_only) and not any(
        p.calibrates or isinstance(p, Quantize) for p in passes
    ):
        passes = [*passes, Quantize()]
    packs = (
        isinstance(converter.inference_output_type, str) and converter.inference_output_type == BITS
    )
    calibrating = [each for each in passes if each.calibrates]
    int8 = Int8(
        converter.representative_dataset if calibrating else None,
        lambda layer: not calibrating or any(each.selects(layer) for each in calibrating),
        converter.experimental_default_int8_range,
        _end_type(converter, "inference_input_type"),
        "float32" if packs else _end_type(converter, "inference_output_type"),
        int8_only,
    )
    flags, select_tf_ops = private.converter_flags(converter), _OPS.SELECT_TF_OPS in ops
    settings = mlir.Settings(flags, float16, select_tf_ops, converter.allow_custom_ops)
    target = converter.target or ("delegate" if converter.format == "c" else "lce")
    return Options(passes, target_named(target), int8, settings, packs)


def _end_type(converter: tf.lite.TFLiteConverter, attribute: str) -> str:
    given = getattr(converter, attribute)
    try:
        name = str(tf.as_dtype(given or tf.float32).name)
    except TypeError:
        name = repr(given)
    if name not in ("float32", "int8", "uint8"):
        raise UsageError(f"{attribute} is {name}. Choose from: float32, int8, uint8.")
    return name
