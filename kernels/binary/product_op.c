// LceBmatmul. Each matrix of its second operand serves as the filters of a pointwise convolution.
#include "../delegate/step.h"
#include "kernels.h"

#define DEEPEST (1 << 24)  // so that a float holds every sum
#define ROW_BLOCK 8

typedef struct {
  lce_conv conv;
  int batch_axes;
  size_t sizes[LCE_MOST_AXES], strides[2][LCE_MOST_AXES];  // in matrices; 0 to broadcast
  size_t rows;                                             // through the whole batch
} product_state;

static bool broadcast(const lce_step *step, product_state *state, tflite_ints *shape) {
  size_t matrices[2] = {1, 1};
  state->rows = (size_t)state->conv.columns.output;
  for (int axis = state->batch_axes; axis--;) {
    const int a = step->inputs[0]->dims->data[axis], b = step->inputs[1]->dims->data[axis];
    if (a != b && a != 1 && b != 1) return false;
    state->rows *= state->sizes[axis] = (size_t)(shape->data[axis] = a == 1 ? b : a);
    state->strides[0][axis] = a == 1 ? 0 : matrices[0];
    state->strides[1][axis] = b == 1 ? 0 : matrices[1];
    matrices[0] *= (size_t)a, matrices[1] *= (size_t)b;
  }
  return true;
}

static size_t filter_words(const lce_conv *conv) {
  return lce_round_up(lce_arranged_words(conv), LCE_PATCH_ALIGNMENT);
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  product_state *state = step->state;
  const lce_value *a = step->inputs[0], *b = step->inputs[1];
  int32_t channels;
  if (!lce_option(step->options, "channels_in", 1, DEEPEST, &channels))
    return "channels_in is missing or out of range";
  if (a->type != TFLITE_INT32 || b->type != TFLITE_INT32 ||
      step->outputs[LCE_RESULT]->type != TFLITE_FLOAT32) {
    return "its inputs are not packed, or its output is not float32";
  }
  const size_t words = lce_words((size_t)channels);
  const int axes = state->batch_axes = shape->size - 2;
  if (axes < 0 || shape->size > LCE_MOST_AXES || a->dims->size != b->dims->size ||
      a->channels != words || b->channels != words) {
    return "its inputs and channels_in do not fit each other";
  }
  const int32_t rows = shape->data[axes] = a->dims->data[axes],
                units = shape->data[axes + 1] = b->dims->data[axes];
  if (((double)units + LCE_MOST_PIXELS) * (double)(words + 2 * LCE_MOST_PIXELS) >
      (double)(SIZE_MAX / 16))
    return "its second input is too large";
  const lce_axis point = {.input = 1, .window = 1, .stride = 1, .dilation = 1, .output = 1};
  lce_conv *conv = &state->conv;
  *conv = (lce_conv){.kernels = lce_binary_kernels_for(step->delegate->isa),
                     .rows = point,
                     .columns = point,
                     .groups = 1,
                     .group_channels = (size_t)channels,
                     .channels_out = (size_t)units,
                     .pixels_at_once = LCE_MOST_PIXELS / 2};
  conv->columns.input = conv->columns.output = rows;
  if (!broadcast(step, state, shape)) return "its shapes do not broadcast";
  step->scratch_words = filter_words(conv) + lce_conv_scratch_words(conv) + 2 * conv->channels_out;
  step->tasks = lce_tasks_for(step, (double)state->rows * units * (double)words / 4);
  return NULL;
}

static const uint32_t *matrix_of(const lce_step *step, int operand, size_t matrix, size_t words) {
  const product_state *state = step->state;
  size_t own = 0;
  for (int axis = state->batch_axes; axis--; matrix /= state->sizes[axis])
    own += matrix % state->sizes[axis] * state->strides[operand][axis];
  return (const uint32_t *)step->inputs[operand]->data + own * words;
}

static void run(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  const product_state *state = step->state;
  lce_conv conv = state->conv;
  const size_t height = (size_t)conv.columns.output, units = conv.channels_out,
               words = lce_conv_depth(&conv);
  uint32_t *filters = step->scratch + thread * step->scratch_words,
           *scratch = filters + filter_words(&conv);
  float *multiplier = (float *)(scratch + lce_conv_scratch_words(&conv)),
        *bias = multiplier + units;
  for (size_t unit = 0; unit < units; unit++)
    multiplier[unit] = -1, bias[unit] = (float)conv.group_channels;
  conv.filters = filters;
  lce_conv_data data = {.input_words = height * words,
                        .results = {.scaling = {0, INT32_MAX, multiplier, bias}, .stride = units}};
  const lce_range own = lce_part(state->rows, ROW_BLOCK, task, step->tasks);
  for (size_t row = own.first, end = row + own.count, count; row < end; row += count) {
    const size_t matrix = row / height;
    count = lce_min(end, (matrix + 1) * height) - row;
    lce_arrange_filters(&conv, matrix_of(step, 1, matrix, units * words), filters);
    data.input = matrix_of(step, 0, matrix, height * words);
    data.results.values = (float *)step->outputs[LCE_RESULT]->data + matrix * height * units;
    lce_convolve(&conv, &data, (lce_range){row % height, count}, (lce_range){0, units}, scratch);
  }
}

const lce_operator lce_product_op = {.name = "LceBmatmul",
                                     .code = TFLITE_CUSTOM,
                                     .inputs = 2,
                                     .required_inputs = 2,
                                     .state_size = sizeof(product_state),
                                     .prepare = prepare,
                                     .run = run};
