"""The runtimes that a file can be made for. A new one is a module, and a line here."""

from dataclasses import replace

from lce_convert.common.text import choose_from
from lce_convert.errors import UsageError
from lce_convert.targets import builtin, delegate, lce, litert, xcore
from lce_convert.targets.target import Target

_ALL = (lce.TARGET, delegate.TARGET, litert.TARGET, builtin.TARGET, xcore.TARGET)
TARGETS = {name: target for target in _ALL for name in target.names}
# Only binary layers have a use for LCE, which refuses the ops that make other models fast.
DEFAULT = replace(
    lce.TARGET,
    without_binary_layers=replace(lce.TARGET, has_hybrid_layers=True, has_dense_scales=True),
)


def target_named(name: str | None, *, in_c: bool = False) -> Target:
    if name is not None and name not in TARGETS:
        raise UsageError(f"There is no target {name!r}. {choose_from(str(name), TARGETS)}")
    if not in_c:
        return TARGETS[name] if name else DEFAULT
    target = TARGETS[name or "delegate"]
    # The C computes a hybrid layer in float.
    return replace(target, has_hybrid_layers=False) if target.has_binary_ops else target
