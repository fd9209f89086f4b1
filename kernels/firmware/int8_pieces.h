// A wide Dense layer in int8 that takes its input in pieces, and so needs scratch for only one.
#ifndef LCE_INT8_PIECES_H
#define LCE_INT8_PIECES_H

#include "int8_layer.h"

// The layer has the depth of one piece, and its weights have the units of each piece in turn.
typedef struct {
  const lce_int8_layer *layer;
  size_t count, last_depth;
} lce_pieces;

// Adds one piece's products to the totals. After the last piece it writes the results.
LCE_KERNEL void lce_add_piece(const lce_pieces *pieces, size_t piece, const int8_t *x,
                              int8_t *patch, void *wide, int32_t *sums, int32_t *totals,
                              void *out) {
  const lce_int8_layer *layer = pieces->layer;
  const size_t units = layer->group_units;
  const bool is_last = piece + 1 == pieces->count;
  const lce_patches patches = {wide, layer->depth, false};
  if (is_last) x = (int8_t *)memcpy(memset(patch, 0, layer->depth), x, pieces->last_depth);
  lce_place(&patches, 0, x);
  for (size_t unit = 0; unit < units; unit += LCE_UNITS) {
    const lce_range block = {piece * units + unit, lce_min(units - unit, LCE_UNITS)};
    layer->products(layer, &patches, block, patch, sums);
    for (size_t i = 0; i < block.count; i++) {
      totals[unit + i] = piece ? lce_biased(totals[unit + i], sums[i]) : sums[i];
    }
  }
  const lce_range all = {0, units};
  if (is_last) layer->epilogue(layer->scaling, totals, &all, out);
}

#endif
