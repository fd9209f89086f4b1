// The pixels under a window.
#ifndef LCE_WINDOW_H
#define LCE_WINDOW_H

#include "../common/axis.h"
#include "base.h"

typedef struct {
  lce_axis rows, columns;
  size_t pixel_bytes;  // of the input
  bool is_plain;       // it never lies on padding, and has no holes
} lce_window;

// Some lines of the output as an image of their own, whose input starts at the line `first`.
typedef struct {
  lce_window window;
  size_t first;
} lce_band;

// Lines are counted through the whole batch, and these lie in one image.
LCE_INLINED lce_band lce_band_of(const lce_window *whole, lce_range lines) {
  const lce_axis *rows = &whole->rows;
  const size_t image = lines.first / (size_t)rows->output;
  const int32_t row = (int32_t)(lines.first % (size_t)rows->output), count = (int32_t)lines.count;
  const int32_t start = lce_source_of(rows, row, 0), top = lce_limited(start, 0, rows->input);
  const int32_t end = lce_source_of(rows, row + count - 1, rows->window - 1) + 1;
  lce_band band = {*whole, image * (size_t)rows->input + (size_t)top};
  band.window.rows.input = lce_limited(end, 0, rows->input) - top;
  band.window.rows.before = top - start;
  band.window.rows.output = count;
  return band;
}

LCE_INLINED size_t lce_pixels_of(const lce_window *window) {
  return (size_t)window->rows.output * (size_t)window->columns.output;
}

LCE_INLINED size_t lce_line_bytes(const lce_window *window) {
  return (size_t)window->columns.input * window->pixel_bytes;
}

// Where the first tap of a window lies on the input.
typedef struct {
  int32_t y, x;
  int32_t left;  // how many outputs the line has from here on
} lce_cursor;

LCE_INLINED lce_cursor lce_start(const lce_window *window) {
  const lce_cursor at = {-window->rows.before, -window->columns.before, window->columns.output};
  return at;
}

LCE_INLINED void lce_advance(const lce_window *window, lce_cursor *at) {
  at->x += window->columns.stride;
  if (--at->left) return;
  at->y += window->rows.stride;
  at->x = -window->columns.before;
  at->left = window->columns.output;
}

// The taps of an axis without holes that lie on the input.
LCE_INLINED lce_range lce_covered(const lce_axis *axis, int32_t start) {
  const int32_t first = lce_limited(-start, 0, axis->window);
  const int32_t end = lce_limited(axis->input - start, first, axis->window);
  const lce_range taps = {(size_t)first, (size_t)(end - first)};
  return taps;
}

// Whether each row of the window is one run of the input.
LCE_INLINED bool lce_lies_within(const lce_window *window, lce_cursor at) {
  const lce_axis *rows = &window->rows, *columns = &window->columns;
  return window->is_plain ||
         ((at.y | at.x) >= 0 && at.y + rows->window <= rows->input &&
          at.x + columns->window <= columns->input && (rows->dilation | columns->dilation) == 1);
}

LCE_INLINED const char *lce_pixel_at(const lce_window *window, const void *input, int32_t y,
                                     int32_t x) {
  return (const char *)input + (size_t)(y * window->columns.input + x) * window->pixel_bytes;
}

// Copies these bytes of each pixel under the window into one run. A byte of padding is `fill`.
LCE_KERNEL void lce_gather(const lce_window *window, const void *input, const lce_cursor *at,
                           const lce_range *part, int fill, void *patch) {
  const lce_axis *rows = &window->rows, *columns = &window->columns;
  const size_t bytes = part->count, run = (size_t)columns->window * bytes;
  char *to = (char *)patch;
  if (!to) return;  // A window that needs no patch never comes here, which GCC cannot see.
  if (bytes == window->pixel_bytes && lce_lies_within(window, *at)) {
    const char *from = lce_pixel_at(window, input, at->y, at->x);
    const size_t down = lce_line_bytes(window);
    for (size_t row = 0, count = (size_t)rows->window; row < count; row++) {
      lce_move(to + row * run, from + row * down, run);
    }
    return;
  }
  memset(to, fill, (size_t)rows->window * run);
  const bool has_runs = bytes == window->pixel_bytes && columns->dilation == 1;
  const lce_range taps = lce_covered(columns, at->x);
  for (int32_t row = 0; row < rows->window; row++, to += run) {
    const int32_t y = at->y + row * rows->dilation;
    if (!lce_is_inside(rows, y)) continue;
    if (has_runs && taps.count) {
      const char *from = lce_pixel_at(window, input, y, at->x + (int32_t)taps.first);
      lce_move(to + taps.first * bytes, from, taps.count * bytes);
    }
    for (int32_t tap = 0; !has_runs && tap < columns->window; tap++) {
      const int32_t x = at->x + tap * columns->dilation;
      if (!lce_is_inside(columns, x)) continue;
      memcpy(to + (size_t)tap * bytes, lce_pixel_at(window, input, y, x) + part->first, bytes);
    }
  }
}

// The rows under a window, which lie `down` bytes apart.
typedef struct {
  const char *first;
  size_t down;
} lce_rows;

// Finds the rows under a window. They are copied into the patch only if they must be.
LCE_INLINED lce_rows lce_rows_under(const lce_window *window, const void *input, lce_cursor at,
                                    int fill, void *patch) {
  const lce_range whole = {0, window->pixel_bytes};
  lce_rows rows = {(const char *)patch, (size_t)window->columns.window * window->pixel_bytes};
  if (lce_lies_within(window, at)) {
    rows.first = lce_pixel_at(window, input, at.y, at.x);
    rows.down = lce_line_bytes(window);
  } else {
    const lce_window copy = *window;  // so that only this branch needs them in memory
    const lce_cursor place = at;
    lce_gather(&copy, input, &place, &whole, fill, patch);
  }
  return rows;
}

// Finds the pixels under a window as one run.
LCE_INLINED const void *lce_run_under(const lce_window *window, const void *input, lce_cursor at,
                                      lce_range part, int fill, void *patch) {
  const bool is_whole = window->rows.window == 1 || window->columns.window == window->columns.input;
  if (is_whole && part.count == window->pixel_bytes && lce_lies_within(window, at)) {
    return lce_pixel_at(window, input, at.y, at.x);
  }
  const lce_cursor place = at;
  lce_gather(window, input, &place, &part, fill, patch);
  return patch;
}

#endif
