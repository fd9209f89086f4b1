"""Read, edit and write .tflite files, without TensorFlow."""

from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.int8_storage import store_as_int8
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.flatbuffer.palette_storage import store_palettes
from lce_convert.flatbuffer.reader import read
from lce_convert.flatbuffer.writer import table, write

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
