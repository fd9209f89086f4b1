// The softmax of one row in int8.
#ifndef LCE_SOFTMAX_INT8_H
#define LCE_SOFTMAX_INT8_H

#include "fixed_point.h"

// By how far an input lies below the largest: its exponential, where 2^31 stands for 1.
typedef struct {
  const int32_t *values;
  int32_t count;  // an input that lies further below does not count
} lce_exponentials;

// In the total, 2^19 stands for 1.
static inline int32_t lce_total_of(const lce_exponentials *table, const int8_t *x, size_t count,
                                   int32_t *largest) {
  int32_t total = 0;
  *largest = INT8_MIN;
  for (size_t i = 0; i < count; i++) *largest = x[i] > *largest ? x[i] : *largest;
  for (size_t i = 0; i < count && total < INT32_MAX - LCE_BIT(19); i++) {
    if (*largest - x[i] < table->count)
      total += lce_shift_right(table->values[*largest - x[i]], 12);
  }
  return total;
}

LCE_KERNEL void lce_softmax_int8(const lce_exponentials *table, const int8_t *x, size_t count,
                                 int8_t *out) {
  int32_t largest;
  const int32_t total = lce_total_of(table, x, count, &largest);
  const int zeros = lce_leading_zeros(total), shift = 35 - zeros;
  const int32_t share = lce_reciprocal((int32_t)(((uint32_t)total << zeros) - 0x80000000u));
  for (size_t i = 0; i < count; i++) {
    const bool counts = largest - x[i] < table->count && shift < 32;
    const int32_t steps =
        counts ? lce_shift_right(lce_product(share, table->values[largest - x[i]]), shift) : 0;
    out[i] = (int8_t)lce_limited(steps + INT8_MIN, INT8_MIN, INT8_MAX);
  }
}

#endif
