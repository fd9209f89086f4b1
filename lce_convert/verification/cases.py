"""A test case, what came of it, and the ways in which a comparison can fail."""

from dataclasses import dataclass

from lce_convert.bridge.traced import Arrays
from lce_convert.errors import VerificationError
from lce_convert.reference.protocol import Outputs


@dataclass(frozen=True, eq=False)
class TestCase:
    """A call of a signature. A model that keeps a state gets its test cases in order."""

    key: str
    inputs: Arrays
    wanted: Outputs  # as the source gives them
    description: str = ""  # of the inputs, if they only look for faults and count for no figure
    is_edge_case: bool = False
    resets_state: bool = False

    @property
    def is_ordinary(self) -> bool:
        return not self.description


@dataclass(frozen=True)
class Outcome:
    """How a file did on a test case that it has not failed."""

    case: TestCase
    got: Arrays
    want: Arrays
    error: float | None  # None if the file was only run, and not judged
    flips: int = 0  # of signs and other steps, where the source itself is unsure
    is_within_control: bool = False  # though beyond the tolerance


class UnverifiableError(VerificationError):
    """Nothing is known to be wrong, but the comparison cannot be made here."""


class MismatchError(VerificationError):
    """The file differs from the source by more than the source differs from itself."""

    def __init__(self, layers: list[str], detail: str, case: TestCase) -> None:
        where = f", first at layer {' or '.join(map(repr, layers[:3]))}" if layers else ""
        inputs = f"on {case.description}, " if case.description else ""
        super().__init__(f"The file differs from the source{where}: {inputs}{detail}.")
        self.case = case
