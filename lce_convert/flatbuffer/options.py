"""An op's options. Code that has not read one of them cannot know what the op does."""

from typing import Any

from lce_convert.flatbuffer.model import Operator
from lce_convert.flatbuffer.schema import schema

# These say again what the op's tensors say, or matter only to kinds of tensors that are told apart.
_IMPLIED = frozenset(
    [
        "asymmetricQuantizeInputs",
        "depthMultiplier",
        "inDataType",
        "keepDims",
        "keepNumDims",
        "newShape",
        "num",
        "numSplits",
        "outDataType",
        "outputType",
        "outType",
        "potScaleInt16",
        "quantizedBiasType",
        "squeezeDims",
        "validateIndices",
        "valuesCount",
    ]
)
_TABLES = {
    **{name.removesuffix("Options").upper(): name for name in vars(schema.BuiltinOptions)},
    **dict.fromkeys(("AVERAGEPOOL2D", "MAXPOOL2D", "L2POOL2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCEMAX", "REDUCEMIN", "REDUCEPROD"), "ReducerOptions"),
    "L2NORMALIZATION": "L2NormOptions",
}
_OPTIONAL_IN_AN_LSTM = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # peepholes, a projection and norms


def completed(code: str, given: Any) -> Any:
    """The runtimes read a table that is missing, or of another op, as all zeros."""
    kind = getattr(schema, f"{_TABLES.get(code.replace('_', ''))}T", None)
    if kind is None or isinstance(given, kind) or vars(kind()).keys() <= _IMPLIED - {"keepDims"}:
        return given
    blank = kind()
    vars(blank).update({n: type(x)() for n, x in vars(blank).items() if x is not None})
    return blank


class Watched:
    """Stands for a table, and notes which of its fields are read."""

    def __init__(self, table: Any) -> None:
        self._table, self._read = table, set(_IMPLIED)

    def __getattr__(self, name: str) -> Any:
        self._read.add(name)
        return getattr(self._table, name)

    def unread(self) -> list[str]:
        """The fields that were not read, and are not at their default."""
        given = vars(self._table) if self._table is not None else {}
        defaults = vars(type(self._table)()) if given else {}
        return [n for n, x in given.items() if n not in self._read and x != defaults[n]]


def is_a_plain_lstm(op: Operator) -> bool:
    absent = tuple(position for position, x in enumerate(op.inputs) if x is None)
    return absent == _OPTIONAL_IN_AN_LSTM
