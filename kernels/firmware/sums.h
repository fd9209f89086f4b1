// The sums of an int8 layer: the plain reference, and what each core's own path must offer.
//
// `lce_place` puts one pixel's inputs into its slot of `patches`, which has LCE_PIXELS slots or
// one. `lce_sums` multiplies all slots with the rows of some units, and writes sums[slot][unit]. A
// row has a multiple of four weights, and is followed by at least 12 more bytes.
#ifndef LCE_SUMS_H
#define LCE_SUMS_H

#include "base.h"

#define LCE_PIXELS 4
#define LCE_UNITS 32  // of a slot in the sums

typedef struct {
  void *data;  // two bytes for each input, rounded up to 16 inputs
  size_t depth;
  bool is_wide;
} lce_patches;

#if !defined(LCE_DSP) && !defined(LCE_HELIUM)
LCE_INLINED void lce_place(const lce_patches *patches, size_t slot, const int8_t *x) {
  int8_t *to = (int8_t *)patches->data + slot;
  const size_t apart = patches->is_wide ? LCE_PIXELS : 1;
  for (const int8_t *const end = x + patches->depth; x != end; to += apart) *to = *x++;
}

LCE_KERNEL void lce_wide_sums(const int8_t *inputs, const int8_t *w, size_t depth, int32_t *sums) {
  int32_t slots[LCE_PIXELS] = {0, 0, 0, 0};
  const int8_t *const end = w + depth;
  do {
    LCE_UNROLLED for (size_t i = 0; i < LCE_PIXELS; i++) slots[i] += *w * *inputs++;
  } while (++w != end);
  LCE_UNROLLED for (size_t i = 0; i < LCE_PIXELS; i++) sums[i * LCE_UNITS] = slots[i];
}

// Two rows share each load of an input. They are the same if `next` is 0.
LCE_KERNEL void lce_two_sums(const int8_t *x, const int8_t *w, size_t depth, size_t next,
                             int32_t *sums) {
  const int8_t *const other = w + next * depth;
  int32_t first = 0, second = 0;
  do {
    depth--;
    first += w[depth] * x[depth], second += other[depth] * x[depth];
  } while (depth);
  sums[0] = first, sums[next] = second;
}

LCE_INLINED void lce_sums(const lce_patches *patches, const int8_t *w, size_t units,
                          int32_t *sums) {
  const int8_t *x = (const int8_t *)patches->data;
  const size_t depth = patches->depth;
  if (patches->is_wide) {
    for (size_t i = 0; i < units; i++) lce_wide_sums(x, w + i * depth, depth, sums + i);
  } else {
    for (size_t i = 0; i < units; i += 2)
      lce_two_sums(x, w + i * depth, depth, i + 1 < units, sums + i);
  }
}
#endif

#endif
