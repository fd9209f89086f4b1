// A RESHAPE after one of our ops, claimed so that the ops on both sides stay together.
#include <stdlib.h>
#include <string.h>

#include "../delegate/step.h"

enum { INPUT, SIZES };

// Positive ones, of which one may be -1.
static bool are_plain_sizes(const tflite_tensor *sizes) {
  const size_t count = sizes->bytes / sizeof(int32_t);
  if (!lce_is_plain_constant(sizes) || sizes->type != TFLITE_INT32 || !sizes->data ||
      sizes->dims->size != 1 || (size_t)sizes->dims->data[0] != count || !count ||
      count > LCE_MOST_AXES) {
    return false;
  }
  int32_t given[LCE_MOST_AXES], unknown = 0;
  memcpy(given, sizes->data, count * sizeof *given);
  for (size_t axis = 0; axis < count; axis++) {
    if (given[axis] < 1 && (given[axis] != -1 || unknown++)) return false;
  }
  return true;
}

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  (void)delegate;
  const int *inputs = node->inputs->data;
  if (node->inputs->size != 2 || node->outputs->size != 1 || inputs[INPUT] < 0 || inputs[SIZES] < 0)
    return false;
  const int type = context->tensors[inputs[INPUT]].type;
  return uses[inputs[INPUT]].writer && (type == TFLITE_FLOAT32 || type == TFLITE_INT32) &&
         are_plain_sizes(&context->tensors[inputs[SIZES]]);
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  const lce_value *x = step->inputs[INPUT], *sizes = step->inputs[SIZES];
  if (step->outputs[LCE_RESULT]->type != x->type) return "its types differ";
  shape->size = (int)sizes->elements;
  memcpy(shape->data, sizes->data, sizes->bytes);
  double elements = 1;
  for (int axis = 0; axis < shape->size; axis++) elements *= abs(shape->data[axis]);
  const double rest = (double)x->elements / elements;
  for (int axis = 0; axis < shape->size && rest <= INT32_MAX; axis++) {
    if (shape->data[axis] == -1) elements *= shape->data[axis] = (int)rest;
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
