"""Choose a lossless encoding for each weight."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array, compact, is_splat
from lce_convert.common.fields import bits_to_tell_apart
from lce_convert.flatbuffer.decoders import bytes_in_file, needs_a_variable
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import Model, Tensor
from lce_convert.flatbuffer.weights import Weight

NEGLIGIBLE_SHARE, NEGLIGIBLE_BYTES = 0.05, 4096  # of a file, for all its layers together
_LEAST_SHARE = 0.2  # of a weight, which it must lose for its layer to be slowed
_FEWEST_BYTES = 1024
_GLANCED_ROWS = 64
_FEW_WEIGHTS = 4096  # for which a palette's ops may take more than int8's further bits


class Choice(NamedTuple):
    weight: Weight
    encoding: Encoding
    saving: int

    @property
    def is_slower(self) -> bool:
        """Whether its layer gets slower on a runtime without our kernels."""
        return needs_a_variable(self.weight, self.encoding)


def choice_of(weight: Weight, encoding: Encoding) -> Choice:
    now = weight.tensor.encoding
    before = bytes_in_file(weight, now) if now else weight.nbytes
    return Choice(weight, encoding, before - bytes_in_file(weight, encoding))


def smallest(weight: Weight, free_bits: int, *encodings: Encoding | None) -> Choice | None:
    """The best of these, pruned or not, at a width that the target decodes. None if none pays."""
    exact = list(filter(None, encodings))
    given = list(dict.fromkeys(each.within_bytes() for each in exact))
    if free_bits < 32:
        given += [each for each in exact if each not in given]
        given += filter(None, (_indexed(each).without_zeros() for each in [*given]))
    choices = (choice_of(weight, each) for each in given if each.data.size)
    return max((x for x in choices if x.saving > 0), key=lambda x: x.saving, default=None)


def lossless(weight: Weight, free_bits: int = 1, *, sparingly: bool = False) -> Choice | None:
    """The best exact encoding. `sparingly` leaves what would slow the target or gain little."""
    is_widened = any(op.code == "DEQUANTIZE" for op, _ in weight.uses)
    if weight.nbytes <= _FEWEST_BYTES or is_widened or (sparingly and not _is_trained(weight)):
        return None
    if _fills_its_bytes(weight):
        return None
    rows, found = weight.by_channel(), weight.find_encodings()
    is_narrow = bool(found) and found[0].bits <= 4
    plain = Encoding(weight.tensor.shape, weight.tensor.array, bits=32, axis=weight.channel_axis)
    is_pruned = rows.dtype == np.float32 and np.count_nonzero(rows) < 0.8 * rows.size
    best = smallest(weight, free_bits, *found, plain if is_pruned else None)
    is_costly = sparingly and free_bits > 1 and bool(best and best.is_slower)
    may_be_int8 = found and (is_costly or not is_narrow or rows.size < _FEW_WEIGHTS)
    if may_be_int8 and not (sparingly and free_bits > 8) and (whole := _as_int8(weight, rows)):
        if is_costly or not best or _is_nearly_as_small(whole, best):
            return whole
    now = weight.tensor.encoding
    size = bytes_in_file(weight, now) if now else weight.nbytes
    is_meagre = sparingly and bool(best and best.saving < _LEAST_SHARE * size)
    return None if is_costly or is_meagre else best


def worthwhile(
    model: Model, choices: list[Choice], share: float = NEGLIGIBLE_SHARE
) -> Iterator[Choice]:
    """The choices without the smallest savings, as far as those are negligible in the file."""
    tensors = (t for subgraph in model.subgraphs for t in subgraph.tensors())
    stored = {t.data.ctypes.data: _stored_bytes(t) for t in tensors if t.data is not None}
    size = sum(stored.values()) - sum(
        x.saving + x.weight.tensor.nbytes - x.weight.nbytes for x in choices
    )
    spare = max(share * size, NEGLIGIBLE_BYTES)
    for choice in sorted(choices, key=lambda choice: choice.saving):
        if (spare := spare - choice.saving) < 0:
            yield choice


def stored_wide(model: Model, choices: Iterable[Choice]) -> set[Weight]:
    """The weights of a finished file that are too wide, by a higher bar than `worthwhile`."""
    wide = [
        x for x in choices if _is_trained(x.weight) and x.saving >= _LEAST_SHARE * x.weight.nbytes
    ]
    return {choice.weight for choice in worthwhile(model, wide, 2 * NEGLIGIBLE_SHARE)}


def _fills_its_bytes(weight: Weight) -> bool:
    """Whether it is in int8 already, and a glance shows that nothing narrower would pay."""
    stored = weight.tensor.encoding
    if weight.tensor.dtype != "int8" and not (stored and stored.is_plain_int8):
        return False
    codes = np.moveaxis(stored.codes if stored else weight.tensor.array, weight.channel_axis, 0)
    rows = codes[:: -(-len(codes) // _GLANCED_ROWS)]
    is_varied = bits_to_tell_apart(rows) == 8 and bits_to_tell_apart(rows[0]) > 6
    return is_varied and np.count_nonzero(codes) >= 0.8 * codes.size


def _stored_bytes(constant: Tensor) -> int:
    return constant.encoding.nbytes if constant.encoding else constant.nbytes


def _is_trained(weight: Weight) -> bool:
    """Whether it is a layer's own, unlike a mask or the zeros with which a loop starts."""
    is_read_so = weight.is_table or weight.is_kernel
    return is_read_so and not is_splat(compact(weight.tensor.array))


def _indexed(encoding: Encoding) -> Encoding:
    """An int8 encoding as indices into a palette, since only floats are scattered as they are."""
    if encoding.values is not None or encoding.data.dtype != np.int8:
        return encoding
    values, indices = np.arange(-128, 128, dtype=np.float32), encoding.codes.view(np.uint8) ^ 128
    scale = np.broadcast_to(np.ravel(np.asarray(encoding.scale)), encoding.shape[encoding.axis])
    return Encoding.of_indices(
        indices, values, encoding.along_channels(scale.copy()), encoding.axis
    )


def _as_int8(weight: Weight, rows: Array) -> Choice | None:
    is_widened_alone = weight.is_kernel or (weight.is_table and len(weight.tensor.shape) == 2)
    if rows.dtype != np.float32 or not is_widened_alone:
        return None
    choices = (
        choice_of(weight, weight.laid_out(x)) for x in find_encodings(rows, Scheme.SYMMETRIC)
    )
    return next((choice for choice in choices if choice.saving > 0), None)


def _is_nearly_as_small(faster: Choice, smaller: Choice) -> bool:
    sizes = [bytes_in_file(x.weight, x.encoding) for x in (faster, smaller)]
    return sizes[0] <= (1 + NEGLIGIBLE_SHARE) * sizes[1]
