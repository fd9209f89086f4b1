"""Codes of 1 to 8 bits, packed without gaps. The first starts in the lowest bit of a byte."""

import math

import numpy as np

from lce_convert.common.arrays import Array


def bits_for(count: int) -> int:
    """The width of a code that tells so many values apart."""
    return max(1, (count - 1).bit_length())


def bits_to_tell_apart(codes: Array) -> int:
    """The bits that tell the distinct values of an array of bytes apart."""
    return bits_for(int(np.count_nonzero(np.bincount(codes.ravel().view(np.uint8)))))


def signed_bits(numbers: Array) -> int:
    """The width in which all these whole numbers fit, in two's complement."""
    return max(int(numbers.max()), -int(numbers.min()) - 1, 0).bit_length() + 1


def spans_bytes(bits: int) -> bool:
    """Whether some codes of this width start in one byte and end in the next."""
    return 8 % bits != 0


def group_of(bits: int) -> tuple[int, int]:
    """The fewest codes that fill whole bytes, and how many bytes those are."""
    common = math.gcd(bits, 8)
    return 8 // common, bits // common


def packed_size(count: int, bits: int) -> int:
    """The bytes of so many codes, in whole groups."""
    codes, group_bytes = group_of(bits)
    return -(-count // codes) * group_bytes


def pack_fields(codes: Array, bits: int) -> Array:
    """The lowest bits of each byte of `codes`, packed in whole groups."""
    return _packed(codes.reshape(1, -1), bits)[0, : packed_size(codes.size, bits)]


def pack_rows(rows: Array, bits: int) -> Array:
    """A matrix of codes, packed so that each row starts a byte."""
    row_bytes = -(-rows.shape[1] * bits // 8)
    return np.ascontiguousarray(_packed(rows, bits)[:, :row_bytes]).view(np.int8)


def unpack_fields(packed: Array, bits: int, count: int) -> Array:
    return unpack_rows(packed.reshape(1, -1), bits, count).ravel()


def unpack_rows(packed: Array, bits: int, width: int) -> Array:
    """The inverse of `pack_rows`."""
    stored = np.ascontiguousarray(packed).view(np.uint8)
    if bits == 8:
        return stored[:, :width]
    octets = np.pad(stored, ((0, 0), (0, -stored.shape[1] % bits))).reshape(len(stored), -1, bits)
    words = np.pad(octets, ((0, 0), (0, 0), (0, 8 - bits))).view("<u8")[..., 0]
    codes = np.empty((*words.shape, 8), np.uint8)
    for place in range(8):
        codes[..., place] = words >> np.uint64(place * bits) & np.uint64((1 << bits) - 1)
    return codes.reshape(len(stored), -1)[:, :width]


def _packed(rows: Array, bits: int) -> Array:
    """Pack rows that are padded to a multiple of eight codes, which take `bits` bytes."""
    if bits == 8:
        return rows.view(np.uint8)
    fields = rows.view(np.uint8) & np.uint8((1 << bits) - 1)
    octets = np.pad(fields, ((0, 0), (0, -rows.shape[1] % 8))).reshape(len(rows), -1, 8)
    words = np.zeros((*octets.shape[:2], 1), "<u8")
    for place in range(8):
        words[..., 0] |= octets[..., place].astype("<u8") << np.uint64(place * bits)
    return words.view(np.uint8)[..., :bits].reshape(len(rows), -1)
