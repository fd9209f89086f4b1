// AVX-512 with VPOPCNTDQ: tiles of 4 pixels by 32 channels, counted by pairs.
#include "signs.h"

#ifdef LCE_X86
#include "../common/avx512.h"
#include "pairs.h"

#define TILE_PIXELS 4
#define TILE_STRIPS 2
#define FIRST_SELECTS 0xca  // the truth table of a ? b : c
#define NOT_XOR 0xc3        // and of ~(a ^ b)

// As __m512i, whose elements have 64 bits, GCC would keep two copies of each sum, and spill.
typedef uint32_t counts __attribute__((vector_size(64)));

INLINED uint32_t joined(__mmask16 low, __mmask16 high) { return _mm512_kunpackw(high, low); }

INLINED __mmask16 negative_half(const float *x) {
  const __m512i less_one = _mm512_sub_epi32(_mm512_loadu_si512(x), _mm512_set1_epi32(1));
  return _mm512_cmplt_epi32_mask(less_one, _mm512_set1_epi32(LCE_NEGATIVE_INFINITY));
}

INLINED uint32_t negative_word(const float *x) {
  return joined(negative_half(x), negative_half(x + 16));
}

INLINED __mmask16 greater_half(const int32_t *x, const int32_t *limits) {
  return _mm512_cmpgt_epi32_mask(_mm512_loadu_si512(x), _mm512_loadu_si512(limits));
}

INLINED uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  return joined(greater_half(x, limits), greater_half(x + 16, limits + 16));
}

INLINED uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  const __m256i bytes = _mm256_loadu_si256((const void *)x);
  return _mm256_cmplt_epi8_mask(_mm256_xor_si256(bytes, _mm256_set1_epi8(flip)),
                                _mm256_set1_epi8(zero));
}

#define TUNED_BYTES

INLINED void widen_bytes(const int8_t *x, size_t count, int32_t *out) {
  for (size_t i = 0; i < count; i += 16) {
    _mm512_storeu_si512(out + i,
                        _mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8(first_lanes(count - i), x + i)));
  }
}

INLINED void narrow_bytes(const int32_t *x, size_t count, int8_t *out) {
  for (size_t i = 0; i < count; i += 16) {
    _mm_mask_storeu_epi8(out + i, first_lanes(count - i),
                         _mm512_cvtepi32_epi8(_mm512_loadu_si512(x + i)));
  }
}

#include "outputs.h"

// Turns each (x1, x2) into (x1, ~X), and returns twice the sum of X.
INLINED int32_t pair_up(uint32_t *patch, size_t words) {
  const __mmask16 seconds = 0xaaaa;
  __m512i sums = _mm512_setzero_si512();
  for (size_t word = 0; word < words; word += 16) {
    const __m512i x = _mm512_loadu_si512(patch + word), firsts = _mm512_slli_epi64(x, 32);
    const __m512i ones = _mm512_popcnt_epi32(_mm512_xor_si512(x, firsts));
    sums = _mm512_mask_add_epi32(sums, seconds, sums, ones);
    _mm512_storeu_si512(patch + word,
                        _mm512_mask_ternarylogic_epi32(x, seconds, firsts, x, NOT_XOR));
  }
  return 2 * _mm512_reduce_add_epi32(sums);
}

// The sizes of the tile are constants in each call, so the sums stay in registers.
INLINED void tile(const size_t pixels, const size_t strip_count, const uint32_t *patches,
                  lce_matrix shape, const int32_t *patch_sums, const uint32_t *strips,
                  int32_t *accums, size_t accum_stride) {
  const size_t strip_words = PAIR_LANES * paired_words(shape.columns);
  counts sums[TILE_PIXELS][TILE_STRIPS];
  UNROLLED for (size_t p = 0; p < pixels; p++) {
    UNROLLED for (size_t s = 0; s < strip_count; s++) sums[p][s] = (counts){0};
  }
  size_t word = 0;
  do {
    __m512i w2[TILE_STRIPS], w[TILE_STRIPS];
    UNROLLED for (size_t s = 0; s < strip_count; s++) {
      const uint32_t *pair = strips + s * strip_words + (word + 1) * PAIR_LANES;
      w2[s] = _mm512_loadu_si512(pair);
      w[s] = _mm512_loadu_si512(pair + PAIR_LANES);
    }
    UNROLLED for (size_t p = 0; p < pixels; p++) {
      const int32_t *x = (const int32_t *)patches + p * shape.stride + word;
      UNROLLED for (size_t s = 0; s < strip_count; s++) {
        const __m512i selector = _mm512_xor_si512(_mm512_set1_epi32(x[0]), w2[s]);
        const __m512i chosen =
            _mm512_ternarylogic_epi32(selector, _mm512_set1_epi32(x[1]), w[s], FIRST_SELECTS);
        sums[p][s] += (counts)_mm512_popcnt_epi32(chosen);
      }
    }
  } while ((word += 2) < shape.columns);
  UNROLLED for (size_t s = 0; s < strip_count; s++) {
    const __m512i filter_sums = _mm512_loadu_si512(strips + s * strip_words);
    UNROLLED for (size_t p = 0; p < pixels; p++) {
      const __m512i rest = _mm512_sub_epi32(_mm512_set1_epi32(patch_sums[p]), filter_sums);
      _mm512_storeu_si512(accums + p * accum_stride + s * PAIR_LANES,
                          _mm512_add_epi32(_mm512_slli_epi32((__m512i)sums[p][s], 2), rest));
    }
  }
}

INLINED void bgemm_rows(const size_t pixels, uint32_t *patches, lce_matrix shape,
                        const uint32_t *strips, size_t channels, int32_t *accums,
                        size_t accum_stride) {
  int32_t sums[TILE_PIXELS];
  UNROLLED for (size_t p = 0; p < pixels; p++) sums[p] =
      pair_up(patches + p * shape.stride, shape.columns);
  const size_t words = paired_words(shape.columns);
  size_t c = 0;
  for (; c + (TILE_STRIPS - 1) * PAIR_LANES < channels; c += TILE_STRIPS * PAIR_LANES) {
    tile(pixels, TILE_STRIPS, patches, shape, sums, strips + c * words, accums + c, accum_stride);
  }
  for (; c < channels; c += PAIR_LANES) {
    tile(pixels, 1, patches, shape, sums, strips + c * words, accums + c, accum_stride);
  }
}

#include "tiling.h"

const lce_binary_kernels lce_binary_avx512 = {.lanes = PAIR_LANES,
                                              .filter_words = paired_words,
                                              .arrange = arrange_pairs,
                                              .bgemm = bgemm,
                                              OUTPUT_LOOPS};
#endif
