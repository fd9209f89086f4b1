"""The calls that a comparison makes, what came of each, and the ways in which one can fail."""

from dataclasses import dataclass, field

from lce_convert.bridge.traced import Arrays
from lce_convert.errors import VerificationError
from lce_convert.verification.gaps import Gap

Aspect = tuple[str, str]  # an output's name, and the words for its error


class UnverifiableError(VerificationError):
    """Nothing is known to be wrong, but the comparison cannot be made here."""


class RejectedError(UnverifiableError):
    """The source itself does not take these inputs."""


class MismatchError(VerificationError):
    def __init__(self, layers: list[str], detail: str, episode: "Episode") -> None:
        where = f", first at layer {' or '.join(map(repr, layers[:3]))}" if layers else ""
        inputs = f"on {episode.probe}, " * bool(episode.probe)
        super().__init__(f"The file differs from the source{where}: {inputs}{detail}.")
        self.episode = episode


@dataclass
class Outcome:
    """Of one call."""

    got: Arrays
    want: Arrays  # from the source, carrying on with the file's signs where rounding flipped them
    scores: Arrays  # those of the source, behind its squashed outputs
    gaps: dict[Aspect, Gap]
    flips: int = 0


@dataclass(eq=False)
class Episode:
    """One call, or a run of them for a model that keeps a state."""

    key: str
    calls: list[Arrays]
    probe: str = ""  # what the inputs are, if they only look for faults and count for no figure
    is_hard: bool = False
    is_fresh: bool = False  # whether it starts from the model's first state
    outcomes: list[Outcome] = field(default_factory=list)  # on the first runtime
