// What makes a bit -1, one value at a time. Each returns the word for up to 32 values.
#ifndef LCE_SIGNS_H
#define LCE_SIGNS_H

#include <string.h>

#include "kernels.h"

// A float is below zero if its bits, less one, are below these as signed integers. Unlike a float
// comparison, that does not depend on whether the processor flushes subnormal numbers.
#define LCE_NEGATIVE_INFINITY (-0x00800000)

static inline uint32_t lce_negative_bits(const float *x, size_t count) {
  uint32_t word = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, x + i, sizeof bits);
    word |= (uint32_t)(bits > 0x80000000u && bits <= (uint32_t)LCE_NEGATIVE_INFINITY) << i;
  }
  return word;
}

static inline uint32_t lce_greater_bits(const int32_t *x, const int32_t *limits, size_t count) {
  uint32_t word = 0;
  for (size_t i = 0; i < count; i++) word |= (uint32_t)(x[i] > limits[i]) << i;
  return word;
}

static inline uint32_t lce_below_bits(const int8_t *x, int8_t flip, int8_t zero, size_t count) {
  uint32_t word = 0;
  for (size_t i = 0; i < count; i++) word |= (uint32_t)((x[i] ^ flip) < zero) << i;
  return word;
}

#endif
