// Sizes, ranges and matrices, for every family of kernels.
#ifndef LCE_RANGES_H
#define LCE_RANGES_H

#include <stddef.h>

static inline size_t lce_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t lce_round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

// A row-major matrix whose rows lie `stride` elements apart.
typedef struct {
  size_t rows, columns, stride;
} lce_matrix;

typedef struct {
  size_t first, count;
} lce_range;

// Added to a float output, which is then clamped.
typedef struct {
  const float *values;  // or NULL
  float low, high;
} lce_residual;

#endif
