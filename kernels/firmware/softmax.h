// The softmax of one row.
#ifndef LCE_SOFTMAX_H
#define LCE_SOFTMAX_H

#include <math.h>

#include "largest.h"

static inline void lce_softmax(const float *x, size_t count, float beta, float *out) {
  const float largest = x[lce_largest(x, count)];
  float sum = 0;
  for (size_t i = 0; i < count; i++) sum += out[i] = expf((x[i] - largest) * beta);
  for (size_t i = 0; i < count; i++) out[i] /= sum;
}

#endif
