"""Settle the sizes that a file leaves open, by calling it with every tensor exposed."""

import contextlib
from dataclasses import replace

from lce_convert.common.arrays import Array, Shape
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model, Subgraph, Tensor
from lce_convert.loading.options import LoadOptions
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.timing import made_up
from lce_convert.targets.sizing import deciding_operands

_BATCHES = (1, 2, 5)  # a size that is the same for these does not follow the batch
_MOST_FOLDED = 256  # elements


def resize(model: Model, options: LoadOptions) -> bool:
    """Settle a file's sizes, and return whether an input changed. Without flags none does."""
    names = {x: name for s in model.signatures.values() for name, x in s.inputs.items()}
    shapes = {x: x.dims for x in names}
    if options.batch_size or options.input_shapes or options.fixed_for:
        fixing = replace(options, fixed_for=options.fixed_for or "resizing a .tflite")
        shapes = fixing.settle(shapes, names)
    is_changed = any(shape != x.dims for x, shape in shapes.items())
    for key, signature in model.signatures.items():
        # A computed reshape makes a converter lose sizes that only seem to be open.
        is_vague = any(any(t.resizable) for t in signature.subgraph.tensors())
        if is_changed or options.fixed_for:
            _measure(model, key, shapes)
        elif is_vague and not any(any(x.resizable) for x in signature.inputs.values()):
            with contextlib.suppress(InterpreterError):
                _measure(model, key, shapes)
    return is_changed


def _measure(model: Model, key: str, shapes: dict[Tensor, Shape]) -> None:
    own = model.signatures[key]
    tapped = model.copy()
    twins = dict(
        zip(tapped.signatures[key].subgraph.tensors(), own.subgraph.tensors(), strict=True)
    )
    settled = _sized_by_shapes(own.subgraph)
    taps = tapped.signatures[key].expose({twin for twin, t in twins.items() if t in settled})
    runner = Runner(tapped, Switches(xnnpack=False), isolated=True)
    has_open_size = any(None in shapes[x] for x in own.inputs.values())
    batches = _BATCHES if has_open_size else (1,)
    results = []
    for batch in batches:
        sized = {
            name: replace(x, shape=tuple(size or batch for size in shapes[x]))
            for name, x in own.inputs.items()
        }
        outputs = runner.run(key, {name: made_up(x) for name, x in sized.items()})
        results.append({twins[twin]: outputs[name].shape for name, twin in taps.items()})
    for tensor, shape in results[0].items():
        varying = (i for i in range(len(shape)) if any(r[tensor][i] != shape[i] for r in results))
        tensor.shape = shape
        tensor.resizable = tuple(varying)
    if not has_open_size:
        _fold_sizes(
            model, own.subgraph, {twins[twin]: outputs[name] for name, twin in taps.items()}
        )


def _fold_sizes(model: Model, subgraph: Subgraph, values: dict[Tensor, Array]) -> None:
    """Make constants of all that is computed from fixed shapes, by whatever ops."""
    known: set[Tensor] = set()
    for op in subgraph.operators:
        others = [x for x in op.operands if x not in known]
        are_known = len(others) < len(op.operands) and all(x.is_constant for x in others)
        is_small = all(y in values and values[y].size <= _MOST_FOLDED for y in op.outputs)
        if is_small and (op.code == "SHAPE" or (are_known and not op.is_custom)):
            known.update(y for y in op.outputs if y not in subgraph.outputs and y.size)
    subgraph.operators = [
        op for op in subgraph.operators if not (op.outputs and known.issuperset(op.outputs))
    ]
    known.difference_update(subgraph.writers())
    model.substitute(subgraph, {y: Tensor.of(values[y], y.quantization) for y in known})


def _sized_by_shapes(subgraph: Subgraph) -> set[Tensor]:
    """The tensors whose size does not depend on what the inputs hold."""
    varying = set(subgraph.inputs)
    unsettled: set[Tensor] = set()
    for op in subgraph.operators:
        deciding = deciding_operands(op)
        if (
            deciding is None
            or varying.intersection(deciding)
            or unsettled.intersection(op.operands)
        ):
            unsettled.update(op.outputs)
        if op.code == "READ_VARIABLE" or (op.code != "SHAPE" and varying.intersection(op.operands)):
            varying.update(op.outputs)
    tensors = (*subgraph.inputs, *subgraph.writers())
    return {t for t in tensors if t not in unsettled and t.dtype != "resource"}
