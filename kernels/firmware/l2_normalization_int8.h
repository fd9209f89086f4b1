// One row in int8, scaled to a length of one.
#ifndef LCE_L2_NORMALIZATION_INT8_H
#define LCE_L2_NORMALIZATION_INT8_H

#include "fixed_point.h"

// 1 / sqrt(x) by Newton's method, as a multiplier that goes with the shift.
static inline int32_t lce_inverse_root(int32_t x, int *shift) {
  *shift = 0;
  if (x <= 1) return INT32_MAX;
  for (*shift = 11; x >= LCE_BIT(29); x /= 4) ++*shift;
  const int pairs = (lce_leading_zeros(x) - 1) / 2 - 1;
  const int32_t half = lce_shift_right(x << 2 * pairs >> 1, 1);
  int32_t guess = LCE_BIT(28);
  for (int i = 0; i < 5; i++) {
    const int32_t cube = lce_shift_left(lce_product(lce_product(guess, guess), guess), 6);
    guess = lce_shift_left(lce_product(3 * LCE_BIT(27), guess) - lce_product(half, cube), 3);
  }
  guess = lce_product(guess, 1518500250);  // the root of a half
  for (*shift -= pairs; *shift < 0; ++*shift) guess *= 2;
  return guess;
}

LCE_KERNEL void lce_l2_normalization_int8(int32_t zero, const int8_t *x, size_t count,
                                          int8_t *out) {
  int32_t sum = 0;
  int shift;
  for (size_t i = 0; i < count; i++) sum += (x[i] - zero) * (x[i] - zero);
  const int32_t multiplier = lce_inverse_root(sum, &shift);
  shift -= 7;
  for (size_t i = 0; i < count; i++) {
    const int32_t product =
        lce_product((x[i] - zero) * (shift < 0 ? LCE_BIT(-shift) : 1), multiplier);
    out[i] = (int8_t)lce_limited(shift > 0 ? lce_shift_right(product, shift) : product, INT8_MIN,
                                 INT8_MAX);
  }
}

#endif
