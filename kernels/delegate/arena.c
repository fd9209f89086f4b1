#include "arena.h"

#include "memory.h"

struct lce_buffer {
  void *data;
  size_t bytes;
  const lce_value *tenant;
  const lce_step *until;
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

static bool uses(const lce_step *step, const lce_value *root) {
  bool found = false;
  for (int i = 0; i < LCE_INPUTS; i++) found |= lce_root_of(step->inputs[i]) == root;
  for (int i = 0; i < LCE_OUTPUTS; i++) found |= lce_root_of(step->outputs[i]) == root;
  return found && step->kind;
}

static bool has_a_buffer(const lce_buffer *arena, const lce_value *value) {
  while (arena && arena->tenant != value) arena = arena->next;
  return arena;
}

static bool place_outputs(lce_buffer **arena, const lce_step *step, const lce_step *last) {
  for (int i = 0; i < LCE_OUTPUTS; i++) {
    lce_value *value = (lce_value *)lce_root_of(step->outputs[i]);
    if (!value || !value->is_private || has_a_buffer(*arena, value)) continue;
    lce_buffer *buffer = vacant_buffer(arena, value->bytes);
    if (!buffer) return false;
    buffer->tenant = value;
    for (buffer->until = last; !uses(buffer->until, value);) buffer->until--;
    value->data = buffer->data;
  }
  return true;
}

bool lce_place_values(lce_buffer **arena, const lce_step *steps, size_t count) {
  lce_free_arena(arena);
  for (const lce_step *step = steps; step < steps + count; step++) {
    for (const lce_step *each = step; each && each->kind; each = each->later) {
      if (!place_outputs(arena, each, steps + count - 1)) return false;
    }
    for (lce_buffer *buffer = *arena; buffer; buffer = buffer->next) {
      if (buffer->until == step) buffer->tenant = NULL;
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
