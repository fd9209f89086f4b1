// Put before a file of the kernels, this lets a processor with only AVX2 run its AVX-512.
// SIMDe has most of the intrinsics. The others are here, and touch no memory that a mask leaves
// out.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <math.h>
#include <simde/x86/avx512.h>

#include "common/features.h"

#define TARGET
#define INLINED static inline
#define UNROLLED
#define KEEP(vector)

#define lce_x86_has(...) 1

#define EACH_LANE(count) for (int i = 0; i < (count); i++)
#define AS_LANES(type, vector) ((type __attribute__((vector_size(sizeof(vector)))))(vector))

// A function that gives `value` in each lane `i`.
#define BY_LANES(vector, type, name, value, ...)             \
  static inline vector name(__VA_ARGS__) {                   \
    type made __attribute__((vector_size(sizeof(vector))));  \
    EACH_LANE(sizeof made / sizeof(type)) made[i] = (value); \
    return (vector)made;                                     \
  }
#define MASKED_LOAD(vector, type, name)                                                    \
  BY_LANES(vector, type, name, mask >> i & 1 ? ((const type *)from)[i] : 0, uint64_t mask, \
           const void *from)
#define MASKED_STORE(vector, type, name)                           \
  static inline void name(type *to, uint64_t mask, vector a) {     \
    EACH_LANE(16) if (mask >> i & 1) to[i] = AS_LANES(type, a)[i]; \
  }

#define _mm256_cmplt_epi8_mask(a, b) ((uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi8(b, a)))
#define _mm512_cmplt_epi32_mask(a, b) _mm512_cmpgt_epi32_mask(b, a)
#define _mm512_mask_cmplt_epi32_mask(mask, a, b) (_mm512_cmpgt_epi32_mask(b, a) & (mask))
#define _mm512_kunpackw(high, low) ((uint32_t)(high) << 16 | (low))
#define _mm512_cvtepi32_epi8 low_bytes
#define _mm512_cvtepi32_ps as_floats
#define _mm512_cvtepi8_epi32 signed_words
#define _mm512_cvtepu8_epi32 unsigned_words
#define _mm512_cvtps_epi32 nearest_words
#define _mm512_mulhi_epu16 high_halves
#define _mm512_srav_epi32 shifted_words
#define _mm512_maskz_loadu_epi8 some_bytes
#define _mm512_maskz_loadu_epi32 some_words
#define _mm512_maskz_loadu_ps some_floats
#define _mm512_mask_storeu_ps store_some_floats
#define _mm_mask_storeu_epi8 store_some_bytes

BY_LANES(__m128i, int8_t, low_bytes, AS_LANES(int32_t, a)[i], __m512i a)
BY_LANES(__m512, float, as_floats, AS_LANES(int32_t, a)[i], __m512i a)
BY_LANES(__m512i, int32_t, signed_words, AS_LANES(int8_t, a)[i], __m128i a)
BY_LANES(__m512i, int32_t, unsigned_words, AS_LANES(uint8_t, a)[i], __m128i a)
BY_LANES(__m512i, int32_t, nearest_words, lrintf(a[i]), __m512 a)
BY_LANES(__m512i, uint16_t, high_halves,
         (uint32_t)AS_LANES(uint16_t, a)[i] * AS_LANES(uint16_t, b)[i] >> 16, __m512i a, __m512i b)
BY_LANES(__m512i, int32_t, shifted_words, AS_LANES(int32_t, a)[i] >> AS_LANES(int32_t, b)[i],
         __m512i a, __m512i b)
MASKED_LOAD(__m512i, int8_t, some_bytes)
MASKED_LOAD(__m512i, int32_t, some_words)
MASKED_LOAD(__m512, float, some_floats)
MASKED_STORE(__m512, float, store_some_floats)
MASKED_STORE(__m128i, int8_t, store_some_bytes)
