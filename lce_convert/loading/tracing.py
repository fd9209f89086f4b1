"""Trace Keras models and TensorFlow functions."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from lce_convert.bridge import private, private_keras
from lce_convert.bridge.kernels import as_array, shape_of
from lce_convert.bridge.traced import Arrays, Serialized, node_name
from lce_convert.common.arrays import Array
from lce_convert.common.text import gist
from lce_convert.common.walks import walk
from lce_convert.errors import LARQ_CLASH, ModelError, UsageError
from lce_convert.loading.file_access import refuse_file_access
from lce_convert.loading.options import LoadOptions
from lce_convert.loading.source import Source

DEFAULT_KEY = "serving_default"
_NOT_DENSE = (
    "A .tflite takes no sparse or ragged input. Take a dense one and use tf.sparse.from_dense."
)


@dataclass
class _Entry:
    """A function of flat, named inputs."""

    call: Callable[..., Any]
    specs: dict[str, tf.TensorSpec]
    output_names: Sequence[str] = ()


def trace(model: Any, options: LoadOptions) -> Source:
    if not tf.executing_eagerly():
        raise UsageError("Converting needs eager execution. Save a SavedModel and convert that.")
    if private_keras.major_version(model) is None:
        return _trace(_function_entries(model, options), options, frozenset())
    _check_keras(model)
    with private_keras.computing_in_float32(model):
        return _trace({DEFAULT_KEY: _keras_entry(model, options)}, options, _layer_names(model))


def _check_keras(model: Any) -> None:
    if private_keras.major_version(model) == 3:
        if any(type(x).__module__.startswith("larq.") for x in private_keras.all_layers(model)):
            raise ModelError(LARQ_CLASH)
        if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
            raise ModelError(
                f"Keras runs on {backend}. Set KERAS_BACKEND=tensorflow, or convert a saved file."
            )


def _layer_names(model: Any) -> frozenset[str]:
    """The names of the layers that a user would name, which leaves out quantizers and cells."""
    is_model = private_keras.major_version
    layers = walk([model], lambda layer: layer.layers if is_model(layer) else [])
    return frozenset(layer.name for layer in layers if not is_model(layer))


def _keras_entry(model: Any, options: LoadOptions) -> _Entry:
    structure = private_keras.input_structure(model)
    if structure is None:
        structure = _subclass_inputs(model, options)
    inputs = tf.nest.flatten(structure)
    if any(
        getattr(x, "sparse", False) or not _is_dense(getattr(x, "type_spec", x)) for x in inputs
    ):
        raise ModelError(_NOT_DENSE)
    own_names = getattr(model, "input_names", None) or [getattr(x, "name", None) for x in inputs]
    names = _flat_names(structure, own_names, "input")
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in zip(names, inputs, strict=True)}

    def call(*tensors: tf.Tensor) -> Any:
        return model(tf.nest.pack_sequence_as(structure, tensors), training=False)

    is_sequential = type(model).__name__ == "Sequential" and model.layers
    last = [model.layers[-1].name] if is_sequential else ()
    return _Entry(call, specs, getattr(model, "output_names", None) or last)


def _is_dense(spec: Any) -> bool:
    return not isinstance(spec, tf.SparseTensorSpec | tf.RaggedTensorSpec)


def _subclass_inputs(model: Any, options: LoadOptions) -> Any:
    """What the model was called with, or else what the user says it takes."""
    if signature := getattr(model.call, "input_signature", None):
        return signature[0]
    if hasattr(model, "save_spec") and (saved := model.save_spec()):
        return saved[0][0]
    given = {
        name or "input_0": tf.TensorSpec(options.given_shape(name), getattr(x, "dtype", "float32"))
        for name, x in options.input_shapes.items()
    }
    built = (model.get_build_config() or {}).get("input_shape") if model.built else None
    if given and isinstance(built, dict):
        return given
    if given:
        specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in given.items()]
        return specs if len(specs) > 1 else specs[0]
    if built is None:
        raise ModelError(
            "The model's inputs are not known. Call it once, or give --input-shape NAME=SIZES."
        )
    return _specs_from_shapes(built)


def _specs_from_shapes(shapes: Any) -> Any:
    """Float specs for the shapes that Keras 3 remembers, since it forgets their types."""
    if isinstance(shapes, dict):
        return {key: _specs_from_shapes(shape) for key, shape in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return tf.TensorSpec([None, *shapes[1:]])
    return [_specs_from_shapes(shape) for shape in shapes]


def _function_entries(model: Any, options: LoadOptions) -> dict[str, _Entry]:
    functions = getattr(model, "signatures", model)
    if not isinstance(functions, Mapping):
        listed = list(functions) if isinstance(functions, list | tuple) else [functions]
        names = [getattr(getattr(f, "graph", f), "name", "f") for f in listed]
        keys = [DEFAULT_KEY] if len(listed) == 1 else names
        functions = dict(zip(_distinct(keys), listed, strict=True))
    if not functions:
        raise UsageError("There is no function to convert. Give at least one.")
    chosen = [key for key in options.signatures if key in functions] or functions
    return {key: _function_entry(functions[key]) for key in chosen}


def _function_entry(function: Any) -> _Entry:
    if getattr(function, "input_signature", None) is not None:
        function = function.get_concrete_function()
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        raise UsageError(
            f"Cannot convert a {type(function).__name__}. "
            "Give a path, a Keras model, the bytes of a .tflite, "
            "or what get_concrete_function() returns."
        )
    signature = function.structured_input_signature
    leaves = tf.nest.flatten(signature)
    if not all(map(_is_dense, leaves)):
        raise ModelError(_NOT_DENSE)
    specs = [leaf for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
    names = _distinct(
        [spec.name or x.op.name for spec, x in zip(specs, function.inputs, strict=False)]
    )

    def call(*tensors: tf.Tensor) -> Any:
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, tf.TensorSpec) else leaf for leaf in leaves]
        args, kwargs = tf.nest.pack_sequence_as(signature, filled)
        return function(*args, **kwargs)

    return _Entry(call, dict(zip(names, specs, strict=True)))


def _flat_names(structure: Any, own: Sequence[str | None], stem: str) -> list[str]:
    """A name for each leaf: its dict key, or else the model's name for it, or else a number."""
    count = len(tf.nest.flatten(structure))
    if isinstance(structure, Mapping):
        keys = [str(key) for key in sorted(structure) for _ in tf.nest.flatten(structure[key])]
        return _distinct(keys)
    return _distinct(
        [(own[i] if len(own) == count else None) or f"{stem}_{i}" for i in range(count)]
    )


def _distinct(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _trace(entries: dict[str, _Entry], options: LoadOptions, layer_names: frozenset[str]) -> Source:
    declared = {
        (key, n): shape_of(s.shape) for key, e in entries.items() for n, s in e.specs.items()
    }
    shapes = options.settle(declared, {pair: pair[1] for pair in declared})
    serialized = Serialized(tf.compat.v1.GraphDef(), {}, {})
    state = _EagerState()
    functions = {}
    for number, (key, entry) in enumerate(entries.items()):
        specs = [tf.TensorSpec(shapes[key, name], spec.dtype) for name, spec in entry.specs.items()]
        try:
            function = functions[key] = _concrete(entry.call, specs)
        except ModelError as error:
            if options.fixed_for or all(spec.shape.is_fully_defined() for spec in specs):
                raise
            purpose = f"calling it ({gist(error.__cause__ or error).rstrip('.')})"
            return _trace(entries, replace(options, fixed_for=purpose), layer_names)
        prefix = f"PartitionedCall_{number}/" if len(entries) > 1 else ""
        rename = _merge(serialized, state, function, prefix)
        names = _flat_names(function.structured_outputs, entry.output_names, "output")
        tensors = tf.nest.flatten(function.structured_outputs)
        if not tensors or not all(isinstance(y, tf.Tensor) for y in tensors):
            raise ModelError(
                "A .tflite returns dense tensors only. "
                "Return tf.sparse.to_dense(y), or y.to_tensor()."
            )
        serialized.inputs[key] = {
            n: rename(x.op.name) for n, x in zip(entry.specs, function.inputs, strict=False)
        }
        serialized.outputs[key] = {
            n: rename(y.name) for n, y in zip(names, function.outputs, strict=True)
        }
    refuse_file_access(serialized)

    def call(key: str, inputs: Arrays) -> Arrays:
        with private.without_rewriting_arithmetic():
            results = functions[key](*(tf.constant(inputs[n]) for n in serialized.inputs[key]))
        return dict(
            zip(serialized.outputs[key], map(as_array, tf.nest.flatten(results)), strict=True)
        )

    return Source(serialized, state, layer_names, call=call)


def _concrete(call: Callable[..., Any], specs: list[tf.TensorSpec]) -> Any:
    try:
        try:
            # AutoGraph takes longer than all the rest of a conversion, and few models need it.
            return tf.function(call, autograph=False).get_concrete_function(*specs)
        except (TypeError, tf.errors.OperatorNotAllowedInGraphError):
            return tf.function(call).get_concrete_function(*specs)
    except Exception as error:
        shapes = ", ".join(str(spec.shape) for spec in specs)
        raise ModelError(
            f"The model cannot be called on inputs of shape {shapes}: {gist(error)}. "
            "Check --input-shape and --batch-size, and that it runs inside a tf.function."
        ) from error


def _merge(
    serialized: Serialized, state: "_EagerState", function: Any, prefix: str
) -> Callable[[str], str]:
    """Add the function's graph to the others. What they both capture becomes one node."""
    shared = {}
    for tensor, placeholder in function.graph.captures:
        name = state.names.setdefault(id(tensor), prefix + placeholder.op.name)
        shared[placeholder.op.name] = name
        if tensor.dtype == tf.resource:
            state.handles[name] = tensor
        else:
            serialized.weights[name] = as_array(tensor)
    state.variables.update({id(v.handle): v for v in function.graph.variables})

    def rename(tensor: str) -> str:
        name = node_name(tensor)
        return tensor.replace(name, shared.get(name, prefix + name), 1)

    graph_def = function.graph.as_graph_def(add_shapes=True)
    merged = serialized.graph_def
    if prefix:
        for node in graph_def.node:
            node.name = rename(node.name)
            node.input[:] = [rename(tensor) for tensor in node.input]
    present = {node.name for node in merged.node}
    present |= {f.signature.name for f in merged.library.function}
    merged.node.extend(node for node in graph_def.node if node.name not in present)
    merged.library.function.extend(
        f for f in graph_def.library.function if f.signature.name not in present
    )
    merged.versions.CopyFrom(graph_def.versions)
    return rename


class _EagerState:
    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.handles: dict[str, tf.Tensor] = {}
        self.variables: dict[int, tf.Variable] = {}

    def variable(self, node: str) -> Array | None:
        variable = self.variables.get(id(self.handles.get(node)))
        if variable is None:
            return None
        # Larq's and Keras's variable classes would quantize or cast on reading.
        return as_array(tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype))

    def table(self, node: str, key_dtype: str, value_dtype: str) -> tuple[Array, Array]:
        keys, values = tf.raw_ops.LookupTableExportV2(
            table_handle=self.handles[node], Tkeys=key_dtype, Tvalues=value_dtype
        )
        return as_array(keys), as_array(values)
