// A float CONCATENATION of channels, claimed so that its parts can be written in place. A block of
// a DenseNet then joins its floats once, and each layer packs the channels that are there so far.
#include <string.h>

#include "../delegate/step.h"

typedef struct {
  int axis;
  size_t rows;
} concat_state;

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  (void)delegate;
  const tflite_concat_options *options = node->builtin_data;
  if (!lce_has_ends(context, node, 2, TFLITE_FLOAT32) || !options || options->activation)
    return false;
  const int *parts = node->inputs->data, rank = context->tensors[parts[0]].dims->size;
  return (options->axis == -1 || options->axis == rank - 1) &&
         (uses[parts[0]].writer == &lce_conv_op || uses[parts[1]].writer == &lce_conv_op);
}

static void read_options(lce_step *step, const tflite_node *node) {
  ((concat_state *)step->state)->axis = ((const tflite_concat_options *)node->builtin_data)->axis;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  concat_state *state = step->state;
  const tflite_ints *a = step->inputs[0]->dims, *b = step->inputs[1]->dims;
  const int last = shape->size - 1;
  const int types[] = {step->inputs[0]->type, step->inputs[1]->type,
                       step->outputs[LCE_RESULT]->type};
  if (types[0] != TFLITE_FLOAT32 || types[1] != types[0] || types[2] != types[0])
    return "its parts are not floats";
  if (last < 0 || a->size != b->size || (state->axis != -1 && state->axis != last) ||
      memcmp(a->data, b->data, (size_t)last * sizeof(int)) ||
      a->data[last] > INT32_MAX - b->data[last]) {
    return "its parts do not fit together";
  }
  state->rows = 1;
  for (int axis = 0; axis < last; axis++)
    state->rows *= (size_t)(shape->data[axis] = a->data[axis]);
  shape->data[last] = a->data[last] + b->data[last];
  step->tasks = lce_tasks_for(step, (double)state->rows * a->data[last] / 4);
  return NULL;
}

static void run(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const lce_range rows = lce_part(((const concat_state *)step->state)->rows, 1, task, step->tasks);
  const lce_value *whole = step->outputs[LCE_RESULT];
  const size_t stride = lce_stride_of(whole);
  float *out = whole->data;
  for (int i = 0; i < 2; out += step->inputs[i++]->channels) {
    const lce_value *part = step->inputs[i];
    if (!part->channels || part->data == out) continue;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
      memcpy(out + row * stride, (const float *)part->data + row * lce_stride_of(part),
             part->channels * sizeof(float));
    }
  }
}

static bool can_lie_apart(const lce_value *part, lce_step *first, lce_step *concat, lce_step *end) {
  const lce_step *writer = lce_writer_of(part, first, concat);
  if (!part->is_private || part->host || !writer) return false;
  for (const lce_step *step = first; step < end; step++) {
    for (int i = 0; step->kind && step != concat && i < LCE_INPUTS; i++) {
      if (step->inputs[i] == part && (i || !step->kind->reads_apart)) return false;
    }
  }
  return writer->kind->writes_apart && !writer->inputs[LCE_RESIDUAL];
}

static void hold_parts(lce_step *first, lce_step *concat, lce_step *end) {
  for (int i = 0; i < 2; i++) {
    lce_value *part = concat->inputs[i];
    if (!can_lie_apart(part, first, concat, end)) continue;
    part->host = concat->outputs[LCE_RESULT];
    part->offset = i ? concat->inputs[0]->channels : 0;
  }
}

const lce_operator lce_concat_op = {.name = "CONCATENATION",
                                    .code = TFLITE_CONCATENATION,
                                    .claims = is_worth_claiming,
                                    .read_options = read_options,
                                    .share_memory = hold_parts,
                                    .writes_apart = true,
                                    .inputs = 2,
                                    .required_inputs = 2,
                                    .state_size = sizeof(concat_state),
                                    .prepare = prepare,
                                    .run = run};
