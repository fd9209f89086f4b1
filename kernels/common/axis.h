// How a window slides along one axis of an image.
#ifndef LCE_AXIS_H
#define LCE_AXIS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

static inline int32_t lce_source_of(const lce_axis *axis, int32_t output, int32_t tap) {
  return output * axis->stride - axis->before + tap * axis->dilation;
}

static inline bool lce_is_inside(const lce_axis *axis, int32_t source) {
  return source >= 0 && source < axis->input;
}

#endif
