// Convolutions of few input channels, such as a network's first. XNNPACK multiplies them tap by
// tap, where a whole row of the window is one run of the input. AVX-512 has them, as does AVX2 for
// floats, and XNNPACK serves elsewhere.
#ifndef LCE_STEM_KERNELS_H
#define LCE_STEM_KERNELS_H

#include "../common/isa.h"
#include "sharing.h"

#define LCE_STEM_LANES 16
#define LCE_STEM_PIXELS 6  // of the usual tile

// Where the inputs of some products lie, from the first of a pixel's window.
typedef struct {
  size_t count;
  const uint32_t *offsets;
} lce_places;

enum { LCE_BOTH, LCE_LEFT, LCE_RIGHT, LCE_SIDES };

// One line of the output, or a part of its sum.
typedef struct {
  // For each block a row of the bias, and one for each product.
  const float *weights, *input;
  // If pixels are in pairs, what both add, and what each adds by itself. The last pair is read as a
  // whole one. Otherwise each pixel adds the first.
  lce_places products[LCE_SIDES];
  bool in_pairs;
  size_t units, pixels;
  size_t step;                               // from one pixel's window to the next
  const float *parts[LCE_MOST_SHARERS - 1];  // that are added
  size_t part_count;
  bool clamps;
  float low, high;
  float *values;  // or NULL
  size_t stride;
  uint32_t *signs;  // or NULL
  const float *sign_shift;
} lce_float_line;

typedef struct {
  size_t block;  // units whose weights lie together
  // It writes only those bytes of the signs that its vectors reach.
  void (*convolve)(const lce_float_line *line);
  void (*subtract)(const float *a, const float *b, size_t count, float *out);  // `out` may be `a`
} lce_float_kernels;

extern const lce_float_kernels lce_floats_avx512, lce_floats_avx2;

// The constants of LCE_STEM_LANES units. A word of four weights for each unit follows for each
// product.
typedef struct {
  int32_t starts[LCE_STEM_LANES];
  float scales[LCE_STEM_LANES];
  int8_t words[][LCE_STEM_LANES][4];
} lce_int8_strip;

typedef struct {
  const void *strips;
  const uint8_t *input;  // with its top bits flipped
  lce_matrix window;     // whose columns are whole words
  size_t units, pixels, step;
  int32_t zero, low, high;
} lce_int8_line;

static inline size_t lce_int8_strip_bytes(lce_matrix window) {
  return sizeof(lce_int8_strip) + window.rows * window.columns * LCE_STEM_LANES;
}

// It rounds just as XNNPACK does.
void lce_convolve_int8_line(const lce_int8_line *line, int8_t *out);
void lce_flip_bytes(const int8_t *x, size_t count, uint8_t *out);

#endif
