// From the sums of a layer to its results in int8.
#ifndef LCE_TO_INT8_H
#define LCE_TO_INT8_H

#include "fixed_point.h"

// Turns the sums of some units into those units' results in the pixel `out`.
typedef void lce_epilogue(const void *scaling, const int32_t *sums, const lce_range *units,
                          void *out);

// The arrays are padded to four entries, and the bias makes up for the input's zero point.
typedef struct {
  const int32_t *bias, *multiplier;
  const int8_t *shift;
  size_t apart;  // 1, or 0 if the units share one multiplier and one shift
  int32_t zero, low, high;
  bool shifts_right;  // for every unit
} lce_int8_scaling;

// A sum wraps around, as it does in the runtimes.
LCE_INLINED int32_t lce_biased(int32_t sum, int32_t bias) {
  return (int32_t)((uint32_t)sum + (uint32_t)bias);
}

LCE_INLINED int8_t lce_usual_int8(int32_t x, int32_t multiplier, int shift, int32_t twice_zero) {
  const int32_t halves = ((lce_scaled(x, multiplier) + (x >> 31)) >> (shift - 1)) + twice_zero;
#ifdef LCE_DSP
  __asm__("ssat %0, #8, %1, asr #1" : "=r"(x) : "r"(halves));
  return (int8_t)x;
#else
  return (int8_t)lce_limited(halves >> 1, INT8_MIN, INT8_MAX);
#endif
}

LCE_KERNEL void lce_to_int8(const void *scaling, const int32_t *sums, const lce_range *units,
                            void *pixel) {
  const lce_int8_scaling *given = (const lce_int8_scaling *)scaling;
  const size_t first = units->first, apart = given->apart;
  const int32_t *bias = given->bias + first, *multiplier = given->multiplier + first * apart;
  const int8_t *shift = given->shift + first * apart;
  int8_t *out = (int8_t *)pixel + first;
  const int8_t *const end = out + units->count;
  const int32_t zero = given->zero, low = given->low - zero, high = given->high - zero;
#ifdef LCE_HELIUM
  if (given->shifts_right) {
    __asm__ volatile(
        "dlstp.32 lr, %[count]\n"
        "1: vldrw.u32 q0, [%[sums]], #16\n"
        "vldrw.u32 q1, [%[bias]], #16\n"
        "vadd.i32 q0, q0, q1\n"
        "vldrw.u32 q1, [%[multiplier]]\n"
        "vqrdmulh.s32 q0, q0, q1\n"
        "add %[multiplier], %[multiplier], %[apart], lsl #4\n"
        "vshr.s32 q1, q0, #31\n"  // so that ties round away from zero
        "vadd.i32 q0, q0, q1\n"
        "vldrb.s32 q1, [%[shift]]\n"
        "vneg.s32 q1, q1\n"
        "add %[shift], %[shift], %[apart], lsl #2\n"
        "vrshl.s32 q0, q0, q1\n"
        "vmax.s32 q0, q0, %q[low]\n"
        "vmin.s32 q0, q0, %q[high]\n"
        "vadd.i32 q0, q0, %[zero]\n"
        "vstrb.32 q0, [%[out]], #4\n"
        "letp lr, 1b\n"
        : [sums] "+r"(sums), [bias] "+r"(bias), [multiplier] "+r"(multiplier), [shift] "+l"(shift),
          [out] "+l"(out)
        : [count] "r"(units->count), [apart] "r"(apart), [zero] "r"(zero),
          [low] "w"(vdupq_n_s32(low)), [high] "w"(vdupq_n_s32(high))
        : "q0", "q1", "lr", "memory");
    return;
  }
#else
  if (given->shifts_right && apart && high - low == UINT8_MAX) {
    const int32_t twice_zero = 2 * zero + 1;  // and the half that rounds
    do *out++ = lce_usual_int8(lce_biased(*sums++, *bias++), *multiplier++, *shift++, twice_zero);
    while (out != end);
    return;
  }
#endif
  for (; out != end; multiplier += apart, shift += apart) {
    const int32_t steps = lce_rescale(lce_biased(*sums++, *bias++), *multiplier, *shift);
    *out++ = (int8_t)(lce_limited(steps, low, high) + zero);
  }
}

#endif
