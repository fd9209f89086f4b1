// What the library exports: the delegate's options, and the choice of a path.
#include <stdlib.h>
#include <string.h>

#include "../include/lce_delegate.h"
#include "fusion.h"
#include "partition.h"

#define MOST_THREADS 1024

static const lce_path *usable_path(size_t index) {
  const lce_path *paths[3] = {NULL};
  size_t count = 0;
#if defined(LCE_X86)
  if (__builtin_cpu_supports("avx512vpopcntdq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    paths[count++] = &lce_avx512;
  }
  if (__builtin_cpu_supports("avx2")) paths[count++] = &lce_avx2;
#elif defined(LCE_AARCH64)
  paths[count++] = &lce_neon;
#endif
  paths[count++] = &lce_portable;
  return index < count ? paths[index] : NULL;
}

const char *lce_delegate_isa(size_t index) {
  const lce_path *path = usable_path(index);
  return path ? path->name : NULL;
}

static tflite_status claim(tflite_context *context, tflite_delegate *delegate) {
  tflite_ints *nodes = lce_claim_nodes(context);
  if (!nodes) return TFLITE_ERROR;
  const tflite_status status =
      context->replace_nodes(context, lce_partition_kernel, nodes, delegate);
  free(nodes);
  return status;
}

// Returns NULL, or what is wrong.
static const char *set_option(lce_delegate *self, const char *key, const char *value) {
  if (!strcmp(key, "threads")) {
    char *end;
    self->threads = strtoul(value, &end, 10);
    const bool fits = !*end && self->threads >= 1 && self->threads <= MOST_THREADS;
    return fits ? NULL : "The option threads must be a number from 1 to 1024.";
  }
  if (!strcmp(key, "isa")) {
    for (size_t i = 0; (self->path = usable_path(i)); i++) {
      if (!strcmp(self->path->name, value)) return NULL;
    }
    return "This processor lacks the instruction set of the option isa. Leave the option out.";
  }
  if (!strcmp(key, "profile") && !self->profile) {
    self->profile = fopen(value, "w");
    return self->profile ? NULL : "The file of the option profile cannot be written.";
  }
  return "An option is unknown. Choose from: threads, isa, profile.";
}

tflite_delegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                               size_t count, void (*report_error)(const char *)) {
  lce_delegate *self = malloc(sizeof *self);
  if (!self) return NULL;
  // Without this flag, the runtime would prepare LCE's ops before it asks us, and fail on them.
  const tflite_delegate base = {
      .data = self, .prepare = claim, .flags = TFLITE_ALLOW_DYNAMIC_TENSORS};
  *self = (lce_delegate){.base = base, .path = usable_path(0), .threads = 1};
  pthread_mutex_init(&self->filters.mutex, NULL);
  const char *mistake = NULL;
  for (size_t i = 0; i < count && !mistake; i++) mistake = set_option(self, keys[i], values[i]);
  if (!mistake && self->threads > 1 && !(self->workers = lce_start_workers(self->threads))) {
    mistake = "The threads cannot be started. Ask for fewer.";
  }
  if (!mistake) return &self->base;
  if (report_error) report_error(mistake);
  tflite_plugin_destroy_delegate(&self->base);
  return NULL;
}

void tflite_plugin_destroy_delegate(tflite_delegate *delegate) {
  if (!delegate) return;
  lce_delegate *self = delegate->data;
  lce_stop_workers(self->workers);
  pthread_mutex_destroy(&self->filters.mutex);
  if (self->profile) fclose(self->profile);
  free(self);
}
