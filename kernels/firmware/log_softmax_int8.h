// The logarithm of one row's softmax in int8.
#ifndef LCE_LOG_SOFTMAX_INT8_H
#define LCE_LOG_SOFTMAX_INT8_H

#include "softmax_int8.h"

// A rational function of what is left after powers of two. 2^19 stands for 1 in x, and 2^26 in the
// result.
static inline int32_t lce_logarithm(int32_t x) {
  const int32_t root = 1518500250, fourth_root = 1805811301,
                one = LCE_BIT(25);  // the roots of a half
  const int zeros = lce_leading_zeros(x), room = lce_leading_zeros(lce_product(x, root)) - 1;
  const int32_t first = lce_shift_left(lce_product(lce_shift_left(x, zeros - 1), root), 1);
  const int32_t second = lce_shift_left(x, room), rest = first < second ? first : second;
  const int32_t above = (12 - zeros) * one + one / 4, below = (12 - room) * one - one / 4;
  const int32_t p = (int32_t)(((int64_t)rest + fourth_root + 1) / 2), q = 2 * (rest - fourth_root);
  const int32_t square = lce_product(q, q);
  const int32_t top = lce_product(q, rest) + lce_product(lce_product(q, square), 117049297);
  const int32_t bottom =
      lce_product(p, 1057819769 + q + lce_product(127690142, square)) + lce_product(638450708, q);
  const int32_t whole = lce_product(above > below ? above : below, 1488522236);  // times log 2
  return lce_shift_left(whole + lce_product(lce_shift_right(top, 6), lce_reciprocal(bottom)), 1);
}

// `scaled` has each distance below the largest input, with 2^26 for 1. The multiplier and the
// shift lead back from those units.
LCE_KERNEL void lce_log_softmax_int8(const lce_exponentials *table, const int32_t *scaled,
                                     int32_t multiplier, int shift, const int8_t *x, size_t count,
                                     int8_t *out) {
  int32_t largest;
  const int32_t logarithm = lce_logarithm(lce_total_of(table, x, count, &largest));
  const int32_t reach = -lce_rescale(logarithm + INT32_MIN, multiplier, shift);
  for (size_t i = 0; i < count; i++) {
    const int32_t below = largest - x[i];
    const bool counts = below < table->count && below < reach;
    const int32_t steps = counts ? lce_shift_right(scaled[below] - logarithm, 22) : INT16_MIN;
    out[i] = (int8_t)lce_limited(steps + INT8_MAX, INT8_MIN, INT8_MAX);
  }
}

#endif
