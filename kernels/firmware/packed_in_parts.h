// Whole numbers of 3, 5, 6 or 7 bits as weights. One unit's at a time become bytes.
//
// A unit has the highest 4, 2 or 1 bits of all its numbers, as packed.h lays them out, and then
// the next part of each. So four numbers are put together at a time, with a shift and a mask.
#ifndef LCE_PACKED_IN_PARTS_H
#define LCE_PACKED_IN_PARTS_H

#include "packed.h"

// Puts a part of each number below the `taken` bits at the top of its byte. Returns the next part.
LCE_INLINED const uint8_t *lce_join_part(const uint8_t *from, size_t depth, unsigned bits,
                                         unsigned taken, int8_t *row) {
  const uint32_t tops = 0x01010101u * (0xff00u >> bits & 0xffu);
  for (size_t words = (depth * bits + 31) / 32; words--; from += 4) {
    uint32_t word, four = 0;
    memcpy(&word, from, 4);
    LCE_UNROLLED for (unsigned shift = 8; shift; row += 4) {
      if (taken) memcpy(&four, row, 4);
      const uint32_t joined = four | (word << (shift -= bits) & tops) >> taken;
      memcpy(row, &joined, 4);
    }
  }
  return from;
}

LCE_KERNEL void lce_packed_in_parts_products(const lce_int8_layer *layer,
                                             const lce_patches *patches, lce_range units,
                                             int8_t *row, int32_t *sums) {
  const lce_packed *packed = (const lce_packed *)layer->weights;
  const unsigned bits = packed->bits;
  const size_t depth = layer->depth, slots = patches->is_wide ? LCE_PIXELS : 1;
  size_t words = 0;
  for (unsigned part = 4; part; part /= 2) words += (depth * (bits & part) + 31) / 32;
  for (size_t unit = units.first; unit < units.first + units.count; unit++, sums++) {
    const uint8_t *from = packed->fields + 4 * unit * words;
    if (bits & 4) from = lce_join_part(from, depth, 4, 0, row);
    if (bits & 2) from = lce_join_part(from, depth, 2, bits & 4, row);
    if (bits & 1) lce_join_part(from, depth, 1, bits & 6, row);
    for (size_t i = 0; packed->values && i < depth; i++) {
      const size_t index = (size_t)(uint8_t)row[i] >> (8 - bits);
      row[i] = packed->values[unit * packed->values_apart + index];
    }
    lce_sums(patches, row, 1, sums);
    for (size_t i = 0; i < slots && !packed->values; i++) sums[i * LCE_UNITS] >>= 8 - bits;
  }
}

#endif
