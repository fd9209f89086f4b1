"""From `Bsign` and TensorFlow's ops to bit-packed kernels.

The stages run in this order because thresholds must be solved from the ops as the user wrote
them. Once a batch norm is folded into a multiplier and a bias, its exact ties are lost.
"""

from lce_convert.graph import Pass
from lce_convert.targets.lowering.binary_layers import LowerLayers
from lce_convert.targets.lowering.canonical import Canonicalize
from lce_convert.targets.lowering.casts import WholeNumbersInFloat
from lce_convert.targets.lowering.custom_ops import EmitCustomOps
from lce_convert.targets.lowering.flips import AbsorbFlips
from lce_convert.targets.lowering.legal import Legalize
from lce_convert.targets.lowering.low_bit_layers import FindLowBitLayers
from lce_convert.targets.lowering.outputs import FuseOutputs
from lce_convert.targets.lowering.packing import KeepPacked, MaterializeFlips, PackInputs
from lce_convert.targets.lowering.products import CanonicalizeProducts, ScaleAfterwards
from lce_convert.targets.lowering.results import PackResults
from lce_convert.targets.lowering.sign_products import PackSignProducts
from lce_convert.targets.lowering.steps import LowerSteps
from lce_convert.targets.lowering.thresholds import PushThresholds
from lce_convert.targets.lowering.ties import KeepTies
from lce_convert.targets.lowering.transposed import SplitPhases
from lce_convert.targets.target import Target

# The file is right without these, only larger or slower.
OPTIMIZATIONS = (PushThresholds, FuseOutputs, AbsorbFlips, KeepPacked)


def lowering(target: Target, *, packed_outputs: bool = False) -> list[Pass]:
    stages: list[Pass] = [
        WholeNumbersInFloat(),
        Canonicalize(target.most_steps),
        CanonicalizeProducts(target.most_steps),
    ]
    if target.multiplies_codes:
        stages.append(ScaleAfterwards())
    if target.multiplies_signs:
        stages.append(PackSignProducts())
    stages += [
        SplitPhases(target.most_steps),
        FindLowBitLayers(target),
        LowerLayers(target),
        PushThresholds(target),
        FuseOutputs(),
        AbsorbFlips(),
        KeepTies(),
        Legalize(),
        *target.workarounds,
        LowerSteps(),
    ]
    if target.has_binary_ops:  # any other emits its layers in the file, with LiteRT's own ops
        stages += [PackInputs(), PackResults(packed_outputs), KeepPacked(target), EmitCustomOps()]
    return [*stages, MaterializeFlips(target)]
