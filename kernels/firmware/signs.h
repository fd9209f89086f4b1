// What makes a bit -1.
#ifndef LCE_SIGNS_H
#define LCE_SIGNS_H

#include "base.h"

// Unlike a comparison of floats, it does not depend on whether the core flushes tiny numbers.
LCE_INLINED uint32_t lce_is_negative(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits > 0x80000000u && bits <= 0xff800000u;
}

#endif
