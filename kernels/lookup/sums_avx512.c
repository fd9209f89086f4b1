// AVX-512: a table is one vector, and VPERMPS looks up a whole strip in it.
#include "kernels.h"

#ifdef LCE_X86
#include "../common/avx512.h"

#define TILE_STRIPS 4

TARGET static void tabulate(const lce_nibbles *nibbles, const float *x, size_t bytes,
                            float *tables) {
  for (size_t nibble = 0; nibble < 2 * bytes; nibble++) {
    __m512 table = _mm512_mul_ps(_mm512_set1_ps(*x++), _mm512_loadu_ps(nibbles->values[0]));
    for (size_t field = 1; field < nibbles->fields; field++) {
      const __m512 values = _mm512_loadu_ps(nibbles->values[field]);
      table = _mm512_add_ps(table, _mm512_mul_ps(_mm512_set1_ps(*x++), values));
    }
    _mm512_storeu_ps(tables + nibble * LCE_TABLE, table);
  }
}

// Each quarter of a vector gets all 16 codes, and shifts another byte of each word down. That
// leaves the port of the shuffles free, and the units in the order of a transposed 4 x 4.
INLINED void tile(size_t strips, const uint8_t *codes, lce_matrix shape, const float *tables,
                  float *sums) {
  const __m512i to_low = _mm512_setr_epi32(0, 0, 0, 0, 8, 8, 8, 8, 16, 16, 16, 16, 24, 24, 24, 24);
  const __m512i to_high = _mm512_set1_epi16(1 << 12);  // a product, as shifts have too few ports
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  __m512 halves[TILE_STRIPS][2];
  UNROLLED for (size_t s = 0; s < strips; s++) halves[s][0] = halves[s][1] = _mm512_setzero_ps();
  for (size_t byte = 0; byte < shape.columns; byte += 2) {
    UNROLLED for (size_t odd = 0; odd < 2; odd++, tables += 2 * LCE_TABLE, codes += LCE_STRIP) {
      const __m512 low = _mm512_loadu_ps(tables), high = _mm512_loadu_ps(tables + LCE_TABLE);
      UNROLLED for (size_t s = 0; s < strips; s++) {
        const __m512i all =
            _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(codes + s * shape.stride)));
        const __m512i bytes = _mm512_srlv_epi32(all, to_low);
        const __m512 first = _mm512_permutexvar_ps(bytes, low);
        const __m512 second = _mm512_permutexvar_ps(_mm512_mulhi_epu16(bytes, to_high), high);
        halves[s][odd] = _mm512_add_ps(_mm512_add_ps(halves[s][odd], first), second);
      }
    }
  }
  UNROLLED for (size_t s = 0; s < strips; s++, sums += LCE_STRIP) {
    const __m512 sum = _mm512_permutexvar_ps(order, _mm512_add_ps(halves[s][0], halves[s][1]));
    _mm512_storeu_ps(sums, _mm512_add_ps(_mm512_loadu_ps(sums), sum));
  }
}

#include "tiling.h"

const lce_lookup_kernels lce_lookup_avx512 = {
    .cost_to_stream = 0.5f, .cost_to_multiply = 3, .tabulate = tabulate, .add_sums = add_sums};
#endif
