// One output pixel of a pool. Padding does not count.
#ifndef LCE_POOL_H
#define LCE_POOL_H

#include "reduce.h"
#include "window.h"

static inline void lce_pool_pixel(lce_reduction kind, lce_rows *input, size_t channels,
                                  const lce_window *window, size_t pixel, float *out) {
  const lce_position at = lce_position_of(&window->rows, &window->columns, pixel);
  size_t taken = 0;
  for (int32_t row_tap = 0; row_tap < window->rows.window; row_tap++) {
    for (int32_t tap = 0; tap < window->columns.window; tap++) {
      const size_t from = lce_under(window, at, row_tap, tap);
      if (from != LCE_PADDING) lce_take(kind, input(from), channels, taken++, out);
    }
  }
  lce_conclude(kind, channels, taken, out);
}

#endif
