"""Hand a graph to TensorFlow's MLIR converter, and take back a flatbuffer.

It goes as a SavedModel, which keeps signatures, tables and fused LSTMs. What MLIR does not know
(Bsign, LCE's ops) or must not touch (sealed constants) crosses it as one opaque op with a number.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
from flatbuffers import flexbuffers

from lce_convert import flatbuffer
from lce_convert.bridge import origins, private
from lce_convert.bridge.bodies import close_bodies
from lce_convert.bridge.error_function import GELU, ApproximateErf, FindGelu
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.neighbours import SealNeighbours
from lce_convert.bridge.open_shapes import SpellOutOpenShapes
from lce_convert.bridge.overflows import guard_overflows
from lce_convert.bridge.own_layers import (
    LAYERS,
    BypassLargeDense,
    BypassQuantizedLayers,
    emit_layer,
)
from lce_convert.bridge.preparations import AvoidMlirFaults, FoldConstants, is_fake_quant
from lce_convert.bridge.suppression import LowerSuppression
from lce_convert.common.files import scratch_folder
from lce_convert.common.text import gist, plain, size
from lce_convert.errors import ConversionError
from lce_convert.flatbuffer import (
    Editor,
    Model,
    Operator,
    Quantization,
    Tensor,
    edit,
    editing,
    lce,
    pseudo_ops,
    table,
)
from lce_convert.flatbuffer.model import listing
from lce_convert.flatbuffer.reader import LARGEST_FILE
from lce_convert.graph import Graph, Node, Pass, Value

OPAQUE = "LceConvertOpaque"
_ENSURE_SHAPE = ("EnsureShape", "FlexEnsureShape")
_OURS = (OPAQUE, "EnsureShape")
_TAKE_SIZES = ("Pad", "PadV2", "MirrorPad", "Tile", "Slice")
_READ_SHAPES = (lce.QUANTIZE, *LAYERS, *pseudo_ops.OPS)  # whose input's shape later stages need


@dataclass(frozen=True)
class Settings:
    flags: Mapping[str, Any] = field(default_factory=dict)  # the stock converter's
    float16: bool = False
    select_tf_ops: bool = False
    allow_custom_ops: bool = False


def preparations(settings: Settings) -> list[Pass]:
    """The rewrites that come just before MLIR."""
    passes = [
        BypassQuantizedLayers(),
        LowerSuppression(),
        FoldConstants(),
        FindGelu(),
        ApproximateErf(),
        AvoidMlirFaults(),
        SpellOutOpenShapes(),
        SealNeighbours(),
    ]
    # MLIR must see a kernel in order to store it in float16.
    return passes if settings.float16 else [*passes, BypassLargeDense()]


def convert(graph: Graph, settings: Settings) -> Model:
    """Convert a graph, which is used up by that."""
    flags = _flags(settings, any(map(is_fake_quant, graph.nodes())))
    _check_size(graph)
    hidden = _hide_from_mlir(graph)
    model, nodes = _converted(graph, flags, hidden)
    origins.name_layers(model, nodes)
    editing.apply(model, _take_shape, edit(OPAQUE)(partial(_reveal, hidden)))
    _restore_signatures(model, graph)
    model.forget_origin()
    if not settings.allow_custom_ops and (unknown := lce.unknown_ops(model)):
        cure = "Pass --select-tf-ops for TensorFlow's kernel, or --allow-custom-ops for yours."
        if settings.select_tf_ops:
            cure = "Not even Select TF ops have it; pass --allow-custom-ops if you have a kernel."
        raise ConversionError(f"LiteRT has no builtin op for {listing(unknown)}. {cure}")
    return model


def _converted(graph: Graph, flags: dict[str, Any], hidden: list[Node]) -> tuple[Model, list[Node]]:
    """Run MLIR. If one of its fusions breaks the graph, fence off the ops that it names."""
    fenced: set[Node] = set()
    _join_initializers(graph)
    while True:
        origins.number(nodes := graph.nodes())
        with scratch_folder() as folder:
            Path(folder, "saved_model.pb").write_bytes(_saved_model(graph).SerializeToString())
            try:
                return flatbuffer.read(
                    private.run_mlir(str(folder), [*graph.entry_points()], flags)
                ), nodes
            except private.MlirError as error:
                named = [n for n in origins.named_in(str(error), nodes) if n.op not in _OURS]
                if fenced.issuperset(named) or "'tfl." not in str(error):
                    raise ConversionError(_explain(error, graph, nodes)) from error
        for node in (node for node in named if node not in fenced):
            fenced.add(node)
            for index, x in enumerate(node.inputs):
                if not x.is_constant and x.dtype not in ("resource", "variant"):
                    fence = Node("Output", [x], {}, "", node.layer, [x])
                    graph.set_input(node, index, _shaped(graph, _opaque(graph, fence, hidden), x))


def _flags(settings: Settings, is_fake_quantized: bool) -> dict[str, Any]:
    select = [tf.lite.OpsSet.SELECT_TF_OPS] if settings.select_tf_ops else []
    ops_sets = {tf.lite.OpsSet.TFLITE_BUILTINS, *select}
    flags = {**settings.flags, "target_ops": ops_sets, "allow_custom_ops": True}
    if is_fake_quantized:
        return {**flags, "inference_type": tf.int8, "inference_input_type": tf.float32}
    halving = "post_training_quantize", "quantize_to_float16", "enable_mlir_dynamic_range_quantizer"
    return flags | dict.fromkeys(halving if settings.float16 else (), True)


def _check_size(graph: Graph) -> None:
    weights = [n.attrs["value"] for n in graph.nodes() if n.op in ("Const", "Sealed")]
    total = sum({id(array): array.nbytes for array in weights}.values())
    if total >= LARGEST_FILE:
        raise ConversionError(
            f"The weights take {size(total)}, and a .tflite holds 2 GiB. Binarize more layers, "
            "shrink tables with cast_tables, or split the model."
        )


def _hide_from_mlir(graph: Graph) -> list[Node]:
    hidden: list[Node] = []
    results = {y for s in graph.entry_points().values() for y in s.outputs.values()}
    for node in graph.nodes():
        if node in results:  # or the last op would lose its name, and so its layer
            graph.set_input(node, 0, _opaque(graph, node, hidden))
        elif node.op in ("Sealed", GELU, *LAYERS, *pseudo_ops.OPS, *lce.OPS) or _widens_halves(
            node
        ):
            if node.op in _READ_SHAPES and None in (x := node.inputs[0]).dims:
                graph.set_input(node, 0, _shaped(graph, x, x))  # MLIR may not even know its rank
            graph.replace(node.output, _shaped(graph, _opaque(graph, node, hidden), node.output))
        elif _forgets_fixed_sizes(node):
            readers = list(node.output.users)
            graph.replace(node.output, _shaped(graph, node.output, node.output), readers)
    return hidden


def _forgets_fixed_sizes(node: Node) -> bool:
    """MLIR takes all sizes for open if an op gets a few of them from a computed operand."""
    is_computed = node.op in _TAKE_SIZES and not all(x.is_constant for x in node.inputs[1:])
    is_joined = node.op == "Reshape" and node.inputs[1].op == "ConcatV2"
    has_joined_shape = is_joined and node.output.dims.count(None) > 1
    return (is_computed or has_joined_shape) and any(node.output.dims)


def _opaque(graph: Graph, node: Node, hidden: list[Node]) -> Value:
    hidden.append(node)
    attrs = {"id": len(hidden) - 1, "T": node.output.dtype, "Tin": [v.dtype for v in node.inputs]}
    return graph.node(OPAQUE, node.inputs, attrs, [(node.output.dtype, None)]).output


def _shaped(graph: Graph, x: Value, like: Value) -> Value:
    """The importer drops `_output_shapes`, but believes this op."""
    return graph.node("EnsureShape", [x], {"shape": like.shape}, [(like.dtype, like.shape)]).output


def _widens_halves(node: Node) -> bool:
    """MLIR would move a later gather in front of this cast, and then refuse to gather float16."""
    source = node.inputs[0] if node.op == "Cast" else None
    return source is not None and (source.op, source.dtype) == ("Bitcast", "float16")


def _join_initializers(graph: Graph) -> None:
    if graph.initializers:
        everything = graph.node("NoOp", [], {}, [])
        everything.after, everything.name = graph.initializers, "init"
        graph.initializers = [everything]


def _saved_model(graph: Graph) -> Any:
    serialized, names = to_serialized(graph, whole=True)
    close_bodies(serialized, graph.bodies)
    guard_overflows(serialized.graph_def)
    saved_model = private.SavedModel(saved_model_schema_version=1)
    meta_graph = saved_model.meta_graphs.add(graph_def=serialized.graph_def)
    meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
    for key, signature in graph.entry_points().items():
        definition = meta_graph.signature_def[key]
        for infos, nodes in (
            (definition.inputs, signature.inputs),
            (definition.outputs, signature.outputs),
        ):
            for position, node in enumerate(nodes.values()):
                info = infos[_slot(position)]
                info.name = f"{names[node]}:0"
                info.dtype = tf.as_dtype(node.output.dtype).as_datatype_enum
                info.tensor_shape.CopyFrom(tf.TensorShape(node.output.shape).as_proto())
    for name in serialized.initializers:
        meta_graph.signature_def[private.INIT_SIGNATURE].outputs[private.INIT_SIGNATURE].name = name
    return saved_model


def _slot(position: int) -> str:
    return f"slot{position}"


@edit(*_ENSURE_SHAPE)
def _take_shape(at: Editor, op: Operator) -> None:
    unshaped, shaped = op.input(0), op.output
    if not unshaped.is_constant and unshaped not in at.subgraph.inputs:
        unshaped.shape, unshaped.resizable = shaped.shape, shaped.resizable
    at.forward(shaped, unshaped)


def _reveal(hidden: list[Node], at: Editor, op: Operator) -> None:
    """Put back what `_hide_from_mlir` hid."""
    node = hidden[flexbuffers.Loads(op.custom_options)["id"]]
    at.layer = node.layer
    if node.op == "Output":
        at.forward(op.output, op.input(0))
    elif node.op == "Sealed":
        constant = Tensor.of(node.attrs["value"])
        at.forward(op.output, replace(constant, table_bits=node.attrs.get("table_bits", 0)))
    elif node.op in LAYERS:
        emit_layer(at, node, op)
    elif node.op == GELU:
        at.op(GELU, op.inputs, op.output, table("GeluOptions"))
    elif node.op == "Cast":
        at.op("CAST", op.inputs, op.output)
    elif node.op in pseudo_ops.OPS:
        options = node.attrs.get("layer")
        if node.op == pseudo_ops.ROUND_TO_INT8:
            options = Quantization((node.attrs["scale"],), (node.attrs["zero_point"],))
        at.keep(pseudo_ops.operator(node.op, op.input(0), op.output, node.layer, options))
    else:
        at.keep(lce.operator(node.op, op.inputs, op.output, node.attrs, node.layer))


def _restore_signatures(model: Model, graph: Graph) -> None:
    for key, wanted in graph.entry_points().items():
        signature = model.signatures[key]
        signature.inputs = {n: signature.inputs[_slot(i)] for i, n in enumerate(wanted.inputs)}
        signature.outputs = {n: signature.outputs[_slot(i)] for i, n in enumerate(wanted.outputs)}
    model.arrange(
        {key: (list(s.inputs), list(s.outputs)) for key, s in graph.entry_points().items()}
    )


def _explain(error: Exception, graph: Graph, nodes: list[Node]) -> str:
    origin = origins.origin_in(str(error), nodes)
    where = f" at layer {plain(origin.layer)!r}" if origin else ""
    cause = re.sub(r".*error: (loc\(.*\): )?", "", gist(error, limit=4000))[:300]
    cure = "Write that layer with other ops."
    if any(None in x.output.dims for s in graph.entry_points().values() for x in s.inputs.values()):
        cure = "Try a fixed --batch-size."
    elif graph.library.function:
        cure = "Try --select-tf-ops, or the Keras file in place of a SavedModel."
    return f"TensorFlow's converter failed{where}: {cause}. {cure} --debug shows the whole message."
