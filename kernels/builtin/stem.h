// A float convolution of few input channels, such as a network's first. XNNPACK multiplies it tap
// by tap, where a whole row of the window is one run of the input.
#ifndef LCE_STEM_H
#define LCE_STEM_H

#include <stdint.h>

#include "../common/isa.h"
#include "../common/ranges.h"
#include "shared_rows.h"

#define LCE_STEM_LANES 16
#define LCE_STEM_PIXELS 2  // a row is read as if it had a multiple of so many

// One line of the output, or a part of its sum.
typedef struct {
  // A row of the bias, and one for each weight of a filter, each padded to whole lanes.
  const float *weights;
  const float *rows;  // of the input, padded
  size_t units, pixels;
  lce_matrix window;
  size_t step;                             // from one pixel's window to the next
  const float *parts[LCE_MOST_LINES - 1];  // that are added
  size_t part_count;
  bool clamps;
  float low, high;
  float *values;    // or NULL
  uint32_t *signs;  // or NULL
  const float *sign_shift;
} lce_stem;

// Only AVX-512 has these, and XNNPACK serves elsewhere.
void lce_stem_line_avx512(const lce_stem *stem);
void lce_subtract_avx512(const float *terms, size_t count, float *from);

#endif
