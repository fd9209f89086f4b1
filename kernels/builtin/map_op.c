// Maps, and a float MAX_POOL_2D, which is one from the start.
#include "../binary/results.h"
#include "map.h"

#define WIDEST 8  // window or stride

typedef struct {
  lce_axis rows, columns;
  bool is_same;
} pool_state;

static const lce_operator per_channel_op;

bool lce_is_map(const lce_step *step) {
  return step->kind == &per_channel_op || step->kind == &lce_max_pool_op;
}

// Elsewhere XNNPACK's loops are faster than ours.
bool lce_pays_to_map(const lce_delegate *delegate, const tflite_tensor *x, const lce_usage *use) {
  const lce_operator *writer = use->writer;
  return LCE_IS_TUNED_X86(delegate->isa) && x->type == TFLITE_FLOAT32 && x->dims->size == 4 &&
         x->dims->data[3] % LCE_WORD == 0 && writer &&
         (writer->packs_signs || writer->writes_apart || writer == &lce_add_op ||
          writer == &lce_mul_op || writer == &lce_prelu_op);
}

static bool can_precede(const lce_step *map, lce_stage stage, const lce_step *step) {
  for (lce_stage later = stage; later <= LCE_SUM; later++) {
    if (later == LCE_MAXIMUM ? map->kind == &lce_max_pool_op : !!map->inputs[later]) return false;
  }
  return !map->activation ||
         (stage == LCE_MAXIMUM && !step->activation);  // with which a clamp commutes
}

// The earlier map moves down, to where all operands are known.
static void merge(lce_step *first, lce_step *step, lce_stage stage) {
  lce_step *earlier = lce_writer_of(step->inputs[0], first, step);
  if (!earlier || !lce_is_map(earlier) || !lce_is_passing(step->inputs[0]) ||
      !can_precede(earlier, stage, step))
    return;
  for (lce_stage i = 0; i < stage; i++) step->inputs[i] = earlier->inputs[i];
  if (earlier->activation) step->activation = earlier->activation;
  if (earlier->kind == &lce_max_pool_op) {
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

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  const tflite_pool_options *options = node->builtin_data;
  if (!options || !lce_has_ends(context, node, 1, TFLITE_FLOAT32)) return false;
  const int x = node->inputs->data[0];
  return lce_pays_to_map(delegate, &context->tensors[x], &uses[x]) &&
         is_small(options->window_height) && is_small(options->window_width) &&
         is_small(options->stride_height) && is_small(options->stride_width) &&
         (unsigned)options->activation <= TFLITE_RELU6;
}

static void read_options(lce_step *step, const tflite_node *node) {
  const tflite_pool_options *options = node->builtin_data;
  pool_state *state = step->state;
  state->rows =
      (lce_axis){.window = options->window_height, .stride = options->stride_height, .dilation = 1};
  state->columns =
      (lce_axis){.window = options->window_width, .stride = options->stride_width, .dilation = 1};
  state->is_same = options->padding == TFLITE_SAME;
  step->activation = options->activation;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  pool_state *state = step->state;
  const lce_value *x = step->inputs[0];
  if (x->type != TFLITE_FLOAT32 || step->outputs[LCE_RESULT]->type != x->type || shape->size != 4)
    return "its input is not a float image of four axes";
  state->rows.input = x->dims->data[1], state->columns.input = x->dims->data[2];
  if (!lce_slide_axis(&state->rows, state->is_same) ||
      !lce_slide_axis(&state->columns, state->is_same))
    return "its input is too large";
  shape->data[0] = x->dims->data[0], shape->data[3] = x->dims->data[3];
  shape->data[1] = state->rows.output, shape->data[2] = state->columns.output;
  step->tasks = lce_tasks_for(step, (double)x->elements / 2);
  return NULL;
}

static void fuse(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  merge(first, step, LCE_MAXIMUM);
}

// Line by line, and in each the pixels whose windows are whole all at once.
static void pool(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const pool_state *state = step->state;
  const lce_axis *rows = &state->rows, *columns = &state->columns;
  const lce_value *x = step->inputs[0];
  const size_t width = (size_t)columns->output, height = (size_t)rows->output,
               apart = lce_stride_of(x), row_floats = (size_t)columns->input * apart;
  const lce_range lines =
      lce_part(step->outputs[LCE_RESULT]->elements / x->channels / width, 1, task, step->tasks);
  const lce_results results = results_of(step);
  for (size_t line = lines.first; line < lines.first + lines.count; line++) {
    const lce_range ys = lce_covered(rows, (int32_t)(line % height));
    const float *top =
        (const float *)x->data + (line / height * (size_t)rows->input + ys.first) * row_floats;
    for (size_t column = 0, count; column < width; column += count) {
      const lce_range xs = lce_covered(columns, (int32_t)column);
      const size_t whole =
          ((size_t)columns->input - xs.first - xs.count) / (size_t)columns->stride + 1;
      count = xs.count == (size_t)columns->window ? lce_min(whole, width - column) : 1;
      const lce_results to = lce_results_from(results, line * width + column, 0);
      lce_binary_kernels_for(step->delegate->isa)
          ->map_floats(top + xs.first * apart,
                       (lce_matrix){count, x->channels, (size_t)columns->stride * apart},
                       (lce_taps){ys.count, row_floats, xs.count, apart}, &to);
    }
  }
}

const lce_operator lce_max_pool_op = {.name = "MAX_POOL_2D",
                                      .code = TFLITE_MAX_POOL_2D,
                                      .inputs = 1,
                                      .required_inputs = 1,
                                      .state_size = sizeof(pool_state),
                                      .claims = is_worth_claiming,
                                      .read_options = read_options,
                                      .fuse = fuse,
                                      .share_memory = lce_overwrite_residual,
                                      .packs_signs = true,
                                      .reads_apart = true,
                                      .writes_apart = true,
                                      .prepare = prepare,
                                      .run = pool};
