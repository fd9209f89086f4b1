"""The ways in which a Resize may sample its input."""

from dataclasses import dataclass
from typing import Literal

from lce_convert.loading.onnx.sizes import Size

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Nearest = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Change = tuple[Size, Size, float]  # the old size, the new one, and the scale or 0 if that is open


@dataclass(frozen=True)
class Sampling:
    mode: Literal["nearest", "linear", "cubic"]
    coordinates: Coordinates
    rounding: Nearest
    cubic: float  # the coefficient of that mode
    excludes_outside: bool

    @property
    def kernel(self) -> dict[int, list[float]]:
        """Each tap's offset from the place below, and its weight as a polynomial of distance."""
        if self.mode == "linear":
            return {0: [-1, 1], 1: [-1, 1]}
        near = [self.cubic + 2, -self.cubic - 3, 0, 1]
        far = [self.cubic * factor for factor in (1, -5, 8, -4)]
        return {-1: far, 0: near, 1: near, 2: far}
