// Maps, and the ops with a window, which are maps from the start: MAX_POOL_2D, and a
// DEPTHWISE_CONV_2D, whose filter and bias stand in for the stages before it.
#include "../binary/results.h"
#include "map.h"

#define WIDEST 8  // window or stride

typedef struct {
  lce_axis rows, columns;
  bool is_same;
} window_state;

static const lce_operator per_channel_op;

static bool has_window(const lce_step *step) {
  return step->kind == &lce_max_pool_op || step->kind == &lce_depthwise_op;
}

bool lce_is_map(const lce_step *step) { return step->kind == &per_channel_op || has_window(step); }

// Elsewhere XNNPACK's loops are faster than ours.
bool lce_pays_to_map(const lce_delegate *delegate, const tflite_tensor *x, const lce_usage *use) {
  const lce_operator *writer = use->writer;
  return LCE_IS_TUNED_X86(delegate->isa) && x->dims->size == 4 &&
         x->dims->data[3] % LCE_WORD == 0 && writer &&
         (writer->packs_signs || writer->writes_apart || writer == &lce_add_op ||
          writer == &lce_mul_op || writer == &lce_prelu_op || writer == &lce_reshape_op);
}

static bool can_precede(const lce_step *map, lce_stage stage, const lce_step *step) {
  for (lce_stage later = stage; later <= LCE_SUM; later++) {
    if (later == LCE_MAXIMUM ? has_window(map) : !!map->inputs[later]) return false;
  }
  // A clamp commutes with a maximum.
  return !map->activation || (stage == LCE_MAXIMUM && !step->activation);
}

// The earlier map moves down, to where all operands are known.
static void merge(lce_step *first, lce_step *step, lce_stage stage) {
  lce_step *earlier = lce_writer_of(step->inputs[0], first, step);
  if (!earlier || !lce_is_map(earlier) || !lce_is_passing(step->inputs[0]) ||
      !can_precede(earlier, stage, step))
    return;
  for (lce_stage i = 0; i < stage; i++) step->inputs[i] = earlier->inputs[i];
  if (earlier->activation) step->activation = earlier->activation;
  if (has_window(earlier)) {
    step->kind = earlier->kind, step->state = earlier->state, step->tasks = earlier->tasks;
  }
  earlier->kind = NULL;
}

void lce_become_map(lce_step *first, lce_step *step, lce_stage stage, lce_value *x,
                    lce_value *operand) {
  step->kind = &per_channel_op;
  step->inputs[0] = x;
  step->inputs[1] = NULL;
  step->inputs[stage] = operand;
  merge(first, step, stage);
}

static lce_results results_of(const lce_step *step) {
  lce_results results = lce_results_of(step, step->inputs[0]->channels);
  results.scaling.multiplier = lce_data_of(step->inputs[LCE_FACTOR]);
  results.scaling.bias = lce_data_of(step->inputs[LCE_TERM]);
  results.slopes = lce_data_of(step->inputs[LCE_SLOPE]);
  if (step->inputs[0]->type == TFLITE_INT8) results.type = LCE_INT8;
  return results;
}

static void map_rows(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const lce_value *x = step->inputs[0];
  const lce_range rows = lce_part(x->elements / x->channels, 1, task, step->tasks);
  const lce_results to = lce_results_from(results_of(step), rows.first, 0);
  const lce_matrix shape = {rows.count, x->channels, lce_stride_of(x)};
  lce_binary_kernels_for(step->delegate->isa)
      ->map_floats((const float *)x->data + rows.first * shape.stride, shape,
                   (lce_taps){.rows = 1, .columns = 1}, &to);
}

static const lce_operator per_channel_op = {.name = "Elementwise",
                                            .share_memory = lce_overwrite_residual,
                                            .packs_signs = true,
                                            .reads_apart = true,
                                            .writes_apart = true,
                                            .run = map_rows};

static bool is_small(int size) { return size >= 1 && size <= WIDEST; }

static bool claims_pool(const lce_delegate *delegate, const tflite_context *context,
                        const tflite_node *node, const lce_usage *uses) {
  const tflite_pool_options *options = node->builtin_data;
  const bool is_int8 = lce_has_ends(context, node, 1, TFLITE_INT8);
  if (!options || !(is_int8 || lce_has_ends(context, node, 1, TFLITE_FLOAT32))) return false;
  const int x = node->inputs->data[0];
  const tflite_tensor *from = &context->tensors[x], *to = &context->tensors[node->outputs->data[0]];
  if (is_int8 &&
      (options->activation || from->scale != to->scale || from->zero_point != to->zero_point))
    return false;
  return lce_pays_to_map(delegate, &context->tensors[x], &uses[x]) &&
         is_small(options->window_height) && is_small(options->window_width) &&
         is_small(options->stride_height) && is_small(options->stride_width) &&
         (unsigned)options->activation <= TFLITE_RELU6;
}

static void read_pool(lce_step *step, const tflite_node *node) {
  const tflite_pool_options *options = node->builtin_data;
  window_state *state = step->state;
  state->rows =
      (lce_axis){.window = options->window_height, .stride = options->stride_height, .dilation = 1};
  state->columns =
      (lce_axis){.window = options->window_width, .stride = options->stride_width, .dilation = 1};
  state->is_same = options->padding == TFLITE_SAME;
  step->activation = options->activation;
}

static bool claims_depthwise(const lce_delegate *delegate, const tflite_context *context,
                             const tflite_node *node, const lce_usage *uses) {
  const tflite_depthwise_options *options = node->builtin_data;
  if (!options || !lce_has_ends(context, node, 3, TFLITE_FLOAT32)) return false;
  const int x = node->inputs->data[0];
  const tflite_tensor *filter = &context->tensors[node->inputs->data[LCE_FACTOR]];
  const tflite_ints *w = filter->dims;
  return lce_pays_to_map(delegate, &context->tensors[x], &uses[x]) &&
         lce_is_plain_constant(filter) &&
         lce_is_plain_bias(&context->tensors[node->inputs->data[LCE_TERM]]) && w->size == 4 &&
         w->data[0] == 1 && w->data[3] == lce_last_size(context->tensors[x].dims) &&
         is_small(w->data[1]) && is_small(w->data[2]) && is_small(options->stride_height) &&
         is_small(options->stride_width) && options->dilation_height == 1 &&
         options->dilation_width == 1 && (unsigned)options->activation <= TFLITE_RELU6;
}

static void read_depthwise(lce_step *step, const tflite_node *node) {
  const tflite_depthwise_options *options = node->builtin_data;
  window_state *state = step->state;
  state->rows = (lce_axis){.stride = options->stride_height, .dilation = 1};
  state->columns = (lce_axis){.stride = options->stride_width, .dilation = 1};
  state->is_same = options->padding == TFLITE_SAME;
  step->activation = options->activation;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  window_state *state = step->state;
  const lce_value *x = step->inputs[0];
  const bool pools_int8 =
      x->type == TFLITE_INT8 && step->kind == &lce_max_pool_op && !lce_check_int8(x);
  if ((x->type != TFLITE_FLOAT32 && !pools_int8) || step->outputs[LCE_RESULT]->type != x->type ||
      shape->size != 4) {
    return "its input is not an image of four axes, or has another type";
  }
  state->rows.input = x->dims->data[1], state->columns.input = x->dims->data[2];
  if (!lce_slide_axis(&state->rows, state->is_same) ||
      !lce_slide_axis(&state->columns, state->is_same))
    return "its input is too large";
  shape->data[0] = x->dims->data[0], shape->data[3] = x->dims->data[3];
  shape->data[1] = state->rows.output, shape->data[2] = state->columns.output;
  step->tasks = lce_tasks_for(step, (double)x->elements / 2);
  return NULL;
}

static const char *prepare_depthwise(lce_step *step, tflite_ints *shape) {
  window_state *state = step->state;
  const lce_value *filter = step->inputs[LCE_FACTOR];
  if (filter->type != TFLITE_FLOAT32 || !filter->elements || filter->dims->size != 4 ||
      step->inputs[0]->dims->size != 4 || filter->channels != step->inputs[0]->channels ||
      !lce_is_vector(step->inputs[LCE_TERM], TFLITE_FLOAT32, filter->channels)) {
    return "its input, its filter and its bias do not fit each other";
  }
  state->rows.window = filter->dims->data[1], state->columns.window = filter->dims->data[2];
  return prepare(step, shape);
}

static void fuse(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  merge(first, step, LCE_MAXIMUM);
}

// Some pixels of a line, whose windows have the same taps on the input.
static void slide_over(const lce_step *step, lce_results results, lce_position at, size_t count) {
  const window_state *state = step->state;
  const lce_axis *rows = &state->rows, *columns = &state->columns;
  const lce_value *x = step->inputs[0];
  const lce_binary_kernels *kernels = lce_binary_kernels_for(step->delegate->isa);
  const lce_range ys = lce_window_of(rows, at.row), xs = lce_window_of(columns, at.column);
  const size_t apart = lce_stride_of(x), row_length = (size_t)columns->input * apart;
  const lce_taps taps = {
      ys.count, row_length, xs.count, apart, (size_t)columns->window * x->channels, x->channels};
  const lce_matrix shape = {count, x->channels, (size_t)columns->stride * apart};
  const size_t start = (at.image * (size_t)rows->input + ys.first) * row_length + xs.first * apart;
  if (x->type == TFLITE_INT8) {
    kernels->pool_bytes((const int8_t *)x->data + start, shape, taps, &results);
    return;
  }
  const float *corner = (const float *)x->data + start;
  if (step->kind == &lce_max_pool_op) {
    kernels->map_floats(corner, shape, taps, &results);
    return;
  }
  results.scaling.multiplier +=
      (ys.first - (size_t)lce_source_of(rows, at.row, 0)) * taps.weight_rows_apart +
      (xs.first - (size_t)lce_source_of(columns, at.column, 0)) * x->channels;
  kernels->sum_floats(corner, shape, taps, &results);
}

static void slide(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const window_state *state = step->state;
  const lce_axis *columns = &state->columns;
  const lce_value *result = step->outputs[LCE_RESULT];
  const lce_range own =
      lce_part(result->elements / result->channels, (size_t)columns->output, task, step->tasks);
  const lce_results results = results_of(step);
  lce_position at = lce_position_of(&state->rows, columns, own.first);
  for (size_t done = 0, count; done < own.count; done += count) {
    const lce_range xs = lce_window_of(columns, at.column);
    const size_t whole =
        ((size_t)columns->input - xs.first - xs.count) / (size_t)columns->stride + 1;
    count = xs.count == (size_t)columns->window ? lce_rest_of_row(columns, at, whole) : 1;
    slide_over(step, lce_results_from(results, own.first + done, 0), at, count);
    lce_move_on(&state->rows, columns, &at, count);
  }
}

#define WINDOWED(op, operands)                                                                     \
  .name = #op, .code = TFLITE_##op, .inputs = operands, .required_inputs = operands,               \
  .state_size = sizeof(window_state), .share_memory = lce_overwrite_residual, .packs_signs = true, \
  .reads_apart = true, .writes_apart = true, .run = slide

const lce_operator lce_max_pool_op = {WINDOWED(MAX_POOL_2D, 1), .claims = claims_pool,
                                      .read_options = read_pool, .fuse = fuse, .prepare = prepare};
const lce_operator lce_depthwise_op = {WINDOWED(DEPTHWISE_CONV_2D, 3), .claims = claims_depthwise,
                                       .read_options = read_depthwise,
                                       .prepare = prepare_depthwise};
