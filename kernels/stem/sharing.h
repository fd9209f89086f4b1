// Neighbouring outputs of a convolution that share their products, along one axis.
//
// Let h[j] be taps of a filter that lie one stride apart, and x[j] such places of the input. Then
// y[i], the sum of x[i + j] * h[j], is also
//
//     (x[2i] - the sum of x[i + j]) * h[i] + the sum of x[i + j] * (h[i] + h[j])
//
// over each j other than i. The latter products serve y[j] too, so four outputs take 10 products in
// place of 16. An output still depends on its own window alone.
#ifndef LCE_SHARING_H
#define LCE_SHARING_H

#include "../common/sliding.h"

#define LCE_MOST_SHARERS 4
#define LCE_WIDEST_STEM 32  // window or stride

// The first of these inputs less the others, times the sum of these taps.
typedef struct {
  size_t input_count, tap_count;
  int32_t inputs[LCE_MOST_SHARERS], taps[2];
} lce_term;

typedef struct {
  size_t count;
  lce_term terms[LCE_WIDEST_STEM];
} lce_terms;

// The sum that the outputs i < j of a group share, or the rest of output `i` if they are equal.
// Inputs count from the window of the group's first output.
lce_terms lce_shared_terms(const lce_axis *axis, int32_t sharers, int32_t i, int32_t j);

// How many products fewer a group takes than its outputs would alone.
size_t lce_saved_terms(const lce_axis *axis, int32_t sharers);

#endif
