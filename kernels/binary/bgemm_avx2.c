// AVX2: tiles of 8 pixels by 64 channels. It has no population count, so a nibble from each of two
// pixels picks a table, in which one shuffle looks up a nibble of 32 filters.
//
// Two nibbles differ in 2 * h + X - W bits, where X and W are their parities and h is at most 2.
// As in pairs.h, the sums of X and of W are counted once. Half a byte can then hold the sum of six
// values of h, so a byte serves both pixels.
#include "signs.h"

#ifdef LCE_X86
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define INLINED TARGET __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 4")
#define LANES 32
#define TILE_PAIRS 4  // of pixels
#define TILE_STRIPS 2
#define SHORT_BYTES 3  // of a patch, whose sum fits into half a byte
#define LONG_BYTES 60  // and into a whole one
#define OFFSETS 64     // LONG_BYTES in whole vectors

#define ONES(n) (((n)&1) + ((n) >> 1 & 1) + ((n) >> 2 & 1) + ((n) >> 3 & 1))
#define H(x, w) ((ONES((x) ^ (w)) - ONES(x) % 2 + ONES(w) % 2) / 2)
#define OF_ONE(x, w) H(x, w)
#define OF_TWO(x, w) (H((x)&15, w) + 16 * H((x) >> 4, w))
#define FOUR(f, x, w) f(x, w), f(x, w + 1), f(x, w + 2), f(x, w + 3)
#define TABLE(f, x) FOUR(f, x, 0), FOUR(f, x, 4), FOUR(f, x, 8), FOUR(f, x, 12)
#define TABLES_4(f, x) TABLE(f, x), TABLE(f, x + 1), TABLE(f, x + 2), TABLE(f, x + 3)
#define TABLES_16(f, x) TABLES_4(f, x), TABLES_4(f, x + 4), TABLES_4(f, x + 8), TABLES_4(f, x + 12)
#define TABLES_64(f, x) \
  TABLES_16(f, x), TABLES_16(f, x + 16), TABLES_16(f, x + 32), TABLES_16(f, x + 48)

static const _Alignas(64) uint8_t of_one_pixel[] = {TABLES_16(OF_ONE, 0)};
static const _Alignas(64) uint8_t of_two_pixels[] = {
    TABLES_64(OF_TWO, 0), TABLES_64(OF_TWO, 64), TABLES_64(OF_TWO, 128), TABLES_64(OF_TWO, 192)};

// As __m256i, whose elements have 64 bits, GCC would keep two copies of each sum, and spill.
typedef uint8_t counts __attribute__((vector_size(32)));

INLINED __m256i load(const void *from) { return _mm256_loadu_si256(from); }

typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef long long ints __attribute__((vector_size(32), aligned(4), may_alias));
#define VECTOR(intrinsic) _mm256_##intrinsic

INLINED __m256i as_bytes(const ints *x, int16_t offset) {
  const __m256i low = _mm256_adds_epi16(_mm256_packs_epi32(x[0], x[1]), _mm256_set1_epi16(offset));
  const __m256i high = _mm256_adds_epi16(_mm256_packs_epi32(x[2], x[3]), _mm256_set1_epi16(offset));
  return _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high),
                                     _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINED uint32_t greater_byte(__m256i x, __m256i limits) {
  return (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(x, limits)));
}

INLINED uint32_t negative_vectors(const floats *x) {
  uint32_t word = 0;
  UNROLLED for (int v = 0; v < 4; v++) {
    const __m256i less_one = _mm256_sub_epi32((ints)x[v], _mm256_set1_epi32(1));
    word |= greater_byte(_mm256_set1_epi32(LCE_NEGATIVE_INFINITY), less_one) << 8 * v;
  }
  return word;
}

INLINED uint32_t negative_word(const float *x) { return negative_vectors((const floats *)x); }

INLINED uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  uint32_t word = 0;
  for (int i = 0; i < LCE_WORD; i += 8) word |= greater_byte(load(x + i), load(limits + i)) << i;
  return word;
}

INLINED uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  const __m256i bytes = _mm256_xor_si256(load(x), _mm256_set1_epi8(flip));
  return (uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi8(_mm256_set1_epi8(zero), bytes));
}

INLINED floats below_zero(floats x, floats instead) {
  return _mm256_blendv_ps(x, instead, _mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_LT_OQ));
}

INLINED ints widened(const int8_t *x) {
  return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)x));
}

#define TUNED_WORDS
#include "outputs.h"

static size_t padded_bytes(size_t words) { return lce_round_up(4 * words, SHORT_BYTES); }
static size_t filter_words(size_t words) { return 1 + (padded_bytes(words) + 3) / 4; }

// A bit for each nibble.
INLINED uint32_t parities(uint32_t word) {
  word ^= word >> 1;
  return (word ^ word >> 2) & 0x11111111u;
}

// A strip has a word for each filter with twice the sum of W, and then a row for each of their
// bytes. Channel 8q + i lies at byte 4i + q of the row, so that a shift and a mask widen the sums
// of eight neighbours.
TARGET static void arrange(const uint32_t *filters, size_t channels, size_t words,
                           uint32_t *strips) {
  for (size_t channel = 0; channel < channels; channel++, filters += words) {
    const size_t lane = channel % LANES;
    uint32_t *strip = strips + (channel - lane) * filter_words(words);
    uint8_t *column = (uint8_t *)(strip + LANES) + lane % 8 * 4 + lane / 8;
    for (size_t word = 0; word < words; word++)
      strip[lane] += 2 * (uint32_t)lce_popcount(parities(filters[word]));
    for (size_t byte = 0; byte < 4 * words; byte++)
      column[byte * LANES] = ((const uint8_t *)filters)[byte];
  }
}

INLINED __m256i low_nibbles(__m256i x) { return _mm256_and_si256(x, _mm256_set1_epi8(15)); }
INLINED __m256i high_nibbles(__m256i x) { return low_nibbles(_mm256_srli_epi16(x, 4)); }

INLINED int32_t twice_the_parities(const uint32_t *patch, size_t words) {
  const __m256i twice =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 2, 0, 2, 0, 0, 2, 2, 0, 0, 2, 0, 2, 2, 0));
  __m256i sums = _mm256_setzero_si256();
  for (size_t word = 0; word < words; word += 8) {
    const __m256i x = load(patch + word);
    const __m256i both = _mm256_add_epi8(_mm256_shuffle_epi8(twice, low_nibbles(x)),
                                         _mm256_shuffle_epi8(twice, high_nibbles(x)));
    sums = _mm256_add_epi64(sums, _mm256_sad_epu8(both, _mm256_setzero_si256()));
  }
  const __m128i half =
      _mm_add_epi64(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
  return _mm_cvtsi128_si32(_mm_add_epi64(half, _mm_unpackhi_epi64(half, half)));
}

// A part of the depth, for the pixels of a tile.
typedef struct {
  uint16_t tables[TILE_PAIRS][2][OFFSETS];  // the offset for each low and each high nibble
  int32_t parities[2 * TILE_PAIRS];         // of the whole patches
  size_t start, bytes;
} slice;

INLINED void choose_tables(const size_t pixels, const uint32_t *patches, size_t stride,
                           slice *part) {
  const __m256i second = _mm256_set1_epi16(0xf00), first = _mm256_set1_epi16(0xf0);
  for (size_t p = 0; p < pixels; p += 2, patches += 2 * stride) {
    for (size_t i = 0; i < part->bytes; i += 16) {
      const uint8_t *from = (const uint8_t *)patches + part->start + i;
      const __m256i a = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
      const __m256i b =
          pixels == 1 ? _mm256_setzero_si256()
                      : _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(from + 4 * stride)));
      const __m256i low = (_mm256_slli_epi16(a, 4) & first) | (_mm256_slli_epi16(b, 8) & second);
      _mm256_storeu_si256((void *)&part->tables[p / 2][0][i], low);
      _mm256_storeu_si256((void *)&part->tables[p / 2][1][i],
                          (a & first) | (_mm256_slli_epi16(b, 4) & second));
    }
  }
}

// The first slice starts from the sums of X and W.
INLINED void widen(counts sums, const slice *part, size_t pixel, const uint32_t *strip,
                   int32_t *accums) {
  UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
    const __m256i moved = quarter ? _mm256_srli_epi32((__m256i)sums, 8 * quarter - 2)
                                  : _mm256_slli_epi32((__m256i)sums, 2);
    const __m256i before = part->start ? load(accums + 8 * quarter)
                                       : _mm256_sub_epi32(_mm256_set1_epi32(part->parities[pixel]),
                                                          load(strip + 8 * quarter));
    _mm256_storeu_si256((void *)(accums + 8 * quarter),
                        _mm256_add_epi32(before, moved & _mm256_set1_epi32(0x3fc)));
  }
}

// The sizes of the tile are constants in each call, so the short sums stay in registers.
INLINED void tile(const size_t pixels, const size_t strip_count, const slice *part,
                  const uint32_t *strips, size_t strip_words, int32_t *accums,
                  size_t accum_stride) {
  const size_t pairs = (pixels + 1) / 2;
  const uint8_t *tables = pixels == 1 ? of_one_pixel : of_two_pixels;
  const uint8_t *rows = (const uint8_t *)(strips + LANES) + part->start * LANES;
  // Those of both pixels may wrap around. In registers they would crowd out the short sums.
  volatile counts both[TILE_PAIRS][TILE_STRIPS], seconds[TILE_PAIRS][TILE_STRIPS];
  UNROLLED for (size_t p = 0; p < pairs; p++) {
    UNROLLED for (size_t s = 0; s < strip_count; s++) both[p][s] = (counts){0},
                                                      seconds[p][s] = (counts){0};
  }
  counts alone[TILE_STRIPS] = {0};  // a single pixel leaves registers for its sums
  for (size_t byte = 0; byte < part->bytes; byte += SHORT_BYTES) {
    counts sums[TILE_PAIRS][TILE_STRIPS];
    _Pragma("GCC unroll 6") for (size_t nibble = 0; nibble < 2 * SHORT_BYTES; nibble++) {
      __m256i w[TILE_STRIPS];
      UNROLLED for (size_t s = 0; s < strip_count; s++) {
        const __m256i row = load(rows + 4 * s * strip_words + (byte + nibble / 2) * LANES);
        w[s] = nibble % 2 ? high_nibbles(row) : low_nibbles(row);
      }
      UNROLLED for (size_t p = 0; p < pairs; p++) {
        const uint8_t *table = tables + part->tables[p][nibble % 2][byte + nibble / 2];
        const __m256i entries = _mm256_broadcastsi128_si256(_mm_load_si128((const void *)table));
        UNROLLED for (size_t s = 0; s < strip_count; s++) {
          const counts found = (counts)_mm256_shuffle_epi8(entries, w[s]);
          sums[p][s] = nibble ? sums[p][s] + found : found;
          __asm__ volatile("" : "+x"(sums[p][s]));  // or GCC would regroup the additions, and spill
        }
      }
    }
    UNROLLED for (size_t p = 0; p < pairs; p++) {
      UNROLLED for (size_t s = 0; s < strip_count; s++) {
        if (pixels == 1) {
          alone[s] += sums[p][s];
          continue;
        }
        both[p][s] += sums[p][s];
        seconds[p][s] += (counts)high_nibbles((__m256i)sums[p][s]);
      }
    }
  }
  UNROLLED for (size_t p = 0; p < pairs; p++) {
    UNROLLED for (size_t s = 0; s < strip_count; s++) {
      int32_t *to = accums + 2 * p * accum_stride + s * LANES;
      widen(pixels == 1 ? alone[s] : both[p][s] - (seconds[p][s] << 4), part, 2 * p,
            strips + s * strip_words, to);
      if (pixels > 1)
        widen(seconds[p][s], part, 2 * p + 1, strips + s * strip_words, to + accum_stride);
    }
  }
}

INLINED void bgemm_rows(const size_t pixels, const uint32_t *patches, lce_matrix shape,
                        const uint32_t *strips, size_t channels, int32_t *accums,
                        size_t accum_stride) {
  const size_t bytes = padded_bytes(shape.columns), words = filter_words(shape.columns);
  slice part;
  for (size_t p = 0; p < pixels; p++)
    part.parities[p] = twice_the_parities(patches + p * shape.stride, shape.columns);
  for (part.start = 0; part.start < bytes; part.start += LONG_BYTES) {
    part.bytes = lce_min(bytes - part.start, LONG_BYTES);
    choose_tables(pixels, patches, shape.stride, &part);
    size_t c = 0;
    for (; c + (TILE_STRIPS - 1) * LANES < channels; c += TILE_STRIPS * LANES) {
      tile(pixels, TILE_STRIPS, &part, strips + c * words, LANES * words, accums + c, accum_stride);
    }
    if (c < channels)
      tile(pixels, 1, &part, strips + c * words, LANES * words, accums + c, accum_stride);
  }
}

TARGET static void bgemm(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                         size_t channels, int32_t *accums, size_t accum_stride) {
  size_t p = 0;
  for (; p + 2 * TILE_PAIRS <= shape.rows; p += 2 * TILE_PAIRS) {
    bgemm_rows(2 * TILE_PAIRS, patches + p * shape.stride, shape, strips, channels,
               accums + p * accum_stride, accum_stride);
  }
  for (; p + 2 <= shape.rows; p += 2) {
    bgemm_rows(2, patches + p * shape.stride, shape, strips, channels, accums + p * accum_stride,
               accum_stride);
  }
  if (p < shape.rows)
    bgemm_rows(1, patches + p * shape.stride, shape, strips, channels, accums + p * accum_stride,
               accum_stride);
}

const lce_binary_kernels lce_binary_avx2 = {
    .lanes = LANES, .filter_words = filter_words, .arrange = arrange, .bgemm = bgemm, OUTPUT_LOOPS};
#endif
