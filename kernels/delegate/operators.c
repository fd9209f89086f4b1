#include "operators.h"

#include <string.h>

#include "../common/isa.h"
#include "memory.h"

const lce_operator *lce_operator_for(const tflite_registration *registration) {
  static const lce_operator *const all[] = {
      &lce_conv_op,  &lce_quantize_op, &lce_dequantize_op,   &lce_pool_op,    &lce_add_op,
      &lce_dense_op, &lce_encode_op,   &lce_integer_conv_op, &lce_concat_op,  &lce_mul_op,
      &lce_prelu_op, &lce_max_pool_op, &lce_depthwise_op,    &lce_reshape_op, &lce_product_op,
#ifdef LCE_X86
      &lce_stem_op,
#endif
  };
  const char *name = registration->custom_name;
  for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
    if (all[i]->code != registration->builtin_code) continue;
    if (all[i]->code != TFLITE_CUSTOM || (name && !strcmp(all[i]->name, name))) return all[i];
  }
  return NULL;
}

static const lce_operator *look_up(tflite_context *context, int index, tflite_node **node) {
  tflite_registration *registration;
  context->get_node(context, index, node, &registration);  // the index is the runtime's own
  return lce_operator_for(registration);
}

tflite_ints *lce_claim_nodes(tflite_context *context, const lce_delegate *delegate) {
  tflite_ints *plan;
  if (context->get_execution_plan(context, &plan) != TFLITE_OK) return NULL;
  lce_usage *uses = calloc(context->tensor_count + 1, sizeof *uses);
  tflite_ints *claimed = uses ? lce_new_ints(plan->size) : NULL;
  tflite_node *node;
  for (int n = 0; claimed && n < plan->size; n++) {
    const lce_operator *kind = look_up(context, plan->data[n], &node);
    for (int i = 0; i < node->inputs->size; i++) {
      if (node->inputs->data[i] < 0) continue;
      uses[node->inputs->data[i]].readers++;
      uses[node->inputs->data[i]].last_reader = kind;
    }
  }
  if (claimed) claimed->size = 0;
  for (int n = 0; claimed && n < plan->size; n++) {
    const lce_operator *kind = look_up(context, plan->data[n], &node);
    if (!kind || (kind->claims && !kind->claims(delegate, context, node, uses))) continue;
    claimed->data[claimed->size++] = plan->data[n];
    for (int i = 0; i < node->outputs->size; i++) {
      if (node->outputs->data[i] >= 0) uses[node->outputs->data[i]].writer = kind;
    }
  }
  free(uses);
  return claimed;
}

void lce_fuse(lce_step *steps, size_t count) {
  for (lce_step *step = steps; step < steps + count; step++) {
    if (step->kind && step->kind->fuse) step->kind->fuse(steps, step, steps + count);
  }
  for (lce_step *step = steps; step < steps + count; step++) {
    if (step->kind && step->kind->share_memory)
      step->kind->share_memory(steps, step, steps + count);
  }
}
