// What every file for AVX-512 starts with.
#include <immintrin.h>

#include "ranges.h"

#ifndef TARGET  // a test on an older processor emulates the intrinsics
#define TARGET \
  __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vpopcntdq,avx512vnni")))
#define KEEP(vector) __asm__("" : "+v"(vector))  // in a register, and as it is
#define INLINED TARGET __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 8")
#endif

INLINED __mmask16 first_lanes(size_t count) { return (__mmask16)((1u << lce_min(count, 16)) - 1); }
