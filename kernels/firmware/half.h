// Widen a finite float16.
#ifndef LCE_HALF_H
#define LCE_HALF_H

#include <stdint.h>

static inline float lce_half(uint16_t bits) {
  const unsigned exponent = bits >> 10 & 31u, fraction = bits & 1023u;
  const float steps =
      exponent ? (float)(1024 + fraction) * (float)(1ul << (exponent - 1)) : (float)fraction;
  return steps * (bits >> 15 ? -1.0f : 1.0f) / 16777216.0f;
}

#endif
