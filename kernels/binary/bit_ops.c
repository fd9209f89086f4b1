// LceQuantize, LceDequantize and LceBMaxPool2d
#include <math.h>
#include <string.h>

#include "../delegate/step.h"
#include "bits.h"

#define CACHED_ROWS 8

typedef struct {
  size_t rows, channels;
} packing_state;

// The axes before the last are the same for a packed tensor and its signs.
static const char *prepare_packing(lce_step *step, const lce_value *packed, const lce_value *signs,
                                   tflite_ints *shape) {
  const lce_value *input = step->inputs[0];
  if (signs->type != TFLITE_FLOAT32 && signs->type != TFLITE_INT8 && signs->type != TFLITE_BOOL) {
    return "its signs are not float32, int8 or bool";
  }
  if (packed->type != TFLITE_INT32 || !shape->size) return "its bits are not an array of int32";
  packing_state *state = step->state;
  state->channels = (size_t)lce_last_size(signs->dims);
  state->rows = input->elements ? input->elements / (size_t)lce_last_size(input->dims) : 0;
  memcpy(shape->data, input->dims->data, (size_t)shape->size * sizeof(int));
  step->tasks = lce_tasks_for(step, (double)state->rows * (double)state->channels);
  return NULL;
}

static const char *prepare_quantize(lce_step *step, tflite_ints *shape) {
  const lce_value *signs = step->inputs[0];
  const char *refusal = prepare_packing(step, step->outputs[LCE_RESULT], signs, shape);
  if (refusal) return refusal;
  shape->data[shape->size - 1] = (int)lce_words((size_t)lce_last_size(signs->dims));
  const bool fits = signs->zero_point >= INT8_MIN && signs->zero_point <= INT8_MAX;
  return fits ? NULL : "its zero point is beyond int8";
}

// A few rows at a time, which then are in the cache for the later steps.
static void quantize_floats(const lce_step *step, const lce_binary_kernels *kernels,
                            lce_range rows) {
  const lce_value *x = step->inputs[0];
  const size_t skipped = step->packed_channels, at_once = step->later ? CACHED_ROWS : rows.count;
  lce_matrix shape = {0, x->channels - skipped, lce_stride_of(x)};
  for (size_t row = rows.first, end = row + rows.count; row < end; row += shape.rows) {
    shape.rows = lce_min(at_once, end - row);
#ifdef __GNUC__
    for (size_t next = row + at_once; next < lce_min(row + 2 * at_once, end); next++) {
      for (size_t c = skipped; c < x->channels; c += 16)
        __builtin_prefetch((const float *)x->data + next * shape.stride + c);
    }
#endif
    for (const lce_step *each = step; each; each = each->later) {
      const float *shift = lce_data_of(each->inputs[LCE_SIGN_SHIFT]);
      const lce_value *packed = each->outputs[LCE_RESULT];
      kernels->pack_floats((const float *)x->data + row * shape.stride + skipped, shape,
                           shift ? shift + skipped : NULL,
                           (uint32_t *)packed->data + row * packed->channels + skipped / LCE_WORD,
                           packed->channels);
    }
  }
}

static void quantize(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const packing_state *state = step->state;
  const lce_binary_kernels *kernels = lce_binary_kernels_for(step->delegate->isa);
  const lce_value *signs = step->inputs[0];
  const lce_range rows = lce_part(state->rows, 1, task, step->tasks);
  const lce_matrix shape = {rows.count, state->channels, lce_stride_of(signs)};
  const size_t first = rows.first * shape.stride, words = lce_words(state->channels);
  uint32_t *out = (uint32_t *)step->outputs[LCE_RESULT]->data + rows.first * words;
  if (signs->type == TFLITE_FLOAT32) {
    quantize_floats(step, kernels, rows);
  } else if (signs->type == TFLITE_INT8) {
    kernels->pack_bytes((const int8_t *)signs->data + first, shape, 0, (int8_t)signs->zero_point,
                        out, words);
  } else {  // with its top bit flipped, false is the lowest byte
    kernels->pack_bytes((const int8_t *)signs->data + first, shape, INT8_MIN, INT8_MIN + 1, out,
                        words);
  }
}

// The signs move up to the step that writes them, so their shift must be known from the start.
static void fuse_signs(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  lce_value *x = step->inputs[0], *shift = step->inputs[LCE_SIGN_SHIFT];
  lce_step *writer = lce_writer_of(x, first, step);
  if (!writer || !writer->kind->packs_signs ||
      (x->type == TFLITE_INT8 && writer->kind != &lce_conv_op))
    return;
  if (writer->outputs[LCE_SIGNS] || (shift && !shift->is_constant)) return;
  writer->outputs[LCE_SIGNS] = step->outputs[LCE_RESULT];
  writer->inputs[LCE_SIGN_SHIFT] = shift;
  writer->wants_only_signs = lce_is_passing(x);
  step->kind = NULL;
}

// In a block of a DenseNet, each part is then read from memory once.
static void follow_earlier_signs(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  const lce_value *x = step->inputs[0], *shift = step->inputs[LCE_SIGN_SHIFT];
  for (lce_step *earlier = first; earlier < step && (!shift || shift->is_constant); earlier++) {
    const lce_value *part =
        earlier->kind == step->kind && !earlier->later ? earlier->inputs[0] : NULL;
    if (!part || part->host != x || part->offset || part->channels >= x->channels ||
        part->channels % LCE_WORD)
      continue;
    earlier->later = step;
    step->packed_channels = part->channels;
    return;
  }
}

// Only the output's own shape tells how many bits of the last word are in use.
static const char *prepare_dequantize(lce_step *step, tflite_ints *shape) {
  const lce_value *packed = step->inputs[0], *signs = step->outputs[LCE_RESULT];
  const char *refusal = prepare_packing(step, packed, signs, shape);
  if (refusal) return refusal;
  const int channels = shape->data[shape->size - 1] = lce_last_size(signs->dims);
  if (channels < 0 || lce_words((size_t)channels) != (size_t)lce_last_size(packed->dims)) {
    return "its input and its output differ in their channels";
  }
  return lce_check_int8(signs);
}

static int8_t saturated(float x) { return (int8_t)fmaxf(INT8_MIN, fminf(INT8_MAX, x)); }

static void dequantize(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const packing_state *state = step->state;
  const lce_value *signs = step->outputs[LCE_RESULT];
  const lce_range rows = lce_part(state->rows, 1, task, step->tasks);
  const size_t channels = state->channels, first = rows.first * channels;
  const uint32_t *bits = (const uint32_t *)step->inputs[0]->data + rows.first * lce_words(channels);
  if (signs->type == TFLITE_FLOAT32) {
    lce_unpack_floats(bits, rows.count, channels, (const float[]){1, -1},
                      (float *)signs->data + first);
    return;
  }
  int8_t values[2] = {true, false};
  if (signs->type == TFLITE_INT8) {
    const float zero = (float)signs->zero_point, one = roundf(1 / signs->scale);
    values[0] = saturated(zero + one);
    values[1] = saturated(zero - one);
  }
  lce_unpack_bytes(bits, rows.count, channels, values, (int8_t *)signs->data + first);
}

typedef struct {
  lce_axis rows, columns;
  size_t images, words;
} pool_state;

static const char *prepare_pool(lce_step *step, tflite_ints *shape) {
  pool_state *state = step->state;
  state->rows.dilation = state->columns.dilation = 1;
  if (!lce_option(step->options, "filter_height", 1, INT32_MAX, &state->rows.window) ||
      !lce_option(step->options, "filter_width", 1, INT32_MAX, &state->columns.window)) {
    return "the size of its window is missing or out of range";
  }
  const char *refusal = lce_slide(step, &state->rows, &state->columns, shape);
  if (refusal) return refusal;
  shape->data[3] = lce_last_size(step->inputs[0]->dims);
  state->images = (size_t)shape->data[0];
  state->words = (size_t)shape->data[3];
  step->tasks = 1;
  return step->outputs[LCE_RESULT]->type == TFLITE_INT32 ? NULL : "its output is not packed";
}

static bool crop_pool(lce_step *first, lce_step *step, int32_t rows, int32_t columns) {
  pool_state *state = step->state;
  state->rows.output = rows, state->columns.output = columns;
  lce_crop_input(first, step, &state->rows, &state->columns);
  return true;
}

static void crop_before_pool(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  pool_state *state = step->state;
  lce_crop_input(first, step, &state->rows, &state->columns);
}

static void pool(const void *job, size_t task, size_t thread) {
  (void)task, (void)thread;
  const lce_step *step = job;
  const pool_state *state = step->state;
  lce_pool(step->inputs[0]->data, state->images, state->rows, state->columns, state->words,
           step->outputs[LCE_RESULT]->data);
}

const lce_operator lce_quantize_op = {.name = "LceQuantize",
                                      .code = TFLITE_CUSTOM,
                                      .inputs = 1,
                                      .required_inputs = 1,
                                      .state_size = sizeof(packing_state),
                                      .fuse = fuse_signs,
                                      .reads_apart = true,
                                      .share_memory = follow_earlier_signs,
                                      .prepare = prepare_quantize,
                                      .run = quantize};
const lce_operator lce_dequantize_op = {.name = "LceDequantize",
                                        .code = TFLITE_CUSTOM,
                                        .inputs = 1,
                                        .required_inputs = 1,
                                        .state_size = sizeof(packing_state),
                                        .prepare = prepare_dequantize,
                                        .run = dequantize};
const lce_operator lce_pool_op = {.name = "LceBMaxPool2d",
                                  .code = TFLITE_CUSTOM,
                                  .inputs = 1,
                                  .required_inputs = 1,
                                  .state_size = sizeof(pool_state),
                                  .fuse = crop_before_pool,
                                  .crop = crop_pool,
                                  .prepare = prepare_pool,
                                  .run = pool};
