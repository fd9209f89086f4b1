// The sum of two int8 tensors, rounded just as XNNPACK rounds it.
#ifndef LCE_INT8_SUM_H
#define LCE_INT8_SUM_H

#include <stdint.h>

typedef struct {
  int32_t factors[2], bias, shift, zero, low, high;
} lce_int8_sum;

static inline int32_t lce_add_int8(int32_t a, int32_t b, const lce_int8_sum *sum) {
  int32_t y = ((sum->bias + a * sum->factors[0] + b * sum->factors[1]) >> sum->shift) + sum->zero;
  y = y < sum->low ? sum->low : y;
  return y > sum->high ? sum->high : y;
}

#endif
