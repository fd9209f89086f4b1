// The cell of an LSTM in float.
#ifndef LCE_LSTM_H
#define LCE_LSTM_H

#include <math.h>

#include "base.h"

static inline float lce_sigmoid(float x) { return 1 / (1 + expf(-x)); }

// `sums` has those of the input and then those of the state, each for the four gates in turn.
LCE_KERNEL void lce_lstm(float clip, const float *sums, size_t units, float *cell, float *hidden) {
  for (size_t i = 0; i < units; i++) {
    float gates[4];
    for (size_t g = 0; g < 4; g++) gates[g] = sums[g * units + i] + sums[(4 + g) * units + i];
    cell[i] = lce_sigmoid(gates[1]) * cell[i] + lce_sigmoid(gates[0]) * tanhf(gates[2]);
    if (clip > 0 && fabsf(cell[i]) > clip) cell[i] = cell[i] > 0 ? clip : -clip;
    hidden[i] = lce_sigmoid(gates[3]) * tanhf(cell[i]);
  }
}

#endif
