// Weights that are indices of 1 to 8 bits into a palette, read where they lie.
#ifndef LCE_DOT_PALETTE_H
#define LCE_DOT_PALETTE_H

#include "layer.h"

// The first index of a byte is in its lowest bits.
static inline float lce_look_up(const lce_weights *weights, size_t unit, size_t place) {
  const size_t bit = place * weights->bits;
  const uint8_t *bytes = (const uint8_t *)weights->codes + bit / 8;
  unsigned field = bytes[0];
  if (bit % 8 + weights->bits > 8) field |= (unsigned)bytes[1] << 8;
  const unsigned index = field >> bit % 8 & ((1u << weights->bits) - 1);
  return weights->values[unit * weights->values_apart + index];
}

static inline float lce_dot_f32_palette(const lce_weights *weights, size_t unit, size_t first,
                                        const float *x, size_t stride, size_t count) {
  float sum = 0;
  for (size_t i = 0; i < count; i++) sum += lce_look_up(weights, unit, first + i) * x[i * stride];
  return sum;
}

#endif
