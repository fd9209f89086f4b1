#include "sharing.h"

static lce_term *add_term(lce_terms *sum, int32_t input, int32_t tap) {
  lce_term *term = &sum->terms[sum->count++];
  *term = (lce_term){.input_count = 1, .tap_count = 1, .inputs = {input}, .taps = {tap}};
  return term;
}

// For the `count` taps that lie a stride apart from `first` on.
static void add_terms(int32_t first, int32_t count, int32_t stride, int32_t i, int32_t j,
                      lce_terms *sum) {
  if (j < count) {
    lce_term *term = add_term(sum, first + (i + j) * stride, first + i * stride);
    if (i < j) term->taps[term->tap_count++] = first + j * stride;
    for (int32_t other = 0; i == j && other < count; other++) {
      if (other != i) term->inputs[term->input_count++] = first + (i + other) * stride;
    }
  } else if (i == j) {  // an output that has no partner among so few taps
    for (int32_t tap = first; count--; tap += stride) add_term(sum, tap + i * stride, tap);
  }
}

lce_terms lce_shared_terms(const lce_axis *axis, int32_t sharers, int32_t i, int32_t j) {
  lce_terms sum = {0};
  for (int32_t first = 0; first < axis->window; first++) {
    if (first / axis->stride % sharers) continue;
    const int32_t left = (axis->window - first + axis->stride - 1) / axis->stride;
    add_terms(first, left < sharers ? left : sharers, axis->stride, i, j, &sum);
  }
  return sum;
}

size_t lce_saved_terms(const lce_axis *axis, int32_t sharers) {
  size_t saved = (size_t)(sharers * axis->window);
  for (int32_t i = 0; i < sharers; i++) {
    for (int32_t j = i; j < sharers; j++) saved -= lce_shared_terms(axis, sharers, i, j).count;
  }
  return saved;
}
