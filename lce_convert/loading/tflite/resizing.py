"""Fix the sizes that a file leaves open, where the user asks for that."""

from lce_convert.common.arrays import Shape
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Model, Subgraph, Tensor
from lce_convert.flatbuffer.model import Signature
from lce_convert.loading.options import DYNAMIC, LoadOptions
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.timing import made_up

# How large their results are depends on the values, and not only on the shapes.
_SIZED_BY_VALUES = ("WHERE", "UNIQUE", "SEGMENT_SUM", "WHILE", "IF", "RANGE")


def resize(model: Model, options: LoadOptions) -> bool:
    """Whether anything changed. Without flags a file keeps its shapes, open or not."""
    if options.batch_size is None and not options.input_shapes:
        return False
    names = {x: name for s in model.signatures.values() for name, x in s.inputs.items()}
    shapes = options.settle({x: x.dims for x in names}, names)
    if all(shape == x.dims for x, shape in shapes.items()):
        return False
    if options.batch_size == DYNAMIC:
        raise UsageError(
            "Some sizes of a .tflite cannot be fixed while its batch stays open. "
            "Give --batch-size a number, or leave out --input-shape."
        )
    for key, signature in model.signatures.items():
        _measure(model, key, signature, shapes)
    return True


def _measure(model: Model, key: str, signature: Signature, shapes: dict[Tensor, Shape]) -> None:
    """By one call with every tensor exposed."""
    tapped, settled = model.copy(), _settled(signature.subgraph)
    twins = dict(zip(tapped.signatures[key].subgraph.tensors(), signature.subgraph.tensors()))  # noqa: B905
    taps = tapped.signatures[key].expose({twin for twin, t in twins.items() if t in settled})
    for x in signature.inputs.values():
        x.shape, x.resizable = tuple(filter(None, shapes[x])), ()
    inputs = {name: made_up(x) for name, x in signature.inputs.items()}
    results = Runner(tapped, Switches(xnnpack=False)).run(key, inputs)
    for name, twin in taps.items():
        twins[twin].shape, twins[twin].resizable = results[name].shape, ()


def _settled(subgraph: Subgraph) -> set[Tensor]:
    unsettled: set[Tensor] = set()
    for op in subgraph.operators:
        if op.is_custom or op.code in _SIZED_BY_VALUES or unsettled.intersection(op.operands):
            unsettled.update(op.outputs)
    return {t for t in subgraph.writers() if t not in unsettled and t.dtype != "resource"}
