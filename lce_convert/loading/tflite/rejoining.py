"""Put the carried ops back around what became of the lifted ones."""

import itertools
from collections import Counter
from collections.abc import Iterator

from lce_convert.common.diagnostics import Code, Log
from lce_convert.flatbuffer import Model, Operator, Tensor, lce
from lce_convert.flatbuffer.layers import name_layers
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.flatbuffer.weights import has_binary_kernel
from lce_convert.loading.tflite.lifting import Cut
from lce_convert.targets.delegate import is_barred_from_lce

# These count tensors or ops by their places.
_STALE = ("OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata")


def rejoin(source: Model, cuts: dict[str, Cut], converted: Model | None, log: Log) -> Model:
    """Join the carried ops to `converted`, which has each signature that had an op to lift."""
    model = source.copy()
    model.forget_origin()
    model.metadata = {k: v for k, v in source.metadata.items() if k not in _STALE}
    if _STALE[0] in source.metadata:
        cause = "The file's offline memory plan fits its old tensors only, so it is left out."
        log.note(Code.WARNING, cause, "Plan the new file again.")
    if not converted:
        return model
    for key, part in converted.signatures.items():
        cut, old, new = cuts[key], source.signatures[key], model.signatures[key]
        twins = dict(zip(old.subgraph.tensors(), new.subgraph.tensors(), strict=True))
        pairs = zip(old.subgraph.operators, new.subgraph.operators, strict=True)
        carried = [twin for op, twin in pairs if op in cut.carried]
        successors = {part.inputs[name]: twins[x] for name, x in cut.inputs.items()}
        successors |= {twins[y]: part.outputs[name] for name, y in cut.outputs.items()}
        new.subgraph.operators = [*part.subgraph.operators, *carried]
        model.substitute(new.subgraph, successors)
        new.subgraph.operators = list(_in_order(part.subgraph.operators, carried))
    model.oldest_runtime = max(model.oldest_runtime, converted.oldest_runtime)
    return model


def restore_names(source: Model, model: Model) -> None:
    """Give inputs and outputs their tensors' old names, by which a program may find them."""
    for key, old in source.signatures.items():
        new = model.signatures[key]
        new.subgraph.name = old.subgraph.name
        for tensor, earlier in zip(_outputs_and_inputs(new), _outputs_and_inputs(old), strict=True):
            tensor.name = earlier.name


def has_no_more(old: Model, new: Model) -> bool:
    """Whether the old file has all that the new one has for its target."""
    if _types(new) != _types(old) or _binary_ops(new) != _binary_ops(old):
        return False
    if not lce.is_used(old):
        return True
    has_more_workarounds = len([*new.operators()]) > len([*old.operators()])
    return not has_more_workarounds and not _only_new_suits_lce(old, new)


def has_unpacked(old: Model, new: Model) -> bool:
    """Whether the new file has more binary kernels in floats, and the old could take its place."""
    if not lce.is_used(old) or _types(new) != _types(old) or _only_new_suits_lce(old, new):
        return False
    return _unpacked_weights(new) > _unpacked_weights(old)


def for_finishing(original: Model) -> Model:
    """A copy of a source file that keeps its ops, ready for the last phase."""
    model = original.copy()
    name_layers(model)
    model.signatures = model.entry_points()
    model.metadata = {k: v for k, v in model.metadata.items() if k not in _STALE}
    return model


def _only_new_suits_lce(old: Model, new: Model) -> bool:
    return is_barred_from_lce(old) and not is_barred_from_lce(new)


def _unpacked_weights(model: Model) -> int:
    return sum(op.input(1).size for op in model.operators() if has_binary_kernel(op))


def _outputs_and_inputs(signature: SignatureDef) -> list[Tensor]:
    return [*signature.subgraph.outputs, *signature.subgraph.inputs]


def _types(model: Model) -> list[str]:
    return [
        t.dtype
        for signature in model.entry_points().values()
        for t in _outputs_and_inputs(signature)
    ]


def _binary_ops(model: Model) -> Counter[str]:
    return Counter(op.code for op in model.operators() if op.code in lce.OPS)


def _in_order(lifted: list[Operator], carried: list[Operator]) -> Iterator[Operator]:
    """All ops, each after its inputs. Carried ones keep their order, as they may have effects."""
    unwritten = {y for op in (*lifted, *carried) for y in op.outputs}
    for last in itertools.chain(carried, [None]):
        waiting = []
        for op in lifted:
            if unwritten.isdisjoint(op.operands):
                unwritten.difference_update(op.outputs)
                yield op
            else:
                waiting.append(op)
        lifted = waiting
        if last:
            unwritten.difference_update(last.outputs)
            yield last
    yield from lifted  # a pass has made a cycle, which validation names
