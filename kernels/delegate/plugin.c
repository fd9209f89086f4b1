// What the library exports: the delegate's options, and the choice of an instruction set.
#include <stdlib.h>
#include <string.h>

#include "../common/features.h"
#include "../include/lce_delegate.h"
#include "operators.h"
#include "palettes.h"
#include "partition.h"

#define MOST_THREADS 1024

#define NAME(isa, is_present, family) #isa,
#define IS_PRESENT(isa, is_present, family) (is_present),

static const char *const isa_names[] = {LCE_ISAS(NAME, any) NULL};

// The place in LCE_ISAS of one that this processor has, or that of the NULL after them.
static size_t usable_isa(size_t index) {
  const bool is_present[] = {LCE_ISAS(IS_PRESENT, any) false};
  size_t isa = 0;
  while (isa_names[isa] && (!is_present[isa] || index--)) isa++;
  return isa;
}

const char *lce_delegate_isa(size_t index) { return isa_names[usable_isa(index)]; }

tflite_status lce_claim(tflite_context *context, tflite_delegate *delegate) {
  if (lce_claim_palettes(context, delegate->data) != TFLITE_OK) return TFLITE_ERROR;
  tflite_ints *nodes = lce_claim_nodes(context, delegate->data);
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
    for (size_t i = 0; isa_names[self->isa = usable_isa(i)]; i++) {
      if (!strcmp(isa_names[self->isa], value)) return NULL;
    }
    return "This processor lacks the instruction set of the option isa. Leave the option out.";
  }
  if (!strcmp(key, "in_place")) {
    self->prefers_in_place = !strcmp(value, "1");
    return self->prefers_in_place || !strcmp(value, "0") ? NULL
                                                         : "The option in_place must be 0 or 1.";
  }
  if (!strcmp(key, "profile") && !self->profile) {
    self->profile = fopen(value, "w");
    return self->profile ? NULL : "The file of the option profile cannot be written.";
  }
  return "An option is unknown. Choose from: threads, isa, in_place, profile.";
}

tflite_delegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                               size_t count, void (*report_error)(const char *)) {
  lce_delegate *self = malloc(sizeof *self);
  if (!self) return NULL;
  // Without this flag, the runtime would prepare LCE's ops before it asks us, and fail on them.
  const tflite_delegate base = {
      .data = self, .prepare = lce_claim, .flags = TFLITE_ALLOW_DYNAMIC_TENSORS};
  *self = (lce_delegate){.base = base, .isa = usable_isa(0), .threads = 1};
  const char *mistake = NULL;
  for (size_t i = 0; i < count && !mistake; i++) mistake = set_option(self, keys[i], values[i]);
  if (!mistake && self->threads > 1 && !(self->pool = lce_create_threadpool(self->threads))) {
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
  lce_destroy_threadpool(self->pool);
  if (self->profile) fclose(self->profile);
  free(self);
}
