// AVX2: VPSHUFB looks up each byte of the floats by itself, for a group in each half of a vector.
#include "kernels.h"

#ifdef LCE_X86
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define INLINED TARGET __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 4")
#define TILE_GROUPS 2

// The tables of x[0] and of x[2 * fields], as four planes of bytes.
INLINED void tabulate_two(const lce_nibbles *nibbles, const float *x, __m256i *planes) {
  const __m256i by_plane = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  __m256 quarters[4] = {0};
  for (size_t field = 0; field < nibbles->fields; field++) {
    const __m256 inputs = _mm256_blend_ps(_mm256_set1_ps(x[field]),
                                          _mm256_set1_ps(x[2 * nibbles->fields + field]), 0xf0);
    UNROLLED for (size_t i = 0; i < 4; i++) {
      const __m128 values = _mm_loadu_ps(nibbles->values[field] + 4 * i);
      const __m256 products = _mm256_mul_ps(inputs, _mm256_set_m128(values, values));
      quarters[i] = field ? _mm256_add_ps(quarters[i], products) : products;
    }
  }
  __m256i q[4];
  UNROLLED for (size_t i = 0; i < 4; i++) q[i] =
      _mm256_shuffle_epi8(_mm256_castps_si256(quarters[i]), by_plane);
  const __m256i a = _mm256_unpacklo_epi32(q[0], q[1]), b = _mm256_unpacklo_epi32(q[2], q[3]);
  const __m256i c = _mm256_unpackhi_epi32(q[0], q[1]), d = _mm256_unpackhi_epi32(q[2], q[3]);
  planes[0] = _mm256_unpacklo_epi64(a, b);
  planes[1] = _mm256_unpackhi_epi64(a, b);
  planes[2] = _mm256_unpacklo_epi64(c, d);
  planes[3] = _mm256_unpackhi_epi64(c, d);
}

TARGET static void tabulate(const lce_nibbles *nibbles, const float *x, size_t bytes,
                            float *tables) {
  __m256i *planes = (void *)tables;
  for (size_t byte = 0; byte < bytes; byte += 2, planes += 8, x += 4 * nibbles->fields) {
    tabulate_two(nibbles, x, planes);
    tabulate_two(nibbles, x + nibbles->fields, planes + 4);
  }
}

INLINED __m256 plus(__m256 sums, __m256i floats) {
  return _mm256_add_ps(sums, _mm256_castsi256_ps(floats));
}

// Those of an even byte are the low halves of the planes, and those of an odd one the high halves.
INLINED void add_found(const __m128i *planes, __m256i nibbles, __m256 *sums) {
  __m256i found[4];
  UNROLLED for (size_t i = 0; i < 4; i++) found[i] =
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(planes[2 * i]), nibbles);
  const __m256i a = _mm256_unpacklo_epi8(found[0], found[1]);
  const __m256i b = _mm256_unpacklo_epi8(found[2], found[3]);
  sums[0] = plus(sums[0], _mm256_unpacklo_epi16(a, b));
  sums[1] = plus(sums[1], _mm256_unpackhi_epi16(a, b));
  const __m256i c = _mm256_unpackhi_epi8(found[0], found[1]);
  const __m256i d = _mm256_unpackhi_epi8(found[2], found[3]);
  sums[2] = plus(sums[2], _mm256_unpacklo_epi16(c, d));
  sums[3] = plus(sums[3], _mm256_unpackhi_epi16(c, d));
}

INLINED void sum_groups(const size_t apart, const uint8_t *codes, lce_block block,
                        const __m128i *planes, __m256 *totals) {
  const __m256i mask = _mm256_set1_epi8(15);
  __m256 halves[2][4] = {0};
  for (size_t byte = 0; byte < block.bytes; byte += 2, planes += 16) {
    UNROLLED for (size_t odd = 0; odd < 2; odd++, codes += block.bytes_apart) {
      const __m256i both = apart == LCE_GROUP ? _mm256_loadu_si256((const void *)codes)
                                              : _mm256_loadu2_m128i((const void *)(codes + apart),
                                                                    (const void *)codes);
      __builtin_prefetch((const void *)((uintptr_t)codes + block.to_next), 0, 2);
      add_found(planes + odd, _mm256_and_si256(both, mask), halves[odd]);
      add_found(planes + 8 + odd, _mm256_and_si256(_mm256_srli_epi16(both, 4), mask), halves[odd]);
    }
  }
  UNROLLED for (size_t i = 0; i < 4; i++) totals[i] = _mm256_add_ps(halves[0][i], halves[1][i]);
}

INLINED void tile(size_t groups, const uint8_t *codes, lce_block block, const __m128i *planes,
                  float *sums) {
  __m256 totals[4];
  if (groups > 1 && block.groups_apart == LCE_GROUP) {
    sum_groups(LCE_GROUP, codes, block, planes, totals);
  } else {
    sum_groups((groups - 1) * block.groups_apart, codes, block, planes, totals);
  }
  UNROLLED for (size_t i = 0; i < 4; i++, sums += 4) {
    _mm_storeu_ps(sums, _mm_add_ps(_mm_loadu_ps(sums), _mm256_castps256_ps128(totals[i])));
    if (groups > 1)
      _mm_storeu_ps(sums + LCE_GROUP, _mm_add_ps(_mm_loadu_ps(sums + LCE_GROUP),
                                                 _mm256_extractf128_ps(totals[i], 1)));
  }
}

#include "tiling.h"

const lce_lookup_kernels lce_lookup_avx2 = {
    .cost_to_stream = 1, .cost_to_multiply = 3, .tabulate = tabulate, .add_sums = add_sums};
#endif
