// LceBconv2d
#include <math.h>

#include "../delegate/memory.h"
#include "../delegate/step.h"
#include "filters.h"
#include "results.h"

#define DEEPEST (1 << 23)  // words in a filter, so that no accumulator overflows
#define CHANNEL_BLOCK 64
#define PIXEL_BLOCK 8
#define CACHED_WORDS 128  // of a pixel, if the most pixels are to stay in the cache

enum { INPUT, FILTER, MULTIPLIER, BIAS, THRESHOLDS };

typedef struct {
  lce_conv conv;
  lce_conv_data data;
  size_t pixels, channel_parts;
  int32_t activation, pad_value;
  lce_value product;  // the op's own output, whatever is fused with it
  lce_filters *filters;
  void *per_channel;  // the thresholds, or the multiplier and the bias, for accumulators
  bool is_loaded;     // for good, as all of these are constant
} conv_state;

static const char *read_filter(const lce_step *step, conv_state *state) {
  const lce_value *filter = step->inputs[FILTER];
  lce_conv *conv = &state->conv;
  int32_t channels;
  if (filter->type != TFLITE_INT32 || filter->dims->size != 4 || !filter->elements) {
    return "its filter is not packed, or lacks one of four axes";
  }
  if (!lce_option(step->options, "channels_in", 1, INT32_MAX, &channels) ||
      !lce_option(step->options, "dilation_height_factor", 1, INT32_MAX, &conv->rows.dilation) ||
      !lce_option(step->options, "dilation_width_factor", 1, INT32_MAX, &conv->columns.dilation) ||
      !lce_option(step->options, "pad_values", 0, 1, &state->pad_value) ||
      !lce_option(step->options, "fused_activation_function", 0, TFLITE_RELU6,
                  &state->activation)) {
    return "an option is missing or out of range";
  }
  const size_t words = lce_words((size_t)channels), filter_words = (size_t)filter->dims->data[3];
  if ((size_t)lce_last_size(step->inputs[INPUT]->dims) != words || words % filter_words) {
    return "its input, its filter and channels_in do not fit each other";
  }
  conv->channels_out = (size_t)filter->dims->data[0];
  conv->rows.window = filter->dims->data[1];
  conv->columns.window = filter->dims->data[2];
  conv->groups = words / filter_words;
  conv->group_channels = (size_t)channels / conv->groups;
  if (conv->groups > 1 && (channels % LCE_WORD || conv->channels_out % conv->groups)) {
    return "its channels do not divide into its groups";
  }
  // A bound on the words of arranged filters and of scratch memory, which a size_t must count.
  const double most_words = ((double)conv->channels_out + (double)conv->groups * CHANNEL_BLOCK) *
                            (double)(lce_conv_depth(conv) + 2 * LCE_MOST_PIXELS);
  const bool fits = most_words < (double)(SIZE_MAX / 8);
  return lce_conv_depth(conv) <= DEEPEST && fits ? NULL : "its filter is too large";
}

static const char *read_output(const lce_step *step, lce_conv *conv) {
  const lce_value *output = step->outputs[LCE_RESULT];
  if (output->type == TFLITE_INT32) {
    conv->output_type = LCE_BITS;
    const bool fits = lce_is_vector(step->inputs[THRESHOLDS], TFLITE_INT32, conv->channels_out);
    return fits ? NULL : "it lacks an int32 threshold for each channel";
  }
  if (output->type != TFLITE_FLOAT32 && output->type != TFLITE_INT8) {
    return "its output is not float32, int8 or packed";
  }
  conv->output_type = output->type == TFLITE_INT8 ? LCE_INT8 : LCE_FLOATS;
  if (!lce_is_vector(step->inputs[MULTIPLIER], TFLITE_FLOAT32, conv->channels_out) ||
      !lce_is_vector(step->inputs[BIAS], TFLITE_FLOAT32, conv->channels_out)) {
    return "it lacks a float32 multiplier and bias for each channel";
  }
  return lce_check_int8(output);
}

// By pixels where there are enough of them, since each part of the channels gathers them again.
static void plan_tasks(lce_step *step, conv_state *state) {
  const lce_conv *conv = &state->conv;
  const double words =
      (double)state->pixels * (double)conv->channels_out * (double)lce_conv_depth(conv);
  const size_t wanted = lce_tasks_for(step, words / 4);
  const size_t pixel_parts = lce_min(wanted, (state->pixels + PIXEL_BLOCK - 1) / PIXEL_BLOCK);
  const size_t blocks =
      conv->groups > 1 ? 1 : (conv->channels_out + CHANNEL_BLOCK - 1) / CHANNEL_BLOCK;
  state->channel_parts = pixel_parts ? lce_min(blocks, wanted / pixel_parts) : 1;
  step->tasks = pixel_parts * state->channel_parts;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  conv_state *state = step->state;
  lce_conv *conv = &state->conv;
  conv->kernels = lce_binary_kernels_for(step->delegate->isa);
  const char *refusal = read_filter(step, state);
  if (!refusal) refusal = lce_slide(step, &conv->rows, &conv->columns, shape);
  if (!refusal) refusal = read_output(step, conv);
  if (refusal) return refusal;
  const size_t channels = conv->channels_out;
  shape->data[3] = (int)(conv->output_type == LCE_BITS ? lce_words(channels) : channels);
  state->pixels = (size_t)shape->data[0] * (size_t)shape->data[1] * (size_t)shape->data[2];
  state->product = *step->outputs[LCE_RESULT];
  state->is_loaded = false;
  conv->pixels_at_once =
      lce_min(state->pixels, lce_conv_depth(conv) + channels <= CACHED_WORDS ? LCE_MOST_PIXELS
                                                                             : LCE_MOST_PIXELS / 2);
  step->scratch_words = lce_conv_scratch_words(conv);
  plan_tasks(step, state);
  return NULL;
}

static bool crop(lce_step *first, lce_step *step, int32_t rows, int32_t columns) {
  conv_state *state = step->state;
  lce_conv *conv = &state->conv;
  conv->rows.output = rows, conv->columns.output = columns;
  state->pixels = (size_t)step->inputs[INPUT]->dims->data[0] * (size_t)rows * (size_t)columns;
  lce_crop_input(first, step, &conv->rows, &conv->columns);
  return true;
}

// A bit is set where more bits differ than its threshold.
static void fold_thresholds(const lce_step *step, conv_state *state) {
  const int32_t *given = step->inputs[THRESHOLDS]->data, most = 2 * LCE_WORD * DEEPEST;
  int32_t *thresholds = state->per_channel;
  for (size_t c = 0; c < state->conv.channels_out; c++) {
    thresholds[c] = given[c] < 0 ? -1 : 2 * (given[c] < most ? given[c] : most);
  }
  state->conv.thresholds = thresholds;
}

// With K weights the output is activation(K - accum) * multiplier + bias. The constants are folded
// in double, as LCE folds them, so that both give the same floats.
static void fold_scaling(const lce_step *step, conv_state *state) {
  lce_conv *conv = &state->conv;
  const lce_value *output = &state->product;
  const float *multiplier = step->inputs[MULTIPLIER]->data, *bias = step->inputs[BIAS]->data;
  const double scale = conv->output_type == LCE_INT8 ? output->scale : 1;
  const double zero_point = conv->output_type == LCE_INT8 ? output->zero_point : 0;
  const double weights = (double)(lce_conv_taps(conv) * conv->group_channels);
  float *slopes = state->per_channel, *offsets = slopes + conv->channels_out;
  for (size_t c = 0; c < conv->channels_out; c++) {
    const double product = weights * multiplier[c];
    slopes[c] = (float)(-multiplier[c] / scale);
    offsets[c] = (float)((bias[c] + product) / scale + zero_point);
  }
  const lce_residual range = lce_activation_range(state->activation);
  conv->scaling = (lce_scaling){(int32_t)(weights - fmin(range.high, weights)),
                                (int32_t)fmin(weights - range.low, INT32_MAX), slopes, offsets};
}

static bool touches_padding(lce_axis axis) {
  return axis.before || lce_source_of(&axis, axis.output - 1, axis.window - 1) >= axis.input;
}

static const char *load_weights(const lce_step *step, conv_state *state) {
  lce_conv *conv = &state->conv;
  const lce_value *filter = step->inputs[FILTER];
  const bool pads_with_zeros =
      state->pad_value == 0 && (touches_padding(conv->rows) || touches_padding(conv->columns));
  lce_filters *earlier = state->filters;
  state->filters = lce_borrow_filters(&step->delegate->filters, conv, pads_with_zeros, filter->data,
                                      filter->is_constant);
  lce_return_filters(&step->delegate->filters, earlier);
  lce_deallocate(state->per_channel);
  state->per_channel = lce_allocate(conv->channels_out, 2 * sizeof(float));
  if (!state->filters || !state->per_channel) return LCE_OUT_OF_MEMORY;
  (conv->output_type == LCE_BITS ? fold_thresholds : fold_scaling)(step, state);
  state->is_loaded = true;
  for (int i = FILTER; i <= THRESHOLDS; i++) {
    state->is_loaded &= !step->inputs[i] || step->inputs[i]->is_constant;
  }
  return NULL;
}

static const char *before_run(lce_step *step) {
  conv_state *state = step->state;
  const char *refusal = state->is_loaded ? NULL : load_weights(step, state);
  lce_results results = lce_results_of(step, state->conv.channels_out);
  results.type = state->conv.output_type;
  results.thresholds = state->conv.thresholds;
  results.scaling = state->conv.scaling;
  state->data = (lce_conv_data){step->inputs[INPUT]->data, step->inputs[INPUT]->elements, results};
  return refusal;
}

static void run(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  const conv_state *state = step->state;
  const size_t parts = state->channel_parts, pixel_parts = step->tasks / parts;
  lce_convolve(&state->conv, &state->data,
               lce_part(state->pixels, PIXEL_BLOCK, task % pixel_parts, pixel_parts),
               lce_part(state->conv.channels_out, CHANNEL_BLOCK, task / pixel_parts, parts),
               step->scratch + thread * step->scratch_words);
}

static void release(lce_step *step) {
  conv_state *state = step->state;
  lce_return_filters(&step->delegate->filters, state->filters);
  lce_deallocate(state->per_channel);
}

const lce_operator lce_conv_op = {.name = "LceBconv2d",
                                  .code = TFLITE_CUSTOM,
                                  .named_by = FILTER,
                                  .inputs = 5,
                                  .required_inputs = 2,
                                  .state_size = sizeof(conv_state),
                                  .prepare = prepare,
                                  .before_run = before_run,
                                  .crop = crop,
                                  .share_memory = lce_overwrite_residual,
                                  .packs_signs = true,
                                  .writes_apart = true,
                                  .run = run,
                                  .release = release};
