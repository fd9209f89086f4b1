// Whole numbers of 1, 2 or 4 bits as weights. One unit's at a time become bytes.
#ifndef LCE_PACKED_H
#define LCE_PACKED_H

#include "int8_layer.h"

// A unit has whole words. The lowest field of each of a word's four bytes comes first, and so on.
typedef struct {
  const uint8_t *fields;
  const int8_t *values;  // of a palette; NULL if the fields are signed numbers
  size_t values_apart;   // from one unit's palette to the next
  unsigned bits;
} lce_packed;

// Each number goes to the top of its byte, which keeps its sign.
LCE_INLINED void lce_raise_fields(const uint8_t *from, size_t words, unsigned bits, int8_t *row) {
  const uint32_t tops = 0x01010101u * (0xff00u >> bits & 0xffu);
  for (; words--; from += 4) {
    uint32_t word;
    memcpy(&word, from, 4);
    LCE_UNROLLED for (unsigned shift = 8; shift; row += 4) {
      const uint32_t four = word << (shift -= bits) & tops;
      memcpy(row, &four, 4);
    }
  }
}

static inline void lce_look_up_fields(const uint8_t *from, size_t words, unsigned bits,
                                      const int8_t *values, int8_t *row) {
  for (; words--; from += 4) {
    for (unsigned shift = 0; shift < 8; shift += bits, row += 4) {
      LCE_UNROLLED for (size_t i = 0; i < 4; i++) row[i] =
          values[from[i] >> shift & ((1 << bits) - 1)];
    }
  }
}

LCE_KERNEL void lce_packed_products(const lce_int8_layer *layer, const lce_patches *patches,
                                    lce_range units, int8_t *row, int32_t *sums) {
  const lce_packed *packed = (const lce_packed *)layer->weights;
  const unsigned bits = packed->bits;
  const size_t words = (layer->depth * bits + 31) / 32, slots = patches->is_wide ? LCE_PIXELS : 1;
  for (size_t unit = units.first; unit < units.first + units.count; unit++, sums++) {
    const uint8_t *from = packed->fields + 4 * unit * words;
    if (packed->values) {
      lce_look_up_fields(from, words, bits, packed->values + unit * packed->values_apart, row);
    } else if (bits == 4) {
      lce_raise_fields(from, words, 4, row);
    } else if (bits == 2) {
      lce_raise_fields(from, words, 2, row);
    } else {
      lce_raise_fields(from, words, 1, row);
    }
    lce_sums(patches, row, 1, sums);
    for (size_t i = 0; i < slots && !packed->values; i++) sums[i * LCE_UNITS] >>= 8 - bits;
  }
}

#endif
