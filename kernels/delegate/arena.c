#include "arena.h"

#include "memory.h"

struct lce_buffer {
  void *data;
  size_t bytes;
  const lce_value *tenant;
  size_t reads_left;
  lce_buffer *next;
};

static lce_buffer *vacant_buffer(lce_buffer **arena, size_t bytes) {
  lce_buffer *best = NULL;
  for (lce_buffer *buffer = *arena; buffer; buffer = buffer->next) {
    if (!buffer->tenant && buffer->bytes >= bytes && (!best || buffer->bytes < best->bytes)) {
      best = buffer;
    }
  }
  if (!best && (best = malloc(sizeof *best))) {
    *best = (lce_buffer){.data = lce_allocate(bytes, 1), .bytes = bytes, .next = *arena};
    *arena = best;
  }
  return best && best->data ? best : NULL;
}

static size_t reads_of(const lce_value *value, const lce_step *steps, size_t count) {
  size_t reads = 0;
  for (const lce_step *step = steps; step < steps + count; step++) {
    for (int i = 0; step->kind && i < LCE_INPUTS; i++) reads += step->inputs[i] == value;
  }
  return reads;
}

bool lce_place_values(lce_buffer **arena, const lce_step *steps, size_t count) {
  lce_free_arena(arena);
  for (size_t n = 0; n < count; n++) {
    for (int i = 0; steps[n].kind && i < LCE_OUTPUTS; i++) {
      lce_value *value = steps[n].outputs[i];
      if (!value || !value->is_private) continue;
      lce_buffer *buffer = vacant_buffer(arena, value->bytes);
      if (!buffer) return false;
      buffer->tenant = value;
      buffer->reads_left = reads_of(value, steps + n, count - n);
      value->data = buffer->data;
    }
    for (lce_buffer *buffer = *arena; buffer; buffer = buffer->next) {
      if (buffer->tenant) buffer->reads_left -= reads_of(buffer->tenant, steps + n, 1);
      if (!buffer->reads_left) buffer->tenant = NULL;
    }
  }
  return true;
}

void lce_free_arena(lce_buffer **arena) {
  for (lce_buffer *buffer; (buffer = *arena); free(buffer)) {
    *arena = buffer->next;
    lce_deallocate(buffer->data);
  }
}
