// Copy part of one array into part of another, which pads, joins, slices or transposes them.
#ifndef LCE_COPY_H
#define LCE_COPY_H

#include "base.h"

// One axis, with the bytes from one step along it to the next in each array.
typedef struct {
  ptrdiff_t count, from, to;
} lce_span;

// The last span has no steps, and counts the bytes that follow each other in both arrays.
LCE_KERNEL void lce_copy(const lce_span *span, const char *from, char *to) {
  if (!span->to) {
    memcpy(to, from, (size_t)span->count);
    return;
  }
  for (ptrdiff_t i = 0; i < span->count; i++)
    lce_copy(span + 1, from + i * span->from, to + i * span->to);
}

// The lines of an input that has so many, and lies `before` lines into the result, under these.
LCE_INLINED lce_range lce_lines_under(lce_range lines, int32_t before, int32_t count) {
  const int32_t start = (int32_t)lines.first - before, first = lce_limited(start, 0, count);
  const int32_t end = lce_limited(start + (int32_t)lines.count, 0, count);
  const lce_range own = {(size_t)first, (size_t)(end - first)};
  return own;
}

#endif
