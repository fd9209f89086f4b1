// Weights whose blocks each have a scale and a zero point, read where they lie.
#ifndef LCE_DOT_BLOCKS_H
#define LCE_DOT_BLOCKS_H

#include "dot_palette.h"

// What the `codes` of such weights point at.
typedef struct {
  lce_weights numbers;
  const float *scale;
  const int8_t *zero;  // or NULL
  size_t length;       // of a block
} lce_blocks;

static inline float lce_dot_f32_blocks(const lce_weights *weights, size_t unit, size_t first,
                                       const float *x, size_t stride, size_t count) {
  const lce_blocks *blocks = (const lce_blocks *)weights->codes;
  float sum = 0;
  for (size_t i = 0, block = first / blocks->length; i < count; block++) {
    const size_t left = (block + 1) * blocks->length - first, end = left < count ? left : count;
    const float zero = blocks->zero ? blocks->zero[block] : 0;
    float own = 0;
    for (; i < end; i++) {
      own += (lce_look_up(&blocks->numbers, unit, first + i) - zero) * x[i * stride];
    }
    sum += own * blocks->scale[block];
  }
  return sum;
}

#endif
