"""The runtimes that a file can be made for. A new one is a module, and a line here."""

from lce_convert.common.text import choose_from
from lce_convert.errors import UsageError
from lce_convert.targets import builtin, delegate, lce, litert, xcore
from lce_convert.targets.target import Target

_ALL = (lce.TARGET, delegate.TARGET, litert.TARGET, builtin.TARGET, xcore.TARGET)
TARGETS = {name: target for target in _ALL for name in target.names}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"There is no target {name!r}. {choose_from(str(name), TARGETS)}")
    return TARGETS[name]
