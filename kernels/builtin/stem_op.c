// A float CONV_2D, claimed where stem.h is faster. It can pack its signs, row by row.
#include <string.h>

#include "../binary/kernels.h"
#include "../delegate/memory.h"
#include "../delegate/step.h"
#include "stem.h"

#define MOST_CHANNELS 4
#define FEWEST_COLUMNS 16
#define WIDEST 32  // window or stride

enum { INPUT, FILTER, BIAS };

typedef struct {
  lce_stem stem;
  lce_axis rows, columns;
  size_t lines;  // of the output, through the whole batch
  bool is_same;
  float *weights;
} stem_state;

static bool is_small(int size) { return size >= 1 && size <= WIDEST; }

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  (void)uses;
  const tflite_conv_options *options = node->builtin_data;
  if (!LCE_IS_AVX512(delegate->isa) || !lce_has_ends(context, node, 3, TFLITE_FLOAT32) || !options)
    return false;
  const tflite_tensor *filter = &context->tensors[node->inputs->data[FILTER]];
  const tflite_tensor *bias = &context->tensors[node->inputs->data[BIAS]];
  const tflite_ints *x = context->tensors[node->inputs->data[INPUT]].dims, *w = filter->dims;
  return filter->allocation_type == TFLITE_READ_ONLY && bias->allocation_type == TFLITE_READ_ONLY &&
         !filter->sparsity && !bias->sparsity && x->size == 4 && w->size == 4 &&
         x->data[2] >= FEWEST_COLUMNS && x->data[3] == w->data[3] && x->data[3] <= MOST_CHANNELS &&
         w->data[0] >= LCE_STEM_LANES / 2 && is_small(w->data[1]) && is_small(w->data[2]) &&
         is_small(options->stride_height) && is_small(options->stride_width) &&
         options->dilation_height == 1 && options->dilation_width == 1 &&
         options->activation <= TFLITE_RELU6;
}

static void read_options(lce_step *step, const tflite_node *node) {
  const tflite_conv_options *options = node->builtin_data;
  stem_state *state = step->state;
  state->rows = (lce_axis){.stride = options->stride_height, .dilation = 1};
  state->columns = (lce_axis){.stride = options->stride_width, .dilation = 1};
  state->is_same = options->padding == TFLITE_SAME;
  step->activation = options->activation;
}

static size_t padded_floats(const lce_stem *stem) {
  return stem->window.rows * stem->window.stride;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  stem_state *state = step->state;
  const tflite_ints *x = step->inputs[INPUT]->dims, *w = step->inputs[FILTER]->dims;
  const size_t channels = step->inputs[FILTER]->channels, units = (size_t)w->data[0];
  if (x->size != 4 || !channels || step->inputs[INPUT]->channels != channels ||
      !lce_is_vector(step->inputs[BIAS], TFLITE_FLOAT32, units)) {
    return "its input, its filter and its bias do not fit each other";
  }
  for (int i = 1; i <= 2; i++) {
    lce_axis *axis = i == 1 ? &state->rows : &state->columns;
    axis->input = x->data[i], axis->window = w->data[i];
    if (!lce_slide_axis(axis, state->is_same)) return "its input is too large";
    shape->data[i] = axis->output;
  }
  shape->data[0] = x->data[0], shape->data[3] = w->data[0];
  const size_t pixels = (size_t)state->columns.output, stride = (size_t)state->columns.stride;
  const size_t width = (pixels + LCE_STEM_PIXELS) * stride + (size_t)w->data[2];
  const lce_matrix window = {(size_t)w->data[1], (size_t)w->data[2] * channels, width * channels};
  const lce_residual range = lce_activation_range(step->activation);
  state->stem =
      (lce_stem){state->weights, units, pixels, window, stride * channels, range.low, range.high};
  state->lines = (size_t)x->data[0] * (size_t)state->rows.output;
  step->scratch_words = padded_floats(&state->stem) + pixels * units;
  const double products =
      (double)state->lines * (double)pixels * (double)step->inputs[FILTER]->elements;
  step->tasks = lce_tasks_for(step, products / LCE_STEM_LANES);
  return NULL;
}

static const char *arrange_weights(lce_step *step) {
  stem_state *state = step->state;
  if (state->weights) return NULL;
  const size_t units = state->stem.units, apart = lce_round_up(units, LCE_STEM_LANES);
  const size_t depth = step->inputs[FILTER]->elements / units;
  const float *filter = step->inputs[FILTER]->data;
  if (!(state->weights = lce_allocate(depth + 1, apart * sizeof(float)))) return LCE_OUT_OF_MEMORY;
  memset(state->weights, 0, (depth + 1) * apart * sizeof(float));
  memcpy(state->weights, step->inputs[BIAS]->data, units * sizeof(float));
  for (size_t unit = 0; unit < units; unit++) {
    for (size_t i = 1; i <= depth; i++) state->weights[i * apart + unit] = *filter++;
  }
  state->stem.weights = state->weights;
  return NULL;
}

// The zeros on either side are there already.
static void pad_rows(const stem_state *state, const lce_value *input, size_t line, float *padded) {
  const size_t image = line / (size_t)state->rows.output, stride = state->stem.window.stride;
  const size_t length = (size_t)state->columns.input * input->channels;
  padded += (size_t)state->columns.before * input->channels;
  for (int32_t tap = 0; tap < state->rows.window; tap++, padded += stride) {
    const int32_t y =
        lce_source_of(&state->rows, (int32_t)(line % (size_t)state->rows.output), tap);
    const size_t row = image * (size_t)state->rows.input + (size_t)y;
    if (lce_is_inside(&state->rows, y)) {
      memcpy(padded, (const float *)input->data + row * length, length * sizeof(float));
    } else {
      memset(padded, 0, length * sizeof(float));
    }
  }
}

static void run(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  const stem_state *state = step->state;
  const lce_stem *stem = &state->stem;
  const lce_range lines = lce_part(state->lines, 1, task, step->tasks);
  float *padded = (float *)step->scratch + thread * step->scratch_words;
  memset(padded, 0, padded_floats(stem) * sizeof(float));
  for (size_t line = lines.first; line < lines.first + lines.count; line++) {
    const size_t pixel = line * stem->pixels, words = lce_words(stem->units);
    float *out = step->wants_only_signs
                     ? padded + padded_floats(stem)
                     : (float *)step->outputs[LCE_RESULT]->data + pixel * stem->units;
    pad_rows(state, step->inputs[INPUT], line, padded);
#ifdef LCE_X86
    lce_stem_row_avx512(stem, padded, out);
#endif
    if (!step->outputs[LCE_SIGNS]) continue;
    lce_binary_kernels_for(step->delegate->isa)
        ->pack_floats(out, (lce_matrix){stem->pixels, stem->units, stem->units},
                      lce_data_of(step->inputs[LCE_SIGN_SHIFT]),
                      (uint32_t *)step->outputs[LCE_SIGNS]->data + pixel * words, words);
  }
}

static void release(lce_step *step) { lce_deallocate(((stem_state *)step->state)->weights); }

const lce_operator lce_stem_op = {.name = "CONV_2D",
                                  .code = TFLITE_CONV_2D,
                                  .named_by = FILTER,
                                  .claims = is_worth_claiming,
                                  .read_options = read_options,
                                  .inputs = 3,
                                  .required_inputs = 3,
                                  .state_size = sizeof(stem_state),
                                  .prepare = prepare,
                                  .before_run = arrange_weights,
                                  .run = run,
                                  .release = release};
