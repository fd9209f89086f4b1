// How a window slides along one axis of an image.
#ifndef LCE_AXIS_H
#define LCE_AXIS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ranges.h"

// `before` is the padding in front of the input.
typedef struct {
  int32_t input, window, stride, dilation, before, output;
} lce_axis;

typedef struct {
  size_t image;
  int32_t row, column;
} lce_position;

// Pixels of the output are counted through the whole batch.
static inline lce_position lce_position_of(const lce_axis *rows, const lce_axis *columns,
                                           size_t pixel) {
  const size_t width = (size_t)columns->output, height = (size_t)rows->output;
  const lce_position at = {pixel / width / height, (int32_t)(pixel / width % height),
                           (int32_t)(pixel % width)};
  return at;
}

// The pixels from `at` to the end of its row, or fewer if only so many are left.
static inline size_t lce_rest_of_row(const lce_axis *columns, lce_position at, size_t left) {
  const size_t rest = (size_t)(columns->output - at.column);
  return rest < left ? rest : left;
}

// By at most the rest of its row.
static inline void lce_advance(const lce_axis *rows, const lce_axis *columns, lce_position *at,
                               size_t pixels) {
  if ((at->column += (int32_t)pixels) < columns->output) return;
  at->column = 0;
  if (++at->row < rows->output) return;
  at->row = 0;
  at->image++;
}

static inline int32_t lce_source_of(const lce_axis *axis, int32_t output, int32_t tap) {
  return output * axis->stride - axis->before + tap * axis->dilation;
}

static inline bool lce_is_inside(const lce_axis *axis, int32_t source) {
  return source >= 0 && source < axis->input;
}

// The part of a window without dilation that lies on the input.
static inline lce_range lce_covered(const lce_axis *axis, int32_t output) {
  const int32_t start = output * axis->stride - axis->before, end = start + axis->window;
  const int32_t first = start < 0 ? 0 : start, last = end < axis->input ? end : axis->input;
  return (lce_range){(size_t)first, (size_t)(last - first)};
}

#endif
