// AVX2: VPMADDUBSW, whose sums stay in 16 bits for as long as they fit. Where that is not long,
// the numbers are wide, for VPMADDWD.
#include "kernels.h"

#ifdef LCE_X86
#include <immintrin.h>
#include <string.h>

#define TARGET __attribute__((target("avx2")))
#define INLINED TARGET __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 4")
#define TILE_PATCHES 4
#define TILE_STRIPS 1
#define SHORTEST_RUN 3

// As __m256i, whose elements have 64 bits, GCC would keep two copies of each sum.
typedef uint16_t shorts __attribute__((vector_size(32)));
typedef uint32_t longs __attribute__((vector_size(32)));

static lce_arithmetic choose(int largest_input, int largest_weight) {
  const size_t run = (size_t)(INT16_MAX / (2 * largest_input * largest_weight));
  return (lce_arithmetic){.is_wide = run < SHORTEST_RUN, .run = run};
}

INLINED __m256i word_at(const uint8_t *bytes) {
  int32_t word;
  memcpy(&word, bytes, sizeof word);
  return _mm256_set1_epi32(word);
}

INLINED void wide_tile(size_t count, const uint8_t *patches, lce_matrix shape, const __m256i *w,
                       int32_t *sums, size_t sum_stride) {
  longs own[TILE_PATCHES][2] = {0};
  for (size_t word = 0; word < shape.columns; word++, w += 2, patches += 4) {
    UNROLLED for (size_t p = 0; p < count; p++) {
      const __m256i x = word_at(patches + 4 * p * shape.stride);
      UNROLLED for (size_t h = 0; h < 2; h++) own[p][h] += (longs)_mm256_madd_epi16(x, w[h]);
    }
  }
  UNROLLED for (size_t p = 0; p < count; p++) {
    UNROLLED for (size_t h = 0; h < 2; h++)
        _mm256_storeu_si256((void *)(sums + p * sum_stride + 8 * h), (__m256i)own[p][h]);
  }
}

INLINED void tile(size_t count, size_t strip_count, lce_arithmetic how, const uint8_t *patches,
                  lce_matrix shape, const int8_t *strips, int32_t *sums, size_t sum_stride) {
  (void)strip_count;
  const __m256i *w = (const void *)strips, ones = _mm256_set1_epi16(1);
  if (how.is_wide) {
    wide_tile(count, patches, shape, w, sums, sum_stride);
    return;
  }
  UNROLLED for (size_t p = 0; p < count; p++)
      memset(sums + p * sum_stride, 0, LCE_UNITS * sizeof *sums);
  for (size_t left = shape.columns, run; (run = lce_min(left, how.run)); left -= run) {
    shorts own[TILE_PATCHES][2] = {0};
    const __m256i *end = w + 2 * run;
    do {
      UNROLLED for (size_t p = 0; p < count; p++) {
        const __m256i x = word_at(patches + 4 * p * shape.stride);
        UNROLLED for (size_t h = 0; h < 2; h++) own[p][h] += (shorts)_mm256_maddubs_epi16(x, w[h]);
      }
      patches += 4;
    } while ((w += 2) < end);
    UNROLLED for (size_t p = 0; p < count; p++) {
      UNROLLED for (size_t h = 0; h < 2; h++) {
        __m256i *sum = (void *)(sums + p * sum_stride + 8 * h);
        const __m256i pairs = _mm256_madd_epi16((__m256i)own[p][h], ones);
        _mm256_storeu_si256(sum, _mm256_add_epi32(_mm256_loadu_si256(sum), pairs));
      }
    }
  }
}

#include "outputs.h"
#include "tiling.h"

const lce_integer_kernels lce_integer_avx2 = {.choose = choose, .igemm = igemm, OUTPUT_LOOPS};
#endif
