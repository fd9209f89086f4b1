// The cell of an LSTM whose inputs are int8, and whose gates and cell are int16.
#ifndef LCE_LSTM_INT8_H
#define LCE_LSTM_INT8_H

#include "sigmoid_int16.h"
#include "to_int8.h"

typedef struct {
  const uint16_t *sigmoid;
  int cell_shift;  // to the left, from the cell's scale to that of the gates' sums
  int32_t clip, zero;
  struct {
    int32_t multiplier;
    int shift;
  } kept, added, shown;
} lce_lstm_cell;

static inline int32_t lce_int16(int32_t x) { return lce_limited(x, INT16_MIN, INT16_MAX); }

LCE_KERNEL void lce_to_int16(const void *scaling, const int32_t *sums, const lce_range *units,
                             void *pixel) {
  const lce_int8_scaling *given = (const lce_int8_scaling *)scaling;
  for (size_t i = units->first; i < units->first + units->count; i++) {
    const int32_t sum = lce_biased(*sums++, given->bias[i]);
    const size_t own = i * given->apart;
    ((int16_t *)pixel)[i] =
        (int16_t)lce_int16(lce_rescale(sum, given->multiplier[own], given->shift[own]));
  }
}

static inline int32_t lce_shifted(int32_t x, int shift) {
  return shift >= 0 ? x * LCE_BIT(shift) : (x + LCE_BIT(-shift - 1)) >> -shift;
}

// `sums` has those of the input and then those of the state, each for the four gates in turn.
LCE_KERNEL void lce_lstm_int8(const lce_lstm_cell *given, const int16_t *sums, size_t units,
                              int16_t *cell, int8_t *hidden) {
  for (size_t i = 0; i < units; i++) {
    int32_t gates[4];
    for (size_t g = 0; g < 4; g++) {
      const int32_t sum = 3 * lce_int16((int32_t)sums[g * units + i] + sums[(4 + g) * units + i]);
      gates[g] =
          g == 2 ? lce_tanh_int16(given->sigmoid, sum) : lce_sigmoid_int16(given->sigmoid, sum);
    }
    const int32_t kept = lce_rescale(gates[1] * cell[i], given->kept.multiplier, given->kept.shift);
    const int32_t added =
        lce_rescale(gates[0] * gates[2], given->added.multiplier, given->added.shift);
    const int32_t sum = lce_int16(lce_int16(kept) + lce_int16(added));
    cell[i] = (int16_t)lce_limited(sum, -given->clip, given->clip);
    const int32_t shown =
        lce_tanh_int16(given->sigmoid, lce_shifted(3 * (int32_t)cell[i], given->cell_shift)) *
        gates[3];
    const int32_t steps = lce_rescale(shown, given->shown.multiplier, given->shown.shift);
    hidden[i] = (int8_t)lce_limited(steps + given->zero, INT8_MIN, INT8_MAX);
  }
}

#endif
