"""Larq Compute Engine 0.16, with any of its kernels. Its files also run on ours."""

from lce_convert.targets import common_workarounds
from lce_convert.targets.lce.convolutions import RefusedGroups, WrongZeroPadding
from lce_convert.targets.lce.deep_filters import DeepFilters
from lce_convert.targets.lce.moving_tensors import MovingInputs, UnpinnableInputs
from lce_convert.targets.lce.negative_zero import NegativeZero
from lce_convert.targets.lce.tensor_table import MovingTensorTable
from lce_convert.targets.lce.versions import OldVersions
from lce_convert.targets.target import LOOPS, ZERO_PADDED_BITS, Target

WORKAROUNDS = (
    WrongZeroPadding(),
    RefusedGroups(),
    DeepFilters(),
    UnpinnableInputs(),
    NegativeZero(),
    *common_workarounds.WORKAROUNDS,
    OldVersions(),
    MovingInputs(),
    MovingTensorTable(),
)
LACKS = frozenset((LOOPS, ZERO_PADDED_BITS))
TARGET = Target(
    ("lce", "arm"), "LiteRT with our kernels, or Larq Compute Engine", WORKAROUNDS, LACKS
)
