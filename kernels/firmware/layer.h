// A Dense layer or any convolution on floats, however its weights are stored.
#ifndef LCE_LAYER_H
#define LCE_LAYER_H

#include "window.h"

// A unit is an output channel. Each unit's weights follow each other.
typedef struct {
  const void *codes;
  const float *values;  // of a palette
  size_t values_apart;  // from one unit's palette to the next; 0 if they share one
  unsigned bits;        // of a palette's index
} lce_weights;

// The product of `count` weights from `first` on, and inputs that lie `stride` elements apart.
typedef float lce_dot(const lce_weights *weights, size_t unit, size_t first, const float *x,
                      size_t stride, size_t count);

// A unit reads `runs` runs of its group's inputs.
typedef struct {
  lce_weights weights;
  size_t groups, group_units, groups_apart, runs, runs_apart, stride, count;
  const float *scale, *bias;  // each may be NULL
} lce_layer;

LCE_KERNEL float *lce_multiply(lce_dot *dot, const lce_layer *layer, const float *x, float *out) {
  size_t unit = 0, first = 0;
  for (size_t group = 0; group < layer->groups; group++) {
    const float *own = x + group * layer->groups_apart;
    for (const size_t end = unit + layer->group_units; unit < end; unit++) {
      float sum = 0;
      for (size_t run = 0; run < layer->runs; run++, first += layer->count) {
        sum += dot(&layer->weights, unit, first, own + run * layer->runs_apart, layer->stride,
                   layer->count);
      }
      if (layer->scale) sum *= layer->scale[unit];
      out[unit] = layer->bias ? sum + layer->bias[unit] : sum;
    }
  }
  return out + unit;
}

LCE_KERNEL void lce_convolve(lce_dot *dot, const lce_layer *layer, const lce_window *window,
                             const float *x, float *patch, float *out) {
  const lce_range whole = {0, window->pixel_bytes};
  lce_cursor at = lce_start(window);
  for (size_t left = lce_pixels_of(window); left--; lce_advance(window, &at)) {
    out =
        lce_multiply(dot, layer, (const float *)lce_run_under(window, x, at, whole, 0, patch), out);
  }
}

#endif
