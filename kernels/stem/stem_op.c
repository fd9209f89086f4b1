// A CONV_2D, claimed where it is a stem. A pointwise one of floats is as fast here as on XNNPACK,
// and is claimed after one of our ops, since it costs time to change between two pools of threads.
#include "stem.h"

#ifdef LCE_X86
#define MOST_CHANNELS 4  // of floats, and twice as many of int8
#define FEWEST_COLUMNS 16
#define CACHED_WEIGHTS (1 << 18)  // since each line reads them all
#define SPARE_PIXELS 3            // that a kernel may read after a row

static bool is_small(int size) { return size >= 1 && size <= LCE_WIDEST_STEM; }

static bool has_kernels(size_t isa, const tflite_context *context, const tflite_node *node) {
  if (lce_has_ends(context, node, 3, TFLITE_FLOAT32)) return LCE_IS_TUNED_X86(isa);
  if (isa != LCE_ISA_avx512 || node->inputs->size != 3 || node->outputs->size != 1) return false;
  const int *inputs = node->inputs->data,
            ends[] = {inputs[INPUT], inputs[FILTER], inputs[BIAS], node->outputs->data[0]};
  for (int i = 0; i < 4; i++) {
    if (ends[i] < 0 || !context->tensors[ends[i]].dims ||
        context->tensors[ends[i]].type != (i == BIAS ? TFLITE_INT32 : TFLITE_INT8))
      return false;
  }
  return lce_symmetric_scales(&context->tensors[inputs[FILTER]]);
}

static bool has_plain_options(const tflite_conv_options *options) {
  return options && is_small(options->stride_height) && is_small(options->stride_width) &&
         options->dilation_height == 1 && options->dilation_width == 1 &&
         (unsigned)options->activation <= TFLITE_RELU6;
}

static bool is_stem(const int *x, const int *w, bool is_float) {
  return x[2] >= FEWEST_COLUMNS && x[3] <= (is_float ? 1 : 2) * MOST_CHANNELS &&
         w[0] >= LCE_STEM_LANES / 2 && is_small(w[1]) && is_small(w[2]);
}

static bool is_pointwise(const int *w, const tflite_conv_options *options) {
  return w[1] == 1 && w[2] == 1 && options->stride_height * options->stride_width == 1 &&
         w[0] >= 2 * LCE_STEM_LANES;
}

static bool is_worth_claiming(const lce_delegate *delegate, const tflite_context *context,
                              const tflite_node *node, const lce_usage *uses) {
  if (!has_kernels(delegate->isa, context, node) || !has_plain_options(node->builtin_data))
    return false;
  const int *inputs = node->inputs->data;
  const tflite_tensor *filter = &context->tensors[inputs[FILTER]];
  const tflite_ints *x = context->tensors[inputs[INPUT]].dims, *w = filter->dims;
  if (!lce_is_plain_constant(filter) || !lce_is_plain_bias(&context->tensors[inputs[BIAS]]) ||
      x->size != 4 || w->size != 4 || x->data[3] != w->data[3] ||
      (double)w->data[0] * w->data[1] * w->data[2] * w->data[3] >= CACHED_WEIGHTS) {
    return false;
  }
  const lce_operator *writer = uses[inputs[INPUT]].writer;
  const bool is_float = filter->type == TFLITE_FLOAT32,
             follows_ours = is_float && writer && writer->packs_signs;
  return is_stem(x->data, w->data, is_float) ||
         (follows_ours && is_pointwise(w->data, node->builtin_data));
}

static void read_options(lce_step *step, const tflite_node *node) {
  const tflite_conv_options *options = node->builtin_data;
  lce_stem *stem = step->state;
  stem->rows = (lce_axis){.stride = options->stride_height, .dilation = 1};
  stem->columns = (lce_axis){.stride = options->stride_width, .dilation = 1};
  stem->is_same = options->padding == TFLITE_SAME;
  step->activation = options->activation;
}

static const lce_stem_form *form_of(const lce_step *step) {
  return step->inputs[INPUT]->type == TFLITE_INT8 ? &lce_int8_stem : &lce_float_stem;
}

static void release(lce_step *step) {
  lce_stem *stem = step->state;
  lce_deallocate(stem->plan);
  stem->plan = NULL;
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  lce_stem *stem = step->state;
  const lce_value *input = step->inputs[INPUT], *filter = step->inputs[FILTER];
  const tflite_ints *x = input->dims, *w = filter->dims;
  stem->kernels = step->delegate->isa == LCE_ISA_avx512 ? &lce_floats_avx512 : &lce_floats_avx2;
  stem->channels = filter->channels, stem->units = (size_t)w->data[0];
  if (x->size != 4 || !stem->channels || input->channels != stem->channels ||
      !lce_is_vector(step->inputs[BIAS], step->inputs[BIAS]->type, stem->units)) {
    return "its input, its filter and its bias do not fit each other";
  }
  const char *refusal = lce_check_int8(input);
  if (refusal || (refusal = lce_check_int8(step->outputs[LCE_RESULT]))) return refusal;
  for (int i = 1; i <= 2; i++) {
    lce_axis *axis = i == 1 ? &stem->rows : &stem->columns;
    axis->input = x->data[i], axis->window = w->data[i];
    if (!lce_slide_axis(axis, stem->is_same)) return "its input is too large";
    shape->data[i] = axis->output;
  }
  shape->data[0] = x->data[0], shape->data[3] = w->data[0];
  const size_t pixels = (size_t)stem->columns.output;
  const size_t width = (pixels + SPARE_PIXELS) * (size_t)stem->columns.stride + (size_t)w->data[2];
  stem->is_one_line = input->type == TFLITE_FLOAT32 &&
                      w->data[1] * w->data[2] * stem->rows.stride * stem->columns.stride == 1;
  const size_t row_length = stem->is_one_line ? 0 : width * stem->channels;
  if (row_length > UINT32_MAX / (2 * LCE_WIDEST_STEM)) return "its input is too wide";
  if (row_length != stem->row_length) release(step);
  stem->row_length = row_length;
  stem->images = (size_t)x->data[0];
  step->scratch_words = form_of(step)->scratch_words(stem);
  const double products =
      (double)stem->images * stem->rows.output * (double)pixels * (double)filter->elements;
  step->tasks = lce_tasks_for(step, products / LCE_STEM_LANES);
  return NULL;
}

static bool crop(lce_step *first, lce_step *step, int32_t rows, int32_t columns) {
  (void)first;
  lce_stem *stem = step->state;
  if (!stem->is_one_line) stem->rows.output = rows, stem->columns.output = columns;
  return !stem->is_one_line;
}

static const char *make_plan(lce_step *step) {
  lce_stem *stem = step->state;
  if (!stem->plan) stem->plan = form_of(step)->make_plan(step);
  return stem->plan ? NULL : LCE_OUT_OF_MEMORY;
}

static void run(const void *job, size_t task, size_t thread) {
  const lce_step *step = job;
  form_of(step)->run(step, task, step->scratch + thread * step->scratch_words);
}

const lce_operator lce_stem_op = {.name = "CONV_2D",
                                  .code = TFLITE_CONV_2D,
                                  .named_by = FILTER,
                                  .claims = is_worth_claiming,
                                  .read_options = read_options,
                                  .inputs = 3,
                                  .required_inputs = 3,
                                  .state_size = sizeof(lce_stem),
                                  .prepare = prepare,
                                  .packs_signs = true,
                                  .writes_apart = true,
                                  .crop = crop,
                                  .before_run = make_plan,
                                  .run = run,
                                  .release = release};
#endif
