"""The phases of a conversion."""

from enum import IntEnum, auto


class Phase(IntEnum):
    """The phases of a conversion, in order. Each comment says what holds after that phase."""

    READ = auto()  # the graph is frozen, and computes what the source does
    REWRITE = auto()  # the passes have run, so a sign is a `Bsign`
    LOWER = auto()  # each low-bit layer is lowered for the target, and MLIR can take the graph
    CONVERT = auto()  # there is a file, with its activations in their final types
    EXPAND = auto()  # the file has only ops that its target runs, and its kernels are constants
    ENCODE = auto()  # the passes have given weights their encodings
    FINISH = auto()  # encodings are ops, the target's faults are avoided, and the names are final
