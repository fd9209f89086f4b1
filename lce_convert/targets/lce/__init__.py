"""Larq Compute Engine 0.16, with any of its kernels. Its files also run on ours."""

from lce_convert.targets.lce.convolutions import RefusedGroups, WrongZeroPadding
from lce_convert.targets.lce.moving_tensors import MovingInputs, UnpinnableInputs
from lce_convert.targets.lce.versions import OldVersions
from lce_convert.targets.lstm_state import OverwrittenLstmState
from lce_convert.targets.target import Target

FAULTS = (
    WrongZeroPadding(),
    RefusedGroups(),
    UnpinnableInputs(),
    OldVersions(),
    OverwrittenLstmState(),
    MovingInputs(),
)
TARGET = Target(("lce", "arm"), "LiteRT with our kernels, or Larq Compute Engine", FAULTS)
