// One row, scaled to a length of one.
#ifndef LCE_L2_NORMALIZATION_H
#define LCE_L2_NORMALIZATION_H

#include <math.h>
#include <stddef.h>

static inline void lce_l2_normalization(const float *x, size_t count, float *out) {
  float sum = 0;
  for (size_t i = 0; i < count; i++) sum += x[i] * x[i];
  const float length = fmaxf(sqrtf(sum), 1e-6f);  // as in LiteRT
  for (size_t i = 0; i < count; i++) out[i] = x[i] / length;
}

#endif
