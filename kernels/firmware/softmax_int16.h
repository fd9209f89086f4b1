// The softmax of one row in int16.
#ifndef LCE_SOFTMAX_INT16_H
#define LCE_SOFTMAX_INT16_H

#include "fixed_point.h"

// Each table has 513 entries over all of int16.
typedef struct {
  const int16_t *exponential;  // from -10 to 0
  const int16_t *reciprocal;   // of 1 to 2
  int32_t multiplier;
  int shift;
} lce_softmax_tables;

static inline int32_t lce_between_entries(const int16_t *table, int32_t x) {
  x = lce_limited(x, INT16_MIN, INT16_MAX);
  const int16_t *entry = table + 256 + (x >> 7);
  return entry[0] + ((((int32_t)entry[1] - entry[0]) * (x & 127) + 64) >> 7);
}

LCE_KERNEL void lce_softmax_int16(const lce_softmax_tables *tables, const int16_t *x, size_t count,
                                  int16_t *out) {
  int32_t largest = INT16_MIN, total = 0;
  for (size_t i = 0; i < count; i++) largest = x[i] > largest ? x[i] : largest;
  for (size_t i = 0; i < count; i++) {
    const int32_t below = lce_rescale(x[i] - largest, tables->multiplier, tables->shift);
    total += out[i] = (int16_t)lce_between_entries(tables->exponential, below + INT16_MAX);
  }
  const int zeros = lce_leading_zeros(total), shift = 31 - zeros;
  const int32_t normal = (int32_t)((((int64_t)total << (zeros - 1)) + 8192) >> 14);
  const int64_t share = lce_between_entries(tables->reciprocal, normal - 3 * LCE_BIT(15));
  for (size_t i = 0; i < count; i++) {
    const int32_t steps = (int32_t)((out[i] * share + LCE_BIT(shift - 1)) >> shift);
    out[i] = (int16_t)lce_limited(steps, 0, INT16_MAX);
  }
}

#endif
