// What the compiler offers. Define LCE_PLAIN to do without the paths for particular cores.
#ifndef LCE_BASE_H
#define LCE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "../common/ranges.h"

// A kernel has one copy in flash. An inlined one is fitted to the constants of its layer.
#ifdef __GNUC__
#define LCE_KERNEL static __attribute__((noinline, unused))
#define LCE_INLINED static inline __attribute__((always_inline))
#define LCE_ALIGNED __attribute__((aligned(4)))
#else
#define LCE_KERNEL static
#define LCE_INLINED static inline
#define LCE_ALIGNED
#endif

#if defined(__GNUC__) && __GNUC__ >= 8
#define LCE_UNROLLED _Pragma("GCC unroll 32")
#else
#define LCE_UNROLLED
#endif

// Without optimization, a compiler has too few registers for the assembly.
#if defined(__OPTIMIZE__) && defined(__thumb2__) && !defined(__ARM_BIG_ENDIAN) && \
    !defined(LCE_PLAIN)
#ifdef __ARM_FEATURE_DSP
#define LCE_DSP
#endif
#ifdef __ARM_FEATURE_MVE
#define LCE_HELIUM
#include <arm_mve.h>
#endif
#if defined(__ARM_FP) && __ARM_FP & 4
#define LCE_FPU
#endif
#endif

#if defined(__wasm_simd128__) && !defined(LCE_PLAIN)
#define LCE_WASM
#include <wasm_simd128.h>
#endif

// An int may have only 16 bits.
#define LCE_BIT(place) ((int32_t)1 << (place))

static inline int32_t lce_limited(int32_t x, int32_t low, int32_t high) {
  return x < low ? low : x > high ? high : x;
}

// The product is rounded before it is added, on every core.
LCE_INLINED float lce_multiply_add(float sum, float a, float b) {
#ifdef LCE_FPU
  __asm__("vmla.f32 %0, %1, %2" : "+t"(sum) : "t"(a), "t"(b));
  return sum;
#else
  const float product = a * b;
  return sum + product;
#endif
}

LCE_INLINED void lce_move_word(char *to, const char *from) {
  uint32_t word;
  memcpy(&word, from, 4);
  memcpy(to, &word, 4);
}

// For short runs, where a C library is slow to start. `to` may overlap the front of `from`.
LCE_INLINED void lce_move(char *to, const char *from, size_t bytes) {
#if defined(LCE_HELIUM)
  for (; bytes > 16; bytes -= 16, to += 16, from += 16) {
    vstrbq_s8((int8_t *)to, vldrbq_s8((const int8_t *)from));
  }
  const mve_pred16_t rest = vctp8q(bytes);
  vstrbq_p_s8((int8_t *)to, vldrbq_z_s8((const int8_t *)from, rest), rest);
#elif defined(__ARM_FEATURE_UNALIGNED)
  const char *const end = from + bytes;
  for (const char *const blocks = end - bytes % 16; from != blocks; to += 16, from += 16) {
    LCE_UNROLLED for (size_t i = 0; i < 16; i += 4) lce_move_word(to + i, from + i);
  }
  for (; end - from >= 4; to += 4, from += 4) lce_move_word(to, from);
  while (from != end) *to++ = *from++;
#else
  memmove(to, from, bytes);
#endif
}

#endif
