"""What the user has asked of the activations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lce_convert.errors import UsageError

Range = tuple[float, float]


@dataclass(frozen=True)
class Int8:
    """The layers that may compute in integers, their ranges, and the model's outer types."""

    wanted: Callable[[str], bool] | None = None  # if a pass has asked for integers
    has_samples: bool = False  # to measure the ranges on
    default_range: Range | None = None
    input_type: str = "float32"
    output_type: str = "float32"
    int8_only: bool = False

    def __post_init__(self) -> None:
        if self.default_range is not None:
            ends = np.asarray(self.default_range, np.float64)
            if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
                raise UsageError(
                    f"The default int8 range is {self.default_range}. "
                    "Give a low and a high, such as -3,3."
                )

    @property
    def is_calibrated(self) -> bool:
        return self.has_samples and self.wanted is not None

    @property
    def has_ranges(self) -> bool:
        return self.is_calibrated or self.default_range is not None

    @property
    def needs_fixed_ranges(self) -> bool:
        """Whether the file is meant for a runtime that has only int8, as Micro and NPUs are."""
        return self.int8_only or {self.input_type, self.output_type} != {"float32"}

    @property
    def is_asked_for(self) -> bool:
        return self.has_ranges or self.needs_fixed_ranges
