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

#endif
