"""Choose a lossless encoding for each weight."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array, compact, is_splat
from lce_convert.flatbuffer.decoders import bytes_in_file, needs_a_variable
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import Model
from lce_convert.flatbuffer.palettes import find_int8
from lce_convert.flatbuffer.weights import Weight

NEGLIGIBLE_SHARE, NEGLIGIBLE_BYTES = 0.05, 4096  # of a file, for all its layers together
_LEAST_SHARE = 0.2  # of a weight, which it must lose for its layer to be slowed
_FEWEST_BYTES = 1024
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


def smallest(model: Model, weight: Weight, *encodings: Encoding | None) -> Choice | None:
    """The best of these, pruned or not, at a width that the target decodes. None if none pays."""
    exact = list(filter(None, encodings))
    given = list(dict.fromkeys(each.within_bytes() for each in exact))
    if model.free_bits < 32:
        given += [each for each in exact if each not in given]
        given += filter(None, (_indexed(each).without_zeros() for each in [*given]))
    choices = (choice_of(weight, each) for each in given if each.data.size)
    return max((x for x in choices if x.saving > 0), key=lambda x: x.saving, default=None)


def lossless(model: Model, weight: Weight, *, sparingly: bool = False) -> Choice | None:
    """Sparingly, it leaves what the target would pay for, and what gains too little."""
    is_widened = any(op.code == "DEQUANTIZE" for op, _ in weight.uses)
    if weight.nbytes <= _FEWEST_BYTES or is_widened or (sparingly and not _is_trained(weight)):
        return None
    rows, palettes = weight.by_channel(), weight.find_encodings()
    plain = Encoding(weight.tensor.shape, weight.tensor.array, bits=32, axis=weight.channel_axis)
    is_pruned = rows.dtype == np.float32 and np.count_nonzero(rows) < 0.8 * rows.size
    best = smallest(model, weight, *palettes, plain if is_pruned else None)
    is_costly = sparingly and model.free_bits > 1 and bool(best and best.is_slower)
    may_be_int8 = palettes and (is_costly or palettes[0].bits > 4 or rows.size < _FEW_WEIGHTS)
    if may_be_int8 and not (sparingly and model.free_bits > 8):
        whole = _as_int8(weight, rows)
        if (
            whole
            and whole.saving > 0
            and (is_costly or not best or _is_nearly_as_small(whole, best))
        ):
            return whole
    is_meagre = sparingly and bool(best and best.saving < _LEAST_SHARE * weight.nbytes)
    return None if is_costly or is_meagre else best


def worthwhile(
    model: Model, choices: list[Choice], share: float = NEGLIGIBLE_SHARE
) -> Iterator[Choice]:
    """The choices without the smallest savings, as far as those are negligible in the file."""
    stored = {
        t.data.ctypes.data: t.nbytes
        for g in model.subgraphs
        for t in g.tensors()
        if t.data is not None
    }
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


def _is_trained(weight: Weight) -> bool:
    """Unlike a mask, or the zeros with which a loop starts."""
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
    if rows.dtype != np.float32 or not is_widened_alone or (found := find_int8(rows)) is None:
        return None
    return choice_of(weight, weight.laid_out(found))


def _is_nearly_as_small(faster: Choice, smaller: Choice) -> bool:
    sizes = [bytes_in_file(x.weight, x.encoding) for x in (faster, smaller)]
    return sizes[0] <= (1 + NEGLIGIBLE_SHARE) * sizes[1]
