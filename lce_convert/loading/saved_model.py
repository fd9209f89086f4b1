"""Load a SavedModel of TF1 or TF2, as a graph in a session. No Python object is rebuilt."""

import json
import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.grappler import CALLS
from lce_convert.bridge.kernels import shape_of
from lce_convert.bridge.protos import callees, extract, reachable, read_saved_model
from lce_convert.bridge.session import SessionState, open_session
from lce_convert.bridge.traced import Arrays, Serialized, node_name
from lce_convert.common.files import inside, readable_by_tensorflow
from lce_convert.common.text import choose_from, gist
from lce_convert.errors import ModelError, UsageError
from lce_convert.loading.file_access import refuse_file_access, refuse_foreign_paths
from lce_convert.loading.options import DYNAMIC, LoadOptions
from lce_convert.loading.source import Source
from lce_convert.tfra import exports
from lce_convert.tfra.freezing import TABLE

_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def load(folder: Path, options: LoadOptions) -> Source:
    meta_graph = choose_meta_graph(read_saved_model(folder), options)
    graph_def = meta_graph.graph_def
    keras_config = _keras_config(folder)
    serialized = _with_signatures(meta_graph, keras_config, options)
    if (
        options.batch_size != DYNAMIC
        and not options.input_shapes
        and _takes_parts(meta_graph, serialized)
    ):
        raise ModelError(
            "The model has a ragged or sparse input, which a .tflite cannot take. Export it with a "
            "padded, dense one. Or pass --batch-size dynamic, and feed the input's parts."
        )
    _settle_inputs(meta_graph, serialized, options)
    exports.refuse_other_tables(graph_def)
    stems = set(exports.file_stems(graph_def))
    exports.use_stock_ops(graph_def)
    refuse_file_access(serialized)
    with readable_by_tensorflow(folder) as readable:
        state = _restore(meta_graph, serialized, folder, readable)
    exports.load_table_files(state.session, folder, stems)

    def call(key: str, inputs: Arrays) -> Arrays:
        feeds = {f"{node}:0": inputs[name] for name, node in serialized.inputs[key].items()}
        return dict(state.session.run(serialized.outputs[key], feeds))

    return Source(serialized, state, _layer_names(graph_def, keras_config), call=call)


def choose_meta_graph(saved_model: Any, options: LoadOptions) -> Any:
    graphs = {
        ",".join(sorted(graph.meta_info_def.tags)): graph for graph in saved_model.meta_graphs
    }
    wanted = ",".join(sorted(options.tags))
    if wanted not in graphs and len(graphs) != 1:
        raise ModelError(f"The SavedModel has no graph tagged {wanted!r}. Export it for serving.")
    return graphs.get(wanted) or saved_model.meta_graphs[0]


def _with_signatures(
    meta_graph: Any, keras_config: dict[str, Any], options: LoadOptions
) -> Serialized:
    """The graph with the inputs and outputs of each chosen signature, in the model's order."""
    serialized = Serialized(meta_graph.graph_def, {}, {})
    for key in _signature_keys(meta_graph, options):
        signature = meta_graph.signature_def[key]
        if any(not info.name for info in (*signature.inputs.values(), *signature.outputs.values())):
            raise ModelError(
                f"Signature {key!r} has a sparse or ragged tensor. Export it with dense ones."
            )
        tensors = {name: info.name for name, info in signature.inputs.items()}
        inputs = _in_call_order(meta_graph.graph_def, tensors)
        serialized.inputs[key] = {name: node_name(tensor) for name, tensor in inputs.items()}
        order = _order(signature.outputs, _listed(keras_config, "output_layers"))
        serialized.outputs[key] = {name: signature.outputs[name].name for name in order}
    return serialized


def _signature_keys(meta_graph: Any, options: LoadOptions) -> list[str]:
    """The signatures to convert. The default comes first, as a plain interpreter runs that one."""
    keys = [key for key in meta_graph.signature_def if not key.startswith("__")]
    keys.sort(key=lambda key: (key != "serving_default", key))
    if not keys:
        raise ModelError("The SavedModel has no signature. Export it with signatures={...}.")
    for key in options.signatures:
        if key not in keys:
            raise UsageError(f"There is no signature {key!r}. {choose_from(key, keys)}")
    if options.spares_memory and keys == ["serving_default", "serve"]:
        keys.pop()  # Keras 3 exports its one function under both names.
    return list(dict.fromkeys(options.signatures)) or keys


def _takes_parts(meta_graph: Any, serialized: Serialized) -> bool:
    """Whether the model has a ragged or sparse input, which its signature takes in parts."""
    # A signature lists the values and the indices of such an input as if each were a batch.
    described = meta_graph.object_graph_def.concrete_functions
    calls = reachable(meta_graph.graph_def, serialized.ends())
    wrappers = {name for node in calls if node.op in CALLS for name in callees(node)}
    functions = (f for f in meta_graph.graph_def.library.function if f.signature.name in wrappers)
    inner = [name for f in functions for node in f.node_def for name in callees(node)]
    specs = (described[name].canonicalized_input_signature for name in inner if name in described)
    return any(re.search("(RAGGED|SPARSE)_TENSOR_SPEC", str(spec)) for spec in specs)


def _settle_inputs(meta_graph: Any, serialized: Serialized, options: LoadOptions) -> None:
    """Make each input a placeholder of its final shape. TF1 lets any tensor be an input."""
    infos = {
        node: (name, meta_graph.signature_def[key].inputs[name])
        for key, inputs in serialized.inputs.items()
        for name, node in inputs.items()
    }
    declared = {
        node: shape_of(tf.TensorShape(info.tensor_shape)) for node, (_, info) in infos.items()
    }
    shapes = options.settle(declared, {node: name for node, (name, _) in infos.items()})
    for node in serialized.graph_def.node:
        if node.name in infos:
            name, info = infos[node.name]
            if not info.name.endswith(":0"):
                raise ModelError(
                    f"Input {name!r} is one of several outputs of an op. Feed a placeholder."
                )
            node.op = "Placeholder"
            node.ClearField("input")
            node.ClearField("attr")
            node.attr["dtype"].type = info.dtype
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(shapes[node.name]).as_proto())


def _restore(meta_graph: Any, serialized: Serialized, folder: Path, readable: Path) -> SessionState:
    feeds = _asset_paths(meta_graph, folder)
    collections = (meta_graph.collection_def[name] for name in _INIT_COLLECTIONS)
    steps = [node for collection in collections for node in collection.node_list.value]
    steps += [
        info.name for info in meta_graph.signature_def[private.INIT_SIGNATURE].outputs.values()
    ]
    saver = meta_graph.saver_def
    if saver.restore_op_name and (folder / "variables/variables.index").exists():
        steps.insert(0, saver.restore_op_name)
        feeds[saver.filename_tensor_name] = str(readable / "variables/variables")
    steps, fed = list(map(node_name, steps)), list(map(node_name, feeds))
    tables = [node.name for node in serialized.graph_def.node if node.op == TABLE]
    needed = extract(serialized.graph_def, [*serialized.ends(), *steps, *fed, *tables])
    exports.refuse_remaining_ops(needed)
    try:
        refuse_foreign_paths(needed, steps, fed)
        session = open_session(needed)
        for step in steps:
            session.run(step, feeds)
    except tf.errors.OpError as error:
        if "RestoreV2" in error.message:
            raise ModelError(
                f"Cannot restore {str(folder)!r}: its variables are truncated or damaged "
                f"({gist(error, 120)}). {exports.AGAIN}"
            ) from error
        is_op = "not registered" in error.message
        cure = "Pass --import with the module that provides it." if is_op else exports.AGAIN
        raise ModelError(f"Cannot restore {str(folder)!r}: {gist(error)}. {cure}") from error
    return SessionState(session)


def _asset_paths(meta_graph: Any, folder: Path) -> dict[str, str]:
    assets = list(meta_graph.asset_file_def)
    if not assets:  # TF1 keeps them in a collection.
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            assets.append(meta_graph.asset_file_def.add())
            packed.Unpack(assets[-1])
    return {a.tensor_info.name: str(inside(folder, folder / "assets" / a.filename)) for a in assets}


def _in_call_order(graph_def: Any, inputs: dict[str, str]) -> dict[str, str]:
    """The inputs in the order in which a signature hands them to the model."""
    # The signature itself forgets their order.
    names = {node_name(tensor): name for name, tensor in inputs.items()}
    functions = {function.signature.name: function for function in graph_def.library.function}
    order: list[str] = []
    for call in graph_def.node:
        if call.op in CALLS and names.keys() & set(call.input):
            wrapper = functions[call.attr["f"].func.name]
            outer = {
                arg.name: t for arg, t in zip(wrapper.signature.input_arg, call.input, strict=False)
            }
            passed = [
                outer.get(t) for node in wrapper.node_def if node.op in CALLS for t in node.input
            ]
            order = [names[tensor] for tensor in passed if tensor in names]
    return {name: inputs[name] for name in _order(inputs, order)}


def _order(names: Any, preferred: list[str]) -> list[str]:
    """The names in the preferred order, and otherwise with output_2 before output_10."""
    numbered = sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
    return list(dict.fromkeys([*(name for name in preferred if name in names), *numbered]))


def _keras_config(folder: Path) -> dict[str, Any]:
    """The Keras configuration of the whole model, or an empty one."""
    # It is the first JSON object in keras_metadata.pb.
    try:
        text = (folder / "keras_metadata.pb").read_bytes().decode("utf-8", "replace")
        return dict(json.JSONDecoder().raw_decode(text, text.index('{"'))[0]["config"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _listed(config: dict[str, Any], key: str) -> list[str]:
    return [leaf for leaf in tf.nest.flatten(config.get(key, [])) if isinstance(leaf, str)]


def _layer_names(graph_def: Any, keras_config: dict[str, Any]) -> frozenset[str]:
    names = (n.attr["shared_name"].s.decode() for n in graph_def.node if n.op == "VarHandleOp")
    owners = [name.split("/")[-2:-1] for name in names]
    configs = (layer["config"] for layer in keras_config.get("layers", []))
    listed = [config.get("name") for config in configs if "layers" not in config]
    return frozenset(filter(None, [*listed, *(name for owner in owners for name in owner)]))
