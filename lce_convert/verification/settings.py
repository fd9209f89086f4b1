"""The ways to run a file that verification tries: each runtime, with and without XNNPACK."""

import math

from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.decoders import palette_layers
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.on_lce import OnLce
from lce_convert.runtime.runner import choose
from lce_convert.targets.delegate import is_barred_from_lce
from lce_convert.targets.obstacles import xnnpack_refuses

# The multiply-adds of each for the ordinary calls, and as many for the hard ones.
_AFFORDABLE = {"indirect": 6e9, "default": 3e9, "reference": 1e9, "builtin": 3e9}
_AFFORDABLE_IN_BLOCKS = 2e7  # for one call without XNNPACK, which is a thousand times slower
_COPY = 16  # what a weight costs in each call, if it is read from a variable


def settings_for(model: Model) -> list[Switches]:
    """The one that `Interpreter` would choose comes first."""
    _, fastest = choose(model, Switches())
    kernels = [*OnLce.kernels(model, Switches())]
    if kernels and OnLce.suits_reference(model) and calls_worth_making(model, "reference") > 1:
        kernels.append("reference")
    # XNNPACK only matters to the float ops, so LCE's kernels can take turns with it. LCE's own
    # leaves hybrid layers alone, so that they round unlike the source on either setting.
    takes_turns = not any(map(is_hybrid, model.operators()))
    on_lce = [Switches(1, kernel == "indirect" and takes_turns, kernel) for kernel in kernels]
    listed = [Switches(1, True, fastest), Switches(1, False, fastest), *on_lce]
    if palette_layers(model) and not (lce.is_used(model) or is_barred_from_lce(model)):
        listed.append(Switches(1, False, "builtin"))  # which runs the decoding ops
    if _work_in_blocks(model) > _AFFORDABLE_IN_BLOCKS:
        listed = [x for x in listed if x.xnnpack]
    return [x for x in dict.fromkeys(listed) if not (x.xnnpack and xnnpack_refuses(model))]


def calls_worth_making(model: Model, kernel: str | None) -> float:
    convs = (op for op in model.operators() if op.code == lce.CONV)
    work = sum(math.prod(op.output.shape[:-1]) * op.input(1).size * 32 for op in convs)
    kept = ((op, w) for op in palette_layers(model) for w in op.operands if w.encoding)
    work += sum((_COPY + math.prod(op.output.shape[:-1])) * w.size for op, w in kept)
    return _AFFORDABLE.get(kernel or "", math.inf) / max(work, 1)


def _work_in_blocks(model: Model) -> int:
    layers = (op for op in model.operators() if is_hybrid(op) and op.input(1).parts)
    return sum(math.prod(op.output.shape[:-1]) * op.input(1).size for op in layers)


def describe(switches: Switches) -> str:
    kernel = switches.kernel
    if switches == IN_C:
        return "the generated C, compiled for this machine"
    where = f"LCE's {kernel} kernel" if kernel in OnLce.KERNELS else "LiteRT"
    if kernel not in (*OnLce.KERNELS, "builtin", None):
        where = f"our {kernel} kernels"
    return f"{where} {'with' if switches.xnnpack else 'without'} XNNPACK"
