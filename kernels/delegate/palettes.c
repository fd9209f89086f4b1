#include "palettes.h"

#include <string.h>

#include "hints.h"
#include "memory.h"

#define OVERREAD 64  // bytes that XNNPACK may read past a weight

// What a tensor was, and what it points at now.
typedef struct constant {
  lce_palette palette;  // first, so that it has the address of the whole
  int index;
  size_t bytes;
  void *decoded;
  uint8_t *strips;  // if the palette's codes are not the file's
  struct constant *next;
} constant;

static size_t bytes_of(const lce_palette *palette) {
  return palette->outer * palette->channels * palette->inner * (palette->are_floats ? 4 : 1);
}

const lce_palette *lce_palette_in(const tflite_tensor *tensor) {
  const bool is_ours = tensor->delegate && tensor->delegate->prepare == lce_claim;
  const bool is_empty = tensor->allocation_type == TFLITE_READ_ONLY && !tensor->bytes;
  return is_ours && is_empty ? tensor->data : NULL;
}

// The node, if it is an op of this kind with the usual number of ends.
static const tflite_node *node_if(tflite_context *context, int index, int code) {
  tflite_node *node;
  tflite_registration *registration;
  context->get_node(context, index, &node, &registration);
  const bool fits = registration->builtin_code == code &&
                    node->inputs->size == (code == TFLITE_READ_VARIABLE) &&
                    node->outputs->size == (code != TFLITE_CALL_ONCE);
  return fits && (code == TFLITE_CALL_ONCE || node->outputs->data[0] >= 0) ? node : NULL;
}

// The one node that reads the tensor, or -1.
static int only_reader(tflite_context *context, const tflite_ints *plan, int tensor) {
  int found = -1, count = 0;
  for (int n = 0; n < plan->size; n++) {
    tflite_node *node;
    tflite_registration *registration;
    context->get_node(context, plan->data[n], &node, &registration);
    for (int i = 0; i < node->inputs->size; i++) {
      if (node->inputs->data[i] == tensor) found = plan->data[n], count++;
    }
  }
  return count == 1 ? found : -1;
}

static bool stays_in_place(tflite_context *context, const tflite_ints *plan, int tensor,
                           const lce_palette *palette, const lce_delegate *delegate) {
  bool is_read = false;
  for (int n = 0; n < plan->size; n++) {
    tflite_node *node;
    tflite_registration *registration;
    context->get_node(context, plan->data[n], &node, &registration);
    for (int i = 0; i < node->inputs->size; i++) {
      if (node->inputs->data[i] != tensor) continue;
      is_read = i == 1 && registration->builtin_code == TFLITE_FULLY_CONNECTED &&
                lce_pays_in_place(context, node, palette, delegate);
      if (!is_read) return false;
    }
  }
  return is_read;
}

// The runtime may undo a delegate, and then runs the ops again.
static void restore(tflite_context *context, void *user_data) {
  for (constant *each = user_data, *next; each; each = next) {
    tflite_tensor *tensor = &context->tensors[each->index];
    if (!each->decoded) tensor->dims->data[0] = (int)each->palette.channels;
    tensor->allocation_type = TFLITE_IN_ARENA;
    tensor->bytes = each->bytes;
    tensor->data = NULL;
    next = each->next;
    lce_deallocate(each->decoded);
    free(each->strips);
    free(each);
  }
}

// Codes of 3 bits are looked up as nibbles, in strips of our own. Those have no codes yet.
static lce_palette as_looked_up(const lce_palette *palette, const tflite_tensor *tensor) {
  lce_palette wider = *palette;
  if (palette->bits == 3 && tensor->dims->size == 2 && palette->outer == 1 &&
      palette->palettes == 1 && palette->are_floats && !palette->gaps && !palette->is_in_blocks) {
    wider.bits = 4;
    wider.strip_height = palette->channels % LCE_TALL_STRIP ? LCE_GROUP : LCE_TALL_STRIP;
    wider.codes = NULL;
  }
  return wider;
}

// Gives the constant its decoded weights, or what reading it in place needs. False without memory.
static bool fill(constant *made, const lce_palette *stored, const lce_palette *in_place) {
  made->palette = in_place ? *in_place : *stored;
  if (!in_place) {
    const size_t bytes = bytes_of(stored) + OVERREAD;
    if (!(made->decoded = lce_allocate(bytes, 1))) return false;
    lce_decode(stored, memset(made->decoded, 0, bytes));
  } else if (!in_place->codes) {
    const size_t rows = lce_round_up(in_place->channels, in_place->strip_height);
    if (!(made->strips = calloc(rows, lce_row_bytes(in_place)))) return false;
    lce_arrange_in_strips(stored, in_place, made->strips);
    made->palette.codes = made->strips;
  }
  return true;
}

// Each is empty until a node adopts it.
static bool make_constant(tflite_context *context, const tflite_ints *plan, int index,
                          const lce_palette *palette, const lce_delegate *delegate) {
  tflite_tensor *tensor = &context->tensors[index];
  const lce_palette looked_up = as_looked_up(palette, tensor);
  const bool in_place = stays_in_place(context, plan, index, &looked_up, delegate);
  constant *made = calloc(1, sizeof *made);
  if (!made || !fill(made, palette, in_place ? &looked_up : NULL)) {
    free(made);
    return false;
  }
  made->index = index;
  made->bytes = tensor->bytes;
  if (in_place) tensor->dims->data[0] = 0;
  tensor->allocation_type = TFLITE_READ_ONLY;
  tensor->bytes = 0;
  tensor->data = made;
  return true;
}

static void *adopt(tflite_context *context, const char *buffer, size_t length) {
  (void)length;
  const tflite_ints *nodes = ((const tflite_partition *)(const void *)buffer)->nodes;
  constant *adopted = NULL;
  for (int n = 0; n < nodes->size; n++) {
    const tflite_node *read = node_if(context, nodes->data[n], TFLITE_READ_VARIABLE);
    if (!read) continue;
    tflite_tensor *tensor = &context->tensors[read->outputs->data[0]];
    constant *each = tensor->data;
    each->next = adopted;
    adopted = each;
    if (!each->decoded) continue;
    tensor->data = each->decoded;
    tensor->bytes = bytes_of(&each->palette);
  }
  return adopted;
}

static tflite_status do_nothing(tflite_context *context, tflite_node *node) {
  (void)context, (void)node;
  return TFLITE_OK;
}

// A VAR_HANDLE and its READ_VARIABLE. False if memory ran out.
static bool take_variable(tflite_context *context, const tflite_ints *plan, int index,
                          const lce_delegate *delegate, tflite_ints *taken) {
  const tflite_node *handle = node_if(context, index, TFLITE_VAR_HANDLE);
  const tflite_handle_options *options = handle ? handle->builtin_data : NULL;
  const int reader = options ? only_reader(context, plan, handle->outputs->data[0]) : -1;
  const tflite_node *read = reader < 0 ? NULL : node_if(context, reader, TFLITE_READ_VARIABLE);
  lce_hint hint;
  for (size_t i = 0; read && lce_read_hint(context, i, &hint); i++) {
    const int weight = read->outputs->data[0];
    lce_palette palette;
    if (!lce_is_about(&hint, options->shared_name) || lce_is_overwritten(context, plan, &hint) ||
        context->tensors[weight].allocation_type != TFLITE_IN_ARENA ||
        !lce_follow_hint(context, &hint, &context->tensors[weight], &palette)) {
      continue;
    }
    if (!make_constant(context, plan, weight, &palette, delegate)) return false;
    taken->data[taken->size++] = index;
    taken->data[taken->size++] = reader;
    break;
  }
  return true;
}

// A variable has a hint for each tensor that is read from it.
static bool repeats_a_variable(tflite_context *context, size_t index, const lce_hint *hint) {
  lce_hint earlier;
  for (size_t i = 0; i < index && lce_read_hint(context, i, &earlier); i++) {
    if (earlier.holder == hint->holder && earlier.variable == hint->variable) return true;
  }
  return false;
}

static bool only_decodes(tflite_context *context, const tflite_ints *plan, int index) {
  const tflite_node *call = node_if(context, index, TFLITE_CALL_ONCE);
  const tflite_call_options *options = call ? call->builtin_data : NULL;
  int known = 0, all = -1;
  lce_hint hint;
  for (size_t i = 0; options && lce_read_hint(context, i, &hint); i++) {
    if (hint.holder != options->subgraph || repeats_a_variable(context, i, &hint)) continue;
    if (lce_is_overwritten(context, plan, &hint)) return false;
    known += lce_count_hinted_ops(context, &hint);
    all = hint.holder_ops;
  }
  return known == all;
}

tflite_status lce_claim_palettes(tflite_context *context, lce_delegate *delegate) {
  static const tflite_registration kernel = {.init = adopt,
                                             .free = restore,
                                             .prepare = do_nothing,
                                             .invoke = do_nothing,
                                             .custom_name = "lce_palettes",
                                             .version = 1};
  tflite_ints *plan;
  if (context->get_execution_plan(context, &plan) != TFLITE_OK) return TFLITE_ERROR;
  tflite_ints *taken = lce_new_ints(plan->size);
  if (!taken) return TFLITE_ERROR;
  taken->size = 0;
  bool has_memory = true;
  for (int n = 0; has_memory && n < plan->size; n++) {
    if (only_decodes(context, plan, plan->data[n])) taken->data[taken->size++] = plan->data[n];
    has_memory = take_variable(context, plan, plan->data[n], delegate, taken);
  }
  const tflite_status status =
      taken->size ? context->replace_nodes(context, kernel, taken, &delegate->base) : TFLITE_OK;
  free(taken);
  return has_memory ? status : TFLITE_ERROR;
}
