"""Find the quantized weight that a matrix of floats was made from.

It is judged by its values alone, so it does not matter which quantizer made them.
"""

from enum import Enum, auto

from lce_convert.common.arrays import Array, all_finite
from lce_convert.common.grids import MOST_STEPS
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import palettes, uniform


class Scheme(Enum):
    """The kinds of encoding that a caller can use."""

    ANY = auto()
    WITHOUT_BLOCKS = auto()
    PALETTE = auto()  # the very values, in one list or in one for each channel
    UNIFORM = auto()  # even steps that may lie anywhere, with codes that are not packed
    SYMMETRIC = auto()  # int8 numbers, and positive scales


def find_encodings(
    rows: Array, scheme: Scheme = Scheme.ANY, most_steps: int = MOST_STEPS
) -> list[Encoding]:
    """The encodings of a matrix with a row for each channel, the smallest first.

    `most_steps` limits the last two schemes. A symmetric one counts them from zero.
    """
    if scheme is Scheme.UNIFORM:
        found = [uniform.levels(rows, most_steps)]
    elif scheme is Scheme.SYMMETRIC:
        found = [uniform.symmetric(rows, most_steps)]
    elif scheme is Scheme.PALETTE:
        found = [palettes.shared(rows) or palettes.by_channel(rows)]
    else:
        found = _for_storage(rows, with_blocks=scheme is Scheme.ANY)
    return sorted(filter(None, found), key=lambda each: each.stored_bytes)


def _for_storage(rows: Array, *, with_blocks: bool) -> list[Encoding | None]:
    """Every form that could be the smallest, with or without its zeros."""
    shared = palettes.shared(rows)
    if shared and shared.bits == 1:
        return [shared]
    if rows.dtype.kind != "f" or not all_finite(rows):
        return [shared, palettes.by_channel(rows)]
    grid = uniform.packed_levels(rows)
    found = [shared, grid]
    if grid and grid.bits > 1:
        found.append(uniform.packed_multiples(rows))
    if not grid or grid.bits > 4:
        found += [palettes.scaled(rows), palettes.by_channel(rows)]
        if with_blocks:
            least = min((each.stored_bytes for each in found if each), default=rows.nbytes)
            found.append(uniform.in_blocks(rows, least))
    return found
