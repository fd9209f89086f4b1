// One output pixel of a binary convolution.
#ifndef LCE_BINARY_H
#define LCE_BINARY_H

#include "../binary/kernels.h"

// The input is moved under the window, so that the wanted pixel is the first and only one.
static inline void lce_convolve_pixel(const lce_conv *conv, const uint32_t *input, size_t pixel,
                                      uint32_t *scratch, void *out) {
  const lce_position at = lce_position_of(&conv->rows, &conv->columns, pixel);
  const size_t words = (size_t)conv->rows.input * (size_t)conv->columns.input * conv->groups *
                       lce_words(conv->group_channels);
  const lce_conv_data data = {
      .input = input + at.image * words, .input_words = words, .output = out};
  lce_conv moved = *conv;
  moved.rows.before -= at.row * conv->rows.stride;
  moved.columns.before -= at.column * conv->columns.stride;
  lce_convolve(&moved, &data, (lce_range){0, 1}, (lce_range){0, conv->channels_out}, scratch);
}

#endif
