"""Current LiteRT with our kernels, which have none of LCE's faults."""

from lce_convert.flatbuffer import Editor, Model, Operator, edit, lce
from lce_convert.targets import common_workarounds
from lce_convert.targets.target import NOT_FOR_LCE, Target, Workaround


class LoadsOnLce(Workaround):
    """LCE would get some of these ops wrong. It has only their version 1, so it refuses another."""

    name = "loads_on_lce"

    @edit(*lce.BINARY_OPS)
    def raise_version(self, at: Editor, op: Operator) -> None:
        op.version = 2


TARGET = Target(
    ("delegate",),
    "current LiteRT with our kernels",
    (*common_workarounds.WORKAROUNDS, LoadsOnLce()),
    has_hybrid_layers=True,
    has_dense_scales=True,
    multiplies_codes=True,
    multiplies_signs=True,
    description=NOT_FOR_LCE,
)


def is_barred_from_lce(model: Model) -> bool:
    return model.extras.get("description") == NOT_FOR_LCE
