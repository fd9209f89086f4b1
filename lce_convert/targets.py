"""The runtimes that a file can be made for."""

from dataclasses import dataclass

from lce_convert.errors import UsageError
from lce_convert.text import choose_from


@dataclass(frozen=True)
class Target:
    name: str
    binary_ops: bool = True  # else they are expanded to builtin ones at the end
    zero_padding: bool = True  # LceBconv2d pads SAME with zeros
    binary_pooling: bool = True
    bitwise_xor: bool = True


_LCE = Target("lce")
TARGETS = {
    "lce": _LCE,
    "arm": _LCE,
    "xcore": Target("xcore", zero_padding=False, binary_pooling=False, bitwise_xor=False),
    "builtin": Target("builtin", binary_ops=False),
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"There is no target {name!r}. {choose_from(str(name), TARGETS)}")
    return TARGETS[name]
