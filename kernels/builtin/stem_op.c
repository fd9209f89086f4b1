// A float CONV_2D, claimed where stem.h is faster. It can pack its signs, row by row.
#include <string.h>

#include "../binary/kernels.h"
#include "../delegate/memory.h"
#include "../delegate/step.h"
#include "stem.h"

#ifdef LCE_X86
#define MOST_CHANNELS 4
#define FEWEST_COLUMNS 16
#define SHARING_COST 16  // the multiply-adds for an output that sharing must save
#define MOST_SUMS (LCE_MOST_LINES * (LCE_MOST_LINES + 1) / 2)

enum { INPUT, FILTER, BIAS };

// A sum of shared_rows.h.
typedef struct {
  int32_t i, j;
  lce_terms of;
  const float *weights;
} shared_sum;

typedef struct {
  lce_stem stem;
  lce_axis rows, columns;
  bool is_same;
  int32_t lines;  // in a group
  size_t images;
  shared_sum sums[MOST_SUMS];  // each after those that it adds
  size_t sum_count;
  float *weights;
} stem_state;

static bool is_small(int size) { return size >= 1 && size <= LCE_WIDEST_STEM; }

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  (void)uses;
  const tflite_conv_options *options = node->builtin_data;
  if (delegate->isa != LCE_ISA_avx512 || !lce_has_ends(context, node, 3, TFLITE_FLOAT32) ||
      !options)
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

static size_t padded_floats(const stem_state *state) {
  return (size_t)state->rows.window * state->stem.window.stride;
}

// Returns the number of terms.
static size_t plan_sums(stem_state *state, int32_t lines) {
  size_t terms = state->sum_count = 0;
  for (int32_t i = 0; i < lines; i++) {
    for (int32_t j = lines - 1; j >= i; j--) {
      shared_sum *sum = &state->sums[state->sum_count++];
      *sum = (shared_sum){i, j, lce_shared_terms(&state->rows, lines, i, j), NULL};
      terms += sum->of.count;
    }
  }
  state->lines = lines;
  return terms;
}

// Where a weight is zero, its input must not even change the rounding.
static void share_if_it_pays(stem_state *state, const lce_value *filter, size_t columns) {
  const size_t window = (size_t)state->rows.window, stride = (size_t)state->rows.stride;
  const size_t lines = lce_min((window + stride - 1) / stride, LCE_MOST_LINES);
  bool pays = (lines * window - plan_sums(state, (int32_t)lines)) * columns >= lines * SHARING_COST;
  for (size_t i = 0; pays && i < filter->elements; i++)
    pays = ((const float *)filter->data)[i] != 0;
  if (!pays) plan_sums(state, 1);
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
  state->stem = (lce_stem){.units = units,
                           .pixels = pixels,
                           .window = window,
                           .step = stride * channels,
                           .low = range.low,
                           .high = range.high};
  state->images = (size_t)x->data[0];
  step->scratch_words = padded_floats(state) + (MOST_SUMS - LCE_MOST_LINES) * pixels * units;
  const double lines = (double)state->images * state->rows.output;
  const double products = lines * (double)pixels * (double)step->inputs[FILTER]->elements;
  step->tasks = lce_tasks_for(step, products / LCE_STEM_LANES);
  return NULL;
}

// Returns the end of what it has written.
static float *arrange(const lce_step *step, const shared_sum *sum, float *weights) {
  const stem_state *state = step->state;
  const size_t units = state->stem.units, apart = lce_round_up(units, LCE_STEM_LANES);
  const size_t columns = state->stem.window.columns, depth = step->inputs[FILTER]->elements / units;
  if (sum->i == sum->j) memcpy(weights, step->inputs[BIAS]->data, units * sizeof(float));
  weights += apart;
  for (const lce_term *term = sum->of.terms; term < sum->of.terms + sum->of.count;
       term++, weights += columns * apart) {
    for (size_t t = 0; t < term->tap_count; t++) {
      const float *row =
          (const float *)step->inputs[FILTER]->data + (size_t)term->taps[t] * columns;
      for (size_t unit = 0; unit < units; unit++) {
        for (size_t i = 0; i < columns; i++) weights[i * apart + unit] += row[unit * depth + i];
      }
    }
  }
  return weights;
}

static const char *load_weights(lce_step *step) {
  stem_state *state = step->state;
  if (state->weights) return NULL;
  const size_t apart = lce_round_up(state->stem.units, LCE_STEM_LANES),
               columns = state->stem.window.columns;
  share_if_it_pays(state, step->inputs[FILTER], columns);
  size_t rows = 0;
  for (size_t i = 0; i < state->sum_count; i++) rows += 1 + state->sums[i].of.count * columns;
  float *weights = state->weights = lce_allocate(rows, apart * sizeof(float));
  if (!weights) return LCE_OUT_OF_MEMORY;
  memset(weights, 0, rows * apart * sizeof(float));
  for (shared_sum *sum = state->sums; sum < state->sums + state->sum_count; sum++) {
    sum->weights = weights;
    weights = arrange(step, sum, weights);
  }
  return NULL;
}

// The zeros on either side are there already.
static void pad_rows(const stem_state *state, const lce_value *input, const lce_terms *sum,
                     size_t image, int32_t line, float *padded) {
  const size_t length = (size_t)state->columns.input * input->channels;
  const float *rows = (const float *)input->data + image * (size_t)state->rows.input * length;
  padded += (size_t)state->columns.before * input->channels;
  for (const lce_term *term = sum->terms; term < sum->terms + sum->count;
       term++, padded += state->stem.window.stride) {
    for (size_t i = 0; i < term->input_count; i++) {
      const int32_t y = lce_source_of(&state->rows, line, term->inputs[i]);
      if (!lce_is_inside(&state->rows, y)) {
        if (!i) memset(padded, 0, length * sizeof(float));
      } else if (i) {
        lce_subtract_avx512(rows + (size_t)y * length, length, padded);
      } else {
        memcpy(padded, rows + (size_t)y * length, length * sizeof(float));
      }
    }
  }
}

static void run_group(const lce_step *step, size_t image, int32_t line, float *padded) {
  const stem_state *state = step->state;
  const size_t pixels = state->stem.pixels, units = state->stem.units;
  float *parts[LCE_MOST_LINES][LCE_MOST_LINES], *vacant = padded + padded_floats(state);
  for (const shared_sum *sum = state->sums; sum < state->sums + state->sum_count; sum++) {
    if (line + sum->i >= state->rows.output) return;
    lce_stem stem = state->stem;
    stem.weights = sum->weights, stem.rows = padded, stem.window.rows = sum->of.count;
    if (sum->i < sum->j) {
      stem.values = parts[sum->i][sum->j] = parts[sum->j][sum->i] = vacant;
      vacant += pixels * units;
    } else {
      const size_t pixel = (image * (size_t)state->rows.output + (size_t)(line + sum->i)) * pixels;
      for (int32_t j = 0; j < state->lines; j++) {
        if (j != sum->i) stem.parts[stem.part_count++] = parts[sum->i][j];
      }
      stem.clamps = step->activation;
      if (!step->wants_only_signs)
        stem.values = (float *)step->outputs[LCE_RESULT]->data + pixel * units;
      if (step->outputs[LCE_SIGNS])
        stem.signs = (uint32_t *)step->outputs[LCE_SIGNS]->data + pixel * lce_words(units);
      stem.sign_shift = lce_data_of(step->inputs[LCE_SIGN_SHIFT]);
    }
    pad_rows(state, step->inputs[INPUT], &sum->of, image, line, padded);
    lce_stem_line_avx512(&stem);
  }
}

static void run(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  const stem_state *state = step->state;
  const size_t lines = (size_t)state->lines,
               groups = ((size_t)state->rows.output + lines - 1) / lines;
  const lce_range own = lce_part(state->images * groups, 1, task, step->tasks);
  float *padded = (float *)step->scratch + thread * step->scratch_words;
  memset(padded, 0, padded_floats(state) * sizeof(float));
  for (size_t group = own.first; group < own.first + own.count; group++) {
    run_group(step, group / groups, (int32_t)(group % groups * lines), padded);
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
                                  .packs_signs = true,
                                  .before_run = load_weights,
                                  .run = run,
                                  .release = release};
#endif
