// Weights that are indices of 1 to 8 bits into a palette, read where they lie.
#ifndef LCE_DOT_PALETTE_H
#define LCE_DOT_PALETTE_H

#include "../common/fields.h"
#include "layer.h"

// The value of a unit's weight, whose index lies at `place` among all the codes.
static inline float lce_look_up(const lce_weights *weights, size_t unit, size_t place) {
  const unsigned index = lce_field((const uint8_t *)weights->codes, place, weights->bits);
  return weights->values[unit * weights->values_apart + index];
}

static inline float lce_dot_f32_palette(const lce_weights *weights, size_t unit, size_t first,
                                        const float *x, size_t stride, size_t count) {
  float sum = 0;
  for (size_t i = 0; i < count; i++) sum += lce_look_up(weights, unit, first + i) * x[i * stride];
  return sum;
}

#endif
