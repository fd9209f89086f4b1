// LceEncode and LceIntegerConv2d. lce_convert/flatbuffer/lce.py says what they compute.
#include <math.h>
#include <string.h>

#include "../delegate/memory.h"
#include "../delegate/step.h"
#include "kernels.h"

#define FARTHEST_LEVEL 65536.0f
#define WIDEST (1 << 14)  // of a window and its kin, so that no coordinate overflows
#define PIXEL_BLOCK 4
#define UNIT_BLOCK 64

enum { INPUT, FILTER, SCALE, BIAS, ZERO };
enum { ROUNDING = 1 };

static const char *read_rounding(const lce_value *value, lce_rounding *r) {
  memcpy(r, value->data, sizeof *r);
  const bool is_whole = r->low == floorf(r->low) && r->high == floorf(r->high);
  const bool fits = is_whole && fabsf(r->low) <= FARTHEST_LEVEL && r->low <= r->high &&
                    r->high - r->low <= UINT8_MAX && (r->rounds_down == 0 || r->rounds_down == 1);
  return fits ? NULL : "its rounding does not give codes of a byte";
}

static const char *prepare_encode(lce_step *step, tflite_ints *shape) {
  const lce_value *x = step->inputs[INPUT];
  if (x->type != TFLITE_FLOAT32 || step->outputs[LCE_RESULT]->type != TFLITE_UINT8 ||
      !lce_is_vector(step->inputs[ROUNDING], TFLITE_FLOAT32, sizeof(lce_rounding) / 4)) {
    return "it needs floats, the seven numbers of a rounding, and an output of uint8";
  }
  shape->size = x->dims->size;
  for (int axis = 0; axis < shape->size; axis++) shape->data[axis] = x->dims->data[axis];
  step->tasks = lce_tasks_for(step, (double)x->elements);
  return NULL;
}

static const char *before_encode(lce_step *step) {
  return read_rounding(step->inputs[ROUNDING], step->state);
}

static void encode(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const lce_range part = lce_part(step->inputs[INPUT]->elements, 64, task, step->tasks);
  lce_integer_kernels_for(step->delegate->isa)
      ->encode((const float *)step->inputs[INPUT]->data + part.first, part.count,
               *(const lce_rounding *)step->state,
               (uint8_t *)step->outputs[LCE_RESULT]->data + part.first);
}

// The layer before then writes codes, and its floats never reach the memory.
static void fuse_encode(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  lce_step *conv = lce_writer_of(step->inputs[INPUT], first, step);
  if (!conv || conv->kind != &lce_integer_conv_op || !lce_is_passing(step->inputs[INPUT]) ||
      !step->inputs[ROUNDING]->is_constant) {
    return;
  }
  conv->inputs[LCE_ROUNDING] = step->inputs[ROUNDING];
  conv->outputs[LCE_RESULT] = step->outputs[LCE_RESULT];
  step->kind = NULL;
}

const lce_operator lce_encode_op = {.name = "LceEncode",
                                    .code = TFLITE_CUSTOM,
                                    .inputs = 2,
                                    .required_inputs = 2,
                                    .state_size = sizeof(lce_rounding),
                                    .fuse = fuse_encode,
                                    .prepare = prepare_encode,
                                    .before_run = before_encode,
                                    .run = encode};

typedef struct {
  lce_integer_conv conv;
  lce_rounding rounding;
  size_t pixels, unit_parts;
  int32_t activation, bias_first;
  void *strips, *per_unit;
} conv_state;

static bool read_axis(lce_options given, const char *side, int input, lce_axis *axis) {
  int32_t after;
  const char *const names[] = {"filter", "stride", "dilation", "before", "after"};
  int32_t *const fields[] = {&axis->window, &axis->stride, &axis->dilation, &axis->before, &after};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    char key[32];
    snprintf(key, sizeof key, "%s_%s", names[i], side);
    if (!lce_option(given, key, fields[i] != &axis->before && fields[i] != &after, WIDEST,
                    fields[i]))
      return false;
  }
  const int64_t starts =
      (int64_t)input + axis->before + after - (axis->window - 1) * axis->dilation;
  axis->input = input;
  axis->output = starts > 0 ? (int32_t)((starts + axis->stride - 1) / axis->stride) : 0;
  return input <= WIDEST * WIDEST;
}

static const char *read_filter(const lce_step *step, conv_state *state) {
  const lce_value *x = step->inputs[INPUT], *filter = step->inputs[FILTER];
  lce_integer_conv *conv = &state->conv;
  const lce_options given = step->options;
  int32_t bits;
  if (!read_axis(given, "height", x->dims->size == 4 ? x->dims->data[1] : 1, &conv->rows) ||
      !read_axis(given, "width", x->dims->size == 4 ? x->dims->data[2] : 1, &conv->columns) ||
      !lce_option(given, "filter_bits", 1, 8, &bits) ||
      !lce_option(given, "input_steps", 1, UINT8_MAX, &conv->largest_input) ||
      !lce_option(given, "input_zero", 0, conv->largest_input, &conv->zero) ||
      !lce_option(given, "bias_first", 0, 1, &state->bias_first) ||
      !lce_option(given, "fused_activation_function", 0, TFLITE_RELU6, &state->activation)) {
    return "an option is missing or out of range";
  }
  conv->bits = (size_t)bits;
  conv->channels = (size_t)lce_last_size(x->dims);
  const double depth = (double)conv->channels * conv->rows.window * conv->columns.window;
  if (depth < 1 || depth > LCE_DEEPEST || filter->type != TFLITE_INT8 || filter->dims->size != 2 ||
      !filter->elements ||
      (size_t)filter->dims->data[1] != (lce_integer_depth(conv) * conv->bits + 7) / 8) {
    return "its input and its filter do not fit each other";
  }
  conv->units = (size_t)filter->dims->data[0];
  for (int i = FILTER; i <= ZERO; i++) {
    const lce_value *value = step->inputs[i];
    const bool fits = i == FILTER || lce_is_vector(value, TFLITE_FLOAT32, conv->units);
    if (value && !(fits && value->is_constant)) return "it lacks constant weights for each unit";
  }
  return NULL;
}

// An input that is no image is rows of channels.
static const char *place_window(const lce_step *step, conv_state *state, tflite_ints *shape) {
  const lce_value *x = step->inputs[INPUT];
  const lce_integer_conv *conv = &state->conv;
  const bool is_image = x->dims->size == 4;
  if (x->type != TFLITE_UINT8 ||
      !(is_image || (conv->rows.output == 1 && conv->columns.output == 1))) {
    return "its input is not codes, or is no image for its window";
  }
  shape->size = x->dims->size;
  for (int axis = 0; axis < shape->size; axis++) shape->data[axis] = x->dims->data[axis];
  if (is_image) shape->data[1] = conv->rows.output, shape->data[2] = conv->columns.output;
  state->pixels = 1;
  for (int axis = 0; axis < shape->size - 1; axis++) state->pixels *= (size_t)shape->data[axis];
  shape->data[shape->size - 1] = (int)conv->units;
  return NULL;
}

static void release(lce_step *step) {
  conv_state *state = step->state;
  lce_deallocate(state->strips);
  free(state->per_unit);
  state->strips = state->per_unit = NULL;
}

static const char *prepare_conv(lce_step *step, tflite_ints *shape) {
  conv_state *state = step->state;
  lce_integer_conv *conv = &state->conv;
  const size_t earlier_channels = conv->channels;
  conv->kernels = lce_integer_kernels_for(step->delegate->isa);
  const char *refusal = read_filter(step, state);
  if (conv->channels != earlier_channels) release(step);
  if (refusal || (refusal = place_window(step, state, shape))) return refusal;
  if (step->outputs[LCE_RESULT]->type != TFLITE_FLOAT32) return "its output is not float32";
  // By pixels where there are enough of them, since each part of the units gathers them again.
  const double work = (double)state->pixels * (double)conv->units * (double)lce_integer_depth(conv);
  const size_t wanted = lce_tasks_for(step, work / 16);
  const size_t pixel_parts = lce_min(wanted, (state->pixels + PIXEL_BLOCK - 1) / PIXEL_BLOCK);
  const size_t blocks = (conv->units + UNIT_BLOCK - 1) / UNIT_BLOCK;
  state->unit_parts = pixel_parts ? lce_min(blocks, wanted / pixel_parts) : 1;
  step->tasks = pixel_parts * state->unit_parts;
  step->scratch_words = lce_integer_scratch_words(conv);
  return NULL;
}

static const char *load_weights(lce_step *step, conv_state *state) {
  lce_integer_conv *conv = &state->conv;
  const uint8_t *filters = step->inputs[FILTER]->data;
  conv->how = conv->kernels->choose(conv->largest_input, lce_largest_weight(conv, filters));
  state->strips = lce_allocate(lce_round_up(conv->units, LCE_UNITS), 4 * lce_integer_words(conv));
  state->per_unit = calloc(conv->units, sizeof(int32_t) + sizeof(float));
  if (!state->strips || !state->per_unit) {
    release(step);
    return LCE_OUT_OF_MEMORY;
  }
  lce_arrange_integers(conv, filters, state->strips, state->per_unit);
  const float *zeros = (const float *)state->per_unit + conv->units;
  const float *bias = step->inputs[BIAS] ? step->inputs[BIAS]->data : zeros;
  const lce_residual range = lce_activation_range(state->activation);
  conv->strips = state->strips;
  conv->rescaling = (lce_rescaling){.start = state->per_unit,
                                    .zero = lce_data_of(step->inputs[ZERO]),
                                    .before = state->bias_first ? bias : zeros,
                                    .scale = step->inputs[SCALE]->data,
                                    .after = state->bias_first ? zeros : bias,
                                    .low = range.low,
                                    .high = range.high};
  return NULL;
}

static const char *before_conv(lce_step *step) {
  conv_state *state = step->state;
  const lce_value *rounding = step->inputs[LCE_ROUNDING];
  state->conv.rounding = rounding ? &state->rounding : NULL;
  const char *refusal = rounding ? read_rounding(rounding, &state->rounding) : NULL;
  return refusal || state->strips ? refusal : load_weights(step, state);
}

static void convolve(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  const conv_state *state = step->state;
  const size_t parts = state->unit_parts, pixel_parts = step->tasks / parts;
  lce_convolve_integers(&state->conv, step->inputs[INPUT]->data, step->outputs[LCE_RESULT]->data,
                        lce_part(state->pixels, PIXEL_BLOCK, task % pixel_parts, pixel_parts),
                        lce_part(state->conv.units, UNIT_BLOCK, task / pixel_parts, parts),
                        step->scratch + thread * step->scratch_words);
}

const lce_operator lce_integer_conv_op = {.name = "LceIntegerConv2d",
                                          .code = TFLITE_CUSTOM,
                                          .named_by = FILTER,
                                          .inputs = 5,
                                          .required_inputs = 3,
                                          .state_size = sizeof(conv_state),
                                          .prepare = prepare_conv,
                                          .before_run = before_conv,
                                          .run = convolve,
                                          .release = release};
