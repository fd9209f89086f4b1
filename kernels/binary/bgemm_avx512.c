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

typedef float floats __attribute__((vector_size(64), aligned(4), may_alias));
typedef long long ints __attribute__((vector_size(64), aligned(4), may_alias));
#define VECTOR(intrinsic) _mm512_##intrinsic

INLINED uint32_t joined(__mmask16 low, __mmask16 high) { return _mm512_kunpackw(high, low); }

INLINED __mmask16 negative_half(floats x) {
  const __m512i less_one = _mm512_sub_epi32((ints)x, _mm512_set1_epi32(1));
  return _mm512_cmplt_epi32_mask(less_one, _mm512_set1_epi32(LCE_NEGATIVE_INFINITY));
}

INLINED uint32_t negative_vectors(const floats *x) {
  return joined(negative_half(x[0]), negative_half(x[1]));
}
INLINED uint32_t negative_word(const float *x) { return negative_vectors((const floats *)x); }

INLINED uint32_t greater_vectors(const ints *x, const int32_t *limits) {
  return joined(_mm512_cmpgt_epi32_mask(x[0], _mm512_loadu_si512(limits)),
                _mm512_cmpgt_epi32_mask(x[1], _mm512_loadu_si512(limits + 16)));
}

INLINED uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  return greater_vectors((const ints *)x, limits);
}

INLINED uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  const __m256i bytes = _mm256_loadu_si256((const void *)x);
  return _mm256_cmplt_epi8_mask(_mm256_xor_si256(bytes, _mm256_set1_epi8(flip)),
                                _mm256_set1_epi8(zero));
}

INLINED floats below_zero(floats x, floats instead) {
  return _mm512_mask_mov_ps(x, _mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_LT_OQ), instead);
}

INLINED ints widened(const int8_t *x) {
  return _mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)x));
}

INLINED __m256i as_bytes(const ints *x, int16_t offset) {
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
  const __m512i halves =
      _mm512_adds_epi16(_mm512_packs_epi32(x[0], x[1]), _mm512_set1_epi16(offset));
  return _mm512_castsi512_si256(
      _mm512_permutexvar_epi32(order, _mm512_packs_epi16(halves, halves)));
}

#define TUNED_WORDS
#include "outputs.h"

// Turns each (x1, x2) into (x1, ~X), and counts the bits of X in the odd lanes.
INLINED __m512i pair_up(uint32_t *patch, size_t words) {
  const __mmask16 seconds = 0xaaaa;
  __m512i sums = _mm512_setzero_si512();
  for (size_t word = 0; word < words; word += 16) {
    const __m512i x = _mm512_loadu_si512(patch + word), firsts = _mm512_slli_epi64(x, 32);
    const __mmask16 counted = seconds & first_lanes(words + 1 - word);
    sums = _mm512_add_epi32(sums, _mm512_maskz_popcnt_epi32(counted, _mm512_xor_si512(x, firsts)));
    _mm512_storeu_si512(patch + word,
                        _mm512_mask_ternarylogic_epi32(x, seconds, firsts, x, NOT_XOR));
  }
  return sums;
}

typedef struct {
  const uint32_t *patches, *strips;
  lce_matrix shape;
  int32_t patch_sums[LCE_MOST_PIXELS];  // twice the sum of X
  // Only for bgemm_to_results.
  const int32_t *accums;
  uint32_t has_accums;
  size_t channels;
} operands;

// Four patches at a time, which share the work of adding up the lanes.
INLINED void pair_up_all(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                         operands *paired) {
  paired->patches = patches, paired->strips = strips, paired->shape = shape;
  for (size_t first = 0; first < shape.rows; first += 4) {
    __m512i of[4] = {0};
    UNROLLED for (size_t p = 0; p < 4; p++) {
      if (first + p < shape.rows)
        of[p] = pair_up(patches + (first + p) * shape.stride, shape.columns);
    }
    const __m512i a = _mm512_or_si512(_mm512_srli_epi64(of[0], 32), of[1]),
                  b = _mm512_or_si512(_mm512_srli_epi64(of[2], 32), of[3]);
    const __m512i four = _mm512_add_epi32(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b));
    const __m256i two =
        _mm256_add_epi32(_mm512_castsi512_si256(four), _mm512_extracti64x4_epi64(four, 1));
    const __m128i one =
        _mm_add_epi32(_mm256_castsi256_si128(two), _mm256_extracti128_si256(two, 1));
    _mm_storeu_si128((void *)(paired->patch_sums + first), _mm_add_epi32(one, one));
  }
}

// Adds to the sums. The sizes of the tile are constants in each call, so those stay in registers.
INLINED void tile(const size_t pixels, const size_t strip_count, const operands *of, size_t pixel,
                  const uint32_t *strips, counts sums[][TILE_STRIPS]) {
  const size_t words = of->shape.columns, stride = of->shape.stride,
               strip_words = PAIR_LANES * paired_words(words);
  size_t word = 0;
  do {
    __m512i w2[TILE_STRIPS], w[TILE_STRIPS];
    UNROLLED for (size_t s = 0; s < strip_count; s++) {
      const uint32_t *pair = strips + s * strip_words + (word + 1) * PAIR_LANES;
      w2[s] = _mm512_loadu_si512(pair);
      w[s] = _mm512_loadu_si512(pair + PAIR_LANES);
    }
    UNROLLED for (size_t p = 0; p < pixels; p++) {
      const int32_t *x = (const int32_t *)of->patches + (pixel + p) * stride + word;
      UNROLLED for (size_t s = 0; s < strip_count; s++) {
        const __m512i selector = _mm512_xor_si512(_mm512_set1_epi32(x[0]), w2[s]);
        const __m512i chosen =
            _mm512_ternarylogic_epi32(selector, _mm512_set1_epi32(x[1]), w[s], FIRST_SELECTS);
        sums[p][s] += (counts)_mm512_popcnt_epi32(chosen);
        KEEP(sums[p][s]);
      }
    }
  } while ((word += 2) < words);
}

INLINED const uint32_t *strips_from(const operands *of, size_t channel) {
  return of->strips + channel * paired_words(of->shape.columns);
}

INLINED counts filter_sums(const operands *of, size_t channel) {
  return (counts)_mm512_loadu_si512(strips_from(of, channel));
}

INLINED void tile_to_accums(const size_t pixels, const size_t strip_count, const operands *of,
                            size_t pixel, size_t channel, int32_t *accums, size_t stride) {
  counts sums[TILE_PIXELS][TILE_STRIPS] = {0};
  tile(pixels, strip_count, of, pixel, strips_from(of, channel), sums);
  UNROLLED for (size_t p = 0; p < pixels; p++) {
    UNROLLED for (size_t s = 0, c = channel; s < strip_count; s++, c += PAIR_LANES) {
      const counts rest = (uint32_t)of->patch_sums[pixel + p] - filter_sums(of, c);
      _mm512_storeu_si512(accums + (pixel + p) * stride + c, (__m512i)(4 * sums[p][s] + rest));
    }
  }
}

// All the pixels, while the strips are in the cache.
INLINED void tiles_to_accums(const size_t strip_count, const operands *of, size_t c,
                             int32_t *accums, size_t stride) {
  size_t row = 0;
  for (; row + TILE_PIXELS <= of->shape.rows; row += TILE_PIXELS)
    tile_to_accums(TILE_PIXELS, strip_count, of, row, c, accums, stride);
  for (; row < of->shape.rows; row++) tile_to_accums(1, strip_count, of, row, c, accums, stride);
}

TARGET static void bgemm(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                         size_t channels, int32_t *accums, size_t accum_stride) {
  operands of;
  pair_up_all(patches, shape, strips, &of);
  size_t c = 0;
  for (; c + PAIR_LANES < channels; c += LCE_WORD)
    tiles_to_accums(TILE_STRIPS, &of, c, accums, accum_stride);
  if (c < channels) tiles_to_accums(1, &of, c, accums, accum_stride);
}

INLINED void tile_to_results(const size_t rows, const operands *of, size_t row, size_t c,
                             const lce_results *to) {
  counts sums[TILE_PIXELS][TILE_STRIPS];
  ints word[TILE_PIXELS * VECTORS];
  if (to->type == LCE_FLOATS && to->values)
    EACH_VECTOR prefetch(to->values, (row + r) * to->stride + c, v);
  // The filter's sum waits in the upper half of the count, so that one instruction combines them.
  EACH_VECTOR sums[r][v] = filter_sums(of, c + v * PAIR_LANES) << 16;
  tile(rows, TILE_STRIPS, of, row, strips_from(of, c), sums);
  const __m512i four_and_minus_one = _mm512_set1_epi32(4 - (1 << 16));
  EACH_VECTOR word[i] = _mm512_dpwssd_epi32(_mm512_set1_epi32(of->patch_sums[row + r]),
                                            (__m512i)sums[r][v], four_and_minus_one);
  if (of->has_accums >> row & ((1u << rows) - 1)) {
    EACH_VECTOR {
      const __mmask16 has_some = of->has_accums >> (row + r) & 1 ? UINT16_MAX : 0;
      const int32_t *earlier = of->accums + (row + r) * of->channels + c + v * PAIR_LANES;
      word[i] = _mm512_add_epi32(word[i], _mm512_maskz_loadu_epi32(has_some, earlier));
    }
  }
  if (to->type == LCE_FLOATS) {
    scale_floats_words(rows, (const int32_t *)word, LCE_WORD, row, c, to);
  } else if (to->type == LCE_INT8) {
    scale_int8_words(rows, (const int32_t *)word, LCE_WORD, row, c, to);
  } else {
    EACH_ROW to->signs[(row + r) * to->sign_stride + c / LCE_WORD] =
        greater_vectors(word + r * VECTORS, to->thresholds + c);
  }
}

#define AS_A_CALL(rows)                                                                          \
  TARGET __attribute__((noinline)) static void tile_of_##rows(const operands *of, size_t row,    \
                                                              size_t c, const lce_results *to) { \
    tile_to_results(rows, of, row, c, to);                                                       \
  }

// Inlined, the compiler would prepare every address of every case for each few tiles.
AS_A_CALL(4)
AS_A_CALL(1)

TARGET static void bgemm_to_results(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                                    size_t channels, const int32_t *accums, uint32_t has_accums,
                                    const lce_results *to) {
  operands of;
  pair_up_all(patches, shape, strips, &of);
  of.accums = accums, of.has_accums = has_accums, of.channels = channels;
  for (size_t c = 0; c < channels; c += LCE_WORD) {
    size_t row = 0;
    for (; row + 4 <= shape.rows; row += 4) tile_of_4(&of, row, c, to);
    for (; row < shape.rows; row++) tile_of_1(&of, row, c, to);
  }
}

const lce_binary_kernels lce_binary_avx512 = {.lanes = PAIR_LANES,
                                              .filter_words = paired_words,
                                              .arrange = arrange_pairs,
                                              .bgemm = bgemm,
                                              .bgemm_to_results = bgemm_to_results,
                                              OUTPUT_LOOPS};
#endif
