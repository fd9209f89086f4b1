// The place of the first largest value.
#ifndef LCE_LARGEST_H
#define LCE_LARGEST_H

#include <stddef.h>

static inline size_t lce_largest(const float *x, size_t count) {
  size_t place = 0;
  for (size_t i = 1; i < count; i++) place = x[i] > x[place] ? i : place;
  return place;
}

#endif
