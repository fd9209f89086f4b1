// A RESHAPE after one of our ops, claimed so that the ops on both sides stay together.
#include <string.h>

#include "../delegate/step.h"

enum { INPUT, SIZES };

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  (void)delegate;
  const int *inputs = node->inputs->data;
  if (node->inputs->size != 2 || node->outputs->size != 1 || inputs[INPUT] < 0 || inputs[SIZES] < 0)
    return false;
  const tflite_tensor *sizes = &context->tensors[inputs[SIZES]];
  const int type = context->tensors[inputs[INPUT]].type;
  return uses[inputs[INPUT]].writer && (type == TFLITE_FLOAT32 || type == TFLITE_INT32) &&
         lce_is_plain_constant(sizes) && sizes->type == TFLITE_INT32 && sizes->data &&
         sizes->dims->size == 1 && sizes->dims->data[0] >= 1 &&
         sizes->dims->data[0] <= LCE_MOST_AXES &&
         sizes->bytes == (size_t)sizes->dims->data[0] * sizeof(int32_t);
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  const lce_value *x = step->inputs[INPUT], *sizes = step->inputs[SIZES];
  if (step->outputs[LCE_RESULT]->type != x->type) return "its types differ";
  shape->size = (int)sizes->elements;
  memcpy(shape->data, sizes->data, sizes->bytes);
  int *unknown = NULL;
  double elements = 1;
  for (int *size = shape->data; size < shape->data + shape->size; size++) {
    if (*size < -1 || (*size == -1 && unknown)) return "its shape is impossible";
    if (*size == -1)
      unknown = size;
    else
      elements *= *size;
  }
  if (unknown) {
    const double rest = elements > 0 ? (double)x->elements / elements : 0;
    elements *= *unknown = rest <= INT32_MAX ? (int)rest : 0;
  }
  step->tasks = 1;
  return elements == (double)x->elements
             ? NULL
             : "its input has too few or too many elements for its shape";
}

static void copy(const void *job, size_t task, size_t thread) {
  (void)task, (void)thread;
  const lce_step *step = job;
  memcpy(step->outputs[LCE_RESULT]->data, step->inputs[INPUT]->data, step->inputs[INPUT]->bytes);
}

const lce_operator lce_reshape_op = {.name = "RESHAPE",
                                     .code = TFLITE_RESHAPE,
                                     .inputs = 2,
                                     .required_inputs = 2,
                                     .state_size = 1,
                                     .claims = is_worth_claiming,
                                     .prepare = prepare,
                                     .run = copy};
