#include "hints.h"

#include <string.h>

#include "decoding_ops.h"

#define NAME "lce-convert weights"
#define FIRST_HASH 2166136261u
#define SAMPLES 64  // bytes of each part that go into the check

bool lce_read_hint(const tflite_context *context, size_t index, lce_hint *hint) {
  const char *rows;
  size_t bytes;
  if (context->get_metadata(context, NAME, &rows, &bytes) != TFLITE_OK) return false;
  if (bytes % sizeof *hint || index >= bytes / sizeof *hint) return false;
  memcpy(hint, rows + index * sizeof *hint, sizeof *hint);
  return true;
}

// FNV-1a
static uint32_t mixed(uint32_t check, const void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i += 1 + bytes / (SAMPLES + 1)) {
    check = (check ^ ((const uint8_t *)data)[i]) * 16777619u;
  }
  return check;
}

bool lce_is_about(const lce_hint *hint, const char *variable) {
  return variable && hint->variable == mixed(FIRST_HASH, variable, strlen(variable));
}

typedef struct {
  const void *data;
  size_t bytes;
} part;

static bool read_parts(tflite_context *holder, const lce_hint *hint, part *parts) {
  const int32_t layout[] = {hint->bits, hint->axis, hint->palettes, hint->strip_groups};
  uint32_t check = mixed(hint->variable, layout, sizeof layout);
  for (int i = 0; i < LCE_PARTS; i++) {
    if (hint->parts[i] == TFLITE_ABSENT) continue;
    if ((size_t)hint->parts[i] >= holder->tensor_count) return false;
    const tflite_tensor *tensor = &holder->tensors[hint->parts[i]];
    const bool holds_floats = i == LCE_SCALE || (i == LCE_ZERO && hint->axis >= 0);
    if (tensor->allocation_type != TFLITE_READ_ONLY || !tensor->data || tensor->sparsity ||
        (holds_floats && (uintptr_t)tensor->data % sizeof(float))) {
      return false;
    }
    parts[i] = (part){tensor->data, tensor->bytes};
    check = mixed(check, tensor->data, tensor->bytes);
  }
  return check == hint->check;
}

// A negative axis gives the length of a block.
static bool read_shape(const tflite_ints *dims, int axis, lce_palette *palette) {
  if (axis >= dims->size) return false;
  size_t size = palette->outer = palette->channels = palette->inner = 1;
  for (int i = 0; i < dims->size; i++) {
    const size_t length = (size_t)dims->data[i];
    if (dims->data[i] < 1 || size > SIZE_MAX / 1024 / length) return false;
    size *= length;
    *(i < axis ? &palette->outer : i == axis ? &palette->channels : &palette->inner) *= length;
  }
  if (axis >= 0) return true;
  palette->inner = (size_t)(-(int64_t)axis);
  palette->channels = size / palette->inner;
  return size % palette->inner == 0;
}

static bool sizes_fit(const lce_palette *p, const part *parts, int rank) {
  for (int i = LCE_SCALE; i <= LCE_ZERO; i++) {
    const size_t each = i == LCE_ZERO && p->is_in_blocks ? 1 : sizeof(float);
    if (parts[i].data && (!p->are_floats || parts[i].bytes != p->channels * each)) return false;
  }
  if (p->bits == 32) {
    return p->gaps && p->are_floats && !p->scale && !parts[LCE_ZERO].data && !p->strip_height &&
           parts[LCE_CODES].bytes == p->entries * sizeof(float);
  }
  if (!p->bits || p->bits > 8 || !p->colors || (uintptr_t)p->values % (p->are_floats ? 4 : 1) ||
      (p->palettes != 1 && p->palettes != p->channels)) {
    return false;
  }
  const size_t codes = lce_round_up(p->entries, lce_codes_in_group(p->bits));
  if (!p->strip_height) return parts[LCE_CODES].bytes == codes * p->bits / 8;
  return rank == 2 && p->outer == 1 && 4 % p->bits == 0 && !p->is_in_blocks && p->palettes == 1 &&
         p->are_floats && !p->gaps &&
         (p->strip_height == LCE_GROUP || p->strip_height == LCE_TALL_STRIP) &&
         parts[LCE_CODES].bytes == lce_round_up(p->channels, p->strip_height) * lce_row_bytes(p);
}

static bool read_palette(tflite_context *holder, const lce_hint *hint, const tflite_tensor *tensor,
                         lce_palette *palette) {
  part parts[LCE_PARTS] = {{0}};
  if (hint->palettes < 1 || !read_parts(holder, hint, parts)) return false;
  *palette = (lce_palette){.bits = (size_t)hint->bits,
                           .strip_height = (size_t)hint->strip_groups * LCE_GROUP,
                           .codes = parts[LCE_CODES].data,
                           .gaps = parts[LCE_GAPS].data,
                           .values = parts[LCE_VALUES].data,
                           .are_floats = tensor->type == TFLITE_FLOAT32,
                           .palettes = (size_t)hint->palettes,
                           .is_in_blocks = hint->axis < 0,
                           .zero = hint->axis < 0 ? NULL : parts[LCE_ZERO].data,
                           .block_zero = hint->axis < 0 ? parts[LCE_ZERO].data : NULL,
                           .scale = parts[LCE_SCALE].data};
  if (!(palette->are_floats || tensor->type == TFLITE_INT8) ||
      !read_shape(tensor->dims, hint->axis, palette)) {
    return false;
  }
  palette->colors = parts[LCE_VALUES].bytes / (palette->are_floats ? 4 : 1) / palette->palettes;
  palette->entries =
      palette->gaps ? parts[LCE_GAPS].bytes : palette->outer * palette->channels * palette->inner;
  return sizes_fit(palette, parts, tensor->dims->size);
}

// What is assigned to the variable of this handle, or NULL.
static const tflite_tensor *assigned(tflite_context *context, const tflite_ints *plan, int handle) {
  tflite_node *node;
  tflite_registration *registration;
  context->get_node(context, plan->data[handle], &node, &registration);
  const int variable = node->outputs->data[0];
  for (int place = handle; place < plan->size; place++) {
    context->get_node(context, plan->data[place], &node, &registration);
    if (registration->builtin_code == TFLITE_ASSIGN_VARIABLE && node->inputs->size == 2 &&
        node->inputs->data[0] == variable && node->inputs->data[1] >= 0) {
      return &context->tensors[node->inputs->data[1]];
    }
  }
  return NULL;
}

// How many of the holder's ops the hint stands for, or 0 if they do anything else. Without a
// `tensor`, the palette gets the shape of what they assign.
static int follow(tflite_context *holder, const lce_hint *hint, const tflite_tensor *tensor,
                  lce_palette *palette) {
  tflite_ints *plan;
  if (holder->get_execution_plan(holder, &plan) != TFLITE_OK || plan->size != hint->holder_ops) {
    return 0;
  }
  const int handle = lce_find_handle(holder, plan, hint, 0);
  if (handle < 0 || lce_find_handle(holder, plan, hint, handle + 1) >= 0) return 0;
  if (!tensor) tensor = assigned(holder, plan, handle);
  if (!tensor || !read_palette(holder, hint, tensor, palette)) return 0;
  return lce_count_decoding_ops(holder, plan, handle, hint, palette, tensor->dims);
}

static int follow_in_holder(tflite_context *context, const lce_hint *hint,
                            const tflite_tensor *tensor, lce_palette *palette) {
  tflite_context *holder;
  if (context->acquire_subgraph(context, hint->holder, &holder) != TFLITE_OK || holder == context) {
    return 0;  // to release our own subgraph would end our turn with it
  }
  const int count = follow(holder, hint, tensor, palette);
  context->release_subgraph(context, hint->holder);
  return count;
}

bool lce_is_overwritten(tflite_context *context, const tflite_ints *plan, const lce_hint *hint) {
  for (int at = -1; (at = lce_find_handle(context, plan, hint, at + 1)) >= 0;) {
    if (assigned(context, plan, at)) return true;
  }
  return false;
}

int lce_count_hinted_ops(tflite_context *context, const lce_hint *hint) {
  lce_palette palette;
  return follow_in_holder(context, hint, NULL, &palette);
}

bool lce_follow_hint(tflite_context *context, const lce_hint *hint, const tflite_tensor *tensor,
                     lce_palette *palette) {
  return follow_in_holder(context, hint, tensor, palette) > 0;
}
