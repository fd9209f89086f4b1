"""The .tflite schema. LiteRT's copy loads without TensorFlow."""

import importlib.util
import re
from importlib.metadata import version
from typing import Any

HAS_LITERT = importlib.util.find_spec("ai_edge_litert") is not None
_HOME = "ai_edge_litert" if HAS_LITERT else "tensorflow.lite.python"
schema: Any = importlib.import_module(f"{_HOME}.schema_py_generated")
_VERSION = version("ai-edge-litert") if HAS_LITERT else "0"
# Some earlier releases have the type in their schema, but no kernel for it.
RUNS_INT2 = tuple(map(int, re.findall(r"\d+", _VERSION)[:3])) >= (2, 1, 2)


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


OP_NAMES = _names(schema.BuiltinOperator)
TYPE_NAMES = {number: name.lower() for number, name in _names(schema.TensorType).items()}


def table(kind: str, **fields: Any) -> Any:
    """A table of the schema, such as `table("Conv2DOptions", strideH=2)`."""
    result = getattr(schema, kind + "T")()
    vars(result).update(fields)
    return result
