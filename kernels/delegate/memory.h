#ifndef LCE_MEMORY_H
#define LCE_MEMORY_H

#include <stdint.h>
#include <stdlib.h>

#include "tflite.h"

#define LCE_ALIGNMENT 64

// For `free`. NULL if the size is impossible.
static inline void *lce_allocate(size_t count, size_t size) {
  void *memory;
  if (size && count > SIZE_MAX / 2 / size) return NULL;
  return posix_memalign(&memory, LCE_ALIGNMENT, count * size + 1) ? NULL : memory;
}

static inline tflite_ints *lce_new_ints(int size) {
  tflite_ints *ints = calloc(1 + (size_t)size, sizeof(int));
  if (ints) ints->size = size;
  return ints;
}

#endif
