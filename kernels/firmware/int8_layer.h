// A Dense layer or a convolution whose inputs and weights are whole numbers, four pixels at a time.
#ifndef LCE_INT8_LAYER_H
#define LCE_INT8_LAYER_H

#include "sums_dsp.h"
#include "sums_helium.h"
#include "to_int8.h"
#include "window.h"

#define LCE_INPUTS_TOTAL (LCE_PIXELS * LCE_UNITS)  // from a unit's sum to that of its inputs

typedef struct lce_int8_layer lce_int8_layer;

// Writes the sums of some units from weights of any form. `row` has room for one unit's as bytes.
typedef void lce_products(const lce_int8_layer *layer, const lce_patches *patches, lce_range units,
                          int8_t *row, int32_t *sums);

struct lce_int8_layer {
  lce_products *products;
  const void *weights;
  size_t depth, groups, group_units;
  int fill;          // the input that stands for zero
  bool reads_codes;  // which are unsigned, and whose total the epilogue needs
  lce_epilogue *epilogue;
  const void *scaling;
  size_t out_bytes;  // of a pixel
};

LCE_KERNEL void lce_byte_products(const lce_int8_layer *layer, const lce_patches *patches,
                                  lce_range units, int8_t *row, int32_t *sums) {
  (void)row;
  lce_sums(patches, (const int8_t *)layer->weights + units.first * patches->depth, units.count,
           sums);
}

// Moves codes into the range of int8, and returns their total.
static inline int32_t lce_centre(const uint8_t *codes, size_t count, int8_t *centred) {
  int32_t total = 0;
  for (size_t i = 0; i < count; i++) total += centred[i] = (int8_t)(codes[i] - 128);
  return total;
}

// `patch` holds one pixel's inputs, rounded up to 32. `wide` holds the patches, and `sums` their
// sums.
LCE_KERNEL void lce_convolve_int8(const lce_int8_layer *layer, const lce_window *window,
                                  const void *x, int8_t *patch, void *wide, int32_t *sums,
                                  void *out) {
  const size_t depth = layer->depth, units = layer->group_units;
  lce_patches patches = {wide, lce_round_up(depth, 4), false};
  lce_range part = {0,
                    layer->groups > 1 ? window->pixel_bytes / layer->groups : window->pixel_bytes};
  for (size_t group = 0; group < layer->groups; group++, part.first += part.count) {
    lce_cursor at = lce_start(window);
    char *pixels = (char *)out;
    for (size_t left = lce_pixels_of(window), count; left; left -= count) {
      patches.is_wide = left >= LCE_PIXELS - 1;
      count = patches.is_wide ? lce_min(left, LCE_PIXELS) : 1;
      for (size_t i = depth; i < patches.depth; i++) patch[i] = 0;
      for (size_t slot = 0; slot < count; slot++, lce_advance(window, &at)) {
        const int8_t *inputs =
            (const int8_t *)lce_run_under(window, x, at, part, layer->fill, patch);
        if (layer->reads_codes) {
          sums[LCE_INPUTS_TOTAL + slot * LCE_UNITS] =
              lce_centre((const uint8_t *)inputs, depth, patch);
          inputs = patch;
        } else if (depth % 4 && inputs != patch) {
          inputs = (const int8_t *)memcpy(patch, inputs, depth);
        }
        lce_place(&patches, slot, inputs);
      }
      for (size_t unit = 0; unit < units; unit += LCE_UNITS) {
        const lce_range block = {group * units + unit, lce_min(units - unit, LCE_UNITS)};
        layer->products(layer, &patches, block, patch, sums);
        for (size_t slot = 0; slot < count; slot++) {
          layer->epilogue(layer->scaling, sums + slot * LCE_UNITS, &block,
                          pixels + slot * layer->out_bytes);
        }
      }
      pixels += count * layer->out_bytes;
    }
  }
}

#endif
