"""Load TFRA's dynamic embeddings without TFRA, by giving its ops the names of TensorFlow's own."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.protos import Body, all_nodes, functions_called
from lce_convert.bridge.traced import node_name
from lce_convert.common.arrays import Array
from lce_convert.common.files import inside
from lce_convert.errors import ModelError
from lce_convert.tfra.freezing import TABLE

CUCKOO = "TFRA>CuckooHashTable"
AGAIN = "Copy the whole folder again."
FILES = "variables/TFRADynamicEmbedding"
_STOCK = {
    f"{CUCKOO}OfTensors": TABLE,
    f"{CUCKOO}Find": "LookupTableFindV2",
    f"{CUCKOO}FindWithExists": "LookupTableFindV2",
    f"{CUCKOO}Import": "LookupTableImportV2",
    f"{CUCKOO}Insert": "LookupTableInsertV2",
    f"{CUCKOO}Export": "LookupTableExportV2",
    f"{CUCKOO}Size": "LookupTableSizeV2",
    f"{CUCKOO}LoadFromFileSystem": "NoOp",  # `load_table_files` reads these
    f"{CUCKOO}Clear": "NoOp",  # only ever before a table is restored
    "TFRA>DynamicPartition": "DynamicPartition",
    "TFRA>DynamicStitch": "DynamicStitch",
    "TFRA>DynamicStitchFast": "DynamicStitch",
}
_RANK = re.compile(r"_rank\d+_size\d+$")


def refuse_other_tables(graph_def: Any) -> None:
    for node in all_nodes(graph_def):
        if node.op.startswith("TFRA>") and node.op.endswith("OfTensors") and node.op not in _STOCK:
            raise ModelError(
                f"The table {node.name!r} is a {node.op}, whose rows are not in the export. "
                "Copy them into a CuckooHashTable, and export that."
            )


def file_stems(graph_def: Any) -> dict[str, Any]:
    """The tables that FileSystemSaver wrote to raw files: each name, and the op that loads it."""
    stems = {}
    for body in Body.each(graph_def):
        for node in body.nodes:
            if node.op == f"{CUCKOO}LoadFromFileSystem":
                name = body.producer(node.input[2]).attr["value"].tensor.string_val[0].decode()
                stems[_RANK.sub("", name)] = node
    return stems


def table_files(folder: Path, stem: str) -> list[tuple[Path, Path]]:
    """The keys and the values that each worker wrote."""
    found = [
        p for p in sorted((folder / FILES).glob("*-keys")) if _RANK.sub("", p.name[:-5]) == stem
    ]
    return [
        (inside(folder, keys), inside(folder, keys.with_name(keys.name[:-4] + "values")))
        for keys in found
    ]


def use_stock_ops(graph_def: Any) -> None:
    _skip_file_loading(graph_def)
    for node in graph_def.node:
        sizes = node.attr["shape"].shape.dim if node.op == "VarHandleOp" else ()
        if sizes and not sizes[0].size:  # a shadow variable is saved empty, and grows in each call
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(None).as_proto())
    for body in Body.each(graph_def):
        for node in [node for node in body.nodes if node.op in _STOCK]:
            if node.op.endswith("OfTensors") and node.attr["value_dtype"].type == tf.float16:
                raise ModelError(
                    f"The table {node.name!r} is float16. "
                    "Convert the float32 export, with cast_tables."
                )
            exists = body.tensor(node, 1, "exists") if node.op.endswith("WithExists") else None
            node.op = _STOCK[node.op]
            known = {attr.name for attr in private.op_def(node.op).attr}
            for name in set(node.attr) - known:
                del node.attr[name]
            if node.op == "NoOp":
                node.input[:] = [name for name in node.input if name.startswith("^")]
            if exists:
                body.reroute(exists, _exists(body, node))


def refuse_remaining_ops(graph_def: Any) -> None:
    for node in all_nodes(graph_def):
        if node.op.startswith("TFRA>"):
            raise ModelError(
                f"The model uses {node.op} ({node.name!r}), which cannot be frozen. "
                "Export a signature that only looks rows up."
            )


def load_table_files(session: tf.compat.v1.Session, folder: Path, stems: set[str]) -> None:
    found = (op for op in session.graph.get_operations() if op.type == TABLE)
    tables = {op.name.replace("/", "_"): op for op in found}
    for stem in stems:
        table = tables.get(stem) or next(
            (op for op in tables.values() if op.name.endswith("/" + stem)), None
        )
        files = table_files(folder, stem)
        if table is None or not files:
            raise ModelError(f"The files of table {stem!r} are missing from {FILES}. {AGAIN}")
        for pair in files:
            arrays = read_table(
                *pair, table.get_attr("key_dtype"), table.get_attr("value_shape").dim[0].size
            )
            with session.graph.as_default():
                keys, values = (tf.compat.v1.placeholder(array.dtype) for array in arrays)
                insert = tf.raw_ops.LookupTableInsertV2(
                    table_handle=table.outputs[0], keys=keys, values=values
                )
            session.run(insert, dict(zip((keys, values), arrays, strict=True)))


def read_table(
    keys_file: Path, values_file: Path, key_dtype: tf.DType, width: int
) -> tuple[Array, Array]:
    try:
        keys = np.fromfile(keys_file, key_dtype.as_numpy_dtype)
        return keys, np.fromfile(values_file, np.float32).reshape(len(keys), width)
    except (OSError, ValueError) as error:
        cause = f"{values_file.name!r} is missing, truncated or not float32."
        raise ModelError(f"{cause} {AGAIN}") from error


def _skip_file_loading(graph_def: Any) -> None:
    """Remove the ops with which TFRA lists and reshards its files, which we read ourselves."""
    for body in Body.each(graph_def):
        branches = [
            node for node in body.nodes if node.op == "If" and _loads_files(node, graph_def)
        ]
        for node in branches:
            node.op = "IdentityN"
            del node.input[1:]
            node.ClearField("attr")
            node.attr["T"].list.type.append(tf.bool.as_datatype_enum)
        if branches:
            for node in body.nodes:
                if node.op == "MatchingFiles":
                    listed = body.tensor(node)
                    node.op = "Identity"
                    node.attr["T"].type = tf.string.as_datatype_enum
                    body.reroute(listed, body.tensor(node))


def _loads_files(node: Any, graph_def: Any) -> bool:
    called = functions_called([node], graph_def.library.function)
    return any(inner.op == f"{CUCKOO}LoadFromFileSystem" for f in called for inner in f.node_def)


def _exists(body: Body, find: Any) -> str:
    """Add ops that tell which keys a lookup finds, and return their result."""
    # A key exists if its row is the same under two different defaults.
    key, value = (tf.as_dtype(find.attr[name].type) for name in ("Tin", "Tout"))
    rows = []
    for filler in ("ZerosLike", "OnesLike"):
        default = body.tensor(body.add(filler, find, [find.input[2]], T=value))
        inputs = [*find.input[:2], default]
        rows.append(body.tensor(body.add("LookupTableFindV2", find, inputs, Tin=key, Tout=value)))
    # Only a function whose stateful nodes all lead to its end gets inlined.
    find.input.extend("^" + node_name(row) for row in rows)
    last = body.add("Const", find, [], dtype=tf.int32)
    last.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(-1))
    same = body.tensor(body.add("Equal", find, rows, T=value))
    return body.tensor(body.add("Any", find, [same, body.tensor(last)], Tidx=tf.int32))
