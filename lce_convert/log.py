"""What a pass has to say. The report is built from it."""

from dataclasses import dataclass, field

STAYS_FLOAT = "binary, but computed in float: "  # how such a reason for declining starts


@dataclass(frozen=True)
class Decline:
    """A rewrite that did not happen, and why."""

    pass_name: str
    layer: str
    reason: str


@dataclass(frozen=True)
class Loss:
    """A weight that is now stored approximately. `error` is relative, root mean square."""

    pass_name: str
    layer: str
    bytes_before: int
    bytes_after: int
    error: float


@dataclass
class Log:
    """The record of one pass."""

    pass_name: str
    was_requested: bool = False  # by name, and so worth a warning if it does nothing
    changes: dict[str, int] = field(default_factory=dict)
    declines: list[Decline] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def changed(self, what: str) -> None:
        self.changes[what] = self.changes.get(what, 0) + 1

    def declined(self, layer: str, reason: str) -> None:
        decline = Decline(self.pass_name, layer, reason)
        if decline not in self.declines:
            self.declines.append(decline)

    def approximated(self, layer: str, bytes_before: int, bytes_after: int, error: float) -> None:
        self.losses.append(Loss(self.pass_name, layer, bytes_before, bytes_after, error))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
