"""Which ops LCE can load."""

from lce_convert.errors import ConversionError
from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.model import Model, Operator, listing
from lce_convert.flatbuffer.schema import schema
from lce_convert.graph import Log
from lce_convert.targets.target import Workaround

# LCE 0.16 is built on TensorFlow Lite 2.16. These are its ops that go past version 1.
_NEWEST_IN_LCE = {
    2: """DEPTH_TO_SPACE DIV EXP FAKE_QUANT FLOOR_MOD GELU GREATER L2_NORMALIZATION LEAKY_RELU
        LESS_EQUAL LOG LOG_SOFTMAX RANGE REDUCE_PROD SELECT_V2 SIGN SPACE_TO_DEPTH SPLIT_V
        SQUARED_DIFFERENCE SQUEEZE SUM WHERE""",
    3: """ARG_MAX ARG_MIN AVERAGE_POOL_2D BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN
        BROADCAST_TO EMBEDDING_LOOKUP FLOOR_DIV GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN
        MIRROR_PAD NOT_EQUAL QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 REVERSE_V2 RNN RSQRT SOFTMAX
        SPARSE_TO_DENSE TANH TILE TOPK_V2 UNIDIRECTIONAL_SEQUENCE_RNN""",
    4: """BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION EQUAL FILL LSTM MAXIMUM MINIMUM PACK PAD
        PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SELECT SPACE_TO_BATCH_ND SPLIT SVDF
        UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK""",
    5: "ABS ADD DEQUANTIZE GATHER_ND SUB TRANSPOSE_CONV",
    6: "CAST SLICE TRANSPOSE",
    7: "DEPTHWISE_CONV_2D GATHER MUL",
    8: "CONV_2D STRIDED_SLICE",
    11: "FULLY_CONNECTED",
}
_VERSIONS = {code: version for version, codes in _NEWEST_IN_LCE.items() for code in codes.split()}


def newest_in_lce(code: str) -> int:
    """The newest version of a builtin op that LCE loads, or 0."""
    numbers = schema.BuiltinOperator
    if code.startswith("STABLEHLO") or getattr(numbers, code) > numbers.REDUCE_WINDOW:
        return 0
    return _VERSIONS.get(code, 1)


def too_new_for_lce(model: Model) -> list[Operator]:
    return [op for op in model.operators() if not op.is_custom and _is_too_new(op)]


def _is_too_new(op: Operator) -> bool:
    """A transposed convolution of floats with int8 weights came later, with no new version."""
    is_hybrid = op.code == "TRANSPOSE_CONV" and op.input(1).dtype != op.input(2).dtype == "float32"
    return is_hybrid or op.version > newest_in_lce(op.code)


class OldVersions(Workaround):
    name = "old_versions"

    def finish(self, model: Model, log: Log) -> None:
        if lce.is_used(model) and (too_new := too_new_for_lce(model)[:1]):
            raise ConversionError(
                f"LCE's runtime is too old for version {too_new[0].version} of "
                f"{listing(too_new)}. Use --target delegate or builtin."
            )
