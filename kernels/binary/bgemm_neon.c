// NEON: tiles of 4 pixels by 16 channels, counted by pairs. 32-bit ARM has registers for half that.
#include "signs.h"

#if defined(LCE_AARCH64) || defined(LCE_ARM32)
#include <arm_neon.h>

#include "pairs.h"

#define TARGET
#define INLINED __attribute__((always_inline)) static inline
#define TILE_PIXELS 4
#define WORDS_PER_SUM 62  // each pair adds up to 8 to a sum of one byte

#ifdef LCE_AARCH64
#define VECTORS 4
#else
#define VECTORS 2
#define vuzp1q_u8(a, b) vuzpq_u8(a, b).val[0]
#define vld2q_dup_u32(x) ((uint32x4x2_t){{vld1q_dup_u32(x), vld1q_dup_u32((x) + 1)}})

INLINED uint8x16_t vpaddq_u8(uint8x16_t a, uint8x16_t b) {
  return vcombine_u8(vpadd_u8(vget_low_u8(a), vget_high_u8(a)),
                     vpadd_u8(vget_low_u8(b), vget_high_u8(b)));
}

INLINED uint32_t vaddvq_u32(uint32x4_t x) {
  const uint32x2_t half = vadd_u32(vget_low_u32(x), vget_high_u32(x));
  return vget_lane_u32(vpadd_u32(half, half), 0);
}
#endif

// From a byte of all ones or all zeros for each bit.
INLINED uint32_t word_of_bytes(uint8x16_t low, uint8x16_t high) {
  const uint8x16_t places = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201u));
  uint8x16_t sums = vpaddq_u8(vandq_u8(low, places), vandq_u8(high, places));
  sums = vpaddq_u8(sums, sums);
  return vgetq_lane_u32(vreinterpretq_u32_u8(vpaddq_u8(sums, sums)), 0);
}

INLINED uint8x16_t narrowed(const uint32x4_t masks[4]) {
  const uint8x16_t low = vuzp1q_u8(vreinterpretq_u8_u32(masks[0]), vreinterpretq_u8_u32(masks[1]));
  const uint8x16_t high = vuzp1q_u8(vreinterpretq_u8_u32(masks[2]), vreinterpretq_u8_u32(masks[3]));
  return vuzp1q_u8(low, high);
}

INLINED uint32_t negative_word(const float *x) {
  uint32x4_t masks[8];
  for (int i = 0; i < 8; i++) {
    const uint32x4_t less_one =
        vsubq_u32(vreinterpretq_u32_f32(vld1q_f32(x + 4 * i)), vdupq_n_u32(1));
    masks[i] = vcltq_s32(vreinterpretq_s32_u32(less_one), vdupq_n_s32(LCE_NEGATIVE_INFINITY));
  }
  return word_of_bytes(narrowed(masks), narrowed(masks + 4));
}

INLINED uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  uint32x4_t masks[8];
  for (int i = 0; i < 8; i++) masks[i] = vcgtq_s32(vld1q_s32(x + 4 * i), vld1q_s32(limits + 4 * i));
  return word_of_bytes(narrowed(masks), narrowed(masks + 4));
}

INLINED uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  const int8x16_t flips = vdupq_n_s8(flip), zeros = vdupq_n_s8(zero);
  return word_of_bytes(vcltq_s8(veorq_s8(vld1q_s8(x), flips), zeros),
                       vcltq_s8(veorq_s8(vld1q_s8(x + 16), flips), zeros));
}

#include "outputs.h"

// Turns each (x1, x2) into (x1, ~X), and returns twice the sum of X.
INLINED uint32_t pair_up(uint32_t *patch, size_t words) {
  uint32x4_t sums = vdupq_n_u32(0);
  for (size_t word = 0; word < words; word += 8) {
    uint32x4x2_t x = vld2q_u32(patch + word);
    const uint32x4_t differing = veorq_u32(x.val[0], x.val[1]);
    sums = vpadalq_u16(sums, vpaddlq_u8(vcntq_u8(vreinterpretq_u8_u32(differing))));
    x.val[1] = vmvnq_u32(differing);
    vst2q_u32(patch + word, x);
  }
  return 2 * vaddvq_u32(sums);
}

// The number of pixels is a constant in each call, so the sums stay in registers.
INLINED void add_pairs(const size_t pixels, const uint32_t *patches, size_t patch_stride,
                       const uint32_t *pairs, size_t words, uint32_t *accums, size_t accum_stride) {
  uint8x16_t sums[TILE_PIXELS][VECTORS];
  for (size_t p = 0; p < pixels; p++) {
    for (size_t v = 0; v < VECTORS; v++) sums[p][v] = vdupq_n_u8(0);
  }
  size_t word = 0;
  do {
    const uint32_t *pair = pairs + word * PAIR_LANES;
    for (size_t p = 0; p < pixels; p++) {
      const uint32_t *x = patches + p * patch_stride + word;
      const uint32x4x2_t both = vld2q_dup_u32(x);
      for (size_t v = 0; v < VECTORS; v++) {
        const uint32x4_t selector = veorq_u32(both.val[0], vld1q_u32(pair + 4 * v));
        const uint32x4_t chosen =
            vbslq_u32(selector, both.val[1], vld1q_u32(pair + PAIR_LANES + 4 * v));
        sums[p][v] = vaddq_u8(sums[p][v], vcntq_u8(vreinterpretq_u8_u32(chosen)));
      }
      // Or GCC would start on all the pixels at once, and spill.
#ifdef LCE_AARCH64
      __asm__ volatile("" : "+w"(sums[p][0]), "+w"(sums[p][1]), "+w"(sums[p][2]), "+w"(sums[p][3]));
#else
      __asm__ volatile("" : "+w"(sums[p][0]), "+w"(sums[p][1]));
#endif
    }
  } while ((word += 2) < words);
  for (size_t p = 0; p < pixels; p++) {
    for (size_t v = 0; v < VECTORS; v++) {
      uint32_t *to = accums + p * accum_stride + 4 * v;
      vst1q_u32(to, vpadalq_u16(vld1q_u32(to), vshlq_n_u16(vpaddlq_u8(sums[p][v]), 2)));
    }
  }
}

INLINED void bgemm_rows(const size_t pixels, uint32_t *patches, lce_matrix shape,
                        const uint32_t *strips, size_t channels, int32_t *accums,
                        size_t accum_stride) {
  uint32_t sums[TILE_PIXELS];
  for (size_t p = 0; p < pixels; p++) sums[p] = pair_up(patches + p * shape.stride, shape.columns);
  for (size_t c = 0; c < channels; c += 4 * VECTORS) {
    const size_t lane = c % PAIR_LANES;
    const uint32_t *strip = strips + (c - lane) * paired_words(shape.columns) + lane;
    uint32_t *to = (uint32_t *)accums + c;
    for (size_t p = 0; p < pixels; p++) {
      for (size_t v = 0; v < VECTORS; v++) {
        vst1q_u32(to + p * accum_stride + 4 * v,
                  vsubq_u32(vdupq_n_u32(sums[p]), vld1q_u32(strip + 4 * v)));
      }
    }
    for (size_t word = 0; word < shape.columns; word += WORDS_PER_SUM) {
      add_pairs(pixels, patches + word, shape.stride, strip + (word + 1) * PAIR_LANES,
                lce_min(WORDS_PER_SUM, shape.columns - word), to, accum_stride);
    }
  }
}

static void bgemm(uint32_t *patches, lce_matrix shape, const uint32_t *strips, size_t channels,
                  int32_t *accums, size_t accum_stride) {
  size_t pixel = 0;
  for (; pixel + TILE_PIXELS <= shape.rows; pixel += TILE_PIXELS) {
    bgemm_rows(TILE_PIXELS, patches + pixel * shape.stride, shape, strips, channels,
               accums + pixel * accum_stride, accum_stride);
  }
  for (; pixel < shape.rows; pixel++) {
    bgemm_rows(1, patches + pixel * shape.stride, shape, strips, channels,
               accums + pixel * accum_stride, accum_stride);
  }
}

const lce_binary_kernels lce_binary_neon = {.lanes = PAIR_LANES,
                                            .filter_words = paired_words,
                                            .arrange = arrange_pairs,
                                            .bgemm = bgemm,
                                            OUTPUT_LOOPS};
#endif
