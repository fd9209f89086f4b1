// Lines of a convolution's output that share their products.
//
// Let h[j] be rows of a filter that lie one stride apart, and x[j] such rows of the input. Then
// y[i], the sum of x[i + j] * h[j], is also
//
//     (x[2i] - the sum of x[i + j]) * h[i] + the sum of x[i + j] * (h[i] + h[j]),   for j other
//     than i.
//
// Each of the latter products serves y[j] too, so four lines take 10 products in place of 16. A
// line still depends on its own window alone.
#ifndef LCE_SHARED_ROWS_H
#define LCE_SHARED_ROWS_H

#include "../common/axis.h"

#define LCE_MOST_LINES 4
#define LCE_WIDEST_STEM 32  // window or stride

// The first row of the input less the others, times the sum of some rows of the filter.
typedef struct {
  size_t input_count, tap_count;
  int32_t inputs[LCE_MOST_LINES], taps[2];
} lce_term;

typedef struct {
  size_t count;
  lce_term terms[LCE_WIDEST_STEM];
} lce_terms;

// The sum that lines `i` and `j` of a group share, for i < j, or the rest of line `i` if they are
// equal. The rows of the input count from the window of the group's first line.
lce_terms lce_shared_terms(const lce_axis *rows, int32_t lines, int32_t i, int32_t j);

#endif
