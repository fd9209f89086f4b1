// A small convolution on floats of which only the signs are kept, as in a binary network's first
// layer.
//
// The inputs of two pixels stay in registers while all units pass.
#ifndef LCE_SIGN_LAYER_H
#define LCE_SIGN_LAYER_H

#include "window.h"

#define LCE_MOST_INPUTS 32

LCE_INLINED void lce_load_inputs(const lce_window *window, const float *x, lce_cursor at,
                                 float *patch, float *inputs) {
  const size_t run = (size_t)window->columns.window * window->pixel_bytes / sizeof *x;
  const lce_rows rows = lce_rows_under(window, x, at, 0, patch);
  LCE_UNROLLED for (size_t i = 0; i < (size_t)window->rows.window * run; i++) {
    inputs[i] = ((const float *)(const void *)(rows.first + i / run * rows.down))[i % run];
  }
}

// No bias is -0, and so no sum is.
LCE_INLINED uint32_t lce_sign_of_sum(const float *w, const float *inputs, size_t depth) {
  float sum = w[0] * inputs[0];
  LCE_UNROLLED for (size_t i = 1; i < depth; i++) sum = lce_multiply_add(sum, w[i], inputs[i]);
  sum += w[depth];
  uint32_t bits;
  memcpy(&bits, &sum, sizeof bits);
  return bits >> 31;
}

// Each unit's weights are followed by its bias. The units of a word of signs come last first.
LCE_INLINED void lce_convolve_to_signs(const float *weights, size_t depth, size_t units,
                                       const lce_window *window, const float *x, float *patch,
                                       uint32_t *out) {
  const size_t words = (units + 31) / 32, pixels = lce_pixels_of(window);
  lce_cursor at = lce_start(window);
  for (size_t pixel = 0; pixel < pixels; pixel += 2, lce_advance(window, &at)) {
    const size_t next = pixel + 1 < pixels;  // an odd pixel is taken twice
    float a[LCE_MOST_INPUTS], b[LCE_MOST_INPUTS];
    lce_load_inputs(window, x, at, patch, a);
    if (next) lce_advance(window, &at);
    lce_load_inputs(window, x, at, patch, b);
    const float *w = weights;
    for (size_t word = 0; word < words; word++) {
      uint32_t first = 0, second = 0;
      for (size_t left = lce_min(units - 32 * word, 32); left--; w += depth + 1) {
        first = first << 1 | lce_sign_of_sum(w, a, depth);
        second = second << 1 | lce_sign_of_sum(w, b, depth);
      }
      out[pixel * words + word] = first;
      out[(pixel + next) * words + word] = second;
    }
  }
}

#endif
