"""Read, edit and write .tflite files, without TensorFlow."""

from lce_convert.flatbuffer.editing import Editor, edit
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.flatbuffer.reader import read
from lce_convert.flatbuffer.schema import table
from lce_convert.flatbuffer.storage import store_as_int8, store_palettes, store_sparingly
from lce_convert.flatbuffer.weights import Weight
from lce_convert.flatbuffer.writer import write

__all__ = [
    "Editor",
    "Emitter",
    "Encoding",
    "Model",
    "Operator",
    "Quantization",
    "Subgraph",
    "Tensor",
    "Weight",
    "edit",
    "read",
    "store_as_int8",
    "store_palettes",
    "store_sparingly",
    "table",
    "write",
]
