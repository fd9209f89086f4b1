// A float ADD, claimed in order to be fused. Together these become one pass over memory:
//
//     LceBconv2d, ADD of a residual, ADD of a number for each channel, LceQuantize
//
// It runs by itself where that turns out to be impossible, as when an input has been resized.
#include "../delegate/step.h"

#define MOST_AXES 8

// The sum as rows. Operand i moves by strides[i][axis] along an axis, which is 0 to broadcast.
typedef struct {
  int axes;
  size_t rows, sizes[MOST_AXES], strides[2][MOST_AXES];
} add_state;

static int size_at(const tflite_ints *dims, int axis, int axes) {
  return axis < axes - dims->size ? 1 : dims->data[axis - (axes - dims->size)];
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  add_state *state = step->state;
  if (shape->size > MOST_AXES) return "it has too many axes";
  *state = (add_state){.axes = shape->size ? shape->size : 1, .rows = 1, .sizes = {1}};
  size_t elements[2] = {1, 1};
  for (int axis = shape->size - 1; axis >= 0; axis--) {
    int sizes[2];
    for (int i = 0; i < 2; i++) {
      sizes[i] = size_at(step->inputs[i]->dims, axis, shape->size);
      state->strides[i][axis] = sizes[i] == 1 ? 0 : elements[i];
      elements[i] *= (size_t)sizes[i];
    }
    if (sizes[0] != sizes[1] && sizes[0] != 1 && sizes[1] != 1)
      return "its shapes do not broadcast";
    shape->data[axis] = sizes[0] == 1 ? sizes[1] : sizes[0];
    state->sizes[axis] = (size_t)shape->data[axis];
    if (axis < shape->size - 1) state->rows *= state->sizes[axis];
  }
  step->tasks = lce_tasks_for(step, (double)state->rows * (double)state->sizes[state->axes - 1]);
  return NULL;
}

static inline void add_row(const float *a, size_t a_stride, const float *b, size_t b_stride,
                           size_t length, lce_residual range, float *restrict out) {
  for (size_t i = 0; i < length; i++) {
    float sum = a[i * a_stride] + b[i * b_stride];
    sum = range.low > sum ? range.low : sum;
    out[i] = range.high < sum ? range.high : sum;
  }
}

static void run(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const add_state *state = step->state;
  const lce_residual range = lce_activation_range(step->activation);
  const lce_range rows = lce_part(state->rows, 1, task, step->tasks);
  const int last = state->axes - 1;
  const size_t length = state->sizes[last];
  const size_t a_stride = state->strides[0][last], b_stride = state->strides[1][last];
  for (size_t row = rows.first; row < rows.first + rows.count; row++) {
    const float *a = step->inputs[0]->data, *b = step->inputs[1]->data;
    float *out = (float *)step->outputs[LCE_RESULT]->data + row * length;
    size_t rest = row;
    for (int axis = last - 1; rest; rest /= state->sizes[axis--]) {
      a += rest % state->sizes[axis] * state->strides[0][axis];
      b += rest % state->sizes[axis] * state->strides[1][axis];
    }
    if (a_stride && b_stride) {
      add_row(a, 1, b, 1, length, range, out);  // which the compiler vectorises
    } else {
      add_row(a, a_stride, b, b_stride, length, range, out);
    }
  }
}

// Whether they are equal, but for leading axes of size 1.
static bool same_shape(const tflite_ints *a, const tflite_ints *b) {
  for (int back = 1; back <= a->size || back <= b->size; back++) {
    const int of_a = back <= a->size ? a->data[a->size - back] : 1;
    if (of_a != (back <= b->size ? b->data[b->size - back] : 1)) return false;
  }
  return true;
}

static bool is_per_channel(const tflite_ints *shift, const tflite_ints *x) {
  return shift->size == 1 && x->size >= 1 && shift->data[0] == lce_last_size(x);
}

static bool is_worth_claiming(const tflite_context *context, const tflite_node *add,
                              const lce_usage *uses) {
  const tflite_add_options *options = add->builtin_data;
  if (add->inputs->size != 2 || add->outputs->size != 1 || !options) return false;
  const int ends[] = {add->inputs->data[0], add->inputs->data[1], add->outputs->data[0]};
  for (int i = 0; i < 3; i++) {
    if (ends[i] < 0 || context->tensors[ends[i]].type != TFLITE_FLOAT32) return false;
  }
  const bool only_binarized = options->activation == TFLITE_NO_ACTIVATION &&
                              uses[ends[2]].readers == 1 &&
                              uses[ends[2]].last_reader == &lce_quantize_op;
  for (int i = 0; i < 2; i++) {
    const tflite_ints *x = context->tensors[ends[i]].dims,
                      *other = context->tensors[ends[1 - i]].dims;
    const bool is_from_conv = uses[ends[i]].writer == &lce_conv_op && uses[ends[i]].readers == 1;
    if (is_from_conv && same_shape(x, other) && options->activation <= TFLITE_RELU6) return true;
    const bool is_idle = lce_is_zero(&context->tensors[ends[1 - i]]);
    if (only_binarized && (is_idle || is_per_channel(other, x))) return true;
  }
  return false;
}

static void read_options(lce_step *step, const tflite_node *node) {
  step->activation = ((const tflite_add_options *)node->builtin_data)->activation;
}

// The convolution moves down to the addition, where the residual is known.
static bool fuse_residual(lce_step *first, lce_step *add) {
  for (int i = 0; i < 2; i++) {
    lce_value *product = add->inputs[i], *residual = add->inputs[1 - i];
    lce_step *conv = lce_writer_of(product, first, add);
    if (!conv || conv->kind != &lce_conv_op || conv->inputs[LCE_RESIDUAL]) continue;
    if (!lce_is_passing(product) || !same_shape(product->dims, residual->dims)) continue;
    conv->inputs[LCE_RESIDUAL] = residual;
    conv->outputs[LCE_RESULT] = add->outputs[LCE_RESULT];
    conv->activation = add->activation;
    *add = *conv;
    conv->kind = NULL;
    return true;
  }
  return false;
}

static void fuse_shift(lce_step *add, lce_step *quantize) {
  for (int i = 0; i < 2 && add->kind; i++) {
    lce_value *shift = add->inputs[1 - i];
    if (!shift->is_zero && !is_per_channel(shift->dims, add->inputs[i]->dims)) continue;
    quantize->inputs[0] = add->inputs[i];
    quantize->inputs[LCE_SIGN_SHIFT] = shift->is_zero ? NULL : shift;
    add->kind = NULL;
  }
}

static void fuse(lce_step *first, lce_step *add, lce_step *end) {
  const lce_value *sum = add->outputs[LCE_RESULT];
  if (fuse_residual(first, add) || add->activation || !lce_is_passing(sum)) return;
  for (lce_step *later = add + 1; later < end; later++) {
    if (later->kind == &lce_quantize_op && later->inputs[0] == sum) fuse_shift(add, later);
  }
}

const lce_operator lce_add_op = {.name = "ADD",
                                 .code = TFLITE_ADD,
                                 .claims = is_worth_claiming,
                                 .read_options = read_options,
                                 .fuse = fuse,
                                 .inputs = 2,
                                 .required_inputs = 2,
                                 .state_size = sizeof(add_state),
                                 .prepare = prepare,
                                 .run = run};
