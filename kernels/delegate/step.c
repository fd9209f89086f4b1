// What several ops share.
#include "step.h"

#include <math.h>
#include <string.h>

#define FARTHEST (1 << 29)  // so that no coordinate overflows

enum { SAME, VALID };

bool lce_slide_axis(lce_axis *axis, bool is_same) {
  const int64_t extent = (int64_t)(axis->window - 1) * axis->dilation + 1;
  if (extent > FARTHEST || axis->input > FARTHEST) return false;
  const int64_t starts = is_same ? axis->input : axis->input - extent + 1;
  axis->output = starts > 0 ? (int32_t)((starts + axis->stride - 1) / axis->stride) : 0;
  const int64_t overhang = (int64_t)(axis->output - 1) * axis->stride + extent - axis->input;
  axis->before = overhang > 0 ? (int32_t)(overhang / 2) : 0;
  return true;
}

const char *lce_slide(const lce_step *step, lce_axis *rows, lce_axis *columns, tflite_ints *shape) {
  const tflite_ints *input = step->inputs[0]->dims;
  int32_t padding;
  if (step->inputs[0]->type != TFLITE_INT32 || input->size != 4 || shape->size != 4) {
    return "its input is not a packed image of four axes";
  }
  if (!lce_option(step->options, "padding", SAME, VALID, &padding) ||
      !lce_option(step->options, "stride_height", 1, FARTHEST, &rows->stride) ||
      !lce_option(step->options, "stride_width", 1, FARTHEST, &columns->stride)) {
    return "its padding or a stride is missing or out of range";
  }
  rows->input = input->data[1];
  columns->input = input->data[2];
  if (!lce_slide_axis(rows, padding == SAME) || !lce_slide_axis(columns, padding == SAME))
    return "its window or input is too large";
  shape->data[0] = input->data[0];
  shape->data[1] = rows->output;
  shape->data[2] = columns->output;
  return NULL;
}

const char *lce_check_int8(const lce_value *value) {
  const bool is_usable = value->scale > 0 && isfinite(value->scale) &&
                         value->zero_point >= INT8_MIN && value->zero_point <= INT8_MAX;
  return value->type != TFLITE_INT8 || is_usable ? NULL
                                                 : "an int8 tensor has no scale and zero point";
}

int32_t lce_code_of(float x, const lce_value *tensor) {
  const float code = x / tensor->scale + (float)tensor->zero_point;
  return (int32_t)rintf(fmaxf(INT8_MIN, fminf(INT8_MAX, code)));
}

const tflite_floats *lce_symmetric_scales(const tflite_tensor *tensor) {
  const tflite_affine *given =
      tensor->quantization.type == TFLITE_AFFINE ? tensor->quantization.parameters : NULL;
  if (!given || !given->scales || !given->zero_points || !tensor->dims->size) return NULL;
  for (int i = 0; i < given->zero_points->size; i++) {
    if (given->zero_points->data[i]) return NULL;
  }
  const bool is_for_each = given->axis == 0 && given->scales->size == tensor->dims->data[0];
  return given->scales->size == 1 || is_for_each ? given->scales : NULL;
}

lce_residual lce_activation_range(int activation) {
  switch (activation) {
    case TFLITE_RELU:
      return (lce_residual){.low = 0, .high = INFINITY};
    case TFLITE_RELU_N1_TO_1:
      return (lce_residual){.low = -1, .high = 1};
    case TFLITE_RELU6:
      return (lce_residual){.low = 0, .high = 6};
    default:
      return (lce_residual){.low = -INFINITY, .high = INFINITY};
  }
}

bool lce_has_ends(const tflite_context *context, const tflite_node *node, int inputs, int type) {
  if (node->inputs->size != inputs || node->outputs->size != 1) return false;
  for (int i = 0; i <= inputs; i++) {
    const int end = i < inputs ? node->inputs->data[i] : node->outputs->data[0];
    if (end < 0 || context->tensors[end].type != type || !context->tensors[end].dims) return false;
  }
  return true;
}

bool lce_is_zero(const tflite_tensor *tensor) {
  return tensor->allocation_type == TFLITE_READ_ONLY && tensor->dims->size == 0 && tensor->data &&
         tensor->bytes == sizeof(float) && !memcmp(tensor->data, &(float){0}, sizeof(float));
}

lce_step *lce_writer_of(const lce_value *value, lce_step *first, lce_step *reader) {
  for (lce_step *step = reader; value && step != first;) {
    if ((--step)->kind && step->outputs[LCE_RESULT] == value) return step;
  }
  return NULL;
}

void lce_overwrite_residual(lce_step *first, lce_step *step, lce_step *end) {
  (void)first;
  lce_value *residual = step->inputs[LCE_RESIDUAL];
  if (!residual || !residual->is_private || residual->host) return;
  for (const lce_step *reader = step; reader < end; reader++) {
    for (int i = 0; reader->kind && i < LCE_INPUTS; i++) {
      const bool is_this_use = reader == step && i == LCE_RESIDUAL;
      if (!is_this_use && lce_root_of(reader->inputs[i]) == residual) return;
    }
  }
  residual->host = step->outputs[LCE_RESULT];
  residual->offset = 0;
}

static int32_t reach(const lce_axis *axis) {
  const int32_t end = lce_source_of(axis, axis->output - 1, axis->window - 1) + 1;
  return axis->output && end > 0 && end < axis->input ? end : axis->input;
}

void lce_crop_input(lce_step *first, lce_step *step, lce_axis *rows, lce_axis *columns) {
  const lce_value *bits = step->inputs[0];
  for (lce_step *writer = first; writer < step && lce_is_passing(bits); writer++) {
    if (!writer->kind || !writer->kind->crop || writer->inputs[LCE_RESIDUAL]) continue;
    if (writer->outputs[writer->wants_only_signs ? LCE_SIGNS : LCE_RESULT] != bits) continue;
    if (!writer->kind->crop(first, writer, reach(rows), reach(columns))) continue;
    rows->input = reach(rows), columns->input = reach(columns);
  }
}
