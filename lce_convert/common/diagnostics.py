"""What the stages have to say, as data. The report turns it into words."""

from dataclasses import dataclass, field
from enum import Enum


class Code(str, Enum):
    """The JSON report carries these, so a value never changes its meaning."""

    DECLINED = "declined"
    ROUNDED_SIGN = "rounded-sign"
    EXPANDED = "expanded"
    FLOAT_PRODUCT = "float-product"
    TOO_MANY_LEVELS = "too-many-levels"
    NO_INT8_FORM = "no-int8-form"
    SIGN_WITH_ZERO = "sign-with-zero"

    UNFUSED_SIGN = "unfused-sign"
    UNEVEN_INPUT = "uneven-input"
    UNKNOWN_SIZE = "unknown-size"
    NO_BINARY_KERNEL = "no-binary-kernel"
    IN_A_LOOP = "in-a-loop"
    VARYING_SIZE = "varying-size"
    UNKNOWN_SPELLING = "unknown-spelling"

    WARNING = "warning"
    GUESSED_CODE = "guessed-code"
    GUESSED_RANGE = "guessed-range"
    IDLE_PASS = "idle-pass"
    IDLE_FLAG = "idle-flag"
    UNPACKED_LAYERS = "unpacked-layers"
    NOT_VERIFIED = "not-verified"
    LARGE_LOSS = "large-loss"
    NOTHING_SHOWN = "nothing-shown"
    ACCURACY_FELL = "accuracy-fell"
    SEEDED_SEARCH = "seeded-search"
    NOTHING_GAINED = "nothing-gained"
    TARGET_REFUSES = "target-refuses"
    FLIPS_SPREAD = "flips-spread"
    OTHER_OUTPUTS = "other-outputs"
    STAGE_LEFT_OUT = "stage-left-out"


_CODES = list(Code)
# The codes come in three groups: declined rewrites, reasons why a layer stays float, warnings.
STAYS_FLOAT = frozenset(_CODES[_CODES.index(Code.UNFUSED_SIGN) : _CODES.index(Code.WARNING)])
NEED_FIXED_SIZES = frozenset({Code.UNKNOWN_SIZE, Code.VARYING_SIZE})
WARNINGS = frozenset(_CODES[_CODES.index(Code.WARNING) :])


@dataclass(frozen=True)
class Diagnostic:
    """A warning's cause and cure are sentences. Those of the others are clauses."""

    code: Code
    pass_name: str
    layer: str
    cause: str
    cure: str = ""

    @property
    def text(self) -> str:
        return (" " if self.code in WARNINGS else "; ").join(filter(None, (self.cause, self.cure)))

    @property
    def reason(self) -> str:
        """Why a rewrite was declined, in the words of reports up to version 3."""
        return (
            f"binary, but computed in float: {self.text}" if self.code in STAYS_FLOAT else self.text
        )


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
    changes: dict[str, int] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)

    def changed(self, what: str) -> None:
        self.changes[what] = self.changes.get(what, 0) + 1

    def note(self, code: Code, cause: str, cure: str = "", *, layer: str = "") -> None:
        if (noted := Diagnostic(code, self.pass_name, layer, cause, cure)) not in self.diagnostics:
            self.diagnostics.append(noted)

    def declined(self, layer: str, reason: str) -> None:
        self.note(Code.DECLINED, reason, layer=layer)

    def warn(self, message: str) -> None:
        self.note(Code.WARNING, message)

    def approximated(self, layer: str, bytes_before: int, bytes_after: int, error: float) -> None:
        self.losses.append(Loss(self.pass_name, layer, bytes_before, bytes_after, error))
