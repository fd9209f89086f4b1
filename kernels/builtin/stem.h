// A float convolution of few input channels, such as a network's first. XNNPACK multiplies it tap
// by tap, where a whole row of the window is one run of the input.
#ifndef LCE_STEM_H
#define LCE_STEM_H

#include "../common/isa.h"
#include "../common/ranges.h"

#define LCE_STEM_LANES 16
#define LCE_STEM_PIXELS 8  // so many may be read beyond a row's last

typedef struct {
  // A row of the bias, and one for each weight of a filter, each padded to whole lanes.
  const float *weights;
  size_t units, pixels;
  lce_matrix window;  // within the padded rows of the input
  size_t step;        // from one pixel's window to the next
  float low, high;
} lce_stem;

// One row of the output. Only AVX-512 has it, and XNNPACK serves elsewhere.
void lce_stem_row_avx512(const lce_stem *stem, const float *rows, float *out);

#endif
