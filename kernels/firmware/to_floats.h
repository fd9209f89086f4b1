// From the sums of codes to floats, as the delegate's integer kernels round them.
#ifndef LCE_TO_FLOATS_H
#define LCE_TO_FLOATS_H

#include "int8_layer.h"

// A result is (sum + start - zero * (sum of the inputs + inputs_start) + before) * scale + after.
typedef struct {
  const int32_t *start;
  const float *zero, *before, *scale, *after;  // all but the scale may be NULL
  int32_t inputs_start;
} lce_float_scaling;

LCE_KERNEL void lce_to_floats(const void *scaling, const int32_t *sums, const lce_range *units,
                              void *pixel) {
  const lce_float_scaling given = *(const lce_float_scaling *)scaling;
  const float inputs = (float)(sums[LCE_INPUTS_TOTAL] + given.inputs_start);
  for (size_t i = units->first, end = i + units->count; i < end; i++) {
    float y = (float)lce_biased(*sums++, given.start[i]);
    if (given.zero) y = lce_multiply_add(y, -given.zero[i], inputs);
    if (given.before) y += given.before[i];
    ((float *)pixel)[i] = lce_multiply_add(given.after ? given.after[i] : 0, y, given.scale[i]);
  }
}

#endif
