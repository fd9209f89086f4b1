"""The .tflite schema. LiteRT's copy loads without TensorFlow."""

from typing import Any

try:
    from ai_edge_litert import schema_py_generated
except ImportError:
    from lce_convert.bridge.private import schema_py_generated

schema: Any = schema_py_generated


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


OP_NAMES = _names(schema.BuiltinOperator)
TYPE_NAMES = {number: name.lower() for number, name in _names(schema.TensorType).items()}
