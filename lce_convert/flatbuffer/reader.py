"""Parse a .tflite, and refuse a damaged one before any runtime sees it."""

import io
import os
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.layers import without_tensor_number
from lce_convert.common.text import gist
from lce_convert.errors import ModelError
from lce_convert.flatbuffer import hints
from lce_convert.flatbuffer.model import (
    BITS,
    Model,
    Operator,
    Quantization,
    SignatureDef,
    Subgraph,
    Tensor,
    subgraph_references,
)
from lce_convert.flatbuffer.options import completed
from lce_convert.flatbuffer.schema import OP_NAMES, TYPE_NAMES, schema

IDENTIFIER = b"TFL3"
LARGEST_FILE = 1 << 31
FileOrContent = str | os.PathLike[str] | bytes | bytearray | memoryview

_MODEL_EXTRAS = ("description", "externalBufferGroups", "externalBuffers")
_TENSOR_EXTRAS = ("sparsity", "variantTensors", "externalBuffer")
_OPERATOR_EXTRAS = (
    "mutatingVariableInputs",
    "builtinOptions2Type",
    "builtinOptions2",
    "debugMetadataIndex",
)
_DAMAGE = (struct.error, ValueError, IndexError, KeyError, TypeError, AttributeError, OverflowError)


def content_of(source: FileOrContent) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    path = Path(source)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ModelError(
                f"{str(path)!r} is over 2 GiB, the limit of a .tflite. Check the path."
            )
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from error


def read(content: bytes) -> Model:
    """Constants are views of `content`, not copies."""
    if content[4:8] != IDENTIFIER:
        raise ModelError("This is not a .tflite file. Convert it first: lce-convert MODEL.")
    try:
        return _model(schema.ModelT.InitFromPackedBuf(content, 0), content)
    except _DAMAGE as error:
        raise ModelError(
            f"The .tflite file is truncated or damaged ({gist(error, 80)}). "
            "Copy or convert it again."
        ) from error


def _model(raw: Any, content: bytes) -> Model:
    buffers = [_buffer(buffer, content) for buffer in raw.buffers or []]
    tensors = [[_tensor(t, buffers) for t in graph.tensors or []] for graph in raw.subgraphs or []]
    subgraphs = [
        Subgraph(
            _text(graph.name),
            _pick(own, graph.inputs),
            _pick(own, graph.outputs),
            [_operator(op, raw.operatorCodes, own, content) for op in graph.operators or []],
            _extras(graph, ("debugMetadataIndex",)),
        )
        for graph, own in zip(raw.subgraphs or [], tensors, strict=True)
    ]
    for subgraph, graph, own in zip(subgraphs, raw.subgraphs or [], tensors, strict=True):
        for tensor, given in zip(own, graph.tensors or [], strict=True):
            details = vars(given.quantization.details) if "quantization" in tensor.extras else {}
            tensor.parts = {
                n: own[details[n]] for n in ("scales", "zeroPoints") if details.get(n, -1) >= 0
            }
        _note_layers(subgraph)
        subgraph.as_read = own, subgraph.tensors()
        subgraph.spare = len(own) - len(subgraph.as_read[1])
    signatures = {
        _text(s.signatureKey): SignatureDef(
            subgraphs[s.subgraphIndex],
            *(
                {_text(m.name): tensors[s.subgraphIndex][m.tensorIndex] for m in maps or []}
                for maps in (s.inputs, s.outputs)
            ),
        )
        for s in raw.signatureDefs or []
    }
    blobs = {_text(entry.name): buffers[entry.buffer] for entry in raw.metadata or []}
    metadata = {name: b"" if blob is None else blob.tobytes() for name, blob in blobs.items()}
    model = Model(subgraphs, signatures, metadata, _extras(raw, _MODEL_EXTRAS), _trailer(content))
    bodies = [i for operator in model.operators() for i in subgraph_references(operator).values()]
    if not subgraphs or not all(0 <= index < len(subgraphs) for index in bodies):
        raise ValueError("a subgraph is missing")
    hints.follow(model, tensors)
    return model


def _buffer(raw: Any, content: bytes) -> Array | None:
    if raw.offset > 1:
        return np.frombuffer(content, np.uint8, raw.size, raw.offset)
    return raw.data if raw.data is not None and len(raw.data) else None


def _tensor(raw: Any, buffers: list[Array | None]) -> Tensor:
    tensor = Tensor(TYPE_NAMES[raw.type], tuple(_list(raw.shape)), _text(raw.name))
    tensor.resizable = tuple(i for i, n in enumerate(_list(raw.shapeSignature)) if n < 0)
    tensor.data = buffers[raw.buffer] if raw.buffer else None
    tensor.is_variable = bool(raw.isVariable)
    tensor.extras = _extras(raw, _TENSOR_EXTRAS)
    if raw.hasRank and not tensor.shape:
        tensor.extras["hasRank"] = True  # a scalar, not a tensor of unknown rank
    if raw.quantization is not None and _list(raw.quantization.scale):
        scale, zero_point = _list(raw.quantization.scale), _list(raw.quantization.zeroPoint)
        axis = raw.quantization.quantizedDimension
        tensor.quantization = Quantization(tuple(scale), tuple(zero_point), axis)
    if raw.quantization is not None and raw.quantization.details is not None:
        tensor.extras["quantization"] = raw.quantization
    elif (
        raw.quantization is not None
        and len(_list(raw.quantization.min)) == len(_list(raw.quantization.max)) == 1
    ):
        tensor.range = *_list(raw.quantization.min), *_list(raw.quantization.max)
    if min(tensor.shape, default=0) < 0:
        raise ValueError("a tensor has a negative size")
    if tensor.is_constant and "sparsity" not in tensor.extras:
        if 8 * tensor.nbytes < tensor.size * _bits_of(tensor.dtype):
            raise ValueError("a weight is shorter than its shape")
    return tensor


def _bits_of(dtype: str) -> int:
    """The width of an element, or 0 where that varies or is not known."""
    is_plain = dtype in np.sctypeDict and dtype not in ("string", "uint4")
    return BITS.get(dtype) or (8 * np.dtype(dtype).itemsize if is_plain else 0)


def _operator(raw: Any, codes: list[Any], tensors: list[Tensor], content: bytes) -> Operator:
    code = codes[raw.opcodeIndex]
    name = OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
    start, length = raw.largeCustomOptionsOffset, raw.largeCustomOptionsSize
    custom_options = content[start : start + length] if length else bytes(_list(raw.customOptions))
    return Operator(
        _text(code.customCode) if name == "CUSTOM" else name,
        [None if index == -1 else _pick(tensors, [index])[0] for index in _list(raw.inputs)],
        _pick(tensors, raw.outputs),
        completed(name, raw.builtinOptions),
        code.version,
        custom_options if name == "CUSTOM" else None,
        _pick(tensors, raw.intermediates),
        _extras(raw, _OPERATOR_EXTRAS),
    )


def _note_layers(subgraph: Subgraph) -> None:
    """Give each op the name of its result, or else that of the op before. See `name_layers`."""
    layer = ""
    for op in (op for op in subgraph.operators if op.outputs):
        op.layer = layer = without_tensor_number(op.output.name) or layer


def _extras(raw: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """The named fields that this version of the schema has, unless they are at their default."""
    given, defaults = vars(raw), vars(type(raw)())
    return {n: given[n] for n in names if n in given and given[n] is not defaults[n]}


def _trailer(content: bytes) -> bytes:
    if not zipfile.is_zipfile(file := io.BytesIO(content)):
        return b""
    try:
        return content[min(entry.header_offset for entry in zipfile.ZipFile(file).infolist()) :]
    except (zipfile.BadZipFile, ValueError):  # some weights only look like the end of one
        return b""


def _pick(tensors: list[Tensor], indices: Any) -> list[Tensor]:
    if min(_list(indices), default=0) < 0:
        raise ValueError("a tensor is missing")
    return [tensors[index] for index in _list(indices)]


def _list(vector: Any) -> list[Any]:
    return [] if vector is None else list(np.asarray(vector).tolist())


def _text(raw: bytes | str | None) -> str:
    return raw.decode("utf-8", "replace") if isinstance(raw, bytes) else raw or ""
