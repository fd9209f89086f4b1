#ifndef LCE_MEMORY_H
#define LCE_MEMORY_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <malloc.h>
#endif

#include "tflite.h"

#define LCE_ALIGNMENT 64

// For `lce_deallocate`. NULL if the size is impossible.
static inline void *lce_allocate(size_t count, size_t size) {
  if (size && count > SIZE_MAX / 2 / size) return NULL;
#ifdef _WIN32
  return _aligned_malloc(count * size + 1, LCE_ALIGNMENT);
#else
  void *memory;
  return posix_memalign(&memory, LCE_ALIGNMENT, count * size + 1) ? NULL : memory;
#endif
}

static inline void lce_deallocate(void *memory) {
#ifdef _WIN32
  _aligned_free(memory);
#else
  free(memory);
#endif
}

static inline tflite_ints *lce_new_ints(int size) {
  tflite_ints *ints = calloc(1 + (size_t)size, sizeof(int));
  if (ints) ints->size = size;
  return ints;
}

// The runtime takes the shape over, and on Windows it may have another heap than we have.
static inline tflite_status lce_resize(tflite_context *context, int tensor, tflite_ints *shape) {
#ifdef _WIN32
  tflite_ints *own = shape;
  if ((shape = context->new_ints(own->size)))
    memcpy(shape->data, own->data, (size_t)own->size * sizeof(int));
  free(own);
  if (!shape) return TFLITE_ERROR;
#endif
  return context->resize_tensor(context, &context->tensors[tensor], shape);
}

#endif
