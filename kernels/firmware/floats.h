// Float weights on a float input.
#ifndef LCE_FLOATS_H
#define LCE_FLOATS_H

#include "layer.h"

static inline float lce_dot_floats(const lce_weights *weights, size_t unit, size_t first,
                                   const void *x, size_t stride, size_t count) {
  const float *w = (const float *)weights->codes + first;
  const float *inputs = x;
  float sum = 0;
  (void)unit;
  for (size_t i = 0; i < count; i++) sum += w[i] * inputs[i * stride];
  return sum;
}

#endif
