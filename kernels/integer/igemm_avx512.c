// AVX-512 with VNNI: VPDPBUSD adds up the products of a word, for a whole strip.
#include "kernels.h"

#ifdef LCE_X86
#include <string.h>

#include "../common/avx512.h"

#define TILE_PATCHES 4
#define TILE_STRIPS 4

// As __m512i, whose elements have 64 bits, GCC would keep two copies of each sum, and spill.
typedef int32_t longs __attribute__((vector_size(64)));

static lce_arithmetic choose(int largest_input, int largest_weight) {
  (void)largest_input, (void)largest_weight;
  return (lce_arithmetic){0};
}

INLINED void tile(size_t count, size_t strip_count, lce_arithmetic how, const uint8_t *patches,
                  lce_matrix shape, const int8_t *strips, int32_t *sums, size_t sum_stride) {
  (void)how;
  longs own[TILE_PATCHES][TILE_STRIPS] = {0};
  for (size_t word = 0; word < shape.columns; word++, strips += 4 * LCE_UNITS, patches += 4) {
    __m512i w[TILE_STRIPS];
    UNROLLED for (size_t s = 0; s < strip_count; s++) w[s] =
        _mm512_loadu_si512(strips + 4 * s * LCE_UNITS * shape.columns);
    UNROLLED for (size_t p = 0; p < count; p++) {
      int32_t four;
      memcpy(&four, patches + 4 * p * shape.stride, sizeof four);
      const __m512i x = _mm512_set1_epi32(four);
      UNROLLED for (size_t s = 0; s < strip_count; s++) own[p][s] =
          (longs)_mm512_dpbusd_epi32((__m512i)own[p][s], x, w[s]);
    }
  }
  UNROLLED for (size_t p = 0; p < count; p++) {
    UNROLLED for (size_t s = 0; s < strip_count; s++)
        _mm512_storeu_si512(sums + p * sum_stride + s * LCE_UNITS, (__m512i)own[p][s]);
  }
}

#include "outputs.h"
#include "tiling.h"

const lce_integer_kernels lce_integer_avx512 = {.choose = choose, .igemm = igemm, OUTPUT_LOOPS};
#endif
