// A float FULLY_CONNECTED whose kernel is read in place.
#include "../delegate/palettes.h"
#include "kernels.h"

#define FEWEST_WEIGHTS (1 << 14)  // for which it pays to leave XNNPACK and come back
#define UNITS_A_TABLE 32          // whose look-ups take as long as making it does
#define CACHED_WEIGHTS (1 << 18)  // as floats
#define UNCACHED_COST 1.4

enum { INPUT, KERNEL, BIAS };

typedef struct {
  lce_dense dense;
  bool keeps_axes;
  size_t rows, unit_parts;
} dense_state;

static bool is_plain(const tflite_context *context, const tflite_node *node) {
  const tflite_dense_options *options = node->builtin_data;
  if (node->inputs->size != 3 || node->outputs->size != 1 || !options) return false;
  const int *inputs = node->inputs->data;
  const int others[] = {inputs[INPUT], node->outputs->data[0],
                        inputs[inputs[BIAS] == TFLITE_ABSENT ? INPUT : BIAS]};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
    if (others[i] < 0 || others[i] == inputs[KERNEL]) return false;
    if (context->tensors[others[i]].type != TFLITE_FLOAT32) return false;
  }
  return !options->weights_format && (unsigned)options->activation <= TFLITE_RELU6;
}

bool lce_pays_in_place(const tflite_context *context, const tflite_node *node,
                       const lce_palette *palette, const lce_delegate *delegate) {
  const size_t weights = palette->channels * palette->inner;
  if (!palette->strip_height || !is_plain(context, node)) return false;
  if (delegate->prefers_in_place || weights < FEWEST_WEIGHTS) return delegate->prefers_in_place;
  const tflite_tensor *x = &context->tensors[node->inputs->data[INPUT]];
  const tflite_ints *dims =
      x->dims_signature && x->dims_signature->size ? x->dims_signature : x->dims;
  double rows = 1 / (double)palette->inner;
  bool may_grow = false;
  for (int axis = 0; axis < dims->size; axis++) {
    rows *= dims->data[axis];
    may_grow |= dims->data[axis] < 0;
  }
  const lce_lookup_kernels *kernels = lce_lookup_kernels_for(delegate->isa);
  const double work = (double)palette->bits / 4 * (1 + UNITS_A_TABLE / (double)palette->channels);
  const double streaming = weights > CACHED_WEIGHTS ? UNCACHED_COST : 1;
  return work * kernels->cost_to_multiply < 1 ||
         (!may_grow && rows * work * kernels->cost_to_stream < streaming);
}

static bool reads_in_place(const lce_delegate *delegate, const tflite_context *context,
                           const tflite_node *node, const lce_usage *uses) {
  (void)delegate;
  (void)uses;
  return is_plain(context, node) && node->inputs->data[KERNEL] >= 0 &&
         lce_palette_in(&context->tensors[node->inputs->data[KERNEL]]);
}

static void read_options(lce_step *step, const tflite_node *node) {
  const tflite_dense_options *options = node->builtin_data;
  step->activation = options->activation;
  ((dense_state *)step->state)->keeps_axes = options->keep_num_dims;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  dense_state *state = step->state;
  const lce_value *x = step->inputs[INPUT], *bias = step->inputs[BIAS];
  const lce_palette *palette = step->inputs[KERNEL]->palette;
  const bool has_rows = (size_t)lce_last_size(x->dims) == palette->inner;
  state->rows = x->elements / palette->inner;
  if (x->elements % palette->inner || (state->keeps_axes && !has_rows) || state->rows > INT32_MAX ||
      (bias && bias->elements != palette->channels)) {
    return "its input, its kernel and its bias do not fit each other";
  }
  shape->size = state->keeps_axes ? x->dims->size : 2;
  for (int axis = 0; axis < shape->size - 1; axis++) {
    shape->data[axis] = state->keeps_axes ? x->dims->data[axis] : (int)state->rows;
  }
  shape->data[shape->size - 1] = (int)palette->channels;
  const lce_residual range = lce_activation_range(step->activation);
  state->dense = (lce_dense){.kernels = lce_lookup_kernels_for(step->delegate->isa),
                             .palette = palette,
                             .low = range.low,
                             .high = range.high};
  lce_fill_nibbles(palette, &state->dense.nibbles);
  // Each part of the units makes all the tables again, so there are as few as keep the threads
  // busy.
  const double bytes = (double)palette->channels * (double)lce_row_bytes(palette);
  const size_t wanted = lce_tasks_for(step, (double)state->rows * bytes);
  const size_t row_parts = lce_min(wanted, state->rows + !state->rows);
  state->unit_parts =
      row_parts < step->delegate->threads && wanted > 1 ? step->delegate->threads : 1;
  step->tasks = row_parts * state->unit_parts;
  step->scratch_words = LCE_LOOKUP_SCRATCH_WORDS + lce_round_up(palette->channels, LCE_TALL_STRIP);
  return NULL;
}

static const char *before_run(lce_step *step) {
  ((dense_state *)step->state)->dense.bias = lce_data_of(step->inputs[BIAS]);
  return NULL;
}

static void run(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  const dense_state *state = step->state;
  const lce_palette *palette = state->dense.palette;
  const size_t parts = state->unit_parts;
  const lce_range rows = lce_part(state->rows, 1, task / parts, step->tasks / parts);
  const lce_range units = lce_part(palette->channels, palette->strip_height, task % parts, parts);
  const float *x = step->inputs[INPUT]->data;
  float *y = step->outputs[LCE_RESULT]->data;
  for (size_t row = rows.first; row < rows.first + rows.count; row++) {
    lce_look_up_row(&state->dense, x + row * palette->inner, units, y + row * palette->channels,
                    (void *)(step->scratch + thread * step->scratch_words));
  }
}

const lce_operator lce_dense_op = {.name = "FULLY_CONNECTED",
                                   .code = TFLITE_FULLY_CONNECTED,
                                   .inputs = 3,
                                   .required_inputs = 2,
                                   .named_by = KERNEL,
                                   .state_size = sizeof(dense_state),
                                   .claims = reads_in_place,
                                   .read_options = read_options,
                                   .prepare = prepare,
                                   .before_run = before_run,
                                   .run = run};
