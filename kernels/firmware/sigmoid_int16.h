// The sigmoid and tanh in int16, from a table of the sigmoid in 256 steps of 1/24, with 2^16 for 1.
#ifndef LCE_SIGMOID_INT16_H
#define LCE_SIGMOID_INT16_H

#include "base.h"

// Interpolates between two entries, with so many more bits. Past the table it gives `last`.
static inline int32_t lce_interpolate(const uint16_t *table, int32_t x, int bits, int32_t last) {
  const int32_t size = x < 0 ? -x : x, step = size >> bits;
  if (step >= 255) return last << bits;
  return ((int32_t)table[step] << bits) +
         (size & ((1 << bits) - 1)) * (table[step + 1] - table[step]);
}

// In x, 3 * 2^12 stands for 1.
static inline int32_t lce_sigmoid_int16(const uint16_t *table, int32_t x) {
  const int32_t value = lce_interpolate(table, x, 9, 0xfffe);
  return (int16_t)((x >= 0 ? value + 512 : LCE_BIT(25) - value + 511) >> 10);
}

static inline int32_t lce_tanh_int16(const uint16_t *table, int32_t x) {
  const int32_t value = lce_interpolate(table, x, 8, 0xffff) - LCE_BIT(23);
  return (int16_t)((x >= 0 ? value + 128 : 127 - value) >> 8);
}

#endif
