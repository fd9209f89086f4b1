"""The phases of a conversion."""

from enum import IntEnum, auto


class Phase(IntEnum):
    """The phases of a conversion, in order. Each comment says what holds after that phase."""

    READ = auto()  # the graph is frozen, and computes what the source does
    REWRITE = auto()  # the passes have run, so a sign is a `Bsign`
    LOWER = auto()  # each low-bit layer is lowered for the target, and MLIR can take the graph
    CONVERT = auto()  # there is a file, which still has pseudo-ops
    CALIBRATE = auto()  # each op's arithmetic is chosen, and int8 activations are rounded
    EXPAND = auto()  # the target has emitted its low-bit layers, and every kernel is a constant
    ENCODE = auto()  # the passes have given weights their encodings
    FINISH = auto()  # encodings and roundings are ops, faults are avoided, and names are final
