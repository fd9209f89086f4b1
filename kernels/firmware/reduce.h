// Sums, means and maxima of rows.
#ifndef LCE_REDUCE_H
#define LCE_REDUCE_H

#include <stddef.h>

// Returns a row, which may be computed on demand and is then valid until the next call.
typedef const float *lce_rows(size_t row);
typedef enum { LCE_SUM, LCE_MEAN, LCE_MAX } lce_reduction;

// Takes one more row into `out`, which holds those `taken` before.
static inline void lce_take(lce_reduction kind, const float *row, size_t width, size_t taken,
                            float *out) {
  for (size_t i = 0; i < width; i++) {
    if (!taken || (kind == LCE_MAX && row[i] > out[i])) {
      out[i] = row[i];
    } else if (kind != LCE_MAX) {
      out[i] += row[i];
    }
  }
}

static inline void lce_conclude(lce_reduction kind, size_t width, size_t taken, float *out) {
  for (size_t i = 0; kind == LCE_MEAN && i < width; i++) out[i] /= (float)taken;
}

// One row of the result, from `count` rows of the input that lie `apart`.
static inline void lce_reduce(lce_reduction kind, lce_rows *input, size_t width, size_t count,
                              size_t apart, size_t row, float *out) {
  const size_t first = row / apart * count * apart + row % apart;
  for (size_t i = 0; i < count; i++) lce_take(kind, input(first + i * apart), width, i, out);
  lce_conclude(kind, width, count, out);
}

#endif
