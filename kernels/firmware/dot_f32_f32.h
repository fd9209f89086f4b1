// Float weights on a float input.
#ifndef LCE_DOT_F32_F32_H
#define LCE_DOT_F32_F32_H

#include "layer.h"

static inline float lce_dot_f32_f32(const lce_weights *weights, size_t unit, size_t first,
                                    const float *x, size_t stride, size_t count) {
  const float *w = (const float *)weights->codes + first;
  float sum = 0;
  (void)unit;
  for (size_t i = 0; i < count; i++) sum = lce_multiply_add(sum, w[i], x[i * stride]);
  return sum;
}

#endif
