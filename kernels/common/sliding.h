// What the delegate's ops need beyond axis.h, which generated C has too.
#ifndef LCE_SLIDING_H
#define LCE_SLIDING_H

#include "axis.h"
#include "ranges.h"

// The pixels from `at` to the end of its row, or fewer if only so many are left.
static inline size_t lce_rest_of_row(const lce_axis *columns, lce_position at, size_t left) {
  return lce_min((size_t)(columns->output - at.column), left);
}

// By at most the rest of its row.
static inline void lce_move_on(const lce_axis *rows, const lce_axis *columns, lce_position *at,
                               size_t pixels) {
  if ((at->column += (int32_t)pixels) < columns->output) return;
  at->column = 0;
  if (++at->row < rows->output) return;
  at->row = 0;
  at->image++;
}

// The part of a window without dilation that lies on the input.
static inline lce_range lce_window_of(const lce_axis *axis, int32_t output) {
  const int32_t start = lce_source_of(axis, output, 0), end = start + axis->window;
  const int32_t first = start < 0 ? 0 : start, last = end < axis->input ? end : axis->input;
  return (lce_range){(size_t)first, (size_t)(last - first)};
}

#endif
