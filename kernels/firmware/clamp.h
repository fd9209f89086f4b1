// Limit a number, and round one to an integer.
#ifndef LCE_CLAMP_H
#define LCE_CLAMP_H

#include <math.h>
#include <stdint.h>

// Limits a number to a range. NaN gives `low`.
static inline float lce_clamp(float x, float low, float high) {
  return x > low ? (x < high ? x : high) : low;
}

// Rounds to an integer within a range, with ties away from zero.
static inline int32_t lce_round(float x, float low, float high) {
  const float nearly_half = 0.49999997f, limited = lce_clamp(x, low, high);
  return (int32_t)(limited + (limited < 0 ? -nearly_half : nearly_half));
}

// Unlike floorf, it is no call on a Cortex-M. It gives 0 for -0.
static inline float lce_floor(float x) {
  if (!(fabsf(x) < 8388608.0f)) return x;  // which has no fraction
  const float whole = (float)(int32_t)x;
  return whole > x ? whole - 1 : whole;
}

#endif
