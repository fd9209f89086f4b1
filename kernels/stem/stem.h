// What the steps for a CONV_2D of floats and of int8 have in common.
#ifndef LCE_STEM_H
#define LCE_STEM_H

#include "../delegate/memory.h"
#include "../delegate/step.h"
#include "kernels.h"

enum { INPUT, FILTER, BIAS };

typedef struct {
  const lce_float_kernels *kernels;
  lce_axis rows, columns;
  bool is_same;
  bool is_one_line;  // of floats, as it is pointwise
  size_t images, channels, units;
  size_t row_length;  // of the input, with its padding and some room after it
  void *plan;         // with the arranged weights, from the first run with this row_length on
} lce_stem;

typedef struct {
  size_t (*scratch_words)(const lce_stem *stem);
  void *(*make_plan)(const lce_step *step);  // in one allocation, or NULL
  void (*run)(const lce_step *step, size_t task, void *scratch);
} lce_stem_form;

extern const lce_stem_form lce_float_stem, lce_int8_stem;

#endif
