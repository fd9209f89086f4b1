// Integer arithmetic that rounds as TFLite Micro's reference kernels do.
#ifndef LCE_FIXED_POINT_H
#define LCE_FIXED_POINT_H

#include "base.h"

// a * b / 2^31, with ties rounded up.
static inline int32_t lce_product(int32_t a, int32_t b) {
  return (int32_t)(((int64_t)a * b + LCE_BIT(30)) >> 31);
}

// The same for a multiplier of at least 2^30.
LCE_INLINED int32_t lce_scaled(int32_t x, int32_t multiplier) {
#if defined(LCE_DSP)
  int32_t result;  // twice the multiplier wraps around, which adding x makes up for
  __asm__("smmlar %0, %1, %2, %1" : "=r"(result) : "r"(x), "r"((uint32_t)multiplier << 1));
  return result;
#elif defined(__thumb__) && !defined(__thumb2__)  // where a product has 32 bits
  const uint32_t x_low = (uint16_t)x, low = (uint16_t)multiplier, high = (uint32_t)multiplier >> 16;
  const int32_t x_high = x >> 16, cross = x_high * (int32_t)low;
  const uint32_t rest = x_low * high + (x_low * low >> 16) + ((uint32_t)cross & 0x7fff) + 0x4000;
  return (int32_t)(2 * (uint32_t)x_high * high + (uint32_t)(cross >> 15) + (rest >> 15));
#else
  return lce_product(x, multiplier);
#endif
}

// x / 2^shift, with ties away from zero. The shift is from 1 to 31.
LCE_INLINED int32_t lce_shift_right(int32_t x, int shift) {
  return (((x + (x >> 31)) >> (shift - 1)) + 1) >> 1;
}

// x * multiplier / 2^(31 + shift), rounded twice. The shift may be negative.
LCE_INLINED int32_t lce_rescale(int32_t x, int32_t multiplier, int shift) {
  if (shift <= 0) return lce_scaled((int32_t)((uint32_t)x << -shift), multiplier);
  return lce_shift_right(lce_scaled(x, multiplier), shift);
}

static inline int32_t lce_shift_left(int32_t x, int shift) {
  const int32_t most = INT32_MAX >> shift;
  return x > most ? INT32_MAX : x < -most ? INT32_MIN : (int32_t)((uint32_t)x << shift);
}

// Counts the leading zeros of a positive number, including its sign bit.
static inline int lce_leading_zeros(int32_t x) {
  int zeros = 32;
  for (; x; x >>= 1) zeros--;
  return zeros;
}

// 1 / (1 + x) by Newton's method, where 2^31 stands for 1.
LCE_KERNEL int32_t lce_reciprocal(int32_t x) {
  const int32_t half = (int32_t)(((int64_t)x + INT32_MAX + 1) / 2);
  int32_t guess = 1515870810 + lce_product(half, -1010580540);  // 48/17 - 32/17 * half
  for (int i = 0; i < 3; i++) {
    guess += lce_shift_left(lce_product(guess, LCE_BIT(29) - lce_product(half, guess)), 2);
  }
  return lce_shift_left(guess, 1);
}

#endif
