"""Perturb the last bits of what an op reads and writes, wherever it may have rounded.

Two correct programs round differently. Runs of the source that are perturbed in this way show how
far apart that can take them, through cancellation, ties and the steps of quantizers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT, UNIT, grid_of

PERTURBATIONS = 8  # the second half are the first with the opposite sign

_STEPPED = 1 / 16  # of the quantized results, which move by a step
_OF_A_STEP = np.float32(1 / 3)  # which the control's margin makes a whole one
_RELATIVE = np.float32(128 * UNIT)  # as much as a long sum loses
_ABSOLUTE = np.float32(4 * UNIT)
_COARSE_STEPS = 1 << 16
_GLANCE = 32  # elements, which mostly show that a tensor is not coarse
_RNG = np.random.default_rng(0)
_NOISE = (_RNG.uniform(0.5, 1, 65521) * _RNG.choice([-1, 1], 65521)).astype(np.float32)

# Each group has the names of TensorFlow, LiteRT and ONNX.
_NEVER_ROUND = traits.PICKS | traits.PADS | traits.JOINS | traits.SPLITS | traits.LOOKUPS
_NEVER_ROUND |= traits.EXTREMES | traits.CHOICES | traits.CASTS | traits.RELUS
_NEVER_ROUND |= traits.ROUNDINGS | traits.COMPARISONS | traits.TF1_CONTROL
_NEVER_ROUND |= traits.named("""
    Abs ArgMax ArgMin AssignVariableOp BatchToSpaceND BroadcastTo Bsign Exit Fill GatherNd Identity
    Max Min Neg NextIteration OneHot OnesLike Output ReadVariableOp Shape SpaceToBatchND TopKV2
    ZerosLike
    ABS ARG_MAX ARG_MIN ASSIGN_VARIABLE BATCH_TO_SPACE_ND BROADCAST_TO FILL GATHER_ND NEG ONE_HOT
    READ_VARIABLE REDUCE_MAX REDUCE_MIN SHAPE SPACE_TO_BATCH_ND TOPK_V2 ZEROS_LIKE
    BipolarQuant CastLike Clip Concat Dropout Expand Flatten Gather GlobalMaxPool GreaterOrEqual
    LessOrEqual MultiThreshold ReduceMax ReduceMin ThresholdedRelu TopK Trilu Unsqueeze Where""")
# A runtime may multiply by the reciprocal of their second operand.
_DIVIDE = traits.DIVISIONS | traits.named("Div IntQuant Quant QuantizeLinear Trunc")
# These round even on whole numbers, by way of a constant that is no operand.
_ALWAYS_ROUND = traits.BATCH_NORMS | traits.named("""
    AvgPool AvgPool3D Mean Pow ResizeBilinear Rsqrt
    AVERAGE_POOL_2D HARD_SWISH L2_NORMALIZATION MEAN POW QUANTIZE RESIZE_BILINEAR RSQRT
    AveragePool BatchNormalization GlobalAveragePool GroupNormalization HardSigmoid HardSwish
    InstanceNormalization LayerNormalization ReduceMean Resize RMSNormalization""")
# Kernels approximate these to within an absolute error, however small the result is.
_APPROXIMATE = traits.CALLS | traits.RECURRENT
_APPROXIMATE |= traits.named("""
    Cos Elu Erf Exp Expm1 Log Log1p LogSoftmax Selu Sigmoid Sin Softmax Softplus
    StatefulPartitionedCall Tanh While
    COS ELU EXP GELU LOG LOG_SOFTMAX LOGISTIC SIN SOFTMAX TANH
    Gelu Mish ReduceLogSum ReduceLogSumExp Swish""")


class Noise(Enum):
    """What a reference perturbs."""

    NONE = auto()
    FLOATS = auto()
    FLOATS_AND_CODES = auto()  # since each runtime rounds an int8 op's results in its own way


@dataclass(frozen=True)
class OpRounding:
    """How one op of a source rounds."""

    place: int  # among the ops, so that each gets noise of its own
    is_exact_on_coarse_numbers: bool
    is_approximate: bool

    @classmethod
    def of(cls, op: str, place: int, operands: Sequence[Array | None]) -> "OpRounding | None":
        """`operands` has None for those that are not constant. None if the op never rounds."""
        if op in _NEVER_ROUND:
            return None
        constants = [x for x in operands if x is not None and x.dtype.kind == "f"]
        if op in _DIVIDE and operands[1] is not None:
            with np.errstate(divide="ignore"):
                constants.append(1 / operands[1].astype(np.float32))
        is_approximate = op in _APPROXIMATE
        may_be_exact = not is_approximate and op not in _ALWAYS_ROUND
        return cls(place, may_be_exact and all(map(is_coarse, constants)), is_approximate)

    def operand(self, x: Array, index: int, perturbation: int) -> Array:
        return self._perturbed(x, 2 * index, perturbation, absolute=False)

    def result(self, y: Array, index: int, perturbation: int) -> Array:
        return self._perturbed(y, 2 * index + 1, perturbation, absolute=self.is_approximate)

    def codes(self, y: Array, index: int, perturbation: int) -> Array:
        """A quantized result, with some of its elements a step higher or lower."""
        noise, limits = self._noise(y, 2 * index + 1, perturbation), np.iinfo(y.dtype)
        steps = np.where(np.abs(noise) > 1 - _STEPPED / 2, np.sign(noise), 0)
        return np.asarray(np.clip(y + steps, limits.min, limits.max), y.dtype)

    def in_steps(self, x: Array, perturbation: int) -> Array:
        """What a quantizer is about to round, as another integer kernel may have it."""
        return np.asarray(x + _OF_A_STEP * np.sign(self._noise(x, 0, perturbation)))

    def over_its_range(self, x: Array, perturbation: int) -> Array:
        """The same for floats that are rounded to 8 bits over the range that they have."""
        step = np.float32((x.max(initial=0) - x.min(initial=0)) / 255)
        return np.asarray(x + step * _OF_A_STEP * self._noise(x, 0, perturbation))

    def _perturbed(self, x: Array, port: int, perturbation: int, *, absolute: bool) -> Array:
        if x.dtype != np.float32 or (self.is_exact_on_coarse_numbers and is_coarse(x)):
            return x
        with np.errstate(all="ignore"):
            amplitude = _RELATIVE * x + np.copysign(_ABSOLUTE, x) if absolute else _RELATIVE * x
            moved = x + amplitude * self._noise(x, port, perturbation)
        return np.where(np.abs(x) <= LIMIT, moved, x)  # a mask's lowest float would overflow

    def _noise(self, like: Array, port: int, perturbation: int) -> Array:
        """Numbers of either sign, whose size is from a half to one."""
        is_opposite, seed = divmod(perturbation, PERTURBATIONS // 2)
        start = hash((self.place, port, seed)) % len(_NOISE)
        noise = _NOISE[start : start + like.size]
        if len(noise) < like.size:
            noise = np.resize(np.roll(_NOISE, -start), like.size)
        return np.asarray(-noise if is_opposite else noise).reshape(like.shape)


def is_coarse(x: Array) -> bool:
    """Whether all elements are small multiples of one power of two, as signs and their sums are.

    Sums and products of such numbers are exact, so a file must break their ties as the source does.
    """
    for part in (x.flat[:_GLANCE], x):
        if not np.abs(part).max(initial=0) <= _COARSE_STEPS * grid_of(part).min(initial=np.inf):
            return False
    return True
