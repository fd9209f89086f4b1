"""Tell a fault in generated C from its rounding, which is TFLite Micro's and not LiteRT's.

Small differences add up from layer to layer. So the file is cut at each rounded tensor, and LiteRT
runs every piece on the inputs that the C computed.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.errors import VerificationError
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.emitter import signs_in
from lce_convert.flatbuffer.integers import rounds_its_input
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.runner import Runner

_STEPS = 2  # by which an integer may differ
_DRIFT = 8  # the same after the many steps of an LSTM
_HYBRID = 0.05  # of the largest value, since LiteRT rounds such a layer's input and C does not
_MOST_FLIPPED = 0.02  # of the elements in a typical call, where floats are rounded or compared
_CURE = "That is a fault in lce-convert. Leave out --format c."


def check_pieces(model: Model, calls: Sequence[Arrays]) -> None:
    """`calls` are inputs as the file takes them."""
    tapped, pieces = model.copy(), model.copy()
    tapped.signatures, pieces.signatures = tapped.entry_points(), pieces.entry_points()
    (key, signature), (_, cut) = (next(iter(m.signatures.items())) for m in (tapped, pieces))
    signature.expose(_rounded(signature.subgraph))
    writers = _rounded(cut.subgraph)
    taps = cut.expose(writers)
    fed = {y: replace(y) for y in taps.values()}
    for op in cut.subgraph.operators:
        op.inputs = [x and fed.get(x, x) for x in op.inputs]
    cut.inputs |= {name: fed[y] for name, y in taps.items()}
    cut.subgraph.inputs += fed.values()
    on_litert = Runner(pieces, Switches(xnnpack=False), isolated=True)
    as_written, in_c, shares = Runner(model, IN_C), Runner(tapped, IN_C), defaultdict(list)
    for inputs in calls:
        got = in_c.run(key, inputs)
        if any(
            y.tobytes() != got[name].tobytes() for name, y in as_written.run(key, inputs).items()
        ):
            raise VerificationError(f"The C changes its outputs when it keeps fewer rows. {_CURE}")
        want = on_litert.run(key, inputs | {name: got[name] for name in taps})
        for name, y in taps.items():
            shares[y].append(_share_wrong(got[name], want[name], writers[y]))
    has_signs = bool(signs_in(cut.subgraph))
    for y, found in shares.items():
        may_flip = has_signs or any(t.dtype == "float32" for t in (y, *writers[y].operands))
        if (share := statistics.median(found)) > _MOST_FLIPPED * may_flip:
            raise VerificationError(
                f"The C differs from the .tflite that it was made from, at {writers[y].code} of "
                f"layer {writers[y].layer!r}: {share:.1%} of its values are off by more than "
                f"rounding. {_CURE}"
            )


def _rounded(subgraph: Subgraph) -> dict[Tensor, Operator]:
    """The results are among them, so that no op goes unchecked."""
    return {
        y: op
        for y, op in subgraph.writers().items()
        if y in subgraph.outputs or rounds_its_input(op) or (y.quantization and not y.encoding)
    }


def _share_wrong(got: Array, want: Array, op: Operator) -> float:
    allowed = _DRIFT if "LSTM" in op.code else _STEPS
    if want.dtype.kind == "f":
        allowed = _HYBRID * np.abs(want).max(initial=0)
    is_right = np.abs(got.astype(np.float64) - want) <= allowed
    return float(np.mean(~is_right & np.isfinite(want))) if want.size else 0
