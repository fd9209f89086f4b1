"""The report as data."""

from dataclasses import dataclass, field

from lce_convert.common.diagnostics import WARNINGS, Diagnostic, Loss
from lce_convert.firmware.footprint import Share


@dataclass(frozen=True)
class Layer:
    name: str
    stored: str
    computed: str
    bytes: int
    ideal_bytes: int  # with each weight in as few bits as its distinct values need
    advice: str = ""
    stayed_float: bool = False  # though its weights have few values, or it could have been packed


@dataclass(frozen=True)
class PassResult:
    name: str
    changes: dict[str, int]


@dataclass(frozen=True)
class Accuracy:
    metric: str  # "accuracy", a share; or "mean error", which is absolute
    output: str  # empty if the model has only one
    samples: int
    source: float
    file: float
    # The same for the samples that a search for a size did not choose by, if there was one.
    unseen_samples: int = 0
    unseen_source: float | None = None
    unseen_file: float | None = None


@dataclass(frozen=True)
class Expected:
    """Against the outputs that the user saved. The shares are of samples within the tolerance."""

    samples: int
    source_agreement: float
    agreement: float
    error: float  # of the file: the largest difference, over the largest output


@dataclass(frozen=True)
class Budget:
    limit: int | None
    passes: str  # as --passes takes them
    latency: float | None  # over that of the file without the passes that were added
    calls: int  # by which the search chose; 0 if it needed no lossy step
    stride: int  # it took one call of the user's samples in so many; 0 if they were seeded
    ram_limit: int | None = None


@dataclass(frozen=True)
class Firmware:
    weight_bytes: int
    ram_bytes: int
    flash_bytes: int | None = None  # with the code; a report before version 5 lacks the rest
    layers: list[Share] = field(default_factory=list)
    peak: list[str] = field(default_factory=list)  # the layers that need most RAM
    input_bytes: int | None = None  # which the caller holds, unless they come row by row
    ram_by_rows_bytes: int | None = None  # with the buffer for those rows


@dataclass(frozen=True)
class Verification:
    calls: int
    inputs: str  # "seeded" or "given"
    runtime: str
    lossy: bool
    error: float  # the largest difference, over its channel's largest value
    tolerance: float | None
    top1_agreement: float | None
    sign_flips: int  # that rounding explains
    settings: list[str] = field(default_factory=list)  # the runtimes that it ran on, in words
    is_telling: bool = True  # whether the outputs varied enough to show a wrong file
    accuracy: Accuracy | None = None
    hard_calls: int = 0
    # Against the source as it runs by itself, with no flipped sign excused.
    end_to_end_error: float | None = None
    end_to_end_agreement: float | None = None  # the share of samples within the tolerance
    against: str = ""  # the exported file that stood for the model, if the source was one
    expected: Expected | None = None
    unsteady_calls: int = 0  # beyond the tolerance, where the source differs as far from itself
    cosine: float | None = None  # the mean one between embeddings and the source's
    differing_values: float | None = None  # the share beyond the tolerance, end to end
    on_integer_kernels: bool = False  # which may round a step otherwise; the flips are then those

    @property
    def mostly_differs(self) -> bool:
        """Whether most samples of a lossless file differ, and in more than a stray value."""
        are_strays = self.differing_values is not None and self.differing_values < 0.01
        agreement = self.end_to_end_agreement
        return agreement is not None and agreement < 0.5 and not are_strays


@dataclass
class Findings:
    """`size` is the sum of the layers' bytes and `overhead`."""

    size: int
    overhead: int
    runtime: str
    layers: list[Layer]
    passes: list[PassResult] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    verification: Verification | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    overhead_parts: dict[str, int] = field(default_factory=dict)  # bytes, by what they describe
    budget: Budget | None = None
    firmware: Firmware | None = None

    @property
    def declines(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.code not in WARNINGS]

    @property
    def warnings(self) -> list[str]:
        return [each.text for each in self.diagnostics if each.code in WARNINGS]
