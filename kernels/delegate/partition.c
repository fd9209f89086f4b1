#include "partition.h"

#include <string.h>

#include "../include/lce_delegate.h"
#include "arena.h"
#include "memory.h"
#include "operators.h"
#include "palettes.h"
#include "profile.h"

#define VALUES_PER_STEP (LCE_FILE_INPUTS + 1)
#define TASKS_WORTH_WAKING 16  // a worker takes as long to wake as several tasks do

typedef struct {
  lce_delegate *delegate;
  size_t step_count, value_count;
  lce_step *steps;  // as the file has them
  lce_step *plan;   // after fusion, for the present shapes
  lce_value *values;
  lce_buffer *arena;
  uint32_t *scratch;
  bool is_prepared, wants_threads;
  const char *refusal;  // of the last step; `init` has no way to fail
} partition;

static tflite_status refuse(tflite_context *context, const lce_step *step, const char *why) {
  context->report_error(context, "lce_kernels cannot run %s: %s.",
                        step ? step->kind->name : "this file", why);
  return TFLITE_ERROR;
}

static lce_value *find_value(const partition *self, int index) {
  for (size_t i = self->value_count; i--;) {
    if (self->values[i].index == index) return &self->values[i];
  }
  return NULL;
}

static lce_value *add_value(partition *self, int index) {
  self->values[self->value_count].index = index;
  return &self->values[self->value_count++];
}

static const char *read_step(partition *self, lce_step *step, const tflite_node *node,
                             const tflite_ints *public_outputs) {
  if (node->inputs->size != step->kind->inputs || node->outputs->size != 1) {
    return "it has the wrong number of inputs or outputs";
  }
  for (int i = 0; i < node->inputs->size; i++) {
    const int index = node->inputs->data[i];
    if (index == TFLITE_ABSENT && i < step->kind->required_inputs) return "an input is missing";
    if (index == TFLITE_ABSENT) continue;
    lce_value *known = find_value(self, index);
    step->inputs[i] = known ? known : add_value(self, index);
    step->inputs[i]->readers++;
  }
  const int index = node->outputs->data[0];
  if (index == TFLITE_ABSENT || find_value(self, index)) return "its output is missing or in use";
  lce_value *output = step->outputs[LCE_RESULT] = add_value(self, index);
  output->is_private = true;
  for (int i = 0; i < public_outputs->size; i++)
    output->is_private &= public_outputs->data[i] != index;
  step->options = (lce_options){node->custom_options, (size_t)node->custom_options_size};
  if (!(step->state = calloc(1, step->kind->state_size))) return LCE_OUT_OF_MEMORY;
  if (step->kind->read_options) step->kind->read_options(step, node);
  return NULL;
}

static void destroy(tflite_context *context, void *user_data) {
  (void)context;
  partition *self = user_data;
  if (!self) return;
  for (size_t n = 0; n < self->step_count; n++) {
    lce_step *step = &self->steps[n];
    if (step->state && step->kind->release) step->kind->release(step);
    free(step->state);
  }
  lce_free_arena(&self->arena);
  lce_deallocate(self->scratch);
  free(self->values);
  free(self->plan);
  free(self->steps);
  free(self);
}

static void *create(tflite_context *context, const char *buffer, size_t length) {
  (void)length;
  const tflite_partition *given = (const void *)buffer;
  const size_t count = (size_t)given->nodes->size;
  partition *self = calloc(1, sizeof *self);
  if (!self || !(self->steps = calloc(count, sizeof(lce_step))) ||
      !(self->plan = calloc(count, sizeof(lce_step))) ||
      !(self->values = calloc(count, VALUES_PER_STEP * sizeof(lce_value)))) {
    destroy(context, self);
    return NULL;
  }
  self->delegate = given->delegate->data;
  while (self->step_count < count && !self->refusal) {
    tflite_node *node;
    tflite_registration *registration;
    context->get_node(context, given->nodes->data[self->step_count], &node, &registration);
    lce_step *step = &self->steps[self->step_count++];
    *step = (lce_step){.kind = lce_operator_for(registration), .delegate = self->delegate};
    self->refusal = read_step(self, step, node, given->outputs);
  }
  return self;
}

// Notes what the tensor is now. Each op refuses the types that have another width.
static const char *describe(const tflite_context *context, lce_value *value) {
  const tflite_tensor *tensor = &context->tensors[value->index];
  const size_t width =
      tensor->type == TFLITE_INT8 || tensor->type == TFLITE_UINT8 || tensor->type == TFLITE_BOOL
          ? 1
          : 4;
  if (!tensor->dims || tensor->sparsity) return "a tensor is sparse, or has no shape";
  size_t elements = 1;
  for (int axis = 0; axis < tensor->dims->size; axis++) {
    const int size = tensor->dims->data[axis];
    if (size < 0 || (size && elements > SIZE_MAX / 8 / (size_t)size))
      return "a shape is impossible";
    elements *= (size_t)size;
  }
  value->type = tensor->type;
  value->dims = tensor->dims;
  value->elements = elements;
  value->bytes = elements * width;
  value->channels = (size_t)lce_last_size(tensor->dims);
  value->host = NULL;
  value->scale = tensor->scale;
  value->zero_point = tensor->zero_point;
  value->is_constant = tensor->allocation_type == TFLITE_READ_ONLY;
  value->scales = value->is_constant ? lce_symmetric_scales(tensor) : NULL;
  if (value->is_constant) value->data = tensor->data;
  value->is_zero = lce_is_zero(tensor);
  value->palette = lce_palette_in(tensor);
  return NULL;
}

static const char *prepare_step(tflite_context *context, lce_step *step) {
  lce_value *output = step->outputs[LCE_RESULT];
  const char *refusal = describe(context, output);
  int rank = 0;
  for (int i = 0; !refusal && i < LCE_FILE_INPUTS; i++) {
    if (!step->inputs[i] || (refusal = describe(context, step->inputs[i]))) continue;
    if (rank < step->inputs[i]->dims->size) rank = step->inputs[i]->dims->size;
  }
  if (refusal) return refusal;
  if (output->is_constant) return "its output is a constant";
  tflite_ints *shape = lce_new_ints(rank > LCE_MOST_AXES ? rank : LCE_MOST_AXES);
  if (shape) shape->size = rank;
  if ((refusal = shape ? step->kind->prepare(step, shape) : LCE_OUT_OF_MEMORY)) {
    free(shape);
    return refusal;
  }
  if (lce_resize(context, output->index, shape) != TFLITE_OK) {
    return "its output is too large";
  }
  return describe(context, output);
}

static bool share_scratch(partition *self) {
  size_t words = 0, shared_tasks = 0;
  for (const lce_step *step = self->plan; step < self->plan + self->step_count; step++) {
    if (step->kind && words < step->scratch_words) words = step->scratch_words;
    if (step->kind && step->tasks > 1) shared_tasks += step->tasks;
  }
  self->wants_threads = shared_tasks >= TASKS_WORTH_WAKING;
  words = lce_round_up(words, 2 * LCE_ALIGNMENT / sizeof(uint32_t));
  lce_deallocate(self->scratch);
  self->scratch = lce_allocate(self->delegate->threads, words * sizeof(uint32_t));
  for (lce_step *step = self->plan; step < self->plan + self->step_count; step++) {
    step->scratch = self->scratch;
    step->scratch_words = words;
  }
  return self->scratch;
}

static tflite_status prepare(tflite_context *context, tflite_node *node) {
  partition *self = node->user_data;
  if (!self) return refuse(context, NULL, LCE_OUT_OF_MEMORY);
  if (self->refusal) return refuse(context, &self->steps[self->step_count - 1], self->refusal);
  self->is_prepared = false;
  for (lce_step *step = self->steps; step < self->steps + self->step_count; step++) {
    const char *refusal = prepare_step(context, step);
    if (refusal) return refuse(context, step, refusal);
  }
  memcpy(self->plan, self->steps, self->step_count * sizeof(lce_step));
  lce_fuse(self->plan, self->step_count);
  self->is_prepared =
      lce_place_values(&self->arena, self->plan, self->step_count) && share_scratch(self);
  return self->is_prepared ? TFLITE_OK : refuse(context, NULL, LCE_OUT_OF_MEMORY);
}

// The runtime may have moved its tensors since the last call. In a damaged file, another op may
// also have resized one.
static bool bind_values(const tflite_context *context, partition *self) {
  for (lce_value *value = self->values; value < self->values + self->value_count; value++) {
    if (value->is_private || !value->bytes) continue;
    const tflite_tensor *tensor = &context->tensors[value->index];
    const size_t width = value->bytes == value->elements ? 1 : 4;
    value->data = tensor->data;
    if (!tensor->data || tensor->bytes < value->bytes || (uintptr_t)tensor->data % width)
      return false;
  }
  for (size_t i = self->value_count; i--;) {
    lce_value *value = &self->values[i];
    if (value->host && value->host->data)
      value->data = (float *)value->host->data + value->offset;  // a host comes later
  }
  return self->is_prepared;
}

static const char *run_step(const tflite_context *context, lce_step *step,
                            lce_threadpool *acquired) {
  if (!step->kind || !step->outputs[LCE_RESULT]->elements) return NULL;
  const long long start = step->delegate->profile ? lce_nanoseconds() : 0;
  const char *refusal = step->kind->before_run ? step->kind->before_run(step) : NULL;
  if (!refusal) lce_parallel_for(acquired, step->kind->run, step, step->tasks);
  if (step->delegate->profile) {
    const lce_value *named =
        step->kind->named_by ? step->inputs[step->kind->named_by] : step->outputs[LCE_RESULT];
    lce_record(step, context->tensors[named->index].name, start);
  }
  return refusal;
}

static tflite_status invoke(tflite_context *context, tflite_node *node) {
  partition *self = node->user_data;
  if (!self || !bind_values(context, self)) {
    return refuse(context, NULL, "a tensor does not hold what its shape says");
  }
  lce_threadpool *acquired = self->wants_threads ? lce_acquire(self->delegate->pool) : NULL;
  const char *refusal = NULL;
  for (size_t n = 0; n < self->step_count && !refusal; n++) {
    refusal = run_step(context, &self->plan[n], acquired);
  }
  lce_release(acquired);
  return refusal ? refuse(context, NULL, refusal) : TFLITE_OK;
}

const tflite_registration lce_partition_kernel = {.init = create,
                                                  .free = destroy,
                                                  .prepare = prepare,
                                                  .invoke = invoke,
                                                  .custom_name = "lce_kernels",
                                                  .version = 1};
