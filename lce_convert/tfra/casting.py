"""`--format saved_model`: a copy of a SavedModel whose TFRA tables are float16.

Each op on a table gets a cast before or after it, so the rest of the model sees float32 as before.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.protos import Body, constants_behind, read_saved_model
from lce_convert.common import files
from lce_convert.common.arrays import Array, relative_error
from lce_convert.common.diagnostics import Log
from lce_convert.common.text import gist
from lce_convert.errors import ConversionError, ModelError
from lce_convert.tfra import exports

_FLOAT16 = tf.float16.as_datatype_enum
_TAKE_ROWS = ("Find", "FindWithExists", "Insert", "Accum")  # as their third input
_UNDERFLOW = 0.01  # a relative error far above float16's rounding
_CURE = "Convert to a .tflite, which keeps such values."
_STALE = (
    "saved_model.pb",
    "fingerprint.pb",
    "keras_metadata.pb",
    "variables.index",
    "variables.data-*",
)


def cast_saved_model(source: Path, output: Path, log: Log) -> int:
    """Write a copy of a SavedModel with float16 tables, and return its size."""
    proto = read_saved_model(source)
    entries: set[str] = set()
    stems: set[str] = set()
    for meta_graph in proto.meta_graphs:
        exports.refuse_other_tables(meta_graph.graph_def)
        loaders = exports.file_stems(meta_graph.graph_def)
        stems |= {stem for stem, node in loaders.items() if _is_cast(node)}
        entries |= _Caster(meta_graph, log).run()
    if not entries and not stems:
        none = "The model has no float32 TFRA table. Leave out --format for a .tflite."
        raise ConversionError(next((noted.cause for noted in log.diagnostics), none))
    with files.new_folder(output) as folder:
        shutil.copytree(
            source,
            folder,
            symlinks=True,
            ignore=shutil.ignore_patterns(*_STALE),
            dirs_exist_ok=True,
            copy_function=shutil.copyfile,
        )
        for path in (folder, *folder.rglob("*")):
            if path.is_dir() and not path.is_symlink():
                path.chmod(0o755)  # the source may be read-only
        (folder / "saved_model.pb").write_bytes(proto.SerializeToString())
        _rewrite_checkpoint(source, folder, entries, log)
        for stem in stems:
            for _, values in exports.table_files(folder, stem):
                _as_float16(stem, np.fromfile(values, np.float32), log).tofile(values)
        private.write_fingerprint(str(folder))
        return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


class _Caster:
    def __init__(self, meta_graph: Any, log: Log) -> None:
        self.meta_graph, self.log = meta_graph, log
        self.entries: set[str] = set()

    def run(self) -> set[str]:
        """Cast the ops on each table, and return the checkpoint entries that become float16."""
        for node in self.meta_graph.graph_def.node:
            if node.op == f"{exports.CUCKOO}OfTensors" and node.attr["key_dtype"].type == tf.int32:
                self.log.warn(
                    f"The table {node.name!r} stays float32: "
                    "TFRA has no float16 kernel for int32 keys. Use int64 keys."
                )
        for body in Body.each(self.meta_graph.graph_def):
            for node in [node for node in body.nodes if _is_cast(node)]:
                self._cast(body, node, node.op.removeprefix(exports.CUCKOO))
        return self.entries

    def _cast(self, body: Body, node: Any, kind: str) -> None:
        for name in set(node.attr) & {"value_dtype", "Tout", "Tvalues"}:
            node.attr[name].type = _FLOAT16
        if kind.startswith("Find"):
            for default in constants_behind(self.meta_graph.graph_def, body, node.input[2]):
                if default.dtype == np.float32:
                    _refuse_overflow(f"The default row of {node.name!r}", default)
        if kind in _TAKE_ROWS or (
            kind == "Import" and not self._restore_as_float16(body, node.input[2])
        ):
            node.input[2] = body.tensor(
                body.add("Cast", node, [node.input[2]], SrcT=tf.float32, DstT=tf.float16)
            )
        if kind.startswith("Find"):
            self._widen(body, node, body.tensor(node, 0, "values"))
        elif kind == "Export":
            self._save_as_float16(body, node, body.tensor(node, 1, "values"))

    def _widen(self, body: Body, near: Any, rows: str) -> None:
        body.reroute(
            rows, body.tensor(body.add("Cast", near, [rows], SrcT=tf.float16, DstT=tf.float32))
        )

    def _restore_as_float16(self, body: Body, rows: str) -> bool:
        """Have rows that come from a checkpoint read as they are now stored."""
        node = body.producer(rows)
        if node is None and "restore_fn" in body.function.signature.name:
            position = [arg.name for arg in body.function.signature.input_arg].index(rows)
            body.function.signature.input_arg[position].type = _FLOAT16
            self._retype_spec(body, "canonicalized_input_signature")
            return True
        if (
            node is not None
            and node.op == "Identity"
            and self._restore_as_float16(body, node.input[0])
        ):
            node.attr["T"].type = _FLOAT16
            return True
        if node is None or node.op != "RestoreV2":
            return False
        position = int(rows.rpartition(":")[2]) if ":" in rows else 0
        node.attr["dtypes"].list.type[position] = _FLOAT16
        self.entries.add(
            tf.make_ndarray(body.producer(node.input[1]).attr["value"].tensor)[position].decode()
        )
        return True

    def _save_as_float16(self, body: Body, near: Any, rows: str) -> None:
        """Let exported rows reach a checkpoint in float16, and widen them for any other reader."""
        readers, results = body.readers(rows), body.results(rows)
        is_saver = body.function is not None and "save_fn" in body.function.signature.name
        if any(node.op not in ("Identity", "SaveV2") for node, _ in readers) or (
            results and not is_saver
        ):
            self._widen(body, near, rows)
            return
        for node, index in readers:
            if node.op == "SaveV2":
                node.attr["dtypes"].list.type[index - 3] = _FLOAT16
            else:
                node.attr["T"].type = _FLOAT16
                self._save_as_float16(body, node, body.tensor(node))
        if results:
            for argument in body.function.signature.output_arg:
                if argument.name in results:
                    argument.type = _FLOAT16
                    self._retype_spec(body, "output_signature")

    def _retype_spec(self, body: Body, field: str) -> None:
        """Make the rows float16 in the object graph's description of a function."""
        # The rows are the only floats in that description.
        functions = self.meta_graph.object_graph_def.concrete_functions
        name = body.function.signature.name
        pending = [getattr(functions[name], field)] if name in functions else []
        while pending:
            value = pending.pop()
            if value.HasField("tensor_spec_value") and value.tensor_spec_value.dtype == tf.float32:
                value.tensor_spec_value.dtype = _FLOAT16
            pending += (*value.list_value.values, *value.tuple_value.values)
            pending += value.dict_value.fields.values()


def _is_cast(node: Any) -> bool:
    """Whether a node is an op on a float32 table that TFRA can also run in float16."""
    types = {name: attr.type for name, attr in node.attr.items()}
    keys = {types.get(name) for name in ("key_dtype", "Tin", "Tkeys")}
    values = {types.get(name) for name in ("value_dtype", "Tout", "Tvalues")}
    is_float = node.op.startswith(exports.CUCKOO) and tf.float32.as_datatype_enum in values
    return is_float and tf.int32.as_datatype_enum not in keys


def _rewrite_checkpoint(source: Path, folder: Path, entries: set[str], log: Log) -> None:
    try:
        reader = tf.train.load_checkpoint(str(source / "variables/variables"))
        dtypes = dict(sorted(reader.get_variable_to_dtype_map().items()))
        tensors = [
            _as_float16(_table_name(name), reader.get_tensor(name), log)
            if name in entries
            else tf.constant(reader.get_tensor(name), dtype)
            for name, dtype in dtypes.items()
        ]
    except (tf.errors.OpError, ValueError) as error:
        cause = f"Cannot read the checkpoint in {str(source)!r}: {gist(error)}."
        raise ModelError(f"{cause} {exports.AGAIN}") from error
    prefix = str(folder / "variables/variables")
    names = list(dtypes)
    slices = [""] * len(dtypes)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)


def _table_name(entry: str) -> str:
    return entry.rpartition("tables_of_")[2].partition("/.ATTRIBUTES")[0].removesuffix("-values")


def _as_float16(table: str, rows: Array, log: Log) -> Array:
    _refuse_overflow(f"The table {table!r}", rows)
    narrowed = rows.astype(np.float16)
    error = relative_error(narrowed, rows)
    if error > _UNDERFLOW:
        log.warn(f"The table {table!r} underflows float16, with an error of {error:.0%}. {_CURE}")
    log.changed("cast table")
    log.approximated(table, rows.nbytes, narrowed.nbytes, error)
    return narrowed


def _refuse_overflow(what: str, values: Array) -> None:
    if np.abs(values).max(initial=0) > np.finfo(np.float16).max:
        raise ConversionError(f"{what} has values beyond float16. {_CURE}")
