// AVX2: tiles of 4 pixels by 64 channels. It has no population count, so each half byte of the
// input picks a table, in which one shuffle looks up half a byte of 32 filters.
#include "signs.h"

#ifdef LCE_X86
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define INLINED TARGET __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 4")
#define LANES 32
#define TILE_PIXELS 4
#define TILE_STRIPS 2
#define BYTES_PER_SUM 31  // each adds up to 8 to a sum of one byte

#define ONES(n) (((n)&1) + ((n) >> 1 & 1) + ((n) >> 2 & 1) + ((n) >> 3 & 1))
#define FOUR(x, w) ONES((x) ^ (w)), ONES((x) ^ (w + 1)), ONES((x) ^ (w + 2)), ONES((x) ^ (w + 3))
#define TABLE(x) \
  { FOUR(x, 0), FOUR(x, 4), FOUR(x, 8), FOUR(x, 12) }
#define BYTE(x) \
  { TABLE((x)&15), TABLE((x) >> 4) }
#define BYTES_4(x) BYTE(x), BYTE(x + 1), BYTE(x + 2), BYTE(x + 3)
#define BYTES_16(x) BYTES_4(x), BYTES_4(x + 4), BYTES_4(x + 8), BYTES_4(x + 12)
#define BYTES_64(x) BYTES_16(x), BYTES_16(x + 16), BYTES_16(x + 32), BYTES_16(x + 48)

// In how many bits the low and the high half of a byte differ from each half byte.
static const _Alignas(32) uint8_t distances[256][2][16] = {BYTES_64(0), BYTES_64(64), BYTES_64(128),
                                                           BYTES_64(192)};

// As __m256i, whose elements have 64 bits, GCC would keep two copies of each sum, and spill.
typedef uint8_t counts __attribute__((vector_size(32)));

INLINED __m256i load(const void *from) { return _mm256_loadu_si256(from); }

INLINED uint32_t greater_byte(__m256i x, __m256i limits) {
  return (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(x, limits)));
}

INLINED uint32_t negative_word(const float *x) {
  uint32_t word = 0;
  for (int i = 0; i < LCE_WORD; i += 8) {
    const __m256i less_one = _mm256_sub_epi32(load(x + i), _mm256_set1_epi32(1));
    word |= greater_byte(_mm256_set1_epi32(LCE_NEGATIVE_INFINITY), less_one) << i;
  }
  return word;
}

INLINED uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  uint32_t word = 0;
  for (int i = 0; i < LCE_WORD; i += 8) word |= greater_byte(load(x + i), load(limits + i)) << i;
  return word;
}

INLINED uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  const __m256i bytes = _mm256_xor_si256(load(x), _mm256_set1_epi8(flip));
  return (uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi8(_mm256_set1_epi8(zero), bytes));
}

#include "outputs.h"

static size_t filter_words(size_t words) { return words; }

// A strip has a row for each byte of the filters. Channel 8q + i lies at byte 4i + q of the row, so
// that a shift and a mask widen the sums of eight neighbours.
static void arrange(const uint32_t *filters, size_t channels, size_t words, uint32_t *strips) {
  const uint8_t *from = (const uint8_t *)filters;
  for (size_t channel = 0; channel < channels; channel++) {
    const size_t lane = channel % LANES;
    uint8_t *column = (uint8_t *)(strips + (channel - lane) * words) + lane % 8 * 4 + lane / 8;
    for (size_t byte = 0; byte < 4 * words; byte++) column[byte * LANES] = *from++;
  }
}

INLINED void add_distances(counts *sums, const uint8_t *table, __m256i halves) {
  const __m256i entries = _mm256_broadcastsi128_si256(_mm_load_si128((const void *)table));
  *sums += (counts)_mm256_shuffle_epi8(entries, halves);
  __asm__("" : "+x"(*sums));  // or GCC would regroup the additions, and spill
}

INLINED void widen(__m256i sums, bool is_first, int32_t *accums) {
  for (int quarter = 0; quarter < 4; quarter++) {
    const __m256i moved =
        quarter ? _mm256_srli_epi32(sums, 8 * quarter - 1) : _mm256_slli_epi32(sums, 1);
    __m256i twice = _mm256_and_si256(moved, _mm256_set1_epi32(0x1fe));
    if (!is_first) twice = _mm256_add_epi32(twice, load(accums + 8 * quarter));
    _mm256_storeu_si256((void *)(accums + 8 * quarter), twice);
  }
}

// The sizes of the tile are constants in each call, so the sums stay in registers.
INLINED void tile(const size_t pixels, const size_t strip_count, const uint32_t *patches,
                  lce_matrix shape, const uint32_t *strips, int32_t *accums, size_t accum_stride) {
  const size_t bytes = 4 * shape.columns;
  const __m256i half = _mm256_set1_epi8(0x0f);
  for (size_t start = 0; start < bytes; start += BYTES_PER_SUM) {
    counts sums[TILE_PIXELS][TILE_STRIPS];
    UNROLLED for (size_t p = 0; p < pixels; p++) {
      UNROLLED for (size_t s = 0; s < strip_count; s++) sums[p][s] = (counts){0};
    }
    const size_t end = lce_min(start + BYTES_PER_SUM, bytes);
    size_t byte = start;
    do {
      __m256i low[TILE_STRIPS], high[TILE_STRIPS];
      UNROLLED for (size_t s = 0; s < strip_count; s++) {
        const __m256i w = load((const uint8_t *)strips + (s * bytes + byte) * LANES);
        low[s] = _mm256_and_si256(w, half);
        high[s] = _mm256_and_si256(_mm256_srli_epi16(w, 4), half);
      }
      UNROLLED for (size_t p = 0; p < pixels; p++) {
        const size_t x = ((const uint8_t *)(patches + p * shape.stride))[byte];
        UNROLLED for (size_t s = 0; s < strip_count; s++)
            add_distances(&sums[p][s], distances[x][0], low[s]);
        UNROLLED for (size_t s = 0; s < strip_count; s++)
            add_distances(&sums[p][s], distances[x][1], high[s]);
      }
    } while (++byte < end);
    UNROLLED for (size_t p = 0; p < pixels; p++) {
      UNROLLED for (size_t s = 0; s < strip_count; s++) {
        widen((__m256i)sums[p][s], start == 0, accums + p * accum_stride + s * LANES);
      }
    }
  }
}

INLINED void bgemm_rows(const size_t pixels, const uint32_t *patches, lce_matrix shape,
                        const uint32_t *strips, size_t channels, int32_t *accums,
                        size_t accum_stride) {
  size_t c = 0;
  for (; c + (TILE_STRIPS - 1) * LANES < channels; c += TILE_STRIPS * LANES) {
    tile(pixels, TILE_STRIPS, patches, shape, strips + c * shape.columns, accums + c, accum_stride);
  }
  if (c < channels) {
    tile(pixels, 1, patches, shape, strips + c * shape.columns, accums + c, accum_stride);
  }
}

#include "tiling.h"

const lce_binary_kernels lce_binary_avx2 = {
    .lanes = LANES, .filter_words = filter_words, .arrange = arrange, .bgemm = bgemm, OUTPUT_LOOPS};
#endif
