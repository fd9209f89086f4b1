// The logarithm of one row's softmax, which stays finite where the softmax itself is zero.
#ifndef LCE_LOG_SOFTMAX_H
#define LCE_LOG_SOFTMAX_H

#include <math.h>

#include "largest.h"

static inline void lce_log_softmax(const float *x, size_t count, float *out) {
  const float largest = x[lce_largest(x, count)];
  float sum = 0;
  for (size_t i = 0; i < count; i++) sum += expf(x[i] - largest);
  const float logarithm = logf(sum);
  for (size_t i = 0; i < count; i++) out[i] = x[i] - largest - logarithm;
}

#endif
