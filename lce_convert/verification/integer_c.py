"""Hold generated C that computes in integers against TFLite Micro's arithmetic.

The file is cut at each rounded tensor, and every piece is computed from the inputs that the C
gave it. So a float that rounds the other way cannot spread, and an error names its op.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.errors import VerificationError
from lce_convert.firmware.fixed_point import zero_of
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor, lce
from lce_convert.flatbuffer.integers import rounds_its_input
from lce_convert.flatbuffer.quantization import QuantizationKind, kind_of, real_values
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.runner import Runner
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.verification import micro_arithmetic

WHERE = "the generated C, op by op against TFLite Micro's arithmetic"

_HYBRID = 0.05  # of the largest value, since LiteRT rounds such a layer's input and C does not
_MOST_FLIPPED = 0.02  # of the elements in a typical call, where floats are rounded or compared
_CURE = "That is a fault in lce-convert. Leave out --format c."


def check_pieces(model: Model, calls: Sequence[Arrays]) -> None:
    """`calls` are inputs as the file takes them."""
    tapped, pieces = model.copy(), _Pieces(model)
    tapped.signatures = tapped.entry_points()
    ((key, signature),) = tapped.signatures.items()
    signature.expose(_rounded(signature.subgraph))
    as_written, in_c, shares = Runner(model, IN_C), Runner(tapped, IN_C), defaultdict(list)
    for inputs in calls:
        got, plain = in_c.run(key, inputs), as_written.run(key, inputs)
        if any(y.tobytes() != got[name].tobytes() for name, y in plain.items()):
            raise VerificationError(f"The C changes its outputs when it keeps fewer rows. {_CURE}")
        for name, want in pieces.run(inputs, got).items():
            shares[name].append(_share_wrong(got[name], want, pieces.writers[name]))
    for name, found in shares.items():
        op, share = pieces.writers[name], statistics.median(found)
        if share > (_MOST_FLIPPED if pieces.has_signs or not _is_in_integers(op) else 0):
            raise VerificationError(
                f"The C differs from the .tflite that it was made from, at {op.code} of layer "
                f"{op.layer!r}: {share:.1%} of its values are not TFLite Micro's. {_CURE}"
            )


class _Pieces:
    """The file with an input in place of each rounded tensor, on LiteRT's reference kernels."""

    def __init__(self, model: Model) -> None:
        model = model.copy()
        model.signatures = model.entry_points()
        ((self.key, signature),) = model.signatures.items()
        subgraph, rounded = signature.subgraph, _rounded(signature.subgraph)
        self.has_signs = any(op.code in (lce.QUANTIZE, "FLOOR") for op in subgraph.operators)
        taps = signature.expose(rounded)
        self.writers = {name: replace(rounded[y]) for name, y in taps.items()}
        self.names = {tensor: name for name, tensor in (signature.inputs | taps).items()}
        self.states: dict[Tensor, Array] = {}
        fed = {y: replace(y) for y in taps.values()}
        for op in subgraph.operators:
            op.inputs = [x and fed.get(x, x) for x in op.inputs]
        signature.inputs |= {name: fed[y] for name, y in taps.items()}
        subgraph.inputs += fed.values()
        expand_binary_ops(model)
        for op in model.operators():
            op.version = 1  # the reference kernels are registered for fewer versions than they run
            op.inputs = [x and _without_blocks(x) for x in op.inputs]
        switches = Switches(xnnpack=False, kernel="builtin", reference_kernels=True)
        self.runner = Runner(model, switches, isolated=True)

    def run(self, inputs: Arrays, in_c: Arrays) -> Arrays:
        """What each rounded tensor should be, given those that the C computed before it."""
        given = inputs | {name: in_c[name] for name in self.writers}
        results = self.runner.run(self.key, given)
        for name, op in self.writers.items():
            if micro_arithmetic.is_covered(op) and op.input(0) in self.names:
                results[name] = self._as_micro(op, given[self.names[op.input(0)]], results)
        return {name: results[name] for name in self.writers}

    def _as_micro(self, op: Operator, x: Array, results: Arrays) -> Array:
        if op.code == "FULLY_CONNECTED":
            return micro_arithmetic.dense(op, x)
        state = op.input(micro_arithmetic.HIDDEN), op.input(micro_arithmetic.CELL)
        before = (
            results[self.names[t]]
            if t in self.names
            else self.states.get(t, np.full(t.shape, zero_of(t)))
            for t in state
        )
        y, *after = micro_arithmetic.lstm(op, x, *before)
        self.states.update(zip(state, after, strict=True))
        return y


def _without_blocks(tensor: Tensor) -> Tensor:
    """Blockwise weights as floats, since no reference kernel reads them."""
    is_blockwise = tensor.is_constant and kind_of(tensor) is QuantizationKind.BLOCKWISE
    return Tensor.of(real_values(tensor)) if is_blockwise else tensor


def _rounded(subgraph: Subgraph) -> dict[Tensor, Operator]:
    """The tensors that are compared. The results are among them, so that no op goes unchecked."""
    return {
        y: op
        for y, op in subgraph.writers().items()
        if y in subgraph.outputs or rounds_its_input(op) or (y.quantization and not y.encoding)
    }


def _is_in_integers(op: Operator) -> bool:
    return not any(tensor.dtype == "float32" for tensor in (*op.outputs, *op.operands))


def _share_wrong(got: Array, want: Array, op: Operator) -> float:
    if want.dtype.kind == "f":
        allowed = _HYBRID * np.abs(want).max(initial=0)
    else:
        allowed = 0 if micro_arithmetic.is_exact(op) else 1
    is_right = np.abs(got.astype(np.float64) - want) <= allowed
    return float(np.mean(~is_right & np.isfinite(want))) if want.size else 0
