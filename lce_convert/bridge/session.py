"""Run a GraphDef on the CPU, and read the state that it has restored."""

from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.common.arrays import LARGE_WEIGHT, Array
from lce_convert.common.text import gist
from lce_convert.errors import ModelError


def open_session(graph_def: Any) -> tf.compat.v1.Session:
    # Shapes that were recorded for another batch size, and devices that are not here, must go.
    for node in graph_def.node:
        node.device = ""
        for name in ("_output_shapes", "_class"):
            if name in node.attr:
                del node.attr[name]
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(graph_def, name="")
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    options = config.graph_options.rewrite_options
    options.cpu_layout_conversion = options.NCHW_TO_NHWC  # most CPU kernels are channels-last only
    options.min_graph_nodes = -1
    options.optimizers.extend(["function", "layout"])  # the others regroup arithmetic
    return tf.compat.v1.Session(graph=graph, config=config)


class SessionState:
    def __init__(self, session: tf.compat.v1.Session) -> None:
        self.session = session
        self._contents: dict[str, Array] | None = None

    def variable(self, node: str) -> Array | None:
        if self._contents is None:  # all at once: each run of a session has a cost of its own
            with self.session.graph.as_default():
                self._contents = self._read_variables()
        return self._contents.get(node)

    def table(self, node: str, key_dtype: str, value_dtype: str) -> tuple[Array, Array]:
        with self.session.graph.as_default():
            handle = self.session.graph.get_operation_by_name(node).outputs[0]
            export = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype
            )
        contents = self._run(export._asdict())
        return contents["keys"], contents["values"]

    def _read_variables(self) -> dict[str, Array]:
        """The contents of each variable that has been initialized."""
        found = {op.name: _reader(op) for op in self.session.graph.get_operations()}
        readers = {name: reader for name, reader in found.items() if reader}
        is_set = self._run({name: reader[0] for name, reader in readers.items()})
        reads = {name: readers[name][1] for name in readers if is_set[name]}
        large = {name: self._share(read) for name, read in reads.items() if _is_large(read)}
        return large | self._run({name: read for name, read in reads.items() if name not in large})

    def _share(self, read: tf.Tensor) -> Array:
        """Read a variable into an array that shares its memory."""
        # A fetch is a copy unless nothing else holds the buffer. So take it, and lend it back.
        handle = read.op.inputs[0]
        with tf.control_dependencies([read]):
            emptied = tf.raw_ops.DestroyResourceOp(resource=handle)
        array = self._run({"value": read, "emptied": emptied})["value"]
        lent = tf.compat.v1.placeholder(read.dtype)
        self.session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=lent), {lent: array})
        return array

    def _run(self, fetches: dict[str, tf.Tensor]) -> dict[str, Array]:
        try:
            results = self.session.run(fetches) if fetches else {}
        except tf.errors.OpError as error:
            raise ModelError(
                f"Cannot read the model's weights: {gist(error)}. Export it again."
            ) from error
        return {name: np.asarray(result) for name, result in results.items()}


def _is_large(read: tf.Tensor) -> bool:
    is_float = read.op.type == "ReadVariableOp" and read.dtype == tf.float32
    return bool(is_float and (read.shape.num_elements() or 0) >= LARGE_WEIGHT)


def _reader(op: tf.Operation) -> tuple[tf.Tensor, tf.Tensor] | None:
    """The tensors that say whether a variable has a value, and what that value is."""
    if op.type in ("Variable", "VariableV2"):
        return tf.raw_ops.IsVariableInitialized(ref=op.outputs[0]), op.outputs[0]
    if op.type == "VarHandleOp":
        value = tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=op.get_attr("dtype"))
        return tf.raw_ops.VarIsInitializedOp(resource=op.outputs[0]), value
    return None
