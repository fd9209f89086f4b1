"""Read, edit and write .tflite files, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.flatbuffer.reader import read
from lce_convert.flatbuffer.writer import table, write

if TYPE_CHECKING:
    from lce_convert.compression.int8.storage import store_as_int8
    from lce_convert.compression.palette_storage import store_palettes

__all__ = [
    "Emitter",
    "Model",
    "Operator",
    "Quantization",
    "Subgraph",
    "Tensor",
    "read",
    "store_as_int8",
    "store_palettes",
    "table",
    "write",
]
# These two are public here, but are encodings and not part of the format.
_HOMES = {"store_as_int8": "int8.storage", "store_palettes": "palette_storage"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"lce_convert.compression.{_HOMES[name]}"), name)
