"""Tell a fault in generated C from its rounding, which differs from LiteRT's in integer layers.

Small differences add up from layer to layer. So the file is cut at each rounded tensor, and every
piece gets the inputs that LiteRT computed.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.errors import VerificationError
from lce_convert.flatbuffer import Model, Operator, Tensor
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.runner import Runner

_STEPS = 2  # by which an integer may differ
_HYBRID = (
    0.05  # of the largest value. LiteRT rounds such a layer's input to 8 bits, and C does not.
)
_MOST_WRONG = 0.02  # of the elements in a typical call; a sign that flipped may cause a few


def check_pieces(model: Model, calls: Sequence[Arrays]) -> None:
    """`calls` are inputs as the file takes them."""
    tapped, pieces = model.copy(), model.copy()
    tapped.signatures, pieces.signatures = tapped.entry_points(), pieces.entry_points()
    (key, signature), (_, cut) = (next(iter(m.signatures.items())) for m in (tapped, pieces))
    signature.expose(_rounded(signature.subgraph.operators, signature.subgraph.outputs))
    writers = _rounded(cut.subgraph.operators, cut.subgraph.outputs)
    taps = cut.expose(writers)
    fed = {y: replace(y) for y in taps.values()}
    for op in cut.subgraph.operators:
        op.inputs = [x and fed.get(x, x) for x in op.inputs]
    cut.inputs |= {name: fed[y] for name, y in taps.items()}
    cut.subgraph.inputs += fed.values()
    on_litert = Runner(tapped, Switches(xnnpack=False), isolated=True)
    in_c, shares = Runner(pieces, IN_C), defaultdict(list)
    for inputs in calls:
        want = on_litert.run(key, inputs)
        got = in_c.run(key, inputs | {name: want[name] for name in taps})
        for name, y in taps.items():
            shares[y].append(_share_wrong(got[name], want[name]))
    for y, found in shares.items():
        if (share := statistics.median(found)) > _MOST_WRONG:
            raise VerificationError(
                f"The C differs from the .tflite that it was made from, at {writers[y].code} of "
                f"layer {writers[y].layer!r}: {share:.0%} of its values are off by more than "
                "rounding. That is a fault in lce-convert. Leave out --format c."
            )


def _rounded(operators: list[Operator], results: list[Tensor]) -> dict[Tensor, Operator]:
    """The results are among them, so that no op goes unchecked."""
    return {
        y: op
        for op in operators
        for y in op.outputs
        if y in results or is_hybrid(op) or (y.quantization and not y.is_matrix)
    }


def _share_wrong(got: Array, want: Array) -> float:
    allowed = _HYBRID * np.abs(want).max(initial=0) if want.dtype.kind == "f" else _STEPS
    is_right = np.abs(got.astype(np.float64) - want) <= allowed
    return float(np.mean(~is_right & np.isfinite(want))) if want.size else 0
