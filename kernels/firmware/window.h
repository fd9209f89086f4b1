// The pixels under a window.
#ifndef LCE_WINDOW_H
#define LCE_WINDOW_H

#include <string.h>

#include "../common/axis.h"

#define LCE_PADDING SIZE_MAX

typedef struct {
  lce_axis rows, columns;
} lce_window;

// The input pixel under one tap, or LCE_PADDING.
static inline size_t lce_under(const lce_window *window, lce_position at, int32_t row_tap,
                               int32_t tap) {
  const lce_axis *rows = &window->rows, *columns = &window->columns;
  const int32_t y = lce_source_of(rows, at.row, row_tap),
                x = lce_source_of(columns, at.column, tap);
  if (!lce_is_inside(rows, y) || !lce_is_inside(columns, x)) return LCE_PADDING;
  return (at.image * (size_t)rows->input + (size_t)y) * (size_t)columns->input + (size_t)x;
}

// Copies them into one run. A pixel has so many `bytes`, and each byte of padding is `fill`.
static inline void lce_gather(const lce_window *window, const void *input, size_t bytes, int fill,
                              size_t pixel, void *patch) {
  const lce_position at = lce_position_of(&window->rows, &window->columns, pixel);
  char *to = patch;
  for (int32_t row_tap = 0; row_tap < window->rows.window; row_tap++) {
    for (int32_t tap = 0; tap < window->columns.window; tap++, to += bytes) {
      const size_t from = lce_under(window, at, row_tap, tap);
      if (from == LCE_PADDING) {
        memset(to, fill, bytes);
      } else {
        memcpy(to, (const char *)input + from * bytes, bytes);
      }
    }
  }
}

#endif
