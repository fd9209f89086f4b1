#include "fusion.h"

#include <string.h>

#include "memory.h"

typedef struct {
  const lce_operator *writer, *last_reader;
  size_t readers;
} usage;

const lce_operator *lce_operator_for(const tflite_registration *registration) {
  static const lce_operator *const custom[] = {&lce_conv_op, &lce_quantize_op, &lce_dequantize_op,
                                               &lce_pool_op, NULL};
  if (registration->builtin_code == TFLITE_ADD) return &lce_add_op;
  if (registration->builtin_code != TFLITE_CUSTOM || !registration->custom_name) return NULL;
  const lce_operator *const *kind = custom;
  while (*kind && strcmp((*kind)->name, registration->custom_name)) kind++;
  return *kind;
}

// Whether they are equal, but for leading axes of size 1.
static bool same_shape(const tflite_ints *a, const tflite_ints *b) {
  for (int back = 1; back <= a->size || back <= b->size; back++) {
    const int of_a = back <= a->size ? a->data[a->size - back] : 1;
    if (of_a != (back <= b->size ? b->data[b->size - back] : 1)) return false;
  }
  return true;
}

bool lce_is_zero(const tflite_tensor *tensor) {
  return tensor->allocation_type == TFLITE_READ_ONLY && tensor->dims->size == 0 && tensor->data &&
         tensor->bytes == sizeof(float) && !memcmp(tensor->data, &(float){0}, sizeof(float));
}

static bool is_per_channel(const tflite_ints *shift, const tflite_ints *x) {
  return shift->size == 1 && x->size >= 1 && shift->data[0] == lce_last_size(x);
}

static bool is_worth_claiming(const tflite_context *context, const tflite_node *add,
                              const usage *uses) {
  const tflite_add_options *options = add->builtin_data;
  if (add->inputs->size != 2 || add->outputs->size != 1 || !options) return false;
  const int ends[] = {add->inputs->data[0], add->inputs->data[1], add->outputs->data[0]};
  for (int i = 0; i < 3; i++) {
    if (ends[i] < 0 || context->tensors[ends[i]].type != TFLITE_FLOAT32) return false;
  }
  const bool only_binarized = options->activation == TFLITE_NO_ACTIVATION &&
                              uses[ends[2]].readers == 1 &&
                              uses[ends[2]].last_reader == &lce_quantize_op;
  for (int i = 0; i < 2; i++) {
    const tflite_ints *x = context->tensors[ends[i]].dims,
                      *other = context->tensors[ends[1 - i]].dims;
    const bool is_from_conv = uses[ends[i]].writer == &lce_conv_op && uses[ends[i]].readers == 1;
    if (is_from_conv && same_shape(x, other) && options->activation <= TFLITE_RELU6) return true;
    const bool is_idle = lce_is_zero(&context->tensors[ends[1 - i]]);
    if (only_binarized && (is_idle || is_per_channel(other, x))) return true;
  }
  return false;
}

static const lce_operator *look_up(tflite_context *context, int index, tflite_node **node) {
  tflite_registration *registration;
  context->get_node(context, index, node, &registration);  // the index is the runtime's own
  return lce_operator_for(registration);
}

tflite_ints *lce_claim_nodes(tflite_context *context) {
  tflite_ints *plan;
  if (context->get_execution_plan(context, &plan) != TFLITE_OK) return NULL;
  usage *uses = calloc(context->tensor_count + 1, sizeof *uses);
  tflite_ints *claimed = uses ? lce_new_ints(plan->size) : NULL;
  tflite_node *node;
  for (int n = 0; claimed && n < plan->size; n++) {
    const lce_operator *kind = look_up(context, plan->data[n], &node);
    for (int i = 0; i < node->outputs->size; i++) {
      if (node->outputs->data[i] >= 0) uses[node->outputs->data[i]].writer = kind;
    }
    for (int i = 0; i < node->inputs->size; i++) {
      if (node->inputs->data[i] < 0) continue;
      uses[node->inputs->data[i]].readers++;
      uses[node->inputs->data[i]].last_reader = kind;
    }
  }
  if (claimed) claimed->size = 0;
  for (int n = 0; claimed && n < plan->size; n++) {
    const lce_operator *kind = look_up(context, plan->data[n], &node);
    if (kind && (kind != &lce_add_op || is_worth_claiming(context, node, uses))) {
      claimed->data[claimed->size++] = plan->data[n];
    }
  }
  free(uses);
  return claimed;
}

// The step before `reader` that writes the value, or NULL.
static lce_step *writer_of(const lce_value *value, lce_step *first, lce_step *reader) {
  for (lce_step *step = reader; value && step != first;) {
    if ((--step)->kind && step->outputs[LCE_RESULT] == value) return step;
  }
  return NULL;
}

static bool is_passing(const lce_value *value) { return value->is_private && value->readers == 1; }

// The convolution moves down to the addition, where the residual is known.
static void fuse_residual(lce_step *first, lce_step *add) {
  for (int i = 0; i < 2; i++) {
    lce_value *product = add->inputs[i], *residual = add->inputs[1 - i];
    lce_step *conv = writer_of(product, first, add);
    if (!conv || conv->kind != &lce_conv_op || conv->inputs[LCE_RESIDUAL]) continue;
    if (!is_passing(product) || !same_shape(product->dims, residual->dims)) continue;
    conv->inputs[LCE_RESIDUAL] = residual;
    conv->outputs[LCE_RESULT] = add->outputs[LCE_RESULT];
    conv->activation = add->activation;
    *add = *conv;
    conv->kind = NULL;
    return;
  }
}

static void fuse_shift(lce_step *first, lce_step *quantize) {
  lce_step *add = writer_of(quantize->inputs[0], first, quantize);
  if (!add || add->kind != &lce_add_op || add->activation || !is_passing(quantize->inputs[0]))
    return;
  for (int i = 0; i < 2 && add->kind; i++) {
    lce_value *shift = add->inputs[1 - i];
    if (!shift->is_zero && !is_per_channel(shift->dims, add->inputs[i]->dims)) continue;
    quantize->inputs[0] = add->inputs[i];
    quantize->inputs[LCE_SIGN_SHIFT] = shift->is_zero ? NULL : shift;
    add->kind = NULL;
  }
}

// The signs move up to the convolution, so their shift must be known from the start.
static void fuse_signs(lce_step *first, lce_step *quantize) {
  lce_value *x = quantize->inputs[0], *shift = quantize->inputs[LCE_SIGN_SHIFT];
  lce_step *conv = writer_of(x, first, quantize);
  if (!conv || conv->kind != &lce_conv_op || x->type != TFLITE_FLOAT32) return;
  if (conv->outputs[LCE_SIGNS] || (shift && !shift->is_constant)) return;
  conv->outputs[LCE_SIGNS] = quantize->outputs[LCE_RESULT];
  conv->inputs[LCE_SIGN_SHIFT] = shift;
  quantize->kind = NULL;
}

void lce_fuse(lce_step *steps, size_t count) {
  for (lce_step *step = steps; step < steps + count; step++) {
    if (step->kind == &lce_add_op) fuse_residual(steps, step);
    if (step->kind == &lce_quantize_op) {
      fuse_shift(steps, step);
      fuse_signs(steps, step);
    }
  }
}
