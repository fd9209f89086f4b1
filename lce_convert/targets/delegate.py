"""Current LiteRT with our kernels, which have none of LCE's faults."""

from lce_convert.flatbuffer import Model
from lce_convert.targets import common_faults
from lce_convert.targets.target import NOT_FOR_LCE, Target

TARGET = Target(
    ("delegate",),
    "current LiteRT with our kernels",
    common_faults.FAULTS,
    has_integer_kernels=True,
    description=NOT_FOR_LCE,
)


def is_barred_from_lce(model: Model) -> bool:
    """LCE would load such a file, and might get it wrong."""
    return model.extras.get("description") == NOT_FOR_LCE
