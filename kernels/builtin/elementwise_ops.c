// ADD, MUL and PRELU, claimed in order to be fused. Each may become a stage of a map, and these too
// become one pass over memory:
//
//     LceBconv2d, ADD of a residual, ADD of a number for each channel, LceQuantize
//
// One runs by itself where that turns out to be impossible, as when an input has been resized.
#include <math.h>

#include "map.h"

// The result as rows. Operand i moves by strides[i][axis] along an axis, which is 0 to broadcast.
typedef struct {
  int axes;
  size_t rows, sizes[LCE_MOST_AXES], strides[2][LCE_MOST_AXES];
} broadcast;

static int size_at(const tflite_ints *dims, int axis, int axes) {
  return axis < axes - dims->size ? 1 : dims->data[axis - (axes - dims->size)];
}

// So that no sum overflows.
static bool are_comparable(float scale, float other) {
  return scale / other >= 0x1p-10f && scale / other < 0x1p8f;
}

// The larger factor has 21 bits.
static lce_int8_sum int8_sum(const lce_step *step) {
  const lce_value *out = step->outputs[LCE_RESULT], *a = step->inputs[0], *b = step->inputs[1];
  const lce_residual range = lce_activation_range(step->activation);
  const int32_t shift = 20 - ilogbf(fmaxf(a->scale, b->scale) / out->scale);
  const int32_t of_a = (int32_t)lrintf(ldexpf(a->scale / out->scale, shift));
  const int32_t of_b = (int32_t)lrintf(ldexpf(b->scale / out->scale, shift));
  const int32_t bias = (1 << (shift - 1)) - of_a * a->zero_point - of_b * b->zero_point;
  return (lce_int8_sum){{of_a, of_b},
                        bias,
                        shift,
                        out->zero_point,
                        lce_code_of(range.low, out),
                        lce_code_of(range.high, out)};
}

static const char *prepare(lce_step *step, tflite_ints *shape) {
  broadcast *state = step->state;
  if (shape->size > LCE_MOST_AXES) return "it has too many axes";
  *state = (broadcast){.axes = shape->size ? shape->size : 1, .rows = 1, .sizes = {1}};
  const lce_value *a = step->inputs[0], *b = step->inputs[1], *out = step->outputs[LCE_RESULT];
  if (a->type != out->type || b->type != out->type) return "its types differ";
  const bool adds_int8 = out->type == TFLITE_INT8 && step->kind == &lce_add_op;
  if (out->type != TFLITE_FLOAT32 && !adds_int8) return "it does not take this type";
  if (adds_int8) {
    if (lce_check_int8(a) || lce_check_int8(b) || lce_check_int8(out) ||
        !are_comparable(a->scale, out->scale) || !are_comparable(b->scale, out->scale)) {
      return "its scales or zero points are out of range";
    }
    step->sum = int8_sum(step);
  }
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

static inline void combine_row(int code, const float *a, size_t a_stride, const float *b,
                               size_t b_stride, size_t length, lce_residual range,
                               float *restrict out) {
  for (size_t i = 0; i < length; i++) {
    const float x = a[i * a_stride], other = b[i * b_stride];
    float y = code == TFLITE_ADD ? x + other : code == TFLITE_MUL || x < 0 ? x * other : x;
    y = range.low > y ? range.low : y;
    out[i] = range.high < y ? range.high : y;
  }
}

static void add_int8_row(const int8_t *a, size_t a_stride, const int8_t *b, size_t b_stride,
                         size_t length, lce_int8_sum sum, int8_t *out) {
  for (size_t i = 0; i < length; i++)
    out[i] = (int8_t)lce_add_int8(a[i * a_stride], b[i * b_stride], &sum);
}

static void run(const void *job, size_t task, size_t thread) {
  (void)thread;
  const lce_step *step = job;
  const broadcast *state = step->state;
  const lce_residual range = lce_activation_range(step->activation);
  const lce_range rows = lce_part(state->rows, 1, task, step->tasks);
  const int last = state->axes - 1;
  const size_t length = state->sizes[last];
  const size_t a_stride = state->strides[0][last], b_stride = state->strides[1][last];
  for (size_t row = rows.first; row < rows.first + rows.count; row++) {
    size_t rest = row, in_a = 0, in_b = 0;
    for (int axis = last - 1; rest; rest /= state->sizes[axis--]) {
      in_a += rest % state->sizes[axis] * state->strides[0][axis];
      in_b += rest % state->sizes[axis] * state->strides[1][axis];
    }
    if (step->inputs[0]->type == TFLITE_INT8) {
      add_int8_row((const int8_t *)step->inputs[0]->data + in_a, a_stride,
                   (const int8_t *)step->inputs[1]->data + in_b, b_stride, length, step->sum,
                   (int8_t *)step->outputs[LCE_RESULT]->data + row * length);
      continue;
    }
    const float *a = (const float *)step->inputs[0]->data + in_a,
                *b = (const float *)step->inputs[1]->data + in_b;
    float *out = (float *)step->outputs[LCE_RESULT]->data + row * length;
    if (a_stride && b_stride) {
      combine_row(step->kind->code, a, 1, b, 1, length, range,
                  out);  // which the compiler vectorises
    } else {
      combine_row(step->kind->code, a, a_stride, b, b_stride, length, range, out);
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

// Of a shape that adds no axes to `x`.
static bool is_per_channel(const tflite_ints *numbers, const tflite_ints *x) {
  for (int axis = 0; axis < numbers->size - 1; axis++) {
    if (numbers->data[axis] != 1) return false;
  }
  return numbers->size >= 1 && numbers->size <= x->size &&
         lce_last_size(numbers) == lce_last_size(x);
}

static int activation_of(const tflite_node *node) {
  return ((const tflite_add_options *)node->builtin_data)->activation;
}

// With the operand `place` as its input.
static bool is_a_stage(int place, const lce_delegate *delegate, const tflite_context *context,
                       const tflite_node *node, const lce_usage *uses) {
  if (!lce_has_ends(context, node, 2, TFLITE_FLOAT32)) return false;
  const int x = node->inputs->data[place], other = node->inputs->data[1 - place];
  return lce_pays_to_map(delegate, &context->tensors[x], &uses[x]) &&
         is_per_channel(context->tensors[other].dims, context->tensors[x].dims);
}

static bool claims_prelu(const lce_delegate *delegate, const tflite_context *context,
                         const tflite_node *node, const lce_usage *uses) {
  return is_a_stage(0, delegate, context, node, uses);
}

static bool claims_mul(const lce_delegate *delegate, const tflite_context *context,
                       const tflite_node *node, const lce_usage *uses) {
  return node->builtin_data && (unsigned)activation_of(node) <= TFLITE_RELU6 &&
         (is_a_stage(0, delegate, context, node, uses) ||
          is_a_stage(1, delegate, context, node, uses));
}

static bool claims_add(const lce_delegate *delegate, const tflite_context *context,
                       const tflite_node *add, const lce_usage *uses) {
  const tflite_add_options *options = add->builtin_data;
  const bool is_float = lce_has_ends(context, add, 2, TFLITE_FLOAT32);
  if (!options || (unsigned)options->activation > TFLITE_RELU6 ||
      !(is_float || lce_has_ends(context, add, 2, TFLITE_INT8)))
    return false;
  const int ends[] = {add->inputs->data[0], add->inputs->data[1], add->outputs->data[0]};
  for (int i = 0; !is_float && i < 2; i++) {
    if (!are_comparable(context->tensors[ends[i]].scale, context->tensors[ends[2]].scale))
      return false;
  }
  const bool only_binarized = is_float && options->activation == TFLITE_NO_ACTIVATION &&
                              uses[ends[2]].readers == 1 &&
                              uses[ends[2]].last_reader == &lce_quantize_op;
  for (int i = 0; i < 2; i++) {
    const tflite_ints *x = context->tensors[ends[i]].dims,
                      *other = context->tensors[ends[1 - i]].dims;
    const lce_usage *use = &uses[ends[i]];
    const bool can_join = use->writer == &lce_conv_op ||
                          (is_float && lce_pays_to_map(delegate, &context->tensors[ends[i]], use));
    if (can_join && use->readers == 1 && same_shape(x, other)) return true;
    if (is_a_stage(i, delegate, context, add, uses)) return true;
    const bool is_idle = lce_is_zero(&context->tensors[ends[1 - i]]);
    if (only_binarized && (is_idle || is_per_channel(other, x))) return true;
  }
  return false;
}

static void read_options(lce_step *step, const tflite_node *node) {
  step->activation = activation_of(node);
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
    conv->sum = add->sum;
    conv->sum.factors[0] = add->sum.factors[i];
    conv->sum.factors[1] = add->sum.factors[1 - i];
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

static bool fuse_per_channel(lce_step *first, lce_step *step, lce_stage stage) {
  for (int i = 0; i < (stage == LCE_SLOPE ? 1 : 2); i++) {
    lce_value *x = step->inputs[i], *numbers = step->inputs[1 - i];
    if (!is_per_channel(numbers->dims, x->dims)) continue;
    lce_become_map(first, step, stage, x, numbers);
    return true;
  }
  return false;
}

static void fuse_add(lce_step *first, lce_step *add, lce_step *end) {
  const lce_value *sum = add->outputs[LCE_RESULT];
  if (fuse_residual(first, add) || sum->type != TFLITE_FLOAT32) return;
  for (lce_step *later = add + 1; later < end && !add->activation && lce_is_passing(sum); later++) {
    if (later->kind == &lce_quantize_op && later->inputs[0] == sum) fuse_shift(add, later);
  }
  if (!add->kind || fuse_per_channel(first, add, LCE_TERM)) return;
  lce_value *a = add->inputs[0], *b = add->inputs[1];
  if (!a->channels || !b->channels || !same_shape(a->dims, b->dims)) return;
  const lce_step *writer = lce_writer_of(b, first, add);
  const bool follows_b = writer && lce_is_map(writer) && lce_is_passing(b);
  lce_become_map(first, add, LCE_SUM, follows_b ? b : a, follows_b ? a : b);
}

static void fuse_product(lce_step *first, lce_step *step, lce_step *end) {
  (void)end;
  fuse_per_channel(first, step, step->kind == &lce_mul_op ? LCE_FACTOR : LCE_SLOPE);
}

#define ELEMENTWISE(op)                                                \
  .name = #op, .code = TFLITE_##op, .inputs = 2, .required_inputs = 2, \
  .state_size = sizeof(broadcast), .prepare = prepare, .run = run

const lce_operator lce_add_op = {ELEMENTWISE(ADD), .claims = claims_add,
                                 .read_options = read_options, .fuse = fuse_add};
const lce_operator lce_mul_op = {ELEMENTWISE(MUL), .claims = claims_mul,
                                 .read_options = read_options, .fuse = fuse_product};
const lce_operator lce_prelu_op = {ELEMENTWISE(PRELU), .claims = claims_prelu,
                                   .fuse = fuse_product};
