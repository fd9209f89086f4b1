// A float ADD that was claimed in order to be fused. It runs by itself where that turns out to be
// impossible, for instance because an input has been resized.
#include "step.h"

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

const lce_operator lce_add_op = {.name = "ADD",
                                 .inputs = 2,
                                 .required_inputs = 2,
                                 .state_size = sizeof(add_state),
                                 .prepare = prepare,
                                 .run = run};
