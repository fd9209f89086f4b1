"""Serialize a model compactly. Whatever is equal is stored once."""

import copy
import io
import pickle
import shutil
import struct
import zipfile
import zlib
from collections import defaultdict
from typing import Any

import flatbuffers
import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.text import gist, size
from lce_convert.errors import ConversionError, ModelError
from lce_convert.flatbuffer import decoders, hints
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.reader import IDENTIFIER, LARGEST_FILE
from lce_convert.flatbuffer.schema import schema, table

ALIGNMENT = 16
SCHEMA_VERSION = 3
_SMALL = 32  # bytes: a shape or a scalar, which needs no more alignment than its type


def write(model: Model) -> bytes:
    if decoders.encoded_constants(model):
        decoders.emit_decoders(model := model.copy())
    packer = _Packer()
    builder = _SharingBuilder(1 << 16)
    builder.Finish(packer.model(model).Pack(builder), IDENTIFIER)
    head = builder.Output()
    # The weights follow the tables, so that they are copied once and not with every regrowth.
    parts: list[Any] = [head]
    end = len(head)
    for blob in packer.blobs:
        gap = -(end + 4) % (
            ALIGNMENT if blob.data.size > _SMALL else 4 if blob.data.size % 8 else 8
        )
        field = len(head) - blob.field_from_end
        if end + gap + blob.data.size >= LARGEST_FILE - 2 * ALIGNMENT:
            total = size(sum(blob.data.size for blob in packer.blobs))
            raise ConversionError(
                f"The file would take {total}, and a .tflite holds 2 GiB. "
                "Shrink or split the model."
            )
        struct.pack_into("<I", head, field, end + gap - field)
        parts += [bytes(gap), struct.pack("<I", blob.data.size), blob.data.data]
        end += gap + 4 + blob.data.size
    # XNNPACK, and LCE on ARM, read up to 28 bytes past a weight's end.
    content = b"".join([*parts, bytes(2 * ALIGNMENT)])
    return _with_archive(content, model.trailer) if model.trailer else content


def _with_archive(content: bytes, archive: bytes) -> bytes:
    """A zip counts its offsets from the start of the whole file, so it is written anew."""
    file = io.BytesIO(content)
    file.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(file, "w") as new:
            new.comment = old.comment
            for entry in old.infolist():
                with old.open(entry) as source, new.open(copy.copy(entry), "w") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise ModelError(
            f"The zip archive at the end of the .tflite file cannot be read ({gist(error, 80)}). "
            "Copy the file again, or attach its labels again."
        ) from error
    return file.getvalue()


class _Blob:
    """A Buffer table whose data pointer is filled in afterwards."""

    def __init__(self, data: Array) -> None:
        self.data = data
        self.field_from_end = 0

    def Pack(self, builder: flatbuffers.Builder) -> int:  # noqa: N802 (the schema's protocol)
        builder.StartObject(1)
        builder.PrependUint32Slot(0, 1, 0)
        self.field_from_end = builder.Offset()
        return int(builder.EndObject())


class _Shared:
    """A table that is written once for all its equals."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def Pack(self, builder: "_SharingBuilder") -> int:  # noqa: N802
        key = type(self.table), pickle.dumps(vars(self.table))
        if key not in builder.seen:
            builder.seen[key] = self.table.Pack(builder)
        return builder.seen[key]


class _SharingBuilder(flatbuffers.Builder):
    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.seen: dict[Any, int] = {}

    def CreateString(self, text: str | bytes, *options: Any) -> int:  # noqa: N802
        if text not in self.seen:
            self.seen[text] = super().CreateString(text, *options)
        return self.seen[text]

    def CreateNumpyVector(self, array: Array) -> int:  # noqa: N802
        key = (array.dtype, array.tobytes())
        if key not in self.seen:
            self.seen[key] = super().CreateNumpyVector(array)
        return self.seen[key]


class _Packer:
    """Turns references into indices."""

    def __init__(self) -> None:
        self.blobs: list[_Blob] = []
        self.by_digest: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.codes: dict[tuple[str, bool, int], int] = {}
        self.indices: dict[Subgraph, dict[Tensor, int]] = {}

    def model(self, model: Model) -> Any:
        subgraphs = [self.subgraph(subgraph) for subgraph in model.subgraphs]
        signatures = [
            table(
                "SignatureDef",
                signatureKey=key,
                subgraphIndex=model.subgraphs.index(signature.subgraph),
                inputs=self.tensor_map(signature.subgraph, signature.inputs),
                outputs=self.tensor_map(signature.subgraph, signature.outputs),
            )
            for key, signature in model.signatures.items()
        ]
        hint = hints.hint(model, self.indices)
        metadata = [
            table("Metadata", name=name, buffer=self.buffer(np.frombuffer(blob, np.uint8)))
            for name, blob in (model.metadata | ({hints.NAME: hint} if hint else {})).items()
        ]
        return table(
            "Model",
            version=SCHEMA_VERSION,
            metadata=metadata or None,
            subgraphs=subgraphs,
            signatureDefs=signatures,
            operatorCodes=[_operator_code(*code) for code in self.codes],
            buffers=[table("Buffer"), *self.blobs],
            **{"description": "lce-convert", **model.extras},
        )

    def tensor_map(self, subgraph: Subgraph, tensors: dict[str, Tensor]) -> list[Any]:
        index = self.indices[subgraph]
        return [table("TensorMap", name=name, tensorIndex=index[t]) for name, t in tensors.items()]

    def subgraph(self, subgraph: Subgraph) -> Any:
        tensors = subgraph.tensors()
        if subgraph.as_read and subgraph.as_read[1] == tensors:
            tensors = subgraph.as_read[0]
        else:
            tensors += [Tensor("float32", (0,)) for _ in range(subgraph.spare)]
        index = self.indices[subgraph] = {t: i for i, t in enumerate(tensors)}
        return table(
            "SubGraph",
            name=subgraph.name,
            tensors=[_Shared(self.tensor(tensor, index)) for tensor in index],
            inputs=_indices(index, subgraph.inputs),
            outputs=_indices(index, subgraph.outputs),
            operators=[self.operator(operator, index) for operator in subgraph.operators],
            **subgraph.extras,
        )

    def tensor(self, tensor: Tensor, index: dict[Tensor, int]) -> Any:
        signature = [-1 if length is None else length for length in tensor.dims]
        return table(
            "Tensor",
            name=tensor.name or None,
            type=getattr(schema.TensorType, tensor.dtype.upper()),
            shape=np.array(tensor.shape, np.int32),
            shapeSignature=np.array(signature, np.int32) if tensor.resizable else None,
            buffer=self.buffer(tensor.data),
            isVariable=tensor.is_variable,
            **{**tensor.extras, "quantization": _quantization(tensor, index)},
        )

    def buffer(self, data: Array | None) -> int:
        if data is None or not data.size:
            return 0
        candidates = self.by_digest[data.size, zlib.crc32(data.data[:65536])]
        for number in candidates:
            if np.array_equal(self.blobs[number - 1].data, data):
                return number
        self.blobs.append(_Blob(data))
        candidates.append(len(self.blobs))
        return len(self.blobs)

    def operator(self, operator: Operator, index: dict[Tensor, int]) -> Any:
        code = (operator.code, operator.is_custom, operator.version)
        options, custom = None if operator.is_custom else operator.options, operator.custom_options
        kind = "NONE" if options is None else type(options).__name__.removesuffix("T")
        return table(
            "Operator",
            opcodeIndex=self.codes.setdefault(code, len(self.codes)),
            inputs=_indices(index, operator.inputs),
            outputs=_indices(index, operator.outputs),
            intermediates=_indices(index, operator.intermediates)
            if operator.intermediates
            else None,
            builtinOptionsType=getattr(schema.BuiltinOptions, kind),
            builtinOptions=options and _Shared(options),
            customOptions=np.frombuffer(custom, np.uint8) if custom else None,
            **operator.extras,
        )


def _indices(index: dict[Tensor, int], tensors: Any) -> Array:
    return np.array([-1 if tensor is None else index[tensor] for tensor in tensors], np.int32)


def _operator_code(name: str, is_custom: bool, version: int) -> Any:
    number = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name)
    return table(
        "OperatorCode",
        builtinCode=number,
        deprecatedBuiltinCode=min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        customCode=name if is_custom else None,
        version=version,
    )


def _quantization(tensor: Tensor, index: dict[Tensor, int]) -> Any:
    fields: dict[str, Any] = {}
    if given := tensor.extras.get("quantization"):
        fields = {**vars(given), "details": copy.copy(given.details)}
        vars(fields["details"]).update({name: index[t] for name, t in tensor.parts.items()})
    if tensor.quantization:
        fields["scale"] = np.array(tensor.quantization.scale, np.float32)
        fields["zeroPoint"] = np.array(tensor.quantization.zero_point, np.int64)
        fields["quantizedDimension"] = tensor.quantization.axis
    if tensor.range:
        fields["min"], fields["max"] = np.array(tensor.range, np.float32).reshape(2, 1)
    return table("QuantizationParameters", **fields) if fields else None
