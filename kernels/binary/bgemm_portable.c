// For any processor: one pixel by 16 channels, counted by pairs, with two channels in a word of 64
// bits. A compiler can put several such words into a vector.
#include "pairs.h"
#include "signs.h"

#define TARGET
#define INLINED static inline
#define WORDS (PAIR_LANES / 2)
#define WORDS_PER_SUM 60  // each pair adds up to 8 to a sum of one byte
#define EACH(byte) (0x0101010101010101u * (byte))

static uint32_t negative_word(const float *x) { return lce_negative_bits(x, LCE_WORD); }

static uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  return lce_greater_bits(x, limits, LCE_WORD);
}

static uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  return lce_below_bits(x, flip, zero, LCE_WORD);
}

#include "outputs.h"

// The number of set bits in each pair of bits, in each nibble, and in each byte.
static inline uint64_t by_pairs(uint64_t x) { return x - (x >> 1 & EACH(0x55)); }
static inline uint64_t by_nibbles(uint64_t x) { return (x & EACH(0x33)) + (x >> 2 & EACH(0x33)); }
static inline uint64_t by_bytes(uint64_t x) { return (x & EACH(0x0f)) + (x >> 4 & EACH(0x0f)); }

static inline uint64_t chosen(const uint32_t *x, const uint32_t *pair, size_t word) {
  uint64_t w2, w;
  memcpy(&w2, pair + 2 * word, sizeof w2);
  memcpy(&w, pair + PAIR_LANES + 2 * word, sizeof w);
  const uint64_t x1 = (uint64_t)x[0] << 32 | x[0], not_x = (uint64_t)x[1] << 32 | x[1];
  return w ^ ((x1 ^ w2) & (not_x ^ w));
}

// A pair of bits can count to three, so a third word is added to two others without a carry.
static void add_pairs(const uint32_t *x, const uint32_t *pairs, size_t words, uint32_t *accums) {
  uint64_t sums[WORDS] = {0};
  size_t done = 0;
  for (; done + 4 < words; done += 6, x += 6, pairs += 6 * PAIR_LANES) {
    for (size_t i = 0; i < WORDS; i++) {
      const uint64_t third = chosen(x + 4, pairs + 4 * PAIR_LANES, i);
      const uint64_t first = by_pairs(chosen(x, pairs, i)) + (third & EACH(0x55));
      const uint64_t second =
          by_pairs(chosen(x + 2, pairs + 2 * PAIR_LANES, i)) + (third >> 1 & EACH(0x55));
      sums[i] += by_bytes(by_nibbles(first) + by_nibbles(second));
    }
  }
  for (; done < words; done += 2, x += 2, pairs += 2 * PAIR_LANES) {
    for (size_t i = 0; i < WORDS; i++)
      sums[i] += by_bytes(by_nibbles(by_pairs(chosen(x, pairs, i))));
  }
  uint32_t bytes[PAIR_LANES];
  memcpy(bytes, sums, sizeof bytes);
  for (size_t c = 0; c < PAIR_LANES; c++) {
    const uint32_t halves = (bytes[c] & 0x00ff00ffu) + (bytes[c] >> 8 & 0x00ff00ffu);
    accums[c] += 4 * ((halves + (halves >> 16)) & 0xffffu);
  }
}

static void bgemm(uint32_t *patch, lce_matrix shape, const uint32_t *strips, size_t channels,
                  int32_t *accums, size_t accum_stride) {
  for (size_t pixel = 0; pixel < shape.rows; pixel++, patch += shape.stride) {
    uint32_t sum = 0;
    for (size_t word = 0; word < shape.columns; word += 2) {
      patch[word + 1] ^= ~patch[word];
      sum += 2 * (uint32_t)lce_popcount(~patch[word + 1]);
    }
    for (size_t c = 0; c < channels; c += PAIR_LANES) {
      const uint32_t *strip = strips + c * paired_words(shape.columns);
      uint32_t *to = (uint32_t *)accums + pixel * accum_stride + c;
      for (size_t lane = 0; lane < PAIR_LANES; lane++) to[lane] = sum - strip[lane];
      for (size_t word = 0; word < shape.columns; word += WORDS_PER_SUM) {
        add_pairs(patch + word, strip + (word + 1) * PAIR_LANES,
                  lce_min(WORDS_PER_SUM, shape.columns - word), to);
      }
    }
  }
}

const lce_binary_kernels lce_binary_portable = {.lanes = PAIR_LANES,
                                                .filter_words = paired_words,
                                                .arrange = arrange_pairs,
                                                .bgemm = bgemm,
                                                OUTPUT_LOOPS};
