// A Dense layer, or one pixel of any convolution, however its weights are stored.
#ifndef LCE_LAYER_H
#define LCE_LAYER_H

#include <stddef.h>
#include <stdint.h>

// A unit is an output channel. Each unit's weights follow each other.
typedef struct {
  const void *codes;
  const float *values;  // of a palette
  size_t values_apart;  // from one unit's palette to the next; 0 if they share one
  unsigned bits;        // of a palette's index
  int32_t zero;         // what stands for zero in an int8 input
} lce_weights;

// The product of `count` weights from `first` on, and inputs that lie `stride` elements apart.
typedef float lce_dot(const lce_weights *weights, size_t unit, size_t first, const void *x,
                      size_t stride, size_t count);

// A unit reads `runs` runs of its group's inputs. The distances are in bytes, but for `stride`.
typedef struct {
  lce_weights weights;
  size_t groups, group_units, groups_apart, runs, runs_apart, stride, count;
  const float *scale, *bias;  // each may be NULL
} lce_layer;

static inline void lce_multiply(lce_dot *dot, const lce_layer *layer, const void *x, float *out) {
  size_t unit = 0, first = 0;
  for (size_t group = 0; group < layer->groups; group++) {
    const char *own = (const char *)x + group * layer->groups_apart;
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
}

#endif
