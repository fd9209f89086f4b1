// The outputs of a step, and what has been fused into them, as the kernels take them.
#ifndef LCE_RESULTS_H
#define LCE_RESULTS_H

#include "../delegate/step.h"
#include "kernels.h"

static inline lce_results lce_results_of(const lce_step *step, size_t channels) {
  const lce_value *output = step->outputs[LCE_RESULT];
  const lce_residual range = output->type == TFLITE_INT8 ? (lce_residual){NULL, INT8_MIN, INT8_MAX}
                                                         : lce_activation_range(step->activation);
  lce_results results = {
      .values = step->wants_only_signs ? NULL : output->data,
      .residual = lce_data_of(step->inputs[LCE_RESIDUAL]),
      .signs = lce_data_of(output->type == TFLITE_INT32 ? output : step->outputs[LCE_SIGNS]),
      .stride = lce_stride_of(output),
      .residual_stride = channels,
      .sign_stride = lce_words(channels),
      .clamps = step->activation,
      .low = range.low,
      .high = range.high,
      .sign_shift = lce_data_of(step->inputs[LCE_SIGN_SHIFT]),
      .sum = step->sum};
  results.sum.zero = output->zero_point;
  return results;
}

#endif
