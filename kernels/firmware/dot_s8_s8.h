// Weights in int8 on an int8 input.
#ifndef LCE_DOT_S8_S8_H
#define LCE_DOT_S8_S8_H

#include "layer.h"

static inline float lce_dot_s8_s8(const lce_weights *weights, size_t unit, size_t first,
                                  const void *x, size_t stride, size_t count) {
  const int8_t *w = (const int8_t *)weights->codes + first;
  const int8_t *inputs = x;
  int32_t sum = 0;
  (void)unit;
  for (size_t i = 0; i < count; i++) sum += w[i] * (inputs[i * stride] - weights->zero);
  return (float)sum;
}

#endif
