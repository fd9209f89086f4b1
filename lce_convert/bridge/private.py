"""Every private TensorFlow API that we use. They are the same from 2.16 to 2.22."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python import convert as lite
from tensorflow.python.eager import context
from tensorflow.python.framework import function_def_to_graph, op_def_registry
from tensorflow.python.grappler import item, tf_optimizer
from tensorflow.python.saved_model.fingerprinting_utils import write_fingerprint
from tensorflow.python.util.deprecation import silence as silence_deprecations

__all__ = ["MlirError", "SavedModel", "silence_deprecations", "write_fingerprint"]

MlirError = lite.ConverterError
INIT_SIGNATURE = "__saved_model_init_op"
# Grappler distrusts a Placeholder's shape. This op has the same attributes, and is believed.
_SHAPED_INPUT = "InfeedDequeue"

# Ops without a kernel must be stateful, or MLIR crashes trying to fold them.
_OUR_OPS = (
    """name: 'Bsign' is_stateful: true
       input_arg {name: 'x' type_attr: 'T'} output_arg {name: 'y' type: DT_FLOAT}
       attr {name: 'T' type: 'type'}""",
    """name: 'RoundToInt8' is_stateful: true
       input_arg {name: 'x' type: DT_FLOAT} output_arg {name: 'y' type: DT_FLOAT}
       attr {name: 'scale' type: 'float'} attr {name: 'zero_point' type: 'int'}""",
    """name: 'LceConvertOpaque' is_stateful: true
       input_arg {name: 'x' type_list_attr: 'Tin'} output_arg {name: 'y' type_attr: 'T'}
       attr {name: 'Tin' type: 'list(type)'} attr {name: 'T' type: 'type'}
       attr {name: 'id' type: 'int'}""",
)
if op_def_registry.get("LceConvertOpaque") is None:
    lite.register_custom_opdefs(list(_OUR_OPS))


_known: dict[str, Any] = {}


def op_def(op: str) -> Any:
    """The op's definition, or None if TensorFlow does not know it."""
    if _known.get(op) is None:  # the user may yet load it
        _known[op] = op_def_registry.get(op)
    return _known[op]


def run_grappler(graph_def: Any, keep: Iterable[str], optimizers: Iterable[str]) -> Any:
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(optimizers)
    options.min_graph_nodes = -1
    options.meta_optimizer_iterations = options.ONE
    result = tf_optimizer.OptimizeGraph(config, _meta_graph(graph_def, keep), verbose=False)
    _rename_ops(result, _SHAPED_INPUT, "Placeholder")
    return result


@contextlib.contextmanager
def without_rewriting_arithmetic() -> Iterator[None]:
    """Keep Grappler from regrouping sums and fusing batch norms in this thread's functions."""
    current = context.context()
    options, config = current.function_call_options, current.config
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping = rewrites.constant_folding = rewrites.arithmetic_optimization = rewrites.OFF
    current.function_call_options = context.FunctionCallOptions(config_proto=config)
    try:
        yield
    finally:
        current.function_call_options = options


def output_properties(graph_def: Any, keep: Iterable[str]) -> dict[str, list[Any]]:
    """The dtype and shape of each node's outputs."""
    return dict(item.Item(_meta_graph(graph_def, keep)).GetOpProperties())


def function_as_graph_def(function: Any) -> tuple[Any, dict[str, str]]:
    """A function's body with placeholders for arguments, and each tensor's name in it."""
    recorded = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else []
    shapes = [tf.TensorShape(shape) for shape in recorded] or None
    with tf.Graph().as_default():
        graph_def, names = function_def_to_graph.function_def_to_graph_def(function, shapes)
    return graph_def, names


def function_tensor(node: Any, index: int) -> str:
    """How a function names this output of a NodeDef."""
    for output in op_def(node.op).output_arg:
        count = node.attr[output.number_attr].i if output.number_attr else 1
        count = len(node.attr[output.type_list_attr].list.type) if output.type_list_attr else count
        if index < count:
            return f"{node.name}:{output.name}:{index}"
        index -= count
    raise IndexError(node.name)


def converter_flags(converter: tf.lite.TFLiteConverter) -> dict[str, Any]:
    """The stock converter's settings, as MLIR takes them."""
    variables = converter.experimental_enable_resource_variables
    return {**converter._get_base_converter_args(), "enable_tflite_resource_variables": variables}


def run_mlir(folder: str, signatures: list[str], flags: dict[str, Any]) -> bytes:
    source = {
        "saved_model_dir": folder,
        "saved_model_version": 1,
        "saved_model_tags": [tf.saved_model.SERVING],
        "saved_model_exported_names": signatures,
    }
    return bytes(lite.convert_saved_model(**{**flags, **source}))


def _meta_graph(graph_def: Any, keep: Iterable[str]) -> Any:
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)
    _rename_ops(meta_graph.graph_def, "Placeholder", _SHAPED_INPUT)
    return meta_graph


def _rename_ops(graph_def: Any, old: str, new: str) -> None:
    for node in graph_def.node:
        if node.op == old:
            node.op = new
            if "shape" not in node.attr:
                node.attr["shape"].shape.unknown_rank = True
