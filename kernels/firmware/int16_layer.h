// A Dense layer or any convolution whose activations are int16 and whose weights are int8.
#ifndef LCE_INT16_LAYER_H
#define LCE_INT16_LAYER_H

#include "fixed_point.h"
#include "window.h"

typedef struct {
  const int8_t *weights;  // a row for each unit, in which the middle two of each four are swapped
  size_t depth, groups, group_units;
  const int64_t *bias;
  const int32_t *multiplier;
  const int8_t *shift;
  int32_t low, high;
  bool has_wide_sums;  // as TFLite Micro has them for a bias of 64 bits
} lce_int16_layer;

// Whole fours of weights and inputs. The order of the weights suits SXTB16.
LCE_INLINED int64_t lce_dot_fours(const int16_t *x, const int8_t *w, const int8_t *end) {
  int64_t sum = 0;
  for (; w != end; w += 4, x += 4) {
#ifdef LCE_DSP
    uint32_t four, pair, first, second;
    memcpy(&four, w, 4), memcpy(&first, x, 4), memcpy(&second, x + 2, 4);
    __asm__(
        "sxtb16 %1, %2\n smlald %Q0, %R0, %1, %3\n"
        "sxtb16 %1, %2, ror #8\n smlald %Q0, %R0, %1, %4"
        : "+&r"(sum), "=&r"(pair)
        : "r"(four), "r"(first), "r"(second));
#else
    sum +=
        (int32_t)x[0] * w[0] + (int32_t)x[1] * w[2] + (int32_t)x[2] * w[1] + (int32_t)x[3] * w[3];
#endif
  }
  return sum;
}

LCE_KERNEL int64_t lce_dot_int16(const int16_t *x, const int8_t *w, size_t depth) {
  size_t i = depth - depth % 4;
  int64_t sum = lce_dot_fours(x, w, w + i);
  for (; i < depth; i++) sum += (int32_t)x[i] * w[i];
  return sum;
}

// A wide sum meets a multiplier of 16 bits, and is rounded once.
LCE_INLINED int32_t lce_rescale_wide(int64_t sum, int32_t multiplier, int shift) {
  const int32_t reduced = multiplier < 0x7fff0000 ? (multiplier + 0x8000) >> 16 : 0x7fff;
  return (int32_t)((sum * reduced + ((int64_t)1 << (14 + shift))) >> (15 + shift));
}

// The patch holds what one group reads.
LCE_KERNEL void lce_convolve_int16(const lce_int16_layer *layer, const lce_window *window,
                                   const int16_t *x, int16_t *patch, int16_t *out) {
  lce_cursor at = lce_start(window);
  for (size_t left = lce_pixels_of(window); left--; lce_advance(window, &at)) {
    lce_range part = {0, window->pixel_bytes / layer->groups};
    for (size_t unit = 0; part.first < window->pixel_bytes; part.first += part.count) {
      const int16_t *inputs = (const int16_t *)lce_run_under(window, x, at, part, 0, patch);
      for (const size_t end = unit + layer->group_units; unit < end; unit++) {
        const int8_t *w = layer->weights + unit * layer->depth;
        const int64_t sum = lce_dot_int16(inputs, w, layer->depth) + layer->bias[unit];
        const int32_t steps =
            layer->has_wide_sums
                ? lce_rescale_wide(sum, layer->multiplier[unit], layer->shift[unit])
                : lce_rescale((int32_t)sum, layer->multiplier[unit], layer->shift[unit]);
        *out++ = (int16_t)lce_limited(steps, layer->low, layer->high);
      }
    }
  }
}

#endif
