// A division in int8.
#ifndef LCE_QUOTIENT_H
#define LCE_QUOTIENT_H

#include "fixed_point.h"

// a / b, rescaled. A division by zero gives zero, since there is nobody to tell.
LCE_KERNEL int32_t lce_quotient(int32_t a, int32_t b, int32_t multiplier, int shift) {
  if (!a || !b) return 0;
  if (b < 0) a = -a, b = -b;
  const int zeros = lce_leading_zeros(b), room = lce_leading_zeros(a < 0 ? ~a : a) - 1;
  const int32_t inverse = lce_reciprocal((int32_t)(((uint32_t)b << zeros) - 0x80000000u));
  shift += 31 - zeros + room;
  if (shift > 31) return 0;
  return lce_rescale(lce_product((int32_t)((uint32_t)a << room), inverse), multiplier, shift);
}

#endif
